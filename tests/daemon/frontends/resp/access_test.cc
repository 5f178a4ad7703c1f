#include <unistd.h>

#include <list>

#include "tests/daemon/frontends/resp/fixture.h"

namespace larder::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

constexpr uid_t kUser = 54000;
constexpr gid_t kReaders = 54001;
constexpr gid_t kWriters = 54002;
constexpr const char* kPassword = "open sesame";

auto IsDenied(const char* remedy) { return AllOf(StartsWith("-NOPERM"), HasSubstr(remedy)); }

class GroupsTest : public RespTest {
 protected:
  GroupsTest()
      : RespTest({"--read-group", std::to_string(kReaders), "--write-group",
                  std::to_string(kWriters), "--requirepass", kPassword}) {}

  void SetUp() override {
    if (::getuid() != 0) GTEST_SKIP() << "acting as other users needs root";
  }

  RespClient ConnectAsGroupMember(gid_t group) {
    return RespClient(socket(), Credentials{kUser, group});
  }
};

TEST_F(GroupsTest, UserOutsideAllGroupsIsRejectedWithRemedy) {
  EXPECT_THAT(ConnectAsGroupMember(kUser).ReceiveUntilClosed(), IsDenied("read-group"));
  EXPECT_EQ(redis.GetStat("rejected_connections"), 1);
}

TEST_F(GroupsTest, NoCommandOfAReaderModifiesData) {
  redis({"SET", "1", "1", "EX", "1000"});
  redis({"WATCH", "1"});
  RespClient reader = ConnectAsGroupMember(kReaders);
  EXPECT_EQ(reader({"AUTH", kPassword}), kOk);
  EXPECT_EQ(reader({"GET", "1"}), EncodeBulkString("1"));
  EXPECT_THAT(reader({"SET", "1", "2"}), IsDenied("write-group"));
  EXPECT_THAT(reader({"GETEX", "1", "PERSIST"}), IsDenied("write-group"));
  for (const resp::Value& command : redis.SendRequest({"COMMAND"}).elements) {
    RespClient command_client = ConnectAsGroupMember(kReaders);
    Arguments arguments = {command.elements.at(0).text};
    for (; arguments.size() < 5 && arguments[0] != "quit";
         arguments.emplace_back(arguments.size() == 2 ? "0" : "1"))
      command_client(arguments);
  }
  redis({"MULTI"});
  redis({"DBSIZE"});
  EXPECT_EQ(redis({"EXEC"}), "*1\r\n:1\r\n");
}

TEST_F(GroupsTest, SlowTransactionOfAReaderIsAborted) {
  redis({"SET", "long", std::string(12'000, 'v')});
  redis({"SET", "short", std::string(4000, 'v')});
  redis({"SET", std::string(40'000, 'a'), "v"});
  RespClient reader = ConnectAsGroupMember(kReaders);
  const auto run_transaction = [&](const Arguments& arguments, int repeat_count) {
    reader({"MULTI"});
    for (int i = 0; i < repeat_count; ++i) reader(arguments);
    return reader({"EXEC"});
  };
  const auto is_aborted = AllOf(StartsWith("-EXECABORT"), HasSubstr("block writers"));
  EXPECT_THAT(run_transaction({"LCS", "long", "long", "LEN"}, 1), is_aborted);
  EXPECT_THAT(run_transaction({"KEYS", "*" + std::string(20'000, 'a') + "b"}, 1000), is_aborted);
  EXPECT_THAT(run_transaction({"LCS", "short", "short", "LEN"}, 1000), is_aborted);
  EXPECT_EQ(reader({"LCS", "short", "short", "LEN"}), ":4000\r\n");
}

TEST_F(GroupsTest, WriterIsDeniedAdminCommands) {
  RespClient writer = ConnectAsGroupMember(kWriters);
  EXPECT_EQ(writer({"SET", "k", "v"}), kOk);
  for (const Arguments& arguments : std::vector<Arguments>{{"FLUSHALL"},
                                                           {"FLUSHDB"},
                                                           {"CONFIG", "SET", "maxmemory", "1mb"},
                                                           {"CONFIG", "REWRITE"},
                                                           {"CONFIG", "RESETSTAT"},
                                                           {"CLIENT", "LIST"}}) {
    EXPECT_THAT(writer(arguments), IsDenied("admin-group"));
  }
  EXPECT_THAT(writer({"CONFIG", "GET", "*"}),
              AllOf(HasSubstr("maxmemory"), Not(HasSubstr(kPassword))));
  EXPECT_THAT(redis({"CONFIG", "GET", "*"}), HasSubstr(kPassword));
}

TEST_F(GroupsTest, GroupChangeAppliesToOpenConnectionsAndQueuedCommands) {
  RespClient client = ConnectAsGroupMember(kWriters);
  client({"MULTI"});
  EXPECT_EQ(client({"SET", "k", "v"}), "+QUEUED\r\n");
  redis({"CONFIG", "SET", "write-group", "", "read-group", std::to_string(kWriters)});
  EXPECT_THAT(client({"EXEC"}), StartsWith("-EXECABORT Transaction discarded because of: NOPERM"));
  EXPECT_EQ(client({"GET", "k"}), kNull);
  redis({"CONFIG", "SET", "read-group", ""});
  EXPECT_THAT(client({"GET", "k"}), IsDenied("read-group"));
  redis({"CONFIG", "SET", "admin-group", std::to_string(kWriters)});
  EXPECT_EQ(client({"FLUSHALL"}), kOk);
}

class PasswordTest : public testing::Test {
 protected:
  ReservedPort port;
  DaemonProcess daemon{{"--maxmemory", "8mb", "--resp-port", port.text(), "--requirepass",
                        kPassword, "--loglevel", "debug"}};
  RespClient client{port.number()};
};

TEST_F(PasswordTest, CommandsBeforeAuthAreRejected) {
  EXPECT_FALSE(std::filesystem::exists(daemon.dir() / "resp.sock"));
  for (const char* command : {"PING", "INFO", "DBSIZE", "FLUSHALL", "MULTI", "COMMAND", "HELLO"}) {
    EXPECT_THAT(client({command}), StartsWith("-NOAUTH")) << command;
  }
  for (const Arguments& arguments :
       std::vector<Arguments>{{"AUTH", ""},
                              {"AUTH", "open"},
                              {"AUTH", "root", kPassword},
                              {"HELLO", "3", "AUTH", "default", "x"}}) {
    EXPECT_THAT(client(arguments), StartsWith("-WRONGPASS"));
  }
  EXPECT_THAT(client({"GET", "k"}), StartsWith("-NOAUTH"));
  EXPECT_THAT(client({"HELLO", "3", "AUTH", "default", kPassword}), StartsWith("%7"));
  EXPECT_EQ(client({"GET", "k"}), "_\r\n");
  EXPECT_EQ(client({"RESET"}), "+RESET\r\n");
  EXPECT_THAT(client({"GET", "k"}), StartsWith("-NOAUTH"));
}

TEST_F(PasswordTest, LargeRequestBeforeAuthIsRejected) {
  client.Send(EncodeCommand({"AUTH", kPassword}) +
              EncodeCommand({"SET", "k", std::string(100'000, 'v')}));
  EXPECT_EQ(client.Receive().text, "OK");
  EXPECT_EQ(client.Receive().text, "OK");
  RespClient unauthenticated_client(port.number());
  unauthenticated_client.Send("*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$100000\r\n");
  EXPECT_THAT(unauthenticated_client.ReceiveUntilClosed(), StartsWith("-ERR Protocol error"));
}

TEST_F(PasswordTest, UnauthenticatedClientsHaveASeparateBufferLimit) {
  client({"AUTH", kPassword});
  const std::string request = EncodeCommand({"SET", "k", std::string(1'000'000, 'v')});
  client.Send(request.substr(0, request.size() - 1));
  const std::string partial_request =
      EncodeCommand(Arguments(10, std::string(16'000, 'x'))).substr(0, 150'000);
  std::list<RespClient> unauthenticated_clients;
  for (int i = 0; i < 100; ++i)
    unauthenticated_clients.emplace_back(port.number()).Send(partial_request);
  EXPECT_TRUE(
      daemon.process().WaitForErrors("unauthenticated clients exceeded the limit of 8 MiB"));
  client.Send(request.substr(request.size() - 1));
  EXPECT_EQ(client.Receive().text, "OK");
}

TEST_F(PasswordTest, PasswordChangesAtRuntimeCannotBeClearedAndIsRedacted) {
  client({"AUTH", kPassword});
  EXPECT_THAT(client({"CONFIG", "SET", "requirepass", ""}),
              HasSubstr("resp-port needs requirepass"));
  EXPECT_EQ(client({"CONFIG", "SET", "requirepass", "new sesame"}), kOk);
  EXPECT_THAT(RespClient(port.number())({"AUTH", kPassword}), StartsWith("-WRONGPASS"));
  EXPECT_EQ(RespClient(port.number())({"AUTH", "new sesame"}), kOk);
  const ProcessResult listing = RunProcess(
      {GetProgramPath("larder"), "--dir", daemon.dir(), "--timeout=30s", "config", "get"});
  for (const std::string& text : {daemon.GetLog(), listing.output}) {
    EXPECT_THAT(text, AllOf(HasSubstr("requirepass"), Not(HasSubstr("sesame"))));
  }
  EXPECT_THAT(client({"INFO"}), Not(HasSubstr("sesame")));
}

TEST_F(PasswordTest, PortInUseIsReportedWithRemedy) {
  EXPECT_THAT([&] { DaemonProcess second(daemon.flags()); },
              testing::ThrowsMessage<std::runtime_error>(HasSubstr("choose another resp-port")));
}

TEST(ListenersTest, AreDisabledByDefaultAndPortRequiresPassword) {
  DaemonProcess daemon({"--maxmemory", "8mb", "--resp", "yes"});
  daemon.Kill();
  daemon.flags() = {"--maxmemory", "8mb"};
  daemon.Start();
  EXPECT_FALSE(std::filesystem::exists(daemon.dir() / "resp.sock"));
  EXPECT_THAT(RunProcess({GetProgramPath("larderd"), "--check", "--resp-port", "6379"}).errors,
              HasSubstr("resp-port needs requirepass"));
}

}  // namespace
}  // namespace larder::test
