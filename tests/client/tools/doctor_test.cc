#include <fcntl.h>
#include <grp.h>
#include <poll.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/socket.h>

#include "proto/base/unix_socket.h"
#include "proto/ipc/directory.h"
#include "proto/ipc/handshake.h"
#include "tests/client/tools/fixture.h"

namespace larder::test {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

constexpr uid_t kUser = 61'000;
constexpr gid_t kGroup = 61'001;

// `heading` is the level and the check. It, `cause` and `remedy` are regular expressions.
testing::Matcher<ProcessResult> HasFinding(const std::string& heading, const std::string& cause,
                                           const std::string& remedy, int status = 1) {
  return HasOutput(ContainsRegex(heading + " [^\n]*" + cause + "[^\n]*\n +remedy: [^\n]*" + remedy),
                   status);
}

testing::Matcher<ProcessResult> IsHealthy() {
  return HasOutput(AllOf(ContainsRegex("ok +policy"), Not(ContainsRegex("problem|warning"))));
}

class DoctorTest : public OperationTest {
 protected:
  ProcessResult RunDoctor() const { return RunCli({"doctor"}); }
};

TEST_F(DoctorTest, ReportsNoProblemForAHealthyCache) {
  WriteKeys(10);
  EXPECT_THAT(RunDoctor(), IsHealthy());
  EXPECT_THAT(RunCli({"doctor", "--json"}),
              HasOutput(HasSubstr(R"("check":"daemon","level":"ok")")));
}

TEST_F(DoctorTest, DistinguishesPausedCrashedStoppedAndMissingDaemons) {
  daemon.Pause();
  EXPECT_THAT(
      RunCli({"doctor", "--timeout", "50ms"}),
      HasFinding("problem +daemon", "paused", "CONT " + std::to_string(daemon.process().pid())));
  daemon.Kill();
  EXPECT_THAT(RunDoctor(), HasFinding("problem +daemon", "crashed", "start"));
  daemon.Start();
  daemon.Stop();
  EXPECT_THAT(RunDoctor(), HasFinding("problem +daemon", "stopped", "start"));
  const auto run_in_directory = [](const std::filesystem::path& dir) {
    return RunProcess(MakeCliCommand(dir, {"doctor"}));
  };
  EXPECT_THAT(run_in_directory(temp_directory.path()),
              HasFinding("problem +daemon", "no daemon has used", "LARDER_DIR"));
  EXPECT_THAT(run_in_directory(temp_directory.path() / "typo"),
              HasFinding("problem +folder", "cannot find", "--dir"));
  EXPECT_THAT(run_in_directory(temp_directory.Write("file", "")),
              HasFinding("problem +folder", "not a directory", "--dir"));
  EXPECT_THAT(run_in_directory(temp_directory.path() / "\x1b[2J").output, Not(HasSubstr("\x1b")));
}

TEST_F(DoctorTest, ReportsSettingsThatPreventStartup) {
  daemon.Stop();
  const auto run_with_config = [&](std::string_view text) {
    return RunCli({"doctor", "--config", temp_directory.Write("larder.conf", text)});
  };
  EXPECT_THAT(run_with_config("maxmemory 900tb"),
              HasFinding("problem +settings", "needs", "lower maxmemory"));
  EXPECT_THAT(run_with_config("\nloglevel loud"),
              HasFinding("problem +settings", "larder.conf:2", "notice"));
  EXPECT_THAT(run_with_config("maxmemory 1mb").output, ContainsRegex("ok +settings"));
}

TEST_F(DoctorTest, ReportsALayoutVersionMismatch) {
  const UniqueFd listener = ListenOnSocket(temp_directory.path() / kDataSocketName, SOCK_SEQPACKET);
  const ChildProcess newer_daemon = ChildProcess::Fork([&] {
    const HandshakeResponse response{.versions = {.layout = 99},
                                     .status = HandshakeStatus::kIncompatible};
    for (pollfd poll_fd{listener.get(), POLLIN}; ::poll(&poll_fd, 1, -1) > 0;) {
      SendPacket(::accept(listener.get(), nullptr, nullptr),
                 std::as_bytes(std::span(&response, 1)));
    }
    return 0;
  });
  EXPECT_THAT(RunProcess(MakeCliCommand(temp_directory.path(), {"doctor", "--timeout", "20s"})),
              HasFinding("problem +version", "layout version 99", "same release"));
}

TEST_F(DoctorTest, FindsPoliciesThatCannotEvict) {
  SetConfig("maxmemory-policy", "volatile-lru");
  WriteKeys(10);
  EXPECT_THAT(RunDoctor(), HasFinding("warning +policy", "0 of 10 keys", "allkeys-adaptive"));
  ASSERT_EQ(RunCli({"expire", "key:1", "1h"}).status, 0);
  EXPECT_THAT(RunDoctor(), IsHealthy());
  ASSERT_LT(WriteKeys(10'000, 1000), 10'000);
  EXPECT_THAT(RunDoctor(), HasFinding("problem +policy", "only keys with a TTL", "set TTLs"));
  SetConfig("maxmemory-policy", "noeviction");
  EXPECT_THAT(RunDoctor(), HasFinding("problem +policy", "noeviction", "raise maxmemory"));
  SetConfig("maxmemory-policy", "allkeys-lru");
  EXPECT_EQ(RunDoctor().status, 0);
}

class RootDoctorTest : public DoctorTest {
 protected:
  void SetUp() override {
    if (::geteuid() != 0) GTEST_SKIP() << "acting as another user needs root";
  }
  ProcessResult RunDoctorAsUser() const {
    return RunProcess(MakeCommand({"doctor"}), {}, {.user = Credentials{kUser, kGroup}});
  }
  // Connects as root, then drops privileges: in a child process if `should_fork`.
  ChildProcess StartWorker(bool should_fork) const {
    return ChildProcess::Fork([&] {
      const Client client = OpenClient();
      if (!should_fork || ::fork() == 0) {
        if (::setgroups(0, nullptr) != 0 || ::setgid(kGroup) != 0 || ::setuid(kUser) != 0) return 1;
        ::dprintf(STDOUT_FILENO, "dropped\n");
      }
      char byte = 0;
      return static_cast<int>(::read(STDIN_FILENO, &byte, 1));
    });
  }
};

TEST_F(RootDoctorTest, ExplainsEachMissingPermission) {
  EXPECT_THAT(RunDoctorAsUser(), HasFinding("problem +access", "may not read", "read-group"));
  EXPECT_THAT(RunDoctor(), HasFinding("note +clients", "connections rejected", "sudo -u", 0));
  SetConfig("read-group", std::to_string(kGroup));
  EXPECT_THAT(RunDoctorAsUser(), HasFinding("note +access", "may not write", "write-group", 0));
  const std::filesystem::path parent = daemon.dir().parent_path();
  std::filesystem::permissions(parent, std::filesystem::perms{0700});
  EXPECT_THAT(RunDoctorAsUser(),
              HasFinding("problem +folder", "mode 0700", "x " + parent.string() + "`"));
}

TEST_F(RootDoctorTest, FindsWorkersThatDroppedRoot) {
  for (const bool should_fork : {false, true}) {
    SetConfig("read-group", "");
    SetConfig("write-group", "");
    ChildProcess worker = StartWorker(should_fork);
    ASSERT_TRUE(worker.WaitForOutput("dropped"));
    EXPECT_THAT(RunDoctor(), HasFinding("problem +workers", "became user 61000", "write-group"));
    SetConfig("read-group", std::to_string(kGroup));
    EXPECT_THAT(RunDoctor(), HasFinding("problem +workers", "became user 61000", "write-group"));
    SetConfig("write-group", std::to_string(kGroup));
    EXPECT_THAT(RunDoctor(), IsHealthy());
    std::filesystem::permissions(daemon.dir(), std::filesystem::perms{0700});
    EXPECT_THAT(RunDoctor(), HasFinding("problem +workers", "became user 61000", "chmod"));
    std::filesystem::permissions(daemon.dir(), std::filesystem::perms{0755});
    worker.WriteInput("..");
    worker.Wait();
  }
}

// The daemon gets a private /dev/shm and cgroup files, which `larder doctor` cannot read directly.
TEST_F(RootDoctorTest, ReportsCgroupAndShmLimitsLoweredAfterStartup) {
  const auto isolate = [&] {
    if (::unshare(CLONE_NEWNS) != 0 || ::mount("", "/", "", MS_REC | MS_PRIVATE, "") != 0 ||
        ::mount("tmpfs", "/dev/shm", "tmpfs", 0, "size=32m") != 0 ||
        ::mount(temp_directory.path().c_str(), "/sys/fs/cgroup", "", MS_BIND, "") != 0) {
      ::_exit(1);
    }
  };
  if (RunProcess({"true"}, {}, {.prepare = isolate}).status != 0) GTEST_SKIP() << "cannot mount";
  daemon.options().child.prepare = isolate;
  daemon.Restart();
  EXPECT_THAT(RunDoctor(), AllOf(IsHealthy(), HasOutput(HasSubstr("/dev/shm (32 MiB)"))));

  const auto limit_cgroup = [&](std::string_view bytes) {
    temp_directory.Write("memory.max", bytes);
    temp_directory.Write("memory/memory.limit_in_bytes", bytes);
  };
  limit_cgroup("31457280");
  EXPECT_THAT(RunDoctor(),
              HasFinding("problem +memory", "cgroup's memory limit is 30 MiB", "MemoryMax"));
  limit_cgroup("max");
  const std::string shm_path = "/proc/" + std::to_string(daemon.process().pid()) + "/root/dev/shm";
  const UniqueFd filler(::open(shm_path.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
  ASSERT_EQ(::fallocate(filler.get(), 0, 0, 20 * kMiB), 0);
  EXPECT_THAT(RunDoctor(),
              HasFinding("problem +memory", "/dev/shm has 12 MiB available", "shm-size"));
}

}  // namespace
}  // namespace larder::test
