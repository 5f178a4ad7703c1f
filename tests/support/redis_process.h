// Real Redis servers on loopback, without persistence.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "proto/resp/reply_parser.h"
#include "tests/support/child_process.h"
#include "tests/support/reserved_port.h"
#include "tests/support/temp_dir.h"

namespace larder::test {

// A blocking connection. I/O failures throw; Call returns error replies as values.
class RedisClient {
 public:
  explicit RedisClient(const std::filesystem::path& socket);

  resp::Value Call(const std::vector<std::string_view>& arguments);
  // Throws on an error reply. Returns an integer as text, and null as "(nil)".
  std::string Run(const std::vector<std::string_view>& arguments);

 private:
  UniqueFd socket_;
  resp::ReplyParser parser_;
};

class RedisProcess {
 public:
  // `flags` are appended. If `port_flag` is "--tls-port", the TCP port accepts only TLS.
  explicit RedisProcess(std::vector<std::string> flags = {}, std::string port_flag = "--port");

  std::string port() const { return port_.text(); }
  std::string url() const { return "redis://127.0.0.1:" + port(); }
  std::filesystem::path socket() const { return dir_.path() / "redis.sock"; }
  ChildProcess& process() { return *process_; }

  // Kills any running server, starts one on the same port, and returns once it listens.
  void Start();
  // Runs one command on a new unix socket connection.
  std::string Run(const std::vector<std::string_view>& arguments) const;
  // Returns the call count of `command` (lower case) from INFO commandstats.
  std::uint64_t GetCallCount(std::string_view command) const;

 private:
  TempDir dir_;
  ReservedPort port_;
  ReservedPort bus_port_;
  std::vector<std::string> command_;
  std::unique_ptr<ChildProcess> process_;

  friend class RedisCluster;
};

// Three primaries with a third of the slots each, then a replica of each in the same order.
class RedisCluster {
 public:
  static constexpr std::size_t kPrimaryCount = 3;

  // `extra_flags` are passed to every node.
  explicit RedisCluster(bool with_replicas = true,
                        const std::vector<std::string>& extra_flags = {});

  RedisProcess& node(std::size_t index) { return *nodes_[index]; }
  const std::string& id(std::size_t index) const { return ids_[index]; }
  std::string GetSlot(std::string_view key) {
    return nodes_.back()->Run({"CLUSTER", "KEYSLOT", key});
  }
  // Returns a key that starts with `prefix`, in a slot initially assigned to `primary`.
  std::string FindKeyOnPrimary(std::size_t primary, std::string_view prefix);

  // The resharding steps, in redis-cli's order.
  void BeginSlotMigration(const std::string& slot, std::size_t from, std::size_t to);
  void FinishSlotMigration(const std::string& slot, std::size_t from, std::size_t to);

  // Whether the node is a primary that serves requests.
  bool IsServingPrimary(std::size_t index);

 private:
  bool IsReady(bool with_replicas);

  std::vector<std::unique_ptr<RedisProcess>> nodes_;
  std::vector<std::string> ids_;
};

}  // namespace larder::test
