// /dev/shm fills up after startup. Each test runs in a child with a small private /dev/shm.
#include <fcntl.h>
#include <gmock/gmock.h>
#include <sched.h>
#include <sys/mount.h>

#include "client/operations/read_context.h"
#include "daemon/engine/engine.h"
#include "tests/support/child_process.h"
#include "tests/support/local_cache.h"
#include "tests/support/values.h"

namespace larder::test {
namespace {

constexpr int kNoNamespacesExitCode = 77;

void RunInPrivateShm(const std::function<void()>& body) {
  ChildProcess child = ChildProcess::Fork([&] {
    if (::unshare(CLONE_NEWNS) != 0 || ::mount("", "/", "", MS_REC | MS_PRIVATE, "") != 0 ||
        ::mount("tmpfs", "/dev/shm", "tmpfs", 0, "size=96m") != 0) {
      return kNoNamespacesExitCode;
    }
    body();
    return testing::Test::HasFailure() ? 1 : 0;
  });
  const std::optional<int> status = child.Wait(4 * kTestTimeout);
  if (status == kNoNamespacesExitCode) GTEST_SKIP() << "a private /dev/shm needs root";
  EXPECT_EQ(status, 0) << child.GetOutput() << child.GetErrors();
}

// Allocates every free page of /dev/shm, and releases them on destruction.
class ShmFiller {
 public:
  void Fill() {
    for (const off_t step : {off_t{kMiB}, off_t{4096}}) {
      while (::fallocate(file_.get(), 0, size_, step) == 0) size_ += step;
    }
  }

 private:
  UniqueFd file_{::open("/dev/shm", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600)};
  off_t size_ = 0;
};

Result<void> SetNumberedKey(Client& client, int key_index, std::size_t size = 500) {
  const std::string key = std::to_string(key_index);
  return client.Set(key, MakeValue(key, 0, size));
}

TEST(FullShmTest, WritesFailWithCauseAndSucceedAfterSpaceIsFreed) {
  RunInPrivateShm([] {
    LocalCache cache(64 * kMiB);
    Client client = cache.Open();
    int written_count = 0;
    while (written_count < 20'000) ASSERT_TRUE(SetNumberedKey(client, written_count++));
    {
      ShmFiller filler;
      filler.Fill();
      Result<void> result;
      while ((result = SetNumberedKey(client, written_count))) ++written_count;
      EXPECT_THAT(result.error().message, testing::HasSubstr("/dev/shm is full"));
      EXPECT_FALSE(SetNumberedKey(client, 0, 8 * kMiB));
      std::string value;
      for (int key_index = 0; key_index < written_count; ++key_index) {
        ASSERT_TRUE(client.Get(std::to_string(key_index), value) && value.size() == 500);
      }
      cache.Restart();
      EXPECT_EQ(cache.GetStat("keys"), written_count);
    }
    EXPECT_TRUE(WaitUntil([&] { return SetNumberedKey(client, 0, 8 * kMiB).has_value(); }));
    EXPECT_TRUE(WaitUntil([&] { return cache.GetStat("inherited_bytes") == 0; }));
  });
}

TEST(FullShmTest, SetManyAppliesAllOfItsWritesOrNone) {
  RunInPrivateShm([] {
    LocalCache cache(64 * kMiB);
    Client client = cache.Open();
    for (int key_index = 0; key_index < 1000; ++key_index)
      ASSERT_TRUE(SetNumberedKey(client, key_index));
    ShmFiller filler;
    filler.Fill();
    const std::string value(2000, 'v');
    const std::vector<std::string_view> values(100, value);
    Status status = Status::kOk;
    for (int batch = 0; status == Status::kOk; ++batch) {
      std::vector<std::string> keys(values.size(), std::to_string(batch) + ':');
      for (std::size_t i = 0; i < keys.size(); ++i) keys[i] += std::to_string(i);
      const LockedStore store = cache->engine().LockStore();
      std::vector<PlannedWrite> writes;
      writes.reserve(keys.size());
      for (const std::string& key : keys) writes.push_back({store->MakeKey(key), value.size()});
      status = store->SetMany(writes, values, {});
      for (const std::string& key : keys) ASSERT_EQ(client.Exists(key), status == Status::kOk);
    }
    EXPECT_EQ(status, Status::kHostMemoryFull);
  });
}

TEST(FullShmTest, EvictingCacheAcceptsWritesWithinItsAllocatedPages) {
  RunInPrivateShm([] {
    LocalCache cache(64 * kMiB, "allkeys-lru");
    Client client = cache.Open();
    int written_count = 0;
    while (written_count < 20'000) ASSERT_TRUE(SetNumberedKey(client, written_count++));
    ShmFiller filler;
    filler.Fill();
    // Pages that this write reserves but cannot allocate must not count as capacity.
    EXPECT_FALSE(SetNumberedKey(client, -1, 40 * kMiB));
    int rejected_count = 0;
    while (written_count < 200'000)
      rejected_count += SetNumberedKey(client, written_count++) ? 0 : 1;
    EXPECT_LT(rejected_count, 2000);
    EXPECT_GT(cache.GetStat("keys"), 15'000);
  });
}

TEST(FullShmTest, ReaderPausedOnFreedValueMissesWithoutSigbus) {
  RunInPrivateShm([] {
    LocalCache cache(64 * kMiB);
    Client client = cache.Open();
    ASSERT_TRUE(SetNumberedKey(client, 0, 8 * kMiB));
    ASSERT_TRUE(SetNumberedKey(client, 1, 40 * kMiB));
    Connection connection(cache.dir(), {});
    ASSERT_TRUE(connection.Establish(ReadClockNs() + 30 * kNsPerSecond));

    ShmFiller filler;
    std::string value;
    EntryHeader header;
    // Runs between the reader's last check and its copy.
    const auto pause = [&](std::size_t size) {
      EXPECT_EQ(cache->engine().DeleteKeys({""}), 2);
      EXPECT_TRUE(WaitUntil([&] { return cache.GetStat("segment_resident_bytes") < 11 * kMiB; }));
      EXPECT_TRUE(cache->CheckLiveness(kTestTimeout) && cache->CheckLiveness(kTestTimeout));
      filler.Fill();
      value.resize(size);
      return value.data();
    };
    EXPECT_FALSE(ReadContext(connection).Fetch("0", header, pause));
    EXPECT_TRUE(WaitUntil([&] { return cache.GetStat("segment_resident_bytes") < 2 * kMiB; }));
  });
}

}  // namespace
}  // namespace larder::test
