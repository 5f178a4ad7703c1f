// A segment as release 0.1.0 left it after several restarts: layout version 1, 256 GiB, with
// entries both at the start of its heap and far into it.
#include <gmock/gmock.h>

#include "daemon/memory/sizing.h"
#include "tests/faults/harness/fault_test_daemon.h"
#include "tests/faults/harness/segment_probe.h"
#include "tests/faults/harness/stored_segment.h"

namespace larder::test {
namespace {

// What a client of 0.1.0 read from the segment.
constexpr CasToken kSmallToken{0xc91fb12a9d033703};
constexpr CasToken kLargeToken{0x82ecef86f3a8fcdb};

std::string MakeLargeValue(char marker) { return marker + std::string(2 * kMiB, '\0') + marker; }

class Version1Segment : public testing::Test {
 protected:
  void SetUp() override {
    daemon.Kill();
    std::filesystem::remove(daemon.segment_path());
    RestoreSegment(GetStoredSegmentPath(1).replace_filename("layout-1-256gib.txt"),
                   daemon.segment_path());
    WriteInstanceFile(daemon.segment_path(), 1, daemon.dir());
  }

  void ExpectCompleteUpgrade() {
    Client client = daemon.Connect();
    EXPECT_EQ(daemon.GetStat("keys"), 104) << daemon.GetLog();
    for (int i = 0; i < 100; ++i)
      EXPECT_EQ(ReadValue(client, "k" + std::to_string(i)), std::to_string(i * i));
    for (const char marker : {'a', 'b', 'c'}) {
      EXPECT_TRUE(ReadValue(client, std::string("large ") + marker) == MakeLargeValue(marker))
          << marker;
    }
    EXPECT_GT(client.Ttl("lasting"), std::chrono::years(50));
    EXPECT_LT(client.Ttl("lasting"), std::chrono::years(150));
    EXPECT_EQ(GetErrorCode(client.CompareAndSwap("k7", "new", kSmallToken)), std::nullopt);
    EXPECT_EQ(GetErrorCode(client.CompareAndSwap("large b", "new", kLargeToken)), std::nullopt);

    const SegmentProbe probe(daemon.segment_path());
    EXPECT_EQ(probe.view().layout, ComputeLayout(8 * kMiB));
    EXPECT_LT(probe.GetResidentBytes(), 16 * kMiB);
    // A reader of version 1 that is still attached finds an empty table.
    EXPECT_EQ(probe.view().header().version1_geometry, 0);
    EXPECT_THAT(probe.ReadBytes(SegmentLayout::kVersion1IndexOffset, sizeof(Bucket)),
                testing::Each(0));
  }

  FaultTestDaemon daemon{"8mb"};
};

TEST_F(Version1Segment, KeepsEntriesTtlsAndTokensAndShrinks) {
  daemon.Start();
  ExpectCompleteUpgrade();
}

class Version1SegmentKilledAt : public Version1Segment,
                                public testing::WithParamInterface<std::pair<std::string, int>> {};

TEST_P(Version1SegmentKilledAt, IsUpgradedByTheNextDaemon) {
  daemon.plan().Arm(GetParam().first, SIGKILL, GetParam().second);
  daemon.Launch();
  ASSERT_EQ(daemon.process().Wait(), kKilledStatus) << daemon.GetLog();
  daemon.Start();
  ExpectCompleteUpgrade();
}

INSTANTIATE_TEST_SUITE_P(, Version1SegmentKilledAt,
                         testing::ValuesIn(std::vector<std::pair<std::string, int>>{
                             {"recover.indexed", 1},
                             {"layout.copied", 1},
                             {"layout.published", 1},
                             {"relocate.copied", 1},
                             {"relocate.freed", 50},
                             {"layout.copied", 2},
                             {"layout.published", 2}}));

}  // namespace
}  // namespace larder::test
