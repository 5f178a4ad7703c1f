// Kills and pauses clients and daemons at random while every read is checked against its key's
// history. $LARDER_CLIENT_KILLS and $LARDER_DAEMON_KILLS set the length of each of the two tests.
// The seed determines the actions, but not how the processes interleave.
#include <gtest/gtest.h>

#include <iostream>

#include "tests/faults/chaos_worker.h"
#include "tests/faults/harness/fault_test_daemon.h"
#include "tests/faults/harness/segment_probe.h"
#include "tests/support/seed.h"

namespace larder::test {
namespace {

using namespace std::chrono_literals;
using std::chrono::steady_clock;

constexpr unsigned kWorkerCount = ChaosHistory::kWriterCount + 2;  // The rest only read.
constexpr std::uint64_t kWritesPerPhase = 3 * ChaosHistory::kMutableKeyCount;

// Windows too short for an external kill to hit often.
constexpr std::array kShortWindowPoints = {"replace.stored",  "erase.stored",   "backfill.copied",
                                           "insert.stored",   "resize.copied",  "resize.published",
                                           "relocate.copied", "stage.appended", "evict.erased",
                                           "expire.erased",   "pages.punched"};

// Its methods throw std::runtime_error on a consistency violation.
class ChaosRunner {
 public:
  explicit ChaosRunner(bool evicting)
      : daemon_(evicting ? "4mb" : "128mb", evicting ? "allkeys-lru" : "noeviction") {
    history_.evicting = evicting;
    MakeWorker().WriteImmutableKeys();
    for (unsigned index = 0; index < kWorkerCount; ++index) StartWorker(index);
  }

  void Run() {
    const std::uint64_t client_kill_target = GetEnvironmentNumber("LARDER_CLIENT_KILLS", 200);
    const std::uint64_t daemon_kill_target = GetEnvironmentNumber("LARDER_DAEMON_KILLS", 20);
    const auto start = steady_clock::now();
    while (client_kills_ < client_kill_target || daemon_kills_ < daemon_kill_target ||
           shrinks_ == 0) {
      if (client_kills_ * daemon_kill_target > daemon_kills_ * client_kill_target) {
        KillAndRestartDaemon();
      } else if (random_.NextBelow(4) == 0) {
        PauseRandomProcess();
      } else {
        KillAndRestartWorker(random_.NextBelow(kWorkerCount));
      }
      WaitForProgress();
      UpdatePhase();
    }
    for (unsigned index = 0; index < kWorkerCount; ++index) TerminateWorker(index);
    MakeWorker().ReadAllKeys();
    std::cout << client_kills_ << " client kills, " << daemon_kills_ << " daemon kills ("
              << fault_point_kills_ << " at named points, " << startup_kills_
              << " during start-up), " << pauses_ << " pauses, " << shrinks_
              << " cycles of index growth and shrinking, " << history_.writes << " writes, "
              << history_.unknown_outcomes << " unknown outcomes, " << history_.reads << " reads, "
              << history_.hits << " hits, in " << (steady_clock::now() - start) / 1s << " s\n";
  }

 private:
  ChaosWorker MakeWorker(bool read_only = false, std::uint64_t seed = 0) {
    return {daemon_.Connect({.timeout = kTestTimeout, .read_only = read_only}), history_, seed};
  }

  void StartWorker(unsigned index) {
    const std::uint64_t seed = random_.Next();
    workers_[index].emplace(ChildProcess::Fork([&]() -> int {
      const bool is_writer = index < ChaosHistory::kWriterCount;
      ChaosWorker worker = MakeWorker(!is_writer, seed);
      while (true) {
        if (is_writer) worker.WriteRandomKeys(index);
        worker.ReadRandomKeys();
      }
    }));
  }

  void TerminateWorker(unsigned index) {
    ChildProcess& worker = *workers_[index];
    worker.Kill();
    if (worker.Wait() != kKilledStatus || !worker.GetErrors().empty()) {
      throw std::runtime_error("a worker exited with status " + std::to_string(*worker.Wait()) +
                               ": " + worker.GetErrors() + daemon_.GetLog());
    }
  }

  void KillAndRestartWorker(unsigned index) {
    TerminateWorker(index);
    ++client_kills_;
    StartWorker(index);
  }

  void TerminateDaemon() {
    daemon_.Kill();
    if (daemon_.process().Wait() != kKilledStatus || daemon_.GetLog().contains("error")) {
      throw std::runtime_error("the daemon exited with status " +
                               std::to_string(*daemon_.process().Wait()) + ": " + daemon_.GetLog());
    }
    ++daemon_kills_;
  }

  // With probability 1/2, one worker stays paused during the restart.
  void KillAndRestartDaemon() {
    ChildProcess& paused_worker = *workers_[random_.NextBelow(kWorkerCount)];
    if (random_.NextBelow(2) == 0) Pause(paused_worker);
    if (random_.NextBelow(2) == 0) {
      daemon_.plan().Arm(kShortWindowPoints[random_.NextBelow(kShortWindowPoints.size())], SIGKILL,
                         1 + random_.NextBelow(8));
      daemon_.process().Wait(30ms);
      daemon_.plan().Disarm();
      fault_point_kills_ += daemon_.plan().fired() ? 1 : 0;
    }
    TerminateDaemon();
    if (random_.NextBelow(4) == 0) {
      daemon_.Launch();
      SleepRandomly(startup_duration_);
      TerminateDaemon();
      ++startup_kills_;
    }
    const auto launch_time = steady_clock::now();
    daemon_.Start();
    startup_duration_ = steady_clock::now() - launch_time;
    WaitForProgress();
    paused_worker.Resume();
  }

  void Pause(ChildProcess& process) {
    process.Pause();
    ++pauses_;
  }

  // Writes must make progress while any one worker is paused.
  void PauseRandomProcess() {
    const unsigned index = random_.NextBelow(kWorkerCount + 1);
    ChildProcess& process = index < kWorkerCount ? *workers_[index] : daemon_.process();
    Pause(process);
    index < kWorkerCount ? WaitForProgress() : SleepRandomly(5ms);
    process.Resume();
  }

  void SleepRandomly(std::chrono::nanoseconds max_duration) {
    std::this_thread::sleep_for(max_duration * random_.NextBelow(1000) / 1000);
  }

  void WaitForProgress() {
    const std::uint64_t target_write_count = history_.writes + 1 + random_.NextBelow(400);
    const bool progressed = WaitUntil([&] {
      for (unsigned index = 0; index < kWorkerCount; ++index) {
        if (!workers_[index]->IsRunning()) TerminateWorker(index);
      }
      if (!daemon_.process().IsRunning()) TerminateDaemon();
      return history_.writes >= target_write_count;
    });
    if (!progressed) throw std::runtime_error("timed out waiting for writes: " + daemon_.GetLog());
  }

  // Alternates between filling the cache and draining it until the index has shrunk.
  void UpdatePhase() {
    const std::uint64_t homes = probe_.view().geometry().table().home_count;
    max_home_count_ = std::max(max_home_count_, homes);
    const std::uint64_t writes = history_.writes - phase_start_;
    if (writes > 100 * kWritesPerPhase) throw std::runtime_error("the index does not shrink");
    if (history_.draining ? homes > max_home_count_ / 2 : writes < kWritesPerPhase) return;
    if (history_.draining) {
      ++shrinks_;
      max_home_count_ = 0;
    }
    history_.draining = !history_.draining;
    phase_start_ = history_.writes;
  }

  FastRandom random_{GetTestSeed()};
  FaultTestDaemon daemon_;
  const SegmentProbe probe_{daemon_.segment_path()};
  const Mapping shared_{CreateSealedFile("history", sizeof(ChaosHistory)).get(),
                        sizeof(ChaosHistory), Mapping::Access::kReadWrite};
  ChaosHistory& history_ = *shared_.data<ChaosHistory>();
  std::array<std::optional<ChildProcess>, kWorkerCount> workers_;
  std::chrono::nanoseconds startup_duration_ = 20ms;
  std::uint64_t phase_start_ = 0;
  std::uint64_t max_home_count_ = 0;
  std::uint64_t client_kills_ = 0;
  std::uint64_t daemon_kills_ = 0;
  std::uint64_t fault_point_kills_ = 0;
  std::uint64_t startup_kills_ = 0;
  std::uint64_t pauses_ = 0;
  std::uint64_t shrinks_ = 0;
};

TEST(Chaos, RandomKillsLoseNoWriteWithoutEviction) { ChaosRunner(false).Run(); }

TEST(Chaos, RandomKillsCauseNoStaleReadWithEviction) { ChaosRunner(true).Run(); }

}  // namespace
}  // namespace larder::test
