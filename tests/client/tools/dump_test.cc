#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <map>
#include <random>
#include <thread>

#include "client/cli/dump/format.h"
#include "tests/client/tools/fixture.h"
#include "tests/support/seed.h"

namespace larder::test {
namespace {

namespace dump = cli::dump;
using namespace std::chrono_literals;
using namespace std::string_literals;
using testing::AllOf;
using testing::Ge;
using testing::HasSubstr;
using testing::Le;
using EntryMap = std::map<std::string, std::string>;

// Builds dump files with valid checksums and arbitrary payloads.
class DumpBuilder {
 public:
  explicit DumpBuilder(std::uint32_t version = dump::kVersion, std::uint64_t entry_count = 0) {
    dump::FileHeader header{.version = version, .expected_entries = entry_count};
    dump::kMagic.copy(header.magic.data(), header.magic.size());
    AppendHeader(header);
  }
  DumpBuilder& AddBlock(std::string_view payload, std::int64_t time_ms = dump::GetWallClockMs()) {
    AppendHeader(dump::BlockHeader{payload.size(), time_ms, HashBytes(payload, 0)});
    bytes_ += payload;
    return *this;
  }
  std::string BuildWithDeclaredSize(std::uint64_t payload_bytes) {
    AppendHeader(dump::BlockHeader{payload_bytes});
    return bytes_;
  }
  std::size_t size() const { return bytes_.size(); }
  std::string Build() { return AddBlock("").bytes_; }

 private:
  void AppendHeader(auto header) {
    previous_checksum_ = header.checksum = dump::ComputeChecksum(header, previous_checksum_);
    bytes_ += dump::AsBytes(header);
  }

  std::string bytes_;
  std::uint64_t previous_checksum_ = 0;
};

// Serializes an entry with the value "v".
std::string SerializeEntry(const std::string& key, dump::EntryRecord record = {}) {
  record.key_bytes = key.size();
  if (record.value_bytes == 0) record.value_bytes = 1;
  return std::string(dump::AsBytes(record)) + key + "v";
}

class DumpTest : public OperationTest {
 protected:
  EntryMap ReadAllEntries() const {
    const Client client = OpenClient();
    EntryMap contents;
    client.Scan("",
                [&](std::string_view key) { return client.Get(key, contents[std::string(key)]); });
    return contents;
  }
  std::string DumpAndFlush() const {
    const ProcessResult dump_result = RunCli({"dump", "-"});
    EXPECT_EQ(dump_result.status, 0) << dump_result.errors;
    FlushCache();
    return dump_result.output;
  }
  void FlushCache() const { ASSERT_EQ(RunCli({"flush", "--yes"}).status, 0); }
  ProcessResult LoadDump(std::string_view bytes) const { return RunCli({"load", "-"}, bytes); }
  std::int64_t GetJsonNumber(const Arguments& command, const std::string& name) const {
    Arguments arguments = {"--json"};
    arguments.insert(arguments.end(), command.begin(), command.end());
    const std::string json = RunCli(arguments).output;
    return std::stoll(json.substr(json.find('"' + name + '"') + name.size() + 3));
  }
  std::int64_t CountTempFiles() const {
    return std::distance(std::filesystem::directory_iterator(temp_directory.path()), {});
  }

  const std::string dump_path = temp_directory.path() / "cache.dump";
};

TEST_F(DumpTest, EveryKindOfEntryRoundTrips) {
  SetConfig("maxmemory", "32mb");
  WriteKeys(20'000);
  Client client = OpenClient();
  ASSERT_TRUE(client.Set("", "the empty key"));
  ASSERT_TRUE(client.Set("\0\xff\r\n"s, ""));
  ASSERT_TRUE(client.Set(std::string(kMaxKeyBytes, 'k'), "the longest key"));
  for (const std::size_t size : {1000, 2100, 4000, 4200, 65'537, 3'000'000}) {
    ASSERT_TRUE(client.Set(std::to_string(size), MakeValue("", size, size)));
  }
  const EntryMap expected_contents = ReadAllEntries();
  ASSERT_THAT(RunCli({"dump", dump_path}), HasOutput(HasSubstr("Dumped 20009 keys")));
  FlushCache();
  EXPECT_THAT(RunCli({"load", "--check", dump_path}), HasOutput(HasSubstr("intact: 20009 keys")));
  EXPECT_TRUE(ReadAllEntries().empty());
  EXPECT_THAT(RunCli({"load", dump_path}), HasOutput("Loaded 20009 keys.\n"));
  EXPECT_TRUE(ReadAllEntries() == expected_contents);
  EXPECT_EQ(client.Ttl("key:7"), Client::kNoExpiry);
}

TEST_F(DumpTest, DumpsAnEmptyCacheAndFiltersByPrefix) {
  EXPECT_THAT(LoadDump(DumpAndFlush()), HasOutput("Loaded 0 keys.\n"));
  WriteKeys(200);
  EXPECT_THAT(RunCli({"dump", dump_path, "--prefix", "key:19"}),
              HasOutput(HasSubstr("Dumped 11 keys")));
}

TEST_F(DumpTest, TtlsAndIdleTimesRoundTrip) {
  Client client = OpenClient();
  ASSERT_TRUE(client.Set("old", "v", {.ttl = 1h}));
  ASSERT_TRUE(client.Set("new", "v"));
  ASSERT_TRUE(client.Apply({{Write::SetIdleTime("old", 10min)}})[0]);
  ASSERT_EQ(LoadDump(DumpAndFlush()).status, 0);
  EXPECT_THAT(GetJsonNumber({"inspect", "old"}, "ttl_ms"), AllOf(Ge(3'500'000), Le(3'600'000)));
  EXPECT_THAT(GetJsonNumber({"inspect", "old"}, "idle_ms"), AllOf(Ge(599'000), Le(700'000)));
  EXPECT_LT(GetJsonNumber({"inspect", "new"}, "idle_ms"), 100'000);
}

TEST_F(DumpTest, FrequenciesRoundTripAndDumpingDoesNotCountAsAnAccess) {
  SetConfig("maxmemory-policy", "allkeys-lfu");
  SetConfig("lfu-decay-time", "0");
  SetConfig("lfu-log-factor", "0");  // Every access then counts.
  Client client = OpenClient();
  const std::string large_value(100'000, 'x');
  for (const auto& result :
       client.Apply({{Write::Set("small", "v"), Write::Set("large", large_value),
                      Write::SetFrequency("small", 77), Write::SetFrequency("large", 33)}})) {
    ASSERT_TRUE(result);
  }
  ASSERT_EQ(RunCli({"dump", dump_path}).status, 0);
  EXPECT_EQ(GetJsonNumber({"stats"}, "keyspace_hits"), 0);
  ASSERT_EQ(LoadDump(DumpAndFlush()).status, 0);
  EXPECT_EQ(GetJsonNumber({"inspect", "small"}, "frequency"), 77);
  EXPECT_EQ(GetJsonNumber({"inspect", "large"}, "frequency"), 33);
}

TEST_F(DumpTest, ElapsedTimeSinceTheDumpIsAppliedAndClampedAtZero) {
  constexpr std::int64_t kHour = 3'600'000;
  const std::int64_t now = dump::GetWallClockMs();
  const dump::EntryRecord idle_record{.history_kind = dump::HistoryKind::kIdleMs, .history = kHour};
  EXPECT_THAT(
      LoadDump(DumpBuilder()
                   .AddBlock(SerializeEntry("gone", {kHour}) + SerializeEntry("kept", {3 * kHour}) +
                                 SerializeEntry("idle", idle_record),
                             now - 2 * kHour)
                   .AddBlock(SerializeEntry("ahead", {kHour}), now + 5 * kHour)
                   .Build()),
      HasOutput("Loaded 3 keys; 1 had expired.\n"));
  const Client client = OpenClient();
  EXPECT_FALSE(client.Exists("gone"));
  EXPECT_THAT(*client.Ttl("kept"), AllOf(Ge(55min), Le(1h)));
  EXPECT_THAT(*client.Ttl("ahead"), AllOf(Ge(55min), Le(1h)));
  EXPECT_NEAR(GetJsonNumber({"inspect", "idle"}, "idle_ms"), 3 * kHour, 300'000);
}

TEST_F(DumpTest, ExistingKeysAreReplacedUnlessIfAbsentIsGiven) {
  const std::string bytes =
      DumpBuilder()
          .AddBlock(
              SerializeEntry("k", {.history_kind = dump::HistoryKind::kIdleMs, .history = 900'000}))
          .Build();
  SetValue("k", "newer");
  EXPECT_THAT(RunCli({"load", "--if-absent", "-"}, bytes), HasOutput(HasSubstr("already had 1")));
  EXPECT_LT(GetJsonNumber({"inspect", "k"}, "idle_ms"), 100'000);
  EXPECT_THAT(RunCli({"get", "k"}), HasOutput("newer"));
  EXPECT_THAT(LoadDump(bytes), HasOutput("Loaded 1 key.\n"));
  EXPECT_THAT(RunCli({"get", "k"}), HasOutput("v"));
}

TEST_F(DumpTest, LoadIntoASmallerCacheFailsUnlessThePolicyEvicts) {
  WriteKeys(4000, 1000);
  const std::string bytes = DumpAndFlush();
  SetConfig("maxmemory", "2mb");
  EXPECT_THAT(LoadDump(bytes), FailsWith("rejected: the cache is full"));
  SetConfig("maxmemory-policy", "allkeys-lru");
  EXPECT_THAT(LoadDump(bytes), HasOutput("Loaded 4000 keys.\n"));
}

// The file dates from 2020, so that it is in the past whatever this machine's clock says.
TEST_F(DumpTest, OpensAStoredVersion1Dump) {
  SetConfig("maxmemory-policy", "allkeys-lfu");
  SetConfig("lfu-decay-time", "0");
  EXPECT_THAT(RunCli({"load", LARDER_SOURCE_DIR "/tests/client/tools/version-1.dump"}),
              HasOutput("Loaded 3 keys; 1 had expired.\n"));
  EXPECT_EQ(GetJsonNumber({"inspect", "plain"}, "frequency"), 9);
  EXPECT_EQ(ReadAllEntries(),
            (EntryMap{{"plain", "Ada"}, {"bin\xff", "\0\r\n"s}, {"century", ""}}));
  EXPECT_THAT(*OpenClient().Ttl("century"), AllOf(Ge(24h * 365), Le(24h * 36'500)));
}

TEST_F(DumpTest, TruncationAndBitFlipsAreDistinguishedAndLoadNoCorruptEntry) {
  WriteKeys(1200, 1000);
  const std::string intact_dump = DumpAndFlush();
  // Each header's first and last byte, and 8 random offsets.
  std::vector<std::size_t> offsets = {0, 39, intact_dump.size() - 1};
  for (std::size_t offset = sizeof(dump::FileHeader); offset < intact_dump.size();) {
    offsets.insert(offsets.end(), {offset, offset + 3, offset + 31});
    offset += sizeof(dump::BlockHeader) +
              dump::ReadStruct<dump::BlockHeader>(&intact_dump[offset]).payload_bytes;
  }
  std::mt19937_64 random(GetTestSeed());
  for (int i = 0; i < 8; ++i) offsets.push_back(40 + random() % (intact_dump.size() - 40));

  for (const std::size_t offset : offsets) {
    SCOPED_TRACE(offset);
    EXPECT_THAT(LoadDump(intact_dump.substr(0, offset)), FailsWith("is truncated"));
    std::string corrupted_dump = intact_dump;
    corrupted_dump[offset] ^= static_cast<char>(1 << random() % 8);
    EXPECT_THAT(LoadDump(corrupted_dump), FailsWith("is damaged"));
    for (const auto& [key, value] : ReadAllEntries()) ASSERT_EQ(CheckValue(key, value), 0) << key;
  }
  const std::size_t first_block_bytes =
      32 + dump::ReadStruct<dump::BlockHeader>(&intact_dump[40]).payload_bytes;
  EXPECT_THAT(LoadDump(std::string(intact_dump).erase(40, first_block_bytes)),
              FailsWith("is damaged from byte 40"));
  EXPECT_THAT(LoadDump(intact_dump + "\n"), FailsWith("more data follows"));
}

TEST_F(DumpTest, ErrorsIdentifyOtherFileFormats) {
  EXPECT_THAT(LoadDump("key,value\n"), FailsWith("not a Larder dump"));
  EXPECT_THAT(LoadDump("\x1f\x8b\x08"), FailsWith("compressed"));
  EXPECT_THAT(LoadDump("REDIS0011"), FailsWith("Redis"));
  const std::string empty_dump = DumpBuilder().Build();
  for (const std::string& transcoded_dump :
       {"\xef\xbb\xbf" + empty_dump, std::string(empty_dump).erase(7, 1),
        std::string(empty_dump).insert(10, "\r")}) {
    EXPECT_THAT(LoadDump(transcoded_dump), FailsWith("took it for text"));
  }
  EXPECT_THAT(LoadDump(DumpBuilder(2).Build()), FailsWith("version 2"));
  EXPECT_THAT(RunCli({"load", temp_directory.path()}), FailsWith("Is a directory"));
  EXPECT_THAT(RunCli({"load", dump_path}), FailsWith("No such file"));
}

TEST_F(DumpTest, InvalidLengthsUseBoundedMemoryAndLoadNothing) {
  const auto check_with_memory_limit = [](const std::string& bytes) {
    const auto set_rlimit = [] {
    // A sanitizer's shadow memory counts as data.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
      const rlimit data{64 * kMiB, 64 * kMiB};
      ::setrlimit(RLIMIT_DATA, &data);
#endif
    };
    return RunProcess({GetProgramPath("larder"), "load", "--check", "-"}, bytes,
                      {.prepare = set_rlimit});
  };
  EXPECT_THAT(check_with_memory_limit(DumpBuilder().BuildWithDeclaredSize(kMaxValueBytes)),
              FailsWith("truncated"));
  EXPECT_THAT(check_with_memory_limit(DumpBuilder().BuildWithDeclaredSize(UINT64_MAX)),
              FailsWith("is invalid"));
  for (const std::string& entry :
       {SerializeEntry("k", {.value_bytes = UINT32_MAX}), SerializeEntry("k", {.ttl_ms = -1}),
        "short"s,
        SerializeEntry("k", {.history_kind = dump::HistoryKind::kFrequency, .history = 256})}) {
    EXPECT_THAT(LoadDump(DumpBuilder().AddBlock(SerializeEntry("fine") + entry).Build()),
                FailsWith("is damaged"));
  }
  EXPECT_TRUE(ReadAllEntries().empty());
}

TEST_F(DumpTest, OverstatedEntryCountUsesBoundedCacheMemory) {
  SetConfig("maxmemory", "32mb");
  std::string payload;
  for (int i = 0; i < 5000; ++i) payload += SerializeEntry(std::to_string(i));
  EXPECT_THAT(LoadDump(DumpBuilder(dump::kVersion, UINT64_MAX).AddBlock(payload).Build()),
              HasOutput("Loaded 5000 keys.\n"));
  EXPECT_LT(GetJsonNumber({"stats"}, "used_memory"), 2 * kMiB);
}

TEST_F(DumpTest, FileModeIs0600AndAFailureKeepsThePreviousFile) {
  WriteKeys(3000, 1000);
  temp_directory.Write("cache.dump", "old");
  const auto set_rlimit = [] {
    const rlimit size{kMiB, kMiB};
    ::setrlimit(RLIMIT_FSIZE, &size);
  };
  EXPECT_THAT(RunProcess(MakeCommand({"dump", dump_path}), {}, {.prepare = set_rlimit}),
              FailsWith("cannot write"));
  EXPECT_EQ(CountTempFiles(), 1);

  daemon.Pause();
  ChildProcess blocked_dumper = ChildProcess::Spawn(MakeCommand({"dump", dump_path}));
  // Once its channel is mapped, it has created the partial file and installed signal handlers.
  ASSERT_TRUE(WaitUntil([&] {
    return ReadFile("/proc/" + std::to_string(blocked_dumper.pid()) + "/maps")
        .contains("larder-channel");
  }));
  EXPECT_EQ(CountTempFiles(), 2);
  blocked_dumper.Signal(SIGTERM);
  EXPECT_EQ(blocked_dumper.Wait(), 128 + SIGTERM);
  daemon.Resume();
  EXPECT_EQ(CountTempFiles(), 1);
  EXPECT_EQ(ReadFile(dump_path), "old");

  ASSERT_EQ(
      RunProcess(MakeCommand({"dump", dump_path}), {}, {.prepare = [] { ::umask(0); }}).status, 0);
  EXPECT_EQ(std::filesystem::status(dump_path).permissions(), std::filesystem::perms{0600});
  EXPECT_EQ(CountTempFiles(), 1);
}

TEST_F(DumpTest, UnresolvablePathErrorNamesThePathAndTheCause) {
  std::filesystem::create_symlink(dump_path, dump_path);
  EXPECT_THAT(RunCli({"dump", dump_path}),
              FailsWith("cannot write " + dump_path + ": Too many levels"));
}

// The dump blocks on a FIFO until the test reads it.
TEST_F(DumpTest, AStalledDumpBlocksNoWriterAndSurvivesADaemonCrash) {
  WriteKeys(4000, 1000);
  ASSERT_EQ(::mkfifo(dump_path.c_str(), 0600), 0);
  ChildProcess dumper = ChildProcess::Spawn(MakeCommand({"dump", dump_path}));
  std::ifstream pipe(dump_path, std::ios::binary);
  pipe.peek();
  EXPECT_EQ(WriteKeys(4000, 900), 4000);
  daemon.Kill();
  const std::string bytes(std::istreambuf_iterator<char>(pipe), {});
  EXPECT_EQ(dumper.Wait(), 0) << dumper.GetErrors();
  daemon.Start();
  EXPECT_THAT(LoadDump(bytes), HasOutput("Loaded 4000 keys.\n"));
}

TEST_F(DumpTest, LoadContinuesAfterARestartAndReportsAStalledDaemon) {
  DumpBuilder builder;
  // Enough blocks to open all of the loader's connections.
  for (int i = 0; i < 20; ++i) builder.AddBlock(SerializeEntry("early"));
  const std::size_t split_offset = builder.AddBlock(SerializeEntry("first")).size();
  const std::string bytes = builder.AddBlock(SerializeEntry("second")).Build();
  const auto load_with_event = [&](const char* timeout, const std::function<void()>& event) {
    ChildProcess loader = ChildProcess::Spawn(MakeCommand({"load", "-", "--timeout", timeout}));
    loader.WriteInput(bytes.substr(0, split_offset));
    // `stats` locks the store, so every write that it counts has received its response.
    EXPECT_TRUE(WaitUntil([&] { return GetJsonNumber({"stats"}, "total_writes") == 21; }));
    event();
    loader.WriteInput(bytes.substr(split_offset));
    loader.CloseInput();
    return ProcessResult{loader.Wait().value_or(-1), loader.GetOutput(), loader.GetErrors()};
  };
  EXPECT_THAT(load_with_event("20s", [&] { daemon.Restart(); }), HasOutput("Loaded 22 keys.\n"));
  daemon.Restart();
  // The timeout also applies to the first half, so it must tolerate a loaded host.
  EXPECT_THAT(load_with_event("4s", [&] { daemon.Pause(); }),
              FailsWith("safe to run the load again"));
}

TEST_F(DumpTest, ExistingKeysAreDumpedIntactAndOnceUnderConcurrentWrites) {
  constexpr int kKeys = 3000;
  SetConfig("maxmemory", "32mb");
  WriteKeys(kKeys);
  std::vector<std::string> dumps;
  {
    const std::jthread writer([&, seed = GetTestSeed()](const std::stop_token& stop) {
      Client client = OpenClient();
      std::mt19937_64 random(seed);
      for (int i = 0; !stop.stop_requested(); ++i) {
        const std::string key = "key:" + std::to_string(random() % kKeys);
        EXPECT_TRUE(client.Set(key, MakeValue(key, i, 16 + random() % 6000)));
        // Keeps the index resizing.
        const std::string other_key = "other:" + std::to_string(i % 20'000);
        client.Apply(
            {{i / 20'000 % 2 == 0 ? Write::Set(other_key, "") : Write::Delete(other_key)}});
      }
    });
    for (int i = 0; i < 5; ++i) dumps.push_back(RunCli({"dump", "-", "--prefix", "key:"}).output);
  }
  for (const std::string& bytes : dumps) {
    FlushCache();
    EXPECT_THAT(LoadDump(bytes), HasOutput("Loaded 3000 keys.\n"));
    const EntryMap contents = ReadAllEntries();
    EXPECT_EQ(contents.size(), kKeys);
    for (const auto& [key, value] : contents) ASSERT_TRUE(CheckValue(key, value)) << key;
  }
}

}  // namespace
}  // namespace larder::test
