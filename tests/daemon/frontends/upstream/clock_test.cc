// A test cannot suspend the host. Lowering the recorded time has the same effect on the detector.
#include <gtest/gtest.h>

#include "client/connection/suspension_detector.h"
#include "tests/support/wait_until.h"

namespace larder::test {
namespace {

constexpr std::int64_t kSuspensionNs = 3600 * kNsPerSecond;

bool IsBehindAtNextTick(const SuspensionDetector& detector, std::int64_t recorded_ns) {
  const std::int64_t tick_ns = ReadClockNs(CLOCK_REALTIME_COARSE);
  EXPECT_TRUE(WaitUntil([&] { return ReadClockNs(CLOCK_REALTIME_COARSE) != tick_ns; }));
  return detector.IsCacheTimeBehind(std::atomic(recorded_ns));
}

TEST(SuspensionDetectorTest, CacheTimeIsBehindUntilSuspensionIsRecordedInAnyTimeNamespace) {
  for (const std::int64_t offset_ns : {-2 * kSuspensionNs, 0L, 2 * kSuspensionNs}) {
    const SuspensionDetector detector;
    EXPECT_FALSE(IsBehindAtNextTick(detector, offset_ns));
    EXPECT_TRUE(IsBehindAtNextTick(detector, offset_ns - kSuspensionNs));
    EXPECT_TRUE(detector.IsCacheTimeBehind(std::atomic(offset_ns - kSuspensionNs)));
    EXPECT_TRUE(WaitUntil([&] { return !IsBehindAtNextTick(detector, offset_ns); }));
  }
}

TEST(SuspensionDetectorTest, SuspensionUnrecordedAtFirstCallDoesNotHideTheNext) {
  const SuspensionDetector detector;
  EXPECT_FALSE(IsBehindAtNextTick(detector, -kSuspensionNs));
  EXPECT_FALSE(IsBehindAtNextTick(detector, 0));
  EXPECT_TRUE(IsBehindAtNextTick(detector, -kSuspensionNs / 2));
}

}  // namespace
}  // namespace larder::test
