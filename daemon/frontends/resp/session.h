#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <memory_resource>
#include <optional>
#include <string>

#include "daemon/clients/client_info.h"
#include "daemon/clients/permissions.h"
#include "daemon/frontends/resp/arguments.h"
#include "daemon/store/watch_registry.h"
#include "proto/resp/byte_queue.h"
#include "proto/resp/request_parser.h"
#include "proto/resp/writer.h"

namespace larder::resp {

struct Command;

// The commands queued after MULTI.
struct Transaction {
  struct Step {
    const Command* command;
    Arguments args;
  };

  // Holds the steps and their arguments without per-allocation overhead, so `bytes` bounds them.
  std::pmr::monotonic_buffer_resource arena;
  std::pmr::deque<Step> steps{&arena};
  std::size_t bytes = 0;
  bool has_errors = false;  // A command was rejected, so EXEC must abort.
};

struct Session {
  // Other threads read these, so they change only under the store mutex.
  ClientInfo info;
  std::string address;
  bool is_tcp = false;  // If so, AUTH determines `permission`. Otherwise info.peer does.
  Permission permission = Permission::kNone;
  Version version = Version::kResp2;
  std::string name;
  std::string library_name;
  std::string library_version;
  std::int64_t connected_ms = 0;
  std::int64_t last_active_ms = 0;
  const Command* last_command = nullptr;
  std::size_t last_input_bytes = 0;  // Both sizes are from the start of the last batch.
  std::size_t last_output_bytes = 0;
  std::unique_ptr<Transaction> transaction;
  Watch watch;

  // Only the thread that serves the session uses these.
  AccessGroups groups;  // The groups from which `permission` was computed.
  ByteQueue input;
  RequestParser parser;
  ByteQueue output;
  std::size_t reads_counted = 0;  // By earlier attempts at the request at the head of `input`.
  bool quitting = false;          // Serve no more requests, and close once `output` is sent.
  // When the client's disconnection was detected. Replies can no longer be delivered.
  std::optional<std::int64_t> disconnected_ns;
  // Polls the socket during a long command. Returns true if the client has disconnected.
  std::move_only_function<bool()> poll_disconnected;

  std::string Describe() const {
    return is_tcp ? "the Redis client at " + address
                  : "the Redis client with uid " + std::to_string(info.peer.uid) + " and pid " +
                        std::to_string(info.peer.pid);
  }
  bool needs_password() const { return is_tcp && permission == Permission::kNone; }
  void SetPermission(Permission granted) {
    permission = granted;
    info.may_write = permission >= Permission::kWrite;
  }
  void QuitWithError(std::string_view message) {
    Writer(output.GetAppendBuffer()).WriteError(message);
    quitting = true;
  }
  std::size_t buffered_bytes() const {
    return input.retained_bytes() + output.retained_bytes() + watch.bytes() +
           (transaction ? transaction->bytes : 0);
  }
};

}  // namespace larder::resp
