#include "daemon/config/host_limits.h"

#include <gmock/gmock.h>

#include "daemon/config/size.h"
#include "tests/daemon/config/config_error.h"
#include "tests/support/temp_dir.h"

namespace larder::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

constexpr std::uint64_t kRam = 4096 * kMiB;

std::string GetHostLimitError(std::uint64_t maxmemory, const HostLimits& host) {
  return CaptureConfigError([&] { CheckMaxmemoryFits(maxmemory, host, "f:3"); });
}

TEST(HostLimitsTest, AutomaticLimitIsHalfTheSmallestHostLimit) {
  EXPECT_EQ(ComputeAutomaticMaxmemory({.ram = kRam}), kRam / 2);
  EXPECT_EQ(ComputeAutomaticMaxmemory({.shm_size = 64 * kMiB, .ram = kRam}), 32 * kMiB);
  EXPECT_EQ(ComputeAutomaticMaxmemory({.shm_size = kRam, .cgroup = 512 * kMiB, .ram = kRam}),
            256 * kMiB);
}

TEST(HostLimitsTest, AutomaticLimitFitsAvailableSharedMemory) {
  const HostLimits host{.shm_size = 64 * kMiB, .shm_used_by_others = 45 * kMiB, .ram = kRam};
  EXPECT_EQ(ComputeAutomaticMaxmemory(host), 10 * kMiB);
  EXPECT_EQ(GetHostLimitError(10 * kMiB, host), "accepted");
  EXPECT_THAT(GetHostLimitError(10 * kMiB + 1, host), HasSubstr("19 MiB available of 64 MiB"));
}

TEST(HostLimitsTest, ErrorReportsRequiredSizeLimitAndRemedy) {
  EXPECT_THAT(GetHostLimitError(100 * kMiB, {.shm_size = 64 * kMiB, .ram = kRam}),
              AllOf(HasSubstr("f:3: a maxmemory of 100 MiB needs 118 MiB"), HasSubstr("64 MiB"),
                    HasSubstr("lower maxmemory to 50mb"), HasSubstr("--shm-size")));
  EXPECT_THAT(GetHostLimitError(100 * kMiB, {.shm_size = kRam, .cgroup = 120 * kMiB, .ram = kRam}),
              AllOf(HasSubstr("limit is 120 MiB"), HasSubstr("MemoryMax")));
  EXPECT_THAT(GetHostLimitError(UINT64_MAX, {.ram = kRam}),
              AllOf(HasSubstr("needs 16 EiB"), HasSubstr("4 GiB of RAM")));
}

TEST(HostLimitsTest, ErrorSuggestsOnlyEnlargingShmIfMinimumDoesNotFit) {
  const HostLimits host{.shm_size = 4 * kMiB, .ram = kRam};
  EXPECT_THAT(GetHostLimitError(ComputeAutomaticMaxmemory(host), host),
              AllOf(HasSubstr("enlarge /dev/shm"), Not(HasSubstr("lower"))));
}

TEST(HostLimitsTest, ResourceLimitsBoundMaxmemoryAndAreNamed) {
  constexpr std::uint64_t kLargeRam = 1024 * kGiB;
  for (const auto& [host, option] : std::vector<std::pair<HostLimits, std::string>>{
           {{.ram = kLargeRam, .address_space = 4 * kGiB}, "ulimit -v"},
           {{.ram = kLargeRam, .data_size = 2 * kGiB}, "ulimit -d"},
           {{.ram = kLargeRam, .file_size = kGiB}, "ulimit -f"}}) {
    EXPECT_EQ(GetHostLimitError(64 * kMiB, host), "accepted");
    const std::uint64_t automatic = ComputeAutomaticMaxmemory(host);
    EXPECT_EQ(GetHostLimitError(automatic, host), "accepted");
    EXPECT_THAT(GetHostLimitError(automatic + kMiB, host), HasSubstr(option));
  }
}

TEST(CgroupTest, MemoryHighBelowMemoryMaxIsTheLimit) {
  const TempDir root;
  root.Write("proc/self/cgroup", "0::/a.slice/b.service\n");
  root.Write("sys/fs/cgroup/a.slice/b.service/memory.max", "3000\n");
  root.Write("sys/fs/cgroup/a.slice/b.service/memory.high", "max\n");
  EXPECT_EQ(ReadCgroupLimit(root.path()), 3000);
  root.Write("sys/fs/cgroup/a.slice/memory.high", "2000\n");
  EXPECT_EQ(ReadCgroupLimit(root.path()), 2000);
}

TEST(CgroupTest, VersionTwoUsesLowestLimitAmongAncestors) {
  const TempDir root;
  root.Write("proc/self/cgroup", "0::/a.slice/b.slice/c.service\n");
  root.Write("sys/fs/cgroup/a.slice/b.slice/c.service/memory.max", "max\n");
  root.Write("sys/fs/cgroup/other.slice/memory.max", "100\n");
  EXPECT_EQ(ReadCgroupLimit(root.path()), std::nullopt);
  root.Write("sys/fs/cgroup/a.slice/b.slice/memory.max", "3000\n");
  root.Write("sys/fs/cgroup/a.slice/memory.max", "2000\n");
  EXPECT_EQ(ReadCgroupLimit(root.path()), 2000);
}

TEST(CgroupTest, VersionOneIsFoundInsideAContainer) {
  const TempDir root;
  root.Write("proc/self/cgroup", "5:cpu,cpuacct:/x\n4:memory:/docker/abc\n0::/\n");
  root.Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "3000\n");
  EXPECT_EQ(ReadCgroupLimit(root.path()), 3000);
  root.Write("sys/fs/cgroup/memory/memory.stat", "cache 1\nhierarchical_memory_limit 2000\n");
  EXPECT_EQ(ReadCgroupLimit(root.path()), 2000);
}

}  // namespace
}  // namespace larder::test
