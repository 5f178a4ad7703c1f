// Segments that are corrupt, deleted, or written by another release.
#include <fcntl.h>
#include <gmock/gmock.h>
#include <poll.h>
#include <sys/socket.h>

#include <future>

#include "client/operations/destroy.h"
#include "proto/base/unix_socket.h"
#include "proto/ipc/directory.h"
#include "tests/faults/harness/fault_test_daemon.h"
#include "tests/faults/harness/raw_client.h"
#include "tests/faults/harness/segment_probe.h"
#include "tests/faults/harness/stored_segment.h"

namespace larder::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

struct FailureScenario {
  std::string name;
  void (*inject)(FaultTestDaemon& daemon);
  // If set, old clients get no notification of the new daemon, and miss until they reconnect.
  bool clients_not_notified = false;
};

void PrintTo(const FailureScenario& scenario, std::ostream* out) { *out << scenario.name; }
std::string GetScenarioName(const testing::TestParamInfo<FailureScenario>& info) {
  return info.param.name;
}

// A cache that holds "key", and two clients that connected before the failure.
class ExistingClients : public testing::TestWithParam<FailureScenario> {
 protected:
  void SetUp() override {
    GetValueOrThrow(writer.Set("key", "old"));
    GetValueOrThrow(writer.Set("long", std::string(20'000, 'v')));
  }

  // A reader in a separate process shares no mapping with the clients that write.
  ChildProcess StartReader() {
    ChildProcess reader = ChildProcess::Fork([&] {
      const Client client = daemon.Connect({.read_only = true});
      std::puts(ReadValue(client, "key").value().c_str());
      std::getchar();
      std::puts(("then " + ReadValue(client, "key").value_or("a miss")).c_str());
      return WaitUntil([&] { return ReadValue(client, "key") == "new"; }) ? 0 : 1;
    });
    EXPECT_TRUE(reader.WaitForOutput("old"));
    return reader;
  }

  void ExpectClientsShareCache(ChildProcess& reader) {
    Client new_client = daemon.Connect();
    GetValueOrThrow(new_client.Set("key", "new"));
    reader.CloseInput();
    EXPECT_EQ(reader.Wait(), 0) << reader.GetErrors();
    EXPECT_THAT(reader.GetOutput(), testing::Not(HasSubstr("then old")));
    if (GetParam().clients_not_notified) {
      EXPECT_TRUE(WaitUntil([&] { return writer.Exists("key"); }));
    }
    EXPECT_EQ(ReadValue(writer, "key"), "new");
    GetValueOrThrow(writer.Set("reply", "from before"));
    EXPECT_EQ(ReadValue(new_client, "reply"), "from before");
  }

  FaultTestDaemon daemon;
  Client writer = daemon.Connect();
};

template <void (*kCorrupt)(const SegmentProbe&)>
void CorruptWith(FaultTestDaemon& daemon) {
  kCorrupt(SegmentProbe(daemon.segment_path()));
}

std::atomic<std::uint64_t>& GetLane(const SegmentProbe& probe, SlotId id) {
  return probe.view().buckets()[id / kLanes].lanes[id % kLanes];
}

void ClearMagic(const SegmentProbe& probe) { probe.view().header().magic = 0; }
void ChangeSeed(const SegmentProbe& probe) { ++probe.view().header().seed; }
void CorruptGeometry(const SegmentProbe& probe) { probe.view().header().geometry |= 1; }
void CorruptLayout(const SegmentProbe& probe) { probe.view().header().layout += 1000; }
void RewindSerial(const SegmentProbe& probe) { probe.view().header().last_serial = 1; }
void AdvanceClock(const SegmentProbe& probe) { probe.view().header().suspended_ns = 1LL << 62; }
void CorruptSlotOffset(const SegmentProbe& probe) {
  GetLane(probe, probe.Find("long").slot) &= ~Slot::kOffsetMask;
}
void ChangeKey(const SegmentProbe& probe) {
  const SegmentProbe::EntryLocation location = probe.Find("long");
  probe.view().base[location.entry_offset + location.header.key_offset()] ^= 1;
}
void CorruptBodyOffset(const SegmentProbe& probe) {
  SegmentProbe::EntryLocation location = probe.Find("long");
  location.header.body.offset = probe.view().layout.heap().end();
  location.header.Store(probe.view().base + location.entry_offset);
}
void TruncateSegment(FaultTestDaemon& daemon) {
  fs::resize_file(daemon.segment_path(), fs::file_size(daemon.segment_path()) / 2);
}
void MakeWorldWritable(FaultTestDaemon& daemon) {
  fs::permissions(daemon.segment_path(), fs::perms{0666});
}

using CorruptSegment = ExistingClients;

TEST_P(CorruptSegment, IsDiscardedAndExistingClientsReconnect) {
  ChildProcess reader = StartReader();
  daemon.Kill();
  GetParam().inject(daemon);
  daemon.Start();
  EXPECT_THAT(daemon.GetLog(), HasSubstr("cannot be trusted"));
  EXPECT_EQ(ReadValue(writer, "key"), std::nullopt);
  EXPECT_EQ(daemon.GetStat("keys"), 0);
  ExpectClientsShareCache(reader);
}

INSTANTIATE_TEST_SUITE_P(, CorruptSegment,
                         testing::ValuesIn(std::vector<FailureScenario>{
                             {"Magic", CorruptWith<ClearMagic>},
                             {"Seed", CorruptWith<ChangeSeed>},
                             {"Geometry", CorruptWith<CorruptGeometry>},
                             {"Layout", CorruptWith<CorruptLayout>},
                             {"Serial", CorruptWith<RewindSerial>},
                             {"Clock", CorruptWith<AdvanceClock>},
                             {"Slot", CorruptWith<CorruptSlotOffset>},
                             {"Key", CorruptWith<ChangeKey>},
                             {"Body", CorruptWith<CorruptBodyOffset>},
                             {"Size", TruncateSegment},
                             {"Mode", MakeWorldWritable},
                         }),
                         GetScenarioName);

void UnlinkWhileRunning(FaultTestDaemon& daemon) { fs::remove(daemon.segment_path()); }

void UnlinkAndRestart(FaultTestDaemon& daemon) {
  UnlinkWhileRunning(daemon);
  daemon.Start();
}

void ReplaceWithStoredSegment(FaultTestDaemon& daemon) {
  daemon.Kill();
  fs::remove(daemon.segment_path());
  RestoreSegment(GetStoredSegmentPath(kLayoutVersion), daemon.segment_path());
  daemon.Start();
}

// As when a backup is restored.
void ReplaceWithItsCopy(FaultTestDaemon& daemon) {
  daemon.Kill();
  const TempDir backup;
  StoreSegment(daemon.segment_path(), backup.path() / "segment");
  fs::remove(daemon.segment_path());
  RestoreSegment(backup.path() / "segment", daemon.segment_path());
  daemon.Start();
}

void DestroyAndRestart(FaultTestDaemon& daemon) {
  EXPECT_EQ(GetErrorCode(DestroyCache(daemon.dir())), ErrorCode::kExists);
  daemon.Kill();
  EXPECT_TRUE(GetValueOrThrow(DestroyCache(daemon.dir())));
  daemon.Start();
}

void RemoveDirectory(FaultTestDaemon& daemon) {
  fs::remove_all(daemon.dir());
  daemon.Start();
}

void RemoveDirectoryAndDestroy(FaultTestDaemon& daemon) {
  fs::remove_all(daemon.dir());
  DestroyAndRestart(daemon);
}

void RemoveBothWhileRunning(FaultTestDaemon& daemon) {
  fs::remove_all(daemon.dir());
  fs::remove(daemon.segment_path());
  daemon.Restart();
}

using LostFiles = ExistingClients;

TEST_P(LostFiles, ExistingAndNewClientsShareOneCache) {
  ChildProcess reader = StartReader();
  GetParam().inject(daemon);
  ExpectClientsShareCache(reader);
}

INSTANTIATE_TEST_SUITE_P(, LostFiles,
                         testing::ValuesIn(std::vector<FailureScenario>{
                             {"SegmentUnlinkedUnderTheDaemon", UnlinkWhileRunning},
                             {"SegmentUnlinked", UnlinkAndRestart},
                             {"SegmentReplacedWithAnother", ReplaceWithStoredSegment},
                             {"SegmentReplacedWithItsCopy", ReplaceWithItsCopy},
                             {"SegmentDestroyed", DestroyAndRestart},
                             {"DirectoryRemoved", RemoveDirectory},
                             {"DirectoryRemovedAndSegmentDestroyed", RemoveDirectoryAndDestroy},
                             {"BothRemovedBeforeACleanStop", RemoveBothWhileRunning, true},
                         }),
                         GetScenarioName);

TEST(RemovedDirectory, SecondDaemonCannotUseTheSegment) {
  FaultTestDaemon daemon;
  Client client = daemon.Connect();
  fs::remove_all(daemon.dir());
  const ProcessResult second =
      RunProcess({daemon.options().program, "--dir", daemon.dir(), "--maxmemory", "8mb"});
  EXPECT_EQ(second.status, 1);
  EXPECT_THAT(second.errors, HasSubstr("another larderd is using"));
  EXPECT_EQ(GetErrorCode(client.Set("key", "value")), std::nullopt);
}

TEST(ForeignSegment, OfAnotherUserIsRejectedAndNotModified) {
  if (::geteuid() != 0) GTEST_SKIP() << "chown requires root";
  FaultTestDaemon daemon;
  GetValueOrThrow(daemon.Connect().Set("key", "value"));
  daemon.Kill();
  ASSERT_EQ(::chown(daemon.segment_path().c_str(), 54321, -1), 0);
  daemon.Launch();
  EXPECT_EQ(daemon.process().Wait(), 1);
  EXPECT_THAT(daemon.GetLog(), HasSubstr("belongs to user 54321"));
  ASSERT_EQ(::chown(daemon.segment_path().c_str(), 0, -1), 0);
  daemon.Start();
  EXPECT_EQ(ReadValue(daemon.Connect(), "key"), "value");
}

TEST(ForeignSegment, OfUnknownLayoutIsRejectedAndNotModified) {
  FaultTestDaemon daemon;
  GetValueOrThrow(daemon.Connect().Set("key", "value"));
  daemon.Kill();
  const SegmentProbe probe(daemon.segment_path());
  probe.view().header().layout_version = 77;
  daemon.Launch();
  EXPECT_EQ(daemon.process().Wait(), 1);
  EXPECT_THAT(daemon.GetLog(), HasSubstr("layout version 77"));
  probe.view().header().layout_version = kLayoutVersion;
  daemon.Start();
  EXPECT_EQ(ReadValue(daemon.Connect(), "key"), "value");
}

TEST(NewSegment, HeaderPaddingIsZero) {
  const FaultTestDaemon daemon;
  constexpr std::size_t kEnd = offsetof(SegmentHeader, history_saved) + sizeof(std::uint64_t);
  EXPECT_THAT(SegmentProbe(daemon.segment_path()).ReadBytes(kEnd, sizeof(SegmentHeader) - kEnd),
              testing::Each(0));
}

struct VersionCase {
  Versions versions;
  std::string expected_text;
};

std::vector<VersionCase> ListVersionCases() {
  const auto describe = [](const std::string& name, std::uint32_t own_version) {
    return name + " version 77 but this program uses version " + std::to_string(own_version);
  };
  return {{{.handshake = 77}, describe("handshake", kHandshakeVersion)},
          {{.ring = 77}, describe("ring", kRingVersion)},
          {{.layout = 77}, describe("layout", kLayoutVersion)}};
}

TEST(VersionMismatch, ClientIsRejectedWithReason) {
  const FaultTestDaemon daemon;
  for (const auto& [versions, expected_text] : ListVersionCases()) {
    const HandshakeResponse response =
        RawClient(daemon.dir()).SendHandshake({.versions = versions}).value();
    EXPECT_EQ(response.status, HandshakeStatus::kIncompatible);
    EXPECT_EQ(response.versions, Versions());
    EXPECT_THAT(response.reason.data(), HasSubstr(expected_text));
    EXPECT_THAT(response.reason.data(), HasSubstr("the same release"));
  }
}

TEST(VersionMismatch, DaemonIsReportedWithBothVersions) {
  for (const auto& [versions, expected_text] : ListVersionCases()) {
    const TempDir dir;
    const UniqueFd listener = ListenOnSocket(dir.path() / kDataSocketName, SOCK_SEQPACKET);
    auto opened =
        std::async(std::launch::async, [&] { return Client::Open(dir.path(), {kTestTimeout}); });
    ASSERT_TRUE(WaitForSocket(listener.get(), POLLIN));
    const UniqueFd socket(::accept(listener.get(), nullptr, nullptr));
    // Only the magic and the handshake version keep their offsets in another handshake.
    const HandshakeResponse response{.versions = versions};
    const std::size_t size = versions.handshake == kHandshakeVersion ? sizeof response : 12;
    SendPacket(socket.get(), std::as_bytes(std::span(&response, 1)).first(size));
    const Result<Client> client = opened.get();
    ASSERT_EQ(GetErrorCode(client), ErrorCode::kIncompatible);
    EXPECT_THAT(client.error().message, HasSubstr(expected_text));
  }
}

TEST(StoredSegment, OfEveryLayoutVersionOpens) {
  for (std::uint32_t version = 1; version <= kLayoutVersion; ++version) {
    SCOPED_TRACE(GetStoredSegmentPath(version).string() +
                 "; while that layout is unreleased, `cmake --build build --target stored-segment` "
                 "regenerates the file");
    FaultTestDaemon daemon;
    daemon.Kill();
    fs::remove(daemon.segment_path());
    RestoreSegment(GetStoredSegmentPath(version), daemon.segment_path());
    WriteInstanceFile(daemon.segment_path(), version, daemon.dir());
    daemon.Start();
    Client client = daemon.Connect();
    for (const auto& [key, value] : GetStoredEntries())
      ASSERT_EQ(ReadValue(client, key), value) << daemon.GetLog();
    EXPECT_FALSE(client.Exists(kStoredExpiredKey));
    EXPECT_GT(client.Ttl(kStoredLongTtlKey), std::chrono::years(50));
    EXPECT_LT(client.Ttl(kStoredLongTtlKey), std::chrono::years(150));
    EXPECT_EQ(GetValueOrThrow(client.Increment("counter")), 42);
  }
}

}  // namespace
}  // namespace larder::test
