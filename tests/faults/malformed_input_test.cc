// Clients that violate the protocol or exceed their permissions.
#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <random>

#include "proto/base/unix_socket.h"
#include "tests/faults/harness/fault_test_daemon.h"
#include "tests/faults/harness/raw_client.h"
#include "tests/faults/harness/reference_model.h"
#include "tests/faults/harness/segment_probe.h"
#include "tests/support/seed.h"

namespace larder::test {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

// After each test the daemon must still serve a valid client, whose entries are unchanged.
class MalformedInput : public testing::Test {
 protected:
  void SetUp() override {
    for (int i = 0; i < 200; ++i) model.Set("kept" + std::to_string(i), 20 + 37 * i);
  }

  void TearDown() override {
    ASSERT_TRUE(daemon.process().IsRunning()) << daemon.GetLog();
    model.Set("afterwards", 100);
    EXPECT_EQ(model.FindMismatches(), "");
    EXPECT_TRUE(WaitUntil([&] { return daemon.GetStat("connected_clients") == 1; }));
    EXPECT_EQ(daemon.GetStat("allocator_corrections"), 0);
  }

  RawClient ConnectRawClient(bool writable) {
    RawClient raw(daemon.dir());
    EXPECT_EQ(raw.SendHandshake({.requests_write_access = writable}).value().status,
              writable ? HandshakeStatus::kReadWrite : HandshakeStatus::kReadOnly);
    return raw;
  }

  void FillWithRandomBytes(void* start, std::size_t size) {
    for (std::size_t offset = 0; offset < size; offset += sizeof(std::uint64_t)) {
      const std::uint64_t word = random() >> (random() % 2 == 0 ? 0 : random() % 64);
      std::memcpy(static_cast<char*>(start) + offset, &word, std::min(sizeof word, size - offset));
    }
  }

  // Only keys with a TTL are evicted, and the valid client's keys have none.
  FaultTestDaemon daemon{"4mb", "volatile-lru"};
  Client client = daemon.Connect();
  ReferenceModel model{client};
  std::mt19937_64 random{GetTestSeed()};
};

constexpr std::uint32_t kSmallFrameBytes = 2 * kCacheLine;

void PublishFrame(const RawClient& raw, std::uint64_t position, const RequestHeader& header,
                  std::string_view key) {
  Channel& channel = raw.channel();
  std::memcpy(channel.GetPayload(position), &header, sizeof header);
  key.copy(channel.GetPayload(position) + sizeof header, key.size());
  channel.GetFrame(position).request_count = 1;
  channel.GetFrame(position).bytes = kSmallFrameBytes;
  raw.NotifyDaemon();
}

TEST_F(MalformedInput, CorruptChannelClosesOnlyThatConnection) {
  for (int round = 0; round < 20; ++round) {
    const RawClient raw = ConnectRawClient(true);
    FillWithRandomBytes(&raw.channel(), sizeof(Channel));
    raw.channel().GetFrame(0).bytes |= 1;
    raw.NotifyDaemon();
    ASSERT_TRUE(raw.WaitForDisconnect());
  }
  EXPECT_THAT(daemon.GetLog(), HasSubstr("its request ring is corrupt"));
}

TEST_F(MalformedInput, RandomRequestsGetResponseOrCloseThatConnection) {
  const auto generate_number = [&]() -> std::int64_t {
    return random() % 8 == 0 ? random() : random() % 100;
  };
  for (int round = 0; round < 200; ++round) {
    const RawClient raw = ConnectRawClient(true);
    for (std::uint64_t frame = 0; frame < 16; ++frame) {
      const RequestHeader header{.op = static_cast<Op>(random() % 10),
                                 .flags = static_cast<std::uint8_t>(random() & random()),
                                 .key_size = 1,
                                 .value_size = static_cast<std::uint32_t>(generate_number() / 2),
                                 .ttl_ms = generate_number(),
                                 .operand = generate_number(),
                                 .extra = generate_number()};
      PublishFrame(raw, frame * kSmallFrameBytes, header, "x");
    }
    // An invalid frame size, so that the daemon closes the connection.
    raw.channel().GetFrame(16 * kSmallFrameBytes).bytes = 1;
    raw.NotifyDaemon();
    ASSERT_TRUE(raw.WaitForDisconnect());
  }
}

TEST_F(MalformedInput, CorruptAccessWordsAndReaderSlotsAffectOnlyEviction) {
  const RawClient raw = ConnectRawClient(false);
  const SegmentProbe probe(daemon.segment_path());
  const Mapping access_words(raw.fd(kAccessWordsFd), probe.view().layout.access_bytes(),
                             Mapping::Access::kReadWrite);
  const std::string value(500, 'v');
  for (const char* policy : {"volatile-lfu", "volatile-lru"}) {
    const ProcessResult result = RunProcess({GetProgramPath("larder"), "--dir", daemon.dir(),
                                             "config", "set", "maxmemory-policy", policy});
    ASSERT_EQ(result.status, 0) << result.errors;
    for (int i = 0; i < 10'000; ++i) {
      if (i % 200 == 0) {
        const Table table = probe.view().geometry().table();
        FillWithRandomBytes(access_words.data<AccessWord>() + table.first_bucket * kLanes,
                            table.home_count * kLanes * sizeof(AccessWord));
        FillWithRandomBytes(&raw.channel(), offsetof(Channel, ring));
      }
      GetValueOrThrow(client.Set(policy + std::to_string(i), value, {.ttl = 1h}));
    }
    EXPECT_LE(daemon.GetStat("used_memory"), 4 * kMiB);
  }
  EXPECT_GT(daemon.GetStat("evicted_keys"), 10'000);
}

bool IsAccepted(const std::optional<HandshakeResponse>& response) {
  return response && (response->status == HandshakeStatus::kReadWrite ||
                      response->status == HandshakeStatus::kReadOnly);
}

TEST_F(MalformedInput, InvalidHandshakeIsRejected) {
  for (const std::size_t size : {0, 1, 12, 31, 32, 33, 5000}) {
    RawClient raw(daemon.dir());
    std::vector<std::byte> packet(size);
    FillWithRandomBytes(packet.data(), size);
    EXPECT_FALSE(IsAccepted(raw.SendHandshake(packet, std::array{raw.channel_fd()}))) << size;
    EXPECT_TRUE(raw.WaitForDisconnect());
  }
}

TEST_F(MalformedInput, InvalidChannelIsRejectedAndLeaksNoDescriptor) {
  const auto count_open_files = [&] {
    const std::filesystem::directory_iterator files("/proc/" +
                                                    std::to_string(daemon.process().pid()) + "/fd");
    // Excludes the cache simulators' segments, which the estimator creates asynchronously.
    return std::count_if(begin(files), end(files), [](const std::filesystem::path& file) {
      std::error_code ignored;
      return !std::filesystem::read_symlink(file, ignored).string().starts_with("/memfd:larder-");
    });
  };
  const auto before = count_open_files();
  const UniqueFd valid = CreateSealedFile("good", sizeof(Channel));
  const UniqueFd too_short = CreateSealedFile("short", 4096);
  const UniqueFd unsealed(::memfd_create("unsealed", MFD_CLOEXEC));
  ASSERT_EQ(::ftruncate(unsealed.get(), sizeof(Channel)), 0);
  const UniqueFd read_only(
      ::open(("/proc/self/fd/" + std::to_string(valid.get())).c_str(), O_RDONLY | O_CLOEXEC));
  const UniqueFd directory(::open(daemon.dir().c_str(), O_RDONLY | O_CLOEXEC));
  const HandshakeRequest request{.requests_write_access = 1};
  for (const std::vector<int>& fds : std::vector<std::vector<int>>{{},
                                                                   {too_short.get()},
                                                                   {unsealed.get()},
                                                                   {read_only.get()},
                                                                   {directory.get()},
                                                                   {valid.get(), valid.get()}}) {
    RawClient raw(daemon.dir());
    EXPECT_FALSE(IsAccepted(raw.SendHandshake(std::as_bytes(std::span(&request, 1)), fds)));
    EXPECT_TRUE(raw.WaitForDisconnect());
  }
  EXPECT_TRUE(WaitUntil([&] { return count_open_files() <= before; }));
}

TEST_F(MalformedInput, MissingHandshakeBlocksNoOtherClient) {
  const RawClient silent(daemon.dir());
  EXPECT_EQ(GetErrorCode(daemon.Connect().Set("key", "value")), std::nullopt);
}

using ReadOnlyClient = MalformedInput;

TEST_F(ReadOnlyClient, EveryWriteIsRejected) {
  Client reader = daemon.Connect({.timeout = kTestTimeout, .read_only = true});
  for (const auto& result :
       reader.Apply(std::array{Write::Set("kept1", "x"), Write::Delete("kept2"),
                               Write::Expire("kept3", 1ms), Write::Increment("counter", 1)})) {
    EXPECT_EQ(GetErrorCode(result), ErrorCode::kPermissionDenied);
  }
  EXPECT_EQ(DescribeKeyState(reader, "kept0"), "version 1");
}

TEST_F(ReadOnlyClient, IsDisconnectedIfItWritesToItsRing) {
  const auto delete_through_ring = [](const RawClient& raw, std::string_view key) {
    PublishFrame(raw, 0, {.op = Op::kDelete, .key_size = static_cast<std::uint16_t>(key.size())},
                 key);
  };
  const RawClient reader = ConnectRawClient(false);
  delete_through_ring(reader, "kept0");
  EXPECT_TRUE(reader.WaitForDisconnect());

  // The same frame succeeds for a client with write permission.
  GetValueOrThrow(client.Set("deleted_key", "value"));
  const RawClient writer = ConnectRawClient(true);
  delete_through_ring(writer, "deleted_key");
  EXPECT_TRUE(WaitUntil([&] { return !client.Exists("deleted_key"); }));
}

TEST_F(ReadOnlyClient, CannotModifyOrResizeSharedFiles) {
  const RawClient raw = ConnectRawClient(false);
  for (const HandshakeFd index : {kSegmentFd, kInstanceFd}) {
    const int fd = raw.fd(index);
    EXPECT_THROW(Mapping(fd, 4096, Mapping::Access::kReadWrite), std::system_error);
    EXPECT_EQ(::pwrite(fd, "x", 1, 0), -1);
    EXPECT_EQ(::fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 4096), -1);
  }
  for (const int fd :
       {raw.fd(kSegmentFd), raw.fd(kInstanceFd), raw.fd(kAccessWordsFd), raw.channel_fd()}) {
    EXPECT_EQ(::ftruncate(fd, 0), -1);
  }
}

TEST_F(ReadOnlyClient, CannotBlockNextDaemonWithFileLock) {
  const RawClient raw = ConnectRawClient(false);
  daemon.Kill();
  struct flock whole_file = {.l_type = F_RDLCK};
  ASSERT_EQ(::fcntl(raw.fd(kSegmentFd), F_OFD_SETLK, &whole_file), 0);
  EXPECT_NO_THROW(daemon.Start());
}

TEST_F(ReadOnlyClient, OfAnotherUserCannotOpenTheCachesFiles) {
  if (::geteuid() != 0) GTEST_SKIP() << "switching users requires root";
  daemon.flags().insert(daemon.flags().end(), {"--read-group", "54321"});
  daemon.Restart();
  ChildProcess reader = ChildProcess::Fork(
      [&] {
        Client client = daemon.Connect();
        std::puts(DescribeKeyState(client, "kept0").c_str());
        std::puts(client.Delete("kept0").error().message.c_str());
        for (const std::filesystem::path& file :
             {daemon.segment_path(), daemon.dir() / "current"}) {
          if (UniqueFd(::open(file.c_str(), O_RDWR)) || errno != EACCES) return 1;
        }
        return 0;
      },
      {.user = Credentials{54321, 54321}});
  EXPECT_EQ(reader.Wait(), 0) << reader.GetErrors();
  EXPECT_THAT(reader.GetOutput(), HasSubstr("version 1\npermission denied"));
}

}  // namespace
}  // namespace larder::test
