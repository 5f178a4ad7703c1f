#pragma once

#include <gmock/gmock.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include "proto/resp/reply_parser.h"
#include "tests/support/daemon_process.h"
#include "tests/support/redis_process.h"

namespace larder::resp {
void PrintTo(const Value& value, std::ostream* out);
}

namespace larder::test {

using Arguments = std::vector<std::string>;

inline constexpr const char* kOk = "+OK\r\n";
inline constexpr const char* kNull = "$-1\r\n";
inline constexpr const char* kOutOfMemory =
    "-OOM command not allowed when used memory > 'maxmemory'.\r\n";

std::string EncodeCommand(const Arguments& arguments);
std::string EncodeBulkString(std::string_view bytes);

// A blocking connection. Sends and receives throw on timeout.
class RespClient {
 public:
  explicit RespClient(const std::filesystem::path& socket,
                      const std::optional<Credentials>& user = {});
  explicit RespClient(std::uint16_t loopback_port);

  int fd() const { return socket_.get(); }
  // Returns false if the server has closed the connection.
  bool Send(std::string_view bytes);
  resp::Value Receive();
  std::string ReceiveUntilClosed();

  resp::Value SendRequest(const Arguments& arguments);
  // Returns the raw bytes of the reply.
  std::string operator()(const Arguments& arguments);
  // Returns the integer field `name` of INFO.
  std::int64_t GetStat(const std::string& name);

 private:
  std::string ReceiveSome();

  UniqueFd socket_;
  resp::ReplyParser parser_;
  std::string received_;  // Since the last request.
};

// A daemon with resp.sock, and one connection to it.
class RespTest : public testing::Test {
 protected:
  explicit RespTest(const Arguments& extra_flags = {});

  std::filesystem::path socket() const;
  // Sets `count` keys: "key:0", "key:1" and so on.
  void FillKeys(int count, const std::string& value = "v");
  // Queues `steps` after MULTI, and returns the reply to EXEC.
  resp::Value RunTransaction(const std::vector<Arguments>& steps);

  DaemonProcess daemon;
  RespClient redis;
};

}  // namespace larder::test
