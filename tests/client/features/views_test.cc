#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/stat.h>

#include <iostream>

#include "proto/base/limits.h"
#include "tests/faults/harness/fault_test_daemon.h"
#include "tests/support/values.h"

namespace larder::test {
namespace {

using testing::HasSubstr;

// One byte past a page boundary, to detect a pin that omits the last page.
constexpr std::size_t kViewBytes = 768 * kKiB + 1;
constexpr std::size_t kPinnedBytes = RoundUp(kViewBytes, 4096);

View GetPinnedView(const Client& client, std::string_view key) {
  const std::optional<View> view = client.GetView(key);
  if (!view || !view->pinned()) throw std::runtime_error("no pinned view of " + std::string(key));
  return *view;
}

void WaitForInputLine() {
  std::string line;
  std::getline(std::cin, line);
}

class ViewTest : public testing::Test {
 protected:
  void WriteValue(const std::string& key, std::uint64_t version, std::size_t size = kViewBytes) {
    GetValueOrThrow(client.Set(key, MakeValue(key, version, size)));
  }

  // Forks a process that holds a view until it reads a line, then exits with the view's version.
  ChildProcess StartViewHolder(const std::string& key, const ChildOptions& options = {}) {
    ChildProcess holder = ChildProcess::Fork(
        [&] {
          const View view = GetPinnedView(client, key);
          std::cout << "holding" << std::flush;
          WaitForInputLine();
          return static_cast<int>(CheckValue(key, view.bytes()).value_or(0));
        },
        options);
    EXPECT_TRUE(holder.WaitForOutput("holding")) << holder.GetErrors();
    return holder;
  }

  static std::optional<int> GetViewedVersion(ChildProcess& holder) {
    holder.WriteInput("\n");
    return holder.Wait();
  }

  // Overwrites all free memory of the cache several times.
  void OverwriteFreeMemory() {
    for (int i = 0; i < 48; ++i) WriteValue("churn" + std::to_string(i), i);
  }

  void SetConfig(const std::string& name, const std::string& value) {
    ASSERT_EQ(
        RunProcess({GetProgramPath("larder"), "--dir", daemon.dir(), "config", "set", name, value})
            .status,
        0);
  }

  // Disables eviction, and fills the cache until a 1000-byte value no longer fits.
  void FillCache() {
    SetConfig("maxmemory-policy", "noeviction");
    for (const std::size_t size : {60'000, 1000}) {
      const std::string value(size, 'f');
      while (client.Set("filler" + std::to_string(filler_count++), value)) {
      }
    }
  }

  bool WaitForStat(std::string_view name, std::uint64_t expected) {
    return WaitUntil([&] { return daemon.GetStat(name) == expected; });
  }

  FaultTestDaemon daemon{"8mb", "allkeys-lru"};
  Client client = daemon.Connect();
  int filler_count = 0;
};

TEST_F(ViewTest, EverySizeIsAlignedAndOnlyLargeOnesArePinned) {
  EXPECT_FALSE(client.GetView("key"));
  for (const std::size_t size : {0, 1, 100, 5000, 65'536, 65'537, 68'000, 3'000'000}) {
    const std::string value =
        MakeValue("key", 1, std::max(size, kMinCheckedValueSize)).substr(0, size);
    GetValueOrThrow(client.Set("key", value));
    const View view = client.GetView("key").value_or(View());
    ASSERT_NE(view.data(), nullptr);
    EXPECT_TRUE(view.bytes() == value) << size;
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(view.data()) % View::kAlignment, 0) << size;
    EXPECT_EQ(view.pinned(), size > View::kLargestCopy);
  }
}

TEST_F(ViewTest, OutlivesKeyChangesAndDaemonCrashes) {
  const std::vector<std::pair<std::string, std::function<void()>>> events = {
      {"overwrite", [&] { WriteValue("key", 8); }},
      {"delete", [&] { GetValueOrThrow(client.Delete("key")); }},
      {"expiry", [&] { GetValueOrThrow(client.Expire("key", std::chrono::milliseconds(1))); }},
      {"shrinking",
       [&] {
         SetConfig("maxmemory", "1mb");
         EXPECT_TRUE(WaitForStat("over_limit_bytes", 0));
         SetConfig("maxmemory", "8mb");
       }},
      {"crash and compaction", [&] { daemon.Start(); }},
      {"crashes after a delete",
       [&] {
         GetValueOrThrow(client.Delete("key"));
         daemon.Start();
         OverwriteFreeMemory();
         daemon.Start();
       }},
      {"crash between unlinking and freeing",
       [&] {
         daemon.plan().Arm("erase.stored", SIGKILL);
         EXPECT_FALSE(client.Delete("key"));
         daemon.Start();
       }},
  };
  for (const auto& [name, event] : events) {
    SCOPED_TRACE(name);
    WriteValue("key", 7);
    ChildProcess holder = StartViewHolder("key");
    event();
    OverwriteFreeMemory();
    GetValueOrThrow(client.Delete("key"));
    OverwriteFreeMemory();
    EXPECT_EQ(daemon.GetStat("pinned_bytes"), kPinnedBytes);
    EXPECT_GE(daemon.GetStat("retained_bytes"), kViewBytes);
    EXPECT_EQ(GetViewedVersion(holder), 7);
    EXPECT_TRUE(WaitForStat("retained_bytes", 0));
    EXPECT_EQ(daemon.GetStat("allocator_corrections"), 0);
  }
}

TEST_F(ViewTest, OutlivesEviction) {
  WriteValue("key", 7);
  ChildProcess holder = StartViewHolder("key");
  ASSERT_TRUE(WaitUntil([&] {
    OverwriteFreeMemory();
    return !client.Exists("key");
  }));
  OverwriteFreeMemory();
  EXPECT_LE(daemon.GetStat("used_memory"), 8 * kMiB);
  EXPECT_EQ(GetViewedVersion(holder), 7);
}

TEST_F(ViewTest, OutlivesItsClientAndTheCacheWhileTheRestIsFreed) {
  OverwriteFreeMemory();
  WriteValue("key", 7);
  std::optional<View> view = GetPinnedView(daemon.Connect(), "key");
  const UniqueFd segment(::open(daemon.segment_path().c_str(), O_RDONLY | O_CLOEXEC));
  daemon.Stop();
  ASSERT_EQ(RunProcess({GetProgramPath("larder"), "--dir", daemon.dir(), "destroy"}).status, 0);
  EXPECT_FALSE(client.GetView("key"));
  EXPECT_EQ(CheckValue("key", view->bytes()), 7);
  struct stat status{};
  ASSERT_EQ(::fstat(segment.get(), &status), 0);
  EXPECT_LT(status.st_blocks * 512, 3 * kMiB);

  daemon.Start();
  WriteValue("key", 8);
  EXPECT_EQ(CheckValue("key", GetPinnedView(client, "key").bytes()), 8);
  EXPECT_EQ(CheckValue("key", view->bytes()), 7);
}

TEST_F(ViewTest, AnUnlinkedSegmentIsClosedWithItsLastView) {
  const auto holds_old_segment = [&] {
    return std::ranges::any_of(
        std::filesystem::directory_iterator("/proc/self/fd"), [&](const std::filesystem::path& fd) {
          return std::filesystem::read_symlink(fd) == daemon.segment_path().string() + " (deleted)";
        });
  };
  for (const bool has_view : {false, true}) {
    WriteValue("key", 7);
    View view = has_view ? GetPinnedView(client, "key") : View();
    daemon.Kill();
    std::filesystem::remove(daemon.segment_path());
    daemon.Start();
    WriteValue("key", 8);
    EXPECT_EQ(holds_old_segment(), has_view);
    view = View();
    EXPECT_FALSE(holds_old_segment());
  }
}

TEST_F(ViewTest, CanBeAcquiredWhileTheDaemonIsDown) {
  WriteValue("key", 7);
  daemon.Kill();
  const View view = GetPinnedView(client, "key");
  daemon.Start();
  WriteValue("key", 8);
  OverwriteFreeMemory();
  EXPECT_EQ(CheckValue("key", view.bytes()), 7);
}

TEST_F(ViewTest, AChildForkedWithoutADaemonGetsACopy) {
  WriteValue("key", 7);
  daemon.Kill();
  const auto check_copied_view = [&] {
    const View view = client.GetView("key").value_or(View());
    return !view.pinned() && CheckValue("key", view.bytes()) == 7 ? 0 : 1;
  };
  EXPECT_EQ(ChildProcess::Fork(check_copied_view).Wait(), 0);
}

TEST_F(ViewTest, PinIsReleasedWhenItsProcessIsKilled) {
  WriteValue("key", 7);
  WriteValue("parent's", 1);
  const View parent_view = GetPinnedView(client, "parent's");
  ChildProcess holder = StartViewHolder("key");
  GetValueOrThrow(client.Delete("key"));
  EXPECT_EQ(daemon.GetStat("pinned_bytes"), 2 * kPinnedBytes);
  holder.Kill();
  EXPECT_EQ(daemon.GetStat("pinned_bytes"), kPinnedBytes);
  EXPECT_TRUE(WaitForStat("retained_bytes", 0));
}

TEST_F(ViewTest, AnIdleChildDoesNotKeepAKilledParentsLaterPins) {
  WriteValue("key", 7);
  ChildProcess parent = ChildProcess::Fork([&] {
    GetPinnedView(client, "key");
    // The child runs until the test closes its standard input.
    if (::fork() == 0) {
      std::cout << "forked" << std::flush;
      WaitForInputLine();
      ::_exit(0);
    }
    const View view = GetPinnedView(client, "key");
    std::cout << "holding" << std::flush;
    return ::pause();
  });
  EXPECT_TRUE(parent.WaitForOutput("holding") && parent.WaitForOutput("forked"));
  parent.Kill();
  EXPECT_EQ(daemon.GetStat("pinned_bytes"), 0);
  parent.CloseInput();
}

TEST_F(ViewTest, ParentAndChildEachPinOnlyTheViewsTheyRetain) {
  for (const char* key : {"parent's", "child's", "nobody's"}) WriteValue(key, 7);
  View parent_view = GetPinnedView(client, "parent's");
  View child_view = GetPinnedView(client, "child's");
  View released_view = GetPinnedView(client, "nobody's");
  ChildProcess child = ChildProcess::Fork([&] {
    parent_view = released_view = View();
    std::cout << "dropped" << std::flush;
    WaitForInputLine();
    return static_cast<int>(CheckValue("child's", child_view.bytes()).value_or(0));
  });
  ASSERT_TRUE(child.WaitForOutput("dropped"));
  child_view = released_view = View();
  GetValueOrThrow(client.DeletePrefix(""));
  OverwriteFreeMemory();
  EXPECT_TRUE(WaitForStat("pinned_bytes", 2 * kPinnedBytes));
  EXPECT_EQ(GetViewedVersion(child), 7);
  EXPECT_EQ(CheckValue("parent's", parent_view.bytes()), 7);
  EXPECT_EQ(daemon.GetStat("pinned_bytes"), kPinnedBytes);
}

TEST_F(ViewTest, PinsAreReferenceCountedWithinAProcess) {
  WriteValue("key", 7);
  View first = GetPinnedView(client, "key");
  View second = GetPinnedView(daemon.Connect(), "key");
  EXPECT_EQ(first.data(), second.data());
  first = View();
  EXPECT_EQ(daemon.GetStat("pinned_bytes"), kPinnedBytes);
  second = View();
  EXPECT_EQ(daemon.GetStat("pinned_bytes"), 0);
}

TEST_F(ViewTest, OverwriteBeforeOrAfterPinningYieldsAnIntactValue) {
  for (const char* fault_point : {"view.found", "view.pinned"}) {
    for (const bool crash : {false, true}) {
      WriteValue("key", 7);
      ChildProcess reader = ChildProcess::Fork([&] {
        FaultPlan::GetForProcess().Arm(fault_point, SIGSTOP);
        return static_cast<int>(
            CheckValue("key", GetPinnedView(client, "key").bytes()).value_or(0));
      });
      ASSERT_TRUE(WaitUntilStopped(reader));
      WriteValue("key", 8);
      if (crash) daemon.Start();
      OverwriteFreeMemory();
      WriteValue("key", 9);
      reader.Resume();
      EXPECT_EQ(reader.Wait(), 9) << fault_point;
    }
  }
}

TEST_F(ViewTest, PinnedValuesCountAgainstMaxmemoryAndARejectedWriteEvictsNothing) {
  std::vector<View> views;
  for (const char* key : {"a", "b", "c"}) {
    WriteValue(key, 1, 2 * kMiB);
    views.push_back(GetPinnedView(client, key));
  }
  WriteValue("small", 1, 100);
  GetValueOrThrow(client.Delete("a"));
  const Result<void> result = client.Set("d", std::string(3 * kMiB, 'd'));
  ASSERT_EQ(GetErrorCode(result), ErrorCode::kOutOfMemory);
  EXPECT_THAT(result.error().message, HasSubstr("views"));
  EXPECT_EQ(daemon.GetStat("keys"), 3);
  EXPECT_EQ(daemon.GetStat("pinned_bytes"), 6 * kMiB);

  views.front() = View();
  WriteValue("d", 1, 3 * kMiB);
  EXPECT_EQ(daemon.GetStat("keys"), 4);
}

TEST_F(ViewTest, OverwritingPinnedValuesNeverExceedsMaxmemory) {
  std::vector<View> views;
  while (client.Set("key", MakeValue("key", views.size(), 100'000))) {
    views.push_back(GetPinnedView(client, "key"));
    ASSERT_LT(views.size(), 100);
  }
  EXPECT_LE(daemon.GetStat("used_memory"), 8 * kMiB);
  daemon.Start();
  EXPECT_LE(daemon.GetStat("used_memory"), 8 * kMiB);
  for (std::size_t i = 0; i < views.size(); ++i) EXPECT_EQ(CheckValue("key", views[i].bytes()), i);
  // Each body is freed separately, although the new daemon knows them only by their locks.
  views.resize(1);
  EXPECT_TRUE(WaitUntil([&] { return daemon.GetStat("retained_bytes") < 2 * 100'000; }));
}

TEST_F(ViewTest, AcquiringDuringAnOverwriteInAFullCacheNeverExceedsMaxmemory) {
  WriteValue("key", 7);
  FillCache();
  daemon.plan().Arm("set.written", SIGSTOP);
  GetValueOrThrow(client.Post(larder::Write::Set("key", MakeValue("key", 8, 60'000))));
  ASSERT_TRUE(WaitUntilStopped(daemon.process()));
  const View view = client.GetView("key").value_or(View());
  daemon.Resume();
  EXPECT_TRUE(client.Flush());
  EXPECT_LE(daemon.GetStat("used_memory"), 8 * kMiB);
  EXPECT_EQ(CheckValue("key", view.bytes()), 7);

  // The old value's range can be pinned again.
  GetValueOrThrow(client.DeletePrefix(""));
  for (const char* key : {"a", "b", "c", "d", "e", "f"}) {
    WriteValue(key, 9);
    EXPECT_EQ(CheckValue(key, GetPinnedView(client, key).bytes()), 9);
  }
}

TEST_F(ViewTest, AcquiringDuringARelocationInAFullCacheNeverExceedsMaxmemory) {
  std::ranges::replace(daemon.flags(), std::string("allkeys-lru"), std::string("noeviction"));
  WriteValue("key", 7);
  WriteValue("filler", 1, 7 * kMiB - 4096);  // Too large to be moved.
  // Each entry moves once, and the body with its entry or after it.
  for (int relocation = 1; relocation <= 2; ++relocation) {
    daemon.Kill();
    daemon.plan().Arm("relocate.copied", SIGSTOP, relocation);
    daemon.Launch();
    ASSERT_TRUE(WaitUntilStopped(daemon.process()));
    const View view = client.GetView("key").value_or(View());
    daemon.Resume();
    GetValueOrThrow(client.Delete("absent"));
    EXPECT_LE(daemon.GetStat("used_memory"), 8 * kMiB);
    EXPECT_EQ(CheckValue("key", view.bytes()), 7);
  }
}

TEST_F(ViewTest, WorksForAUserWhoCannotOpenTheSegment) {
  if (::geteuid() != 0) GTEST_SKIP() << "becoming another user needs root";
  daemon.flags().insert(daemon.flags().end(), {"--read-group", "54321"});
  std::filesystem::permissions(daemon.dir().parent_path(), std::filesystem::perms::others_exec,
                               std::filesystem::perm_options::add);
  daemon.Restart();
  WriteValue("key", 7);
  ChildProcess holder = StartViewHolder("key", {.user = Credentials{54321, 54321}});
  WriteValue("key", 8);
  OverwriteFreeMemory();
  EXPECT_EQ(GetViewedVersion(holder), 7);
}

}  // namespace
}  // namespace larder::test
