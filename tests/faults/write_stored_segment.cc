// Writes the stored segment of the current layout version. Once a version has been released, its
// file must never change.
#include <fstream>
#include <iostream>

#include "daemon/memory/sizing.h"
#include "tests/faults/harness/fault_test_daemon.h"
#include "tests/faults/harness/segment_probe.h"
#include "tests/faults/harness/stored_segment.h"

namespace larder::test {
namespace {

// Writes the header first, because the daemon would choose a random seed.
void StartOnSmallestSegment(FaultTestDaemon& daemon) {
  daemon.Kill();
  static const SegmentLayout layout = ComputeLayout(8 * kMiB);
  // Static, so that its padding is zero.
  static SegmentHeader header{.magic = kSegmentMagic,
                              .layout_version = kLayoutVersion,
                              .id = 1,
                              .seed = 2,
                              .layout = layout.Encode()};
  std::ofstream(daemon.segment_path()).write(reinterpret_cast<const char*>(&header), sizeof header);
  std::filesystem::resize_file(daemon.segment_path(), layout.file_bytes());
  daemon.Start();
}

void WriteStoredSegment() {
  FaultTestDaemon daemon;
  StartOnSmallestSegment(daemon);
  Client client = daemon.Connect();
  for (const auto& [key, value] : GetStoredEntries()) GetValueOrThrow(client.Set(key, value));
  GetValueOrThrow(client.Expire(kStoredLongTtlKey, std::chrono::years(100)));
  GetValueOrThrow(client.Set(kStoredExpiredKey, "gone", {.ttl = std::chrono::hours(1)}));
  // A clean stop would add the eviction history, whose clock belongs to this boot.
  daemon.Kill();

  const SegmentProbe probe(daemon.segment_path());
  SegmentProbe::EntryLocation expired = probe.Find(kStoredExpiredKey);
  expired.header.deadline = 1;
  expired.header.StoreDeadline(probe.view().base + expired.entry_offset);
  probe.view().header().suspended_ns = 0;

  const std::filesystem::path text_path = GetStoredSegmentPath(kLayoutVersion);
  StoreSegment(daemon.segment_path(), text_path);
  std::cout << "wrote " << text_path.string() << '\n';
}

}  // namespace
}  // namespace larder::test

int main() { larder::test::WriteStoredSegment(); }
