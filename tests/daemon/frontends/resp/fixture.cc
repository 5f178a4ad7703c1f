#include "tests/daemon/frontends/resp/fixture.h"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <stdexcept>

#include "proto/base/unix_socket.h"
#include "proto/ipc/directory.h"
#include "proto/resp/writer.h"

namespace larder::resp {

void PrintTo(const Value& value, std::ostream* out) {
  *out << static_cast<char>(value.type) << testing::PrintToString(value.text) << value.number
       << testing::PrintToString(value.elements);
}

}  // namespace larder::resp

namespace larder::test {
namespace {

UniqueFd CreateSocketWithTimeout(int family) {
  UniqueFd socket(::socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const timeval timeout{.tv_sec = duration_cast<std::chrono::seconds>(kTestTimeout).count()};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    if (::setsockopt(socket.get(), SOL_SOCKET, option, &timeout, sizeof timeout) != 0) {
      ThrowErrno("cannot set the socket timeout");
    }
  }
  return socket;
}

sockaddr_in MakeLoopbackAddress(std::uint16_t port) {
  return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

int ConnectSocket(const UniqueFd& socket, const auto& address) {
  return ::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address);
}

Arguments ConcatenateArguments(Arguments first, const Arguments& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace

std::string EncodeCommand(const Arguments& arguments) {
  std::string bytes;
  resp::Writer(bytes).WriteRequest(
      std::vector<std::string_view>(arguments.begin(), arguments.end()));
  return bytes;
}

std::string EncodeBulkString(std::string_view bytes) {
  return "$" + std::to_string(bytes.size()) + "\r\n" + std::string(bytes) + "\r\n";
}

RespClient::RespClient(const std::filesystem::path& socket, const std::optional<Credentials>& user)
    : socket_(CreateSocketWithTimeout(AF_UNIX)) {
  sockaddr_un address{.sun_family = AF_UNIX};
  socket.string().copy(address.sun_path, sizeof address.sun_path - 1);
  // The kernel records the credentials of the process that calls connect().
  const auto connect = [&] { return ConnectSocket(socket_, address) == 0 ? 0 : 1; };
  if ((user ? ChildProcess::Fork(connect, {.user = user}).Wait() : connect()) != 0) {
    ThrowErrno("cannot connect to " + socket.string());
  }
}

RespClient::RespClient(std::uint16_t loopback_port) : socket_(CreateSocketWithTimeout(AF_INET)) {
  if (ConnectSocket(socket_, MakeLoopbackAddress(loopback_port)) != 0)
    ThrowErrno("cannot connect to the port");
}

bool RespClient::Send(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t size = ::send(fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (size < 0 && errno == EAGAIN) ThrowErrno("timeout sending to the server");
    if (size < 0) return false;
    bytes.remove_prefix(size);
  }
  return true;
}

std::string RespClient::ReceiveSome() {
  std::array<char, 65536> buffer;
  const ssize_t size = ::recv(fd(), buffer.data(), buffer.size(), 0);
  if (size < 0 && errno != ECONNRESET) ThrowErrno("cannot receive from the server");
  return {buffer.data(), static_cast<std::size_t>(std::max<ssize_t>(size, 0))};
}

resp::Value RespClient::Receive() {
  while (true) {
    if (std::optional<resp::Value> reply = parser_.ParseNext()) return std::move(*reply);
    const std::string bytes = ReceiveSome();
    if (bytes.empty()) throw std::runtime_error("the server closed the connection");
    parser_.Feed(bytes);
    received_ += bytes;
  }
}

std::string RespClient::ReceiveUntilClosed() {
  std::string rest;
  for (std::string bytes; !(bytes = ReceiveSome()).empty();) rest += bytes;
  return rest;
}

resp::Value RespClient::SendRequest(const Arguments& arguments) {
  received_.clear();
  Send(EncodeCommand(arguments));
  return Receive();
}

std::string RespClient::operator()(const Arguments& arguments) {
  SendRequest(arguments);
  return received_;
}

std::int64_t RespClient::GetStat(const std::string& name) {
  const std::string info = SendRequest({"INFO"}).text;
  const std::size_t offset = info.find("\n" + name + ":");
  if (offset == std::string::npos) throw std::runtime_error("INFO has no " + name);
  return std::stoll(info.substr(offset + name.size() + 2));
}

RespTest::RespTest(const Arguments& extra_flags)
    : daemon(ConcatenateArguments({"--resp", "yes", "--maxmemory", "24mb"}, extra_flags)),
      redis(socket()) {}

std::filesystem::path RespTest::socket() const { return daemon.dir() / kRespSocketName; }

void RespTest::FillKeys(int count, const std::string& value) {
  std::string requests;
  for (int i = 0; i < count; ++i)
    requests += EncodeCommand({"SET", "key:" + std::to_string(i), value});
  ASSERT_TRUE(redis.Send(requests));
  for (int i = 0; i < count; ++i) ASSERT_EQ(redis.Receive().text, "OK");
}

resp::Value RespTest::RunTransaction(const std::vector<Arguments>& steps) {
  std::string requests = EncodeCommand({"MULTI"});
  for (const Arguments& step : steps) requests += EncodeCommand(step);
  EXPECT_TRUE(redis.Send(requests));
  EXPECT_EQ(redis.Receive().text, "OK");
  for (const Arguments& step : steps) EXPECT_EQ(redis.Receive().text, "QUEUED") << step[0];
  return redis.SendRequest({"EXEC"});
}

}  // namespace larder::test
