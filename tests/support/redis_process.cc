#include "tests/support/redis_process.h"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <stdexcept>

#include "proto/base/unix_socket.h"
#include "proto/resp/writer.h"

namespace larder::test {
namespace {

constexpr std::size_t kSlotsPerPrimary = 16384 / RedisCluster::kPrimaryCount + 1;

void WaitForRedisSocket(int socket, short event) {
  pollfd poll_fd{socket, event};
  if (::poll(&poll_fd, 1, kTestTimeout.count()) != 1)
    throw std::runtime_error("timed out waiting for Redis");
}

}  // namespace

RedisClient::RedisClient(const std::filesystem::path& socket)
    : socket_(ConnectToSocket(socket, SOCK_STREAM)) {
  if (!socket_) ThrowErrno("cannot connect to " + socket.string());
}

resp::Value RedisClient::Call(const std::vector<std::string_view>& arguments) {
  std::string request;
  resp::Writer(request).WriteRequest(arguments);
  for (std::string_view remaining = request; !remaining.empty();) {
    WaitForRedisSocket(socket_.get(), POLLOUT);
    const ssize_t size = ::send(socket_.get(), remaining.data(), remaining.size(), MSG_NOSIGNAL);
    if (size < 0) ThrowErrno("cannot write to Redis");
    remaining.remove_prefix(size);
  }
  while (true) {
    if (std::optional<resp::Value> reply = parser_.ParseNext()) return *reply;
    WaitForRedisSocket(socket_.get(), POLLIN);
    std::array<char, 16384> bytes;
    const ssize_t size = ::recv(socket_.get(), bytes.data(), bytes.size(), 0);
    if (size <= 0) throw std::runtime_error("Redis closed the connection");
    parser_.Feed({bytes.data(), static_cast<std::size_t>(size)});
  }
}

std::string RedisClient::Run(const std::vector<std::string_view>& arguments) {
  resp::Value reply = Call(arguments);
  if (reply.type == resp::Type::kError)
    throw std::runtime_error("Redis returned an error: " + reply.text);
  if (reply.type == resp::Type::kNull) return "(nil)";
  return reply.type == resp::Type::kInteger ? std::to_string(reply.number) : std::move(reply.text);
}

RedisProcess::RedisProcess(std::vector<std::string> flags, std::string port_flag)
    : command_{"redis-server", "--bind", "127.0.0.1", "--port", "0", std::move(port_flag), port()} {
  command_.insert(command_.end(), {"--cluster-port", bus_port_.text(), "--unixsocket", socket()});
  command_.insert(command_.end(), {"--dir", dir_.path(), "--save", ""});
  std::ranges::move(flags, std::back_inserter(command_));
  Start();
}

void RedisProcess::Start() {
  process_.reset();
  process_ = std::make_unique<ChildProcess>(ChildProcess::Spawn(command_));
  if (!process_->WaitForOutput("eady to accept connections")) {
    throw std::runtime_error("redis-server did not start:\n" + process_->GetOutput() +
                             process_->GetErrors());
  }
}

std::string RedisProcess::Run(const std::vector<std::string_view>& arguments) const {
  return RedisClient(socket()).Run(arguments);
}

std::uint64_t RedisProcess::GetCallCount(std::string_view command) const {
  const std::string stats = Run({"INFO", "commandstats"});
  const std::string label = "cmdstat_" + std::string(command) + ":calls=";
  const std::size_t position = stats.find(label);
  return position == std::string::npos ? 0 : std::stoull(stats.substr(position + label.size()));
}

bool RedisCluster::IsReady(bool with_replicas) {
  for (std::size_t i = 0; i < kPrimaryCount; ++i) {
    if (!IsServingPrimary(i) || !node(i).Run({"CLUSTER", "INFO"}).contains("slots_assigned:16384"))
      return false;
    if (!with_replicas) continue;
    if (!node(kPrimaryCount + i).Run({"INFO", "replication"}).contains("link_status:up"))
      return false;
    // Only a primary that knows a replica votes for it.
    for (std::size_t voter = 0; voter < kPrimaryCount; ++voter) {
      if (!node(voter).Run({"CLUSTER", "NODES"}).contains("slave " + ids_[i])) return false;
    }
  }
  return true;
}

RedisCluster::RedisCluster(bool with_replicas, const std::vector<std::string>& extra_flags) {
  std::vector<std::string> flags = {"--cluster-enabled",
                                    "yes",
                                    "--cluster-node-timeout",
                                    "2000",
                                    "--repl-diskless-sync-delay",
                                    "0",
                                    "--cluster-replica-validity-factor",
                                    "0",
                                    "--repl-ping-replica-period",
                                    "1",
                                    "--cluster-require-full-coverage",
                                    "no"};
  flags.append_range(extra_flags);
  const std::size_t replica_count = with_replicas ? kPrimaryCount : 0;
  for (std::size_t i = 0; i < kPrimaryCount + replica_count; ++i) {
    RedisProcess& new_node = *nodes_.emplace_back(std::make_unique<RedisProcess>(flags));
    ids_.push_back(new_node.Run({"CLUSTER", "MYID"}));
    new_node.Run({"CLUSTER", "SET-CONFIG-EPOCH", std::to_string(i + 1)});
    if (i < kPrimaryCount) {
      new_node.Run({"CLUSTER", "ADDSLOTSRANGE", std::to_string(i * kSlotsPerPrimary),
                    std::to_string(std::min<std::size_t>((i + 1) * kSlotsPerPrimary - 1, 16383))});
    }
    for (std::size_t other = 0; other < i; ++other) {
      new_node.Run(
          {"CLUSTER", "MEET", "127.0.0.1", node(other).port(), node(other).bus_port_.text()});
    }
  }
  for (std::size_t i = 0; i < replica_count; ++i) {
    RedisProcess& replica = node(kPrimaryCount + i);
    const auto try_replicate = [&] {
      return RedisClient(replica.socket()).Call({"CLUSTER", "REPLICATE", ids_[i]}).text == "OK";
    };
    if (!WaitUntil(try_replicate)) throw std::runtime_error("CLUSTER REPLICATE timed out");
  }
  if (!WaitUntil([&] { return IsReady(with_replicas); }))
    throw std::runtime_error("timed out waiting for the cluster");
}

std::string RedisCluster::FindKeyOnPrimary(std::size_t primary, std::string_view prefix) {
  for (int i = 0;; ++i) {
    std::string key = std::string(prefix) + std::to_string(i);
    if (std::stoul(GetSlot(key)) / kSlotsPerPrimary == primary) return key;
  }
}

void RedisCluster::BeginSlotMigration(const std::string& slot, std::size_t from, std::size_t to) {
  node(to).Run({"CLUSTER", "SETSLOT", slot, "IMPORTING", ids_[from]});
  node(from).Run({"CLUSTER", "SETSLOT", slot, "MIGRATING", ids_[to]});
}

void RedisCluster::FinishSlotMigration(const std::string& slot, std::size_t from, std::size_t to) {
  RedisClient source(node(from).socket());
  while (true) {
    const resp::Value keys = source.Call({"CLUSTER", "GETKEYSINSLOT", slot, "1"});
    if (keys.elements.empty()) break;
    source.Run({"MIGRATE", "127.0.0.1", node(to).port(), keys.elements[0].text, "0", "30000"});
  }
  node(to).Run({"CLUSTER", "SETSLOT", slot, "NODE", ids_[to]});
  source.Run({"CLUSTER", "SETSLOT", slot, "NODE", ids_[to]});
}

bool RedisCluster::IsServingPrimary(std::size_t index) {
  return node(index).Run({"INFO", "replication"}).contains("role:master") &&
         node(index).Run({"CLUSTER", "INFO"}).contains("cluster_state:ok");
}

}  // namespace larder::test
