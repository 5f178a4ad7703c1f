// The mapping from runtime directory to segment, and the permissions of a peer.
#include <fcntl.h>
#include <gmock/gmock.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/file.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <fstream>

#include "client/operations/destroy.h"
#include "proto/base/hash.h"
#include "proto/ipc/directory.h"
#include "proto/ipc/segment_name.h"
#include "tests/faults/harness/fault_test_daemon.h"

namespace larder::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

bool CanUnshare(int flags) {
  return ChildProcess::Fork([&] { return ::unshare(flags); }).Wait() == 0;
}

// Restarts `daemon` in a mount namespace of its own, with its directory at `mount_point`.
void RestartAtMountPoint(DaemonProcess& daemon, const fs::path& mount_point) {
  daemon.flags() = {"--maxmemory", "8mb"};
  daemon.options().child.prepare = [source = daemon.dir(), mount_point] {
    if (::unshare(CLONE_NEWNS) != 0 || ::mount("", "/", "", MS_REC | MS_PRIVATE, "") != 0 ||
        ::mount(source.c_str(), mount_point.c_str(), "", MS_BIND, "") != 0) {
      ThrowErrno("cannot mount " + mount_point.string());
    }
  };
  daemon.options().dir_argument = mount_point;
  daemon.Restart();
}

// The path under which release 0.1.0 kept the segment of `dir`.
fs::path GetOldSegmentPath(const fs::path& dir) {
  return "/dev/shm/larder-" + std::to_string(HashBytes((dir / kInstanceFileName).native(), 0));
}

TEST(CacheIdentity, EqualPathsInTwoMountNamespacesKeepSeparateEntries) {
  if (!CanUnshare(CLONE_NEWNS)) GTEST_SKIP() << "a mount namespace needs root";
  const TempDir root;
  const fs::path mount_point = root.path() / "mount point";
  fs::create_directory(mount_point);
  FaultTestDaemon first;
  FaultTestDaemon second;
  GetValueOrThrow(first.Connect().Set("owner", "first"));
  RestartAtMountPoint(first, mount_point);
  first.Kill();
  RestartAtMountPoint(second, mount_point);
  EXPECT_EQ(ReadValue(second.Connect(), "owner"), std::nullopt);
  GetValueOrThrow(second.Connect().Set("owner", "second"));
  first.Start();
  EXPECT_EQ(ReadValue(first.Connect(), "owner"), "first");
  EXPECT_EQ(ReadValue(second.Connect(), "owner"), "second");
}

TEST(CacheIdentity, RecreatedDirectoryStartsEmptyAndFreesTheOldSegment) {
  FaultTestDaemon daemon;
  GetValueOrThrow(daemon.Connect().Set("key", std::string(4 * kMiB, 'v')));
  const UniqueFd old_segment(::open(daemon.segment_path().c_str(), O_RDONLY | O_CLOEXEC));
  daemon.Stop();
  fs::remove_all(daemon.dir());
  daemon.Start();
  EXPECT_EQ(daemon.GetStat("keys"), 0);
  struct stat status{};
  ASSERT_EQ(::fstat(old_segment.get(), &status), 0);
  EXPECT_EQ(status.st_nlink, 0);
  EXPECT_LT(status.st_blocks * 512, kMiB);
}

TEST(CacheIdentity, CopiedDirectoryDoesNotTakeTheOriginalsEntries) {
  FaultTestDaemon original;
  FaultTestDaemon copy;
  GetValueOrThrow(original.Connect().Set("key", "value"));
  original.Stop();
  copy.Stop();
  fs::copy_file(original.dir() / kInstanceFileName, copy.dir() / kInstanceFileName,
                fs::copy_options::overwrite_existing);
  copy.Start();
  original.Start();
  EXPECT_EQ(ReadValue(copy.Connect(), "key"), std::nullopt);
  EXPECT_EQ(ReadValue(original.Connect(), "key"), "value");
}

TEST(CacheIdentity, SegmentUnderItsOldNameIsAdoptedOrDestroyed) {
  FaultTestDaemon daemon;
  const fs::path old_path = GetOldSegmentPath(daemon.dir());
  GetValueOrThrow(daemon.Connect().Set("key", "value"));
  daemon.Kill();
  fs::rename(daemon.segment_path(), old_path);
  daemon.Start();
  EXPECT_EQ(ReadValue(daemon.Connect(), "key"), "value");
  EXPECT_FALSE(fs::remove(old_path));

  daemon.Kill();
  fs::rename(daemon.segment_path(), old_path);
  EXPECT_TRUE(GetValueOrThrow(DestroyCache(daemon.dir())));
  EXPECT_FALSE(fs::remove(old_path));
}

TEST(CacheIdentity, AnotherDirectorysSegmentUnderTheOldNameIsNotModified) {
  FaultTestDaemon daemon;
  const fs::path old_path = GetOldSegmentPath(daemon.dir());
  GetValueOrThrow(daemon.Connect().Set("key", "value"));
  daemon.Kill();
  fs::rename(daemon.segment_path(), old_path);
  fs::remove_all(daemon.dir());
  daemon.Start();
  EXPECT_EQ(ReadValue(daemon.Connect(), "key"), std::nullopt);
  EXPECT_TRUE(fs::remove(old_path));
}

TEST(RemovedFiles, ReaderOfAKilledDaemonFindsTheNextOne) {
  FaultTestDaemon daemon;
  GetValueOrThrow(daemon.Connect().Set("key", "old"));
  ChildProcess reader = ChildProcess::Fork([&] {
    const Client client = daemon.Connect({.timeout = kTestTimeout, .read_only = true});
    std::puts(ReadValue(client, "key").value().c_str());
    std::getchar();
    return WaitUntil([&] { return ReadValue(client, "key") == "new"; }) ? 0 : 1;
  });
  ASSERT_TRUE(reader.WaitForOutput("old"));
  daemon.Kill();
  fs::remove(daemon.segment_path());
  fs::remove_all(daemon.dir());
  daemon.Start();
  GetValueOrThrow(daemon.Connect().Set("key", "new"));
  reader.CloseInput();
  EXPECT_EQ(reader.Wait(), 0) << reader.GetErrors();
}

TEST(RemovedFiles, RunningDaemonStopsOnceAnotherServesItsPath) {
  FaultTestDaemon daemon;
  const Client reader = daemon.Connect({.timeout = kTestTimeout, .read_only = true});
  fs::remove(daemon.segment_path());
  fs::remove_all(daemon.dir());
  const ChildProcess successor =
      ChildProcess::Spawn({daemon.options().program, "--dir", daemon.dir(), "--maxmemory", "8mb"});
  EXPECT_EQ(daemon.process().Wait(), 0);
  EXPECT_THAT(daemon.GetLog(), HasSubstr("another larderd serves its path"));
  GetValueOrThrow(daemon.Connect().Set("key", "new"));
  EXPECT_TRUE(WaitUntil([&] { return ReadValue(reader, "key") == "new"; }));
  EXPECT_EQ(daemon.GetStat("keys"), 1);
}

TEST(RuntimeDirectory, IsNotAgedOutByTmpfilesWhileTheDaemonRuns) {
  FaultTestDaemon daemon;
  const TempDir root;
  const std::string rules =
      root.Write("rules.conf", "e " + daemon.dir().parent_path().string() + " - - - 0\n");
  ASSERT_EQ(RunProcess({"systemd-tmpfiles", "--clean", rules}).status, 0);
  EXPECT_TRUE(fs::exists(daemon.dir() / kInstanceFileName));
  daemon.Stop();
  ASSERT_EQ(RunProcess({"systemd-tmpfiles", "--clean", rules}).status, 0);
  EXPECT_FALSE(fs::exists(daemon.dir() / kInstanceFileName));
}

TEST(PeerCredentials, DaemonRunningAsTheOverflowUserDoesNotStart) {
  if (!CanUnshare(CLONE_NEWUSER)) GTEST_SKIP() << "user namespaces are disabled";
  const TempDir root;
  const ProcessResult result = RunProcess({"unshare", "--map-user=65534", GetProgramPath("larderd"),
                                           "--dir", root.path(), "--maxmemory", "8mb"});
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.errors, HasSubstr("user 65534 also stands for every user"));
}

TEST(PeerCredentials, UnmappedGroupDoesNotMatchTheOverflowGroup) {
  if (::geteuid() != 0) GTEST_SKIP() << "acting as another user needs root";
  const DaemonProcess daemon({"--maxmemory", "8mb", "--read-group", "65534"},
                             {.child = {.prepare = [] {
                                if (::unshare(CLONE_NEWUSER) != 0)
                                  ThrowErrno("cannot create a user namespace");
                                std::ofstream("/proc/self/uid_map") << "0 0 1";
                              }}});
  ChildProcess client = ChildProcess::Fork(
      [&] {
        return GetErrorCode(Client::Open(daemon.dir(), {kTestTimeout})) ==
                       ErrorCode::kPermissionDenied
                   ? 0
                   : 1;
      },
      {.user = Credentials{.uid = 4242, .gid = 4242}});
  EXPECT_EQ(client.Wait(), 0);
}

void DisablePeerGroups() {
  std::array<sock_filter, 6> filter{{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_getsockopt, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[2])),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SO_PEERGROUPS, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOPROTOOPT),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  }};
  const sock_fprog program{filter.size(), filter.data()};
  if (::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
      ::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0) {
    ThrowErrno("cannot install a seccomp filter");
  }
}

TEST(PeerCredentials, KernelWithoutPeerGroupsIsReportedAtStart) {
  const TempDir root;
  const ProcessResult result =
      RunProcess({GetProgramPath("larderd"), "--dir", root.path(), "--maxmemory", "8mb"}, {},
                 {.prepare = DisablePeerGroups});
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.errors, HasSubstr("SO_PEERGROUPS"));
}

}  // namespace
}  // namespace larder::test
