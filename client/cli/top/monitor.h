#pragma once

#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

#include "client/cli/control.h"
#include "client/cli/rates.h"

namespace larder::cli {

// The responses of one daemon to one poll.
struct Snapshot {
  StatsSample sample;
  v1::SampleKeysResponse keys;
  v1::ListClientsResponse clients;
  std::string clients_error;  // ListClients requires admin permission.
};

// Polls the daemon of a runtime directory, and reconnects after a restart.
class Monitor {
 public:
  explicit Monitor(const GlobalOptions& globals) : globals_(globals) {}

  // Without a connection, waits up to `connect_timeout` for a daemon.
  void Poll(std::chrono::milliseconds connect_timeout) {
    previous_ = std::exchange(latest_, std::nullopt);
    try {
      if (!control_) control_.emplace(globals_, connect_timeout);
      latest_ = FetchSnapshot();
    } catch (const std::runtime_error& error) {
      // A connection belongs to one daemon, so no rate spans a restart.
      control_.reset();
      previous_.reset();
      error_message_ = error.what();
    }
  }

  // Absent after a failure.
  const std::optional<Snapshot>& latest() const { return latest_; }
  // Absent unless it is from the same daemon.
  const std::optional<Snapshot>& previous() const { return previous_; }
  const std::string& error_message() const { return error_message_; }

 private:
  static constexpr int kKeysPerRanking = 40;

  Snapshot FetchSnapshot() {
    Snapshot snapshot{.sample = {control_->GetStats()}};
    try {
      snapshot.clients = control_->Call(&ControlStub::ListClients);
    } catch (const std::runtime_error& error) {
      snapshot.clients_error = error.what();
    }
    // The previous top keys are ranked together with the next range of sampled keys.
    v1::SampleKeysRequest request;
    request.set_count(kKeysPerRanking);
    if (previous_) {
      request.set_cursor(previous_->keys.cursor());
      for (const v1::SampledKey& key : previous_->keys.hottest()) request.add_favourites(key.id());
      for (const v1::SampledKey& key : previous_->keys.largest()) request.add_favourites(key.id());
    }
    snapshot.keys = control_->Call(&ControlStub::SampleKeys, request);
    return snapshot;
  }

  const GlobalOptions& globals_;
  std::optional<ControlClient> control_;
  std::optional<Snapshot> latest_;
  std::optional<Snapshot> previous_;
  std::string error_message_;
};

}  // namespace larder::cli
