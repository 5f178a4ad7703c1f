// One UpstreamConnection with a manual clock.
#include "daemon/frontends/upstream/upstream_connection.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <future>
#include <thread>

#include "tests/daemon/frontends/upstream/scripted_server.h"
#include "tests/support/redis_process.h"

namespace larder::test {
namespace {

using testing::HasSubstr;

constexpr std::int64_t kTimeoutMs = 1000;

class UpstreamConnectionTest : public testing::Test,
                               private upstream::UpstreamConnection::Observer {
 protected:
  void Start(const net::Endpoint& endpoint) {
    connection_.emplace(loop_, config_, endpoint, static_cast<Observer&>(*this));
    loop_.SchedulePeriodicTask(1, [this] {
      connection_->Tick(false);
      is_up_ = connection_->is_up();
    });
    thread_ = std::thread([this] { loop_.RunUntilStopped(); });
  }

  void TearDown() override {
    loop_.RequestStop();
    if (thread_.joinable()) thread_.join();
  }

  void AdvanceTime(std::int64_t duration_ms) {
    RunOnLoop([&] { now_ms_ += duration_ms; });
  }
  bool WaitUntilUp(std::chrono::milliseconds timeout = kTestTimeout) {
    return WaitUntil([&] { return is_up_.load(); }, timeout);
  }

  // The future holds the reply's text or the error message.
  std::future<std::string> SendPing() {
    const auto response = std::make_shared<std::promise<std::string>>();
    RunOnLoop([&] {
      connection_->Send({"PING"}, [response](const upstream::Outcome& outcome) {
        response->set_value(outcome ? outcome->front().text : outcome.error().message);
      });
    });
    return response->get_future();
  }

  static std::string WaitForResponse(std::future<std::string>& response) {
    return response.wait_for(kTestTimeout) == std::future_status::ready ? response.get()
                                                                        : "(no response)";
  }

 private:
  // Blocks until the event loop has run `action`, and so has finished its previous task.
  void RunOnLoop(const std::function<void()>& action) {
    const auto task = std::make_shared<std::packaged_task<void()>>(action);
    std::future<void> done = task->get_future();
    loop_.PostTask([task] { (*task)(); });
    done.get();
  }

  std::int64_t NowMs() const override { return now_ms_; }
  void OnInvalidated(std::string_view /*key*/) override {}
  void OnFlushed() override {}
  void OnHeartbeat(std::int64_t /*sent_ms*/, const upstream::ClusterView* /*view*/) override {}
  void OnDisconnected() override {}

  const upstream::Config config_{.max_stale_ms = 1000 * kTimeoutMs, .timeout_ms = kTimeoutMs};
  std::int64_t now_ms_ = 1;
  std::atomic<bool> is_up_{false};
  net::EventLoop loop_;
  std::optional<upstream::UpstreamConnection> connection_;
  std::thread thread_;
};

TEST_F(UpstreamConnectionTest, RequestsAreRejectedWhileServerLagExceedsTimeout) {
  ScriptedServer server;
  Start({.socket_path = server.socket()});
  server.AcceptAndHandshake();
  ASSERT_TRUE(WaitUntilUp());
  std::deque<std::future<std::string>> pending;
  // The interval between replies stays below kTimeoutMs.
  const auto respond_slowly = [&] {
    AdvanceTime(kTimeoutMs * 6 / 10);
    server.Send("+PONG\r\n");
    EXPECT_EQ(WaitForResponse(pending.front()), "PONG");
    pending.pop_front();
  };
  for (int i = 0; i < 5; ++i) pending.push_back(SendPing());
  respond_slowly();
  respond_slowly();
  // A brief lag does not cause a rejection.
  pending.push_back(SendPing());
  respond_slowly();
  respond_slowly();
  std::future<std::string> rejected = SendPing();
  ASSERT_THAT(WaitForResponse(rejected), HasSubstr("more than 1000 ms behind"));

  while (!pending.empty()) respond_slowly();
  pending.push_back(SendPing());
  respond_slowly();
}

TEST_F(UpstreamConnectionTest, UnresponsiveAddressFallsBackToTheNextAddress) {
  const RedisProcess redis;
  const auto port = static_cast<std::uint16_t>(std::stoi(redis.port()));
  const UniqueFd unresponsive_listener(::socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const sockaddr_in6 address{
      .sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_addr = in6addr_loopback};
  if (::bind(unresponsive_listener.get(), reinterpret_cast<const sockaddr*>(&address),
             sizeof address) != 0) {
    GTEST_SKIP() << "a second loopback address needs IPv6";
  }
  ASSERT_EQ(::listen(unresponsive_listener.get(), SOMAXCONN), 0);
  // An empty host resolves to ::1, then 127.0.0.1.
  Start({.host = "", .port = port});
  EXPECT_TRUE(WaitUntil([&] {
    AdvanceTime(kTimeoutMs);
    return WaitUntilUp(std::chrono::milliseconds(100));
  }));
}

}  // namespace
}  // namespace larder::test
