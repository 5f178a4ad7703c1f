// Only connection.cc and server.cc include this, because Asio is slow to compile.
#pragma once

#include <utility>
// Asio 1.81 needs the header above, and does not include it.
#include <boost/asio/generic/stream_protocol.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <map>
#include <memory>

#include "daemon/frontends/resp/dispatcher.h"

namespace larder::resp {

using Socket = boost::asio::generic::stream_protocol::socket;

class Connection;

// Private memory used by sessions.
struct BufferUsage {
  std::uint64_t total_bytes = 0;
  std::uint64_t unauthenticated_bytes = 0;
};

// State shared by all connections. Only the thread that runs `io` may use it, except `registry`.
struct ServerContext {
  static constexpr std::size_t kWorkerCount = 2;

  explicit ServerContext(const FrontendContext& context) : registry(context) {}

  // Closes the connections with the largest buffers until the total is within the budgets.
  void EnforceBudgets();
  // Call after `buffer_usage` changes. Purges the heap once usage is far below its peak.
  void SchedulePurge();

  SessionRegistry registry;
  Dispatcher dispatcher{registry, Call::ExecutionMode::kInline};
  std::vector<char> receive_buffer = std::vector<char>(64 * kKiB);
  BufferUsage buffer_usage;
  boost::asio::io_context io{1};
  std::map<std::uint64_t, std::shared_ptr<Connection>> connections;  // By id, oldest first.
  boost::asio::thread_pool workers{kWorkerCount};

 private:
  void CloseLargestConnections(std::uint64_t BufferUsage::* field, std::uint64_t budget,
                               std::string_view group);

  boost::asio::steady_timer purge_timer_{io};
  std::uint64_t peak_buffered_bytes_ = 0;  // Since the last purge.
  bool purge_scheduled_ = false;
};

// Transfers bytes between a socket and its session. It waits for readiness instead of passing Asio
// a buffer, so an idle connection allocates none.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(ServerContext& loop, Socket socket)
      : loop_(loop), socket_(std::move(socket)), stall_timer_(loop.io) {}

  Session& session() { return session_; }
  // While true, no other thread may use the session or close the connection.
  bool is_on_worker() const { return is_on_worker_; }
  const BufferUsage& buffer_usage() const { return buffer_usage_; }

  void Start();
  void Close();
  // Releases the session's memory, and closes the connection after an error reply if possible.
  void CloseOverBudget(std::uint64_t budget);

 private:
  // Does all work that is possible without blocking, then schedules its next call.
  void ProcessPendingWork();
  // Replaces ProcessPendingWork once `session_.quitting` is set.
  void DrainAndClose();
  void UnregisterSession();
  void ReceiveInput();
  void ReserveInput();
  bool PollDisconnected();
  void ServeRequests();
  void ServeOnWorker();
  void SendOutput();
  void SetBufferUsage(std::uint64_t bytes);
  void WaitForSocket(Socket::wait_type event, bool& waiting);
  void UpdateStallTimer(bool stalled);
  void RunGuarded(const auto& work);

  ServerContext& loop_;
  Socket socket_;
  boost::asio::steady_timer stall_timer_;
  Session session_;
  Dispatcher::Outcome dispatch_state_ = Dispatcher::Outcome::kNeedsInput;
  BufferUsage buffer_usage_;  // This connection's share of loop_.buffer_usage.
  std::optional<std::int64_t> half_close_seen_ns_;  // For the worker's current command.
  bool is_registered_ = false;
  bool discarded_input_ = false;
  bool input_ended_ = false;
  bool awaiting_readable_ = false;
  bool awaiting_writable_ = false;
  bool work_posted_ = false;
  bool is_on_worker_ = false;
  bool stalled_ = false;
};

}  // namespace larder::resp
