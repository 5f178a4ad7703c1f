#include <gmock/gmock.h>

#include <cmath>
#include <iostream>
#include <set>

#include "proto/base/limits.h"
#include "tests/faults/harness/fault_test_daemon.h"

namespace larder::test {
namespace {

using namespace std::chrono_literals;
using Source = Computed::Source;
using Outcome = Attempt::Outcome;

// Longer than any test, so that only an event can end the lease.
constexpr ComputeOptions kLongLeaseOptions{.time_limit = 1h};

struct StringValueSink final : ValueSink {
  char* Reserve(std::size_t size) override {
    value.resize(size);
    return value.data();
  }
  std::string value;
};

// Prints "loading", and returns the next line of standard input as the value.
Result<std::string> LoadFromInput() {
  std::cout << "loading\n" << std::flush;
  std::string line;
  std::getline(std::cin, line);
  if (line == "throw") throw std::runtime_error("the loader threw");
  if (line == "fail") return tl::unexpected(Error{ErrorCode::kLoaderFailed, "no database"});
  return line;
}

// Prints "waiting" when it first sleeps.
class WaitReporter final : public WaitObserver {
  bool KeepWaiting() noexcept override {
    if (!std::exchange(has_reported_, true)) std::cout << "waiting\n" << std::flush;
    return true;
  }
  bool has_reported_ = false;
};

class ComputeTest : public testing::Test {
 protected:
  // Forks a process that prints "got VALUE" or "error", and then stays connected.
  ChildProcess StartCaller(const ComputeOptions& options = kLongLeaseOptions) {
    return ChildProcess::Fork([&] {
      const WaitReporter wait_reporter;
      std::string report = "error";
      try {
        if (const auto result = client.GetOrCompute("key", LoadFromInput, options)) {
          report = "got " + result->value + (result->store_error ? " unstored" : "");
        }
      } catch (const std::runtime_error&) {
        report = "error thrown";
      }
      std::cout << report << '\n' << std::flush;
      return ::pause();
    });
  }

  ChildProcess StartLeaseHolder(const ComputeOptions& options = kLongLeaseOptions) {
    ChildProcess holder = StartCaller(options);
    EXPECT_TRUE(holder.WaitForOutput("loading"));
    return holder;
  }

  std::vector<ChildProcess> StartCallers(int count) {
    std::vector<ChildProcess> callers;
    callers.reserve(count);
    for (int i = 0; i < count; ++i) callers.push_back(StartCaller());
    for (const ChildProcess& caller : callers) {
      EXPECT_TRUE(WaitUntil([&] { return !caller.GetOutput().empty(); }));
    }
    return callers;
  }

  static bool IsLoading(const ChildProcess& caller) {
    return caller.GetOutput().contains("loading");
  }

  static void ExpectSingleLoader(std::vector<ChildProcess>& callers) {
    ASSERT_TRUE(WaitUntil([&] { return std::ranges::any_of(callers, IsLoading); }));
    std::ranges::find_if(callers, IsLoading)->WriteInput("fresh\n");
    for (ChildProcess& caller : callers) ASSERT_TRUE(caller.WaitForOutput("got fresh\n"));
    EXPECT_EQ(std::ranges::count_if(callers, IsLoading), 1);
  }

  Attempt TryCompute(std::string_view key, const ComputeOptions& options = kLongLeaseOptions) {
    return GetValueOrThrow(client.TryCompute(key, sink, options));
  }

  void StoreStaleValue(const ComputeOptions& options, const std::string& value = "old") {
    GetValueOrThrow(TryCompute("key", options).lease.Finish(value));
    ASSERT_TRUE(WaitUntil([&] { return !client.Exists("key"); }));
  }

  FaultTestDaemon daemon;
  Client client = daemon.Connect();
  StringValueSink sink;
};

TEST_F(ComputeTest, OneOf64ProcessesComputesWithoutBlockingOtherKeys) {
  std::vector<ChildProcess> callers = StartCallers(64);
  const Computed other = GetValueOrThrow(client.GetOrCompute("other", [] { return "value"; }));
  EXPECT_EQ(other.source, Source::kLoader);
  EXPECT_EQ(ReadValue(client, "other"), "value");

  ExpectSingleLoader(callers);
  EXPECT_EQ(GetValueOrThrow(client.GetOrCompute("key", [] { return "again"; })).value, "fresh");
  EXPECT_EQ(daemon.GetStat("leases_granted"), 2);
  EXPECT_EQ(daemon.GetStat("leases"), 0);
  EXPECT_EQ(daemon.GetStat("keyspace_misses"), 64 + 1);  // Polls do not count as misses.
}

TEST_F(ComputeTest, ExactlyOneWaiterTakesOverFromALoaderThatFailsThrowsOrDies) {
  for (const std::string failure_mode : {"fail", "throw", "die"}) {
    SCOPED_TRACE(failure_mode);
    GetValueOrThrow(client.Delete("key"));
    ChildProcess holder = StartLeaseHolder();
    std::vector<ChildProcess> waiters = StartCallers(8);
    EXPECT_TRUE(std::ranges::none_of(waiters, IsLoading));
    if (failure_mode == "die") {
      holder.Kill();
    } else {
      holder.WriteInput(failure_mode + '\n');
      EXPECT_TRUE(holder.WaitForOutput("error"));
    }
    ExpectSingleLoader(waiters);
  }
}

TEST_F(ComputeTest, AfterTwoFailedLoadersAWaiterComputesWithoutALease) {
  Lease lease = TryCompute("key").lease;
  WaitState wait_state;
  Attempt attempt;
  const auto poll = [&] {
    attempt = GetValueOrThrow(client.TryCompute("key", sink, kLongLeaseOptions, wait_state));
    wait_state = attempt.wait_state;
    return attempt.outcome == Outcome::kLeased;
  };
  int failure_count = 0;
  // A poll that is delayed by more than the previous lease's age does not detect its failure.
  for (; !poll(); ++failure_count) {
    ASSERT_LT(failure_count, 10);
    ASSERT_TRUE(WaitUntil([&] { return !poll() && wait_state.lease_age_ms >= 50; }));
    lease.Abandon();
    lease = TryCompute("key").lease;
  }
  EXPECT_GE(failure_count, 2);
  EXPECT_EQ(TryCompute("key").outcome, Outcome::kWait);
  EXPECT_EQ(GetErrorCode(attempt.lease.Finish("unleased")), ErrorCode::kConflict);
  EXPECT_TRUE(lease.Finish("leased"));
}

TEST_F(ComputeTest, ATakeoverAfterTheLeaseTimeoutDoesNotCountAsAFailedLoader) {
  const ComputeOptions options{.time_limit = 50ms};
  std::vector<Lease> leases;
  WaitState wait_state;
  ASSERT_TRUE(WaitUntil([&] {
    Attempt attempt = GetValueOrThrow(client.TryCompute("key", sink, options, wait_state));
    if (attempt.outcome == Outcome::kWait) wait_state = attempt.wait_state;
    if (attempt.outcome == Outcome::kLeased) leases.push_back(std::move(attempt.lease));
    return leases.size() == 4;
  }));
  EXPECT_EQ(wait_state.failed_loader_count, 0);
  EXPECT_EQ(daemon.GetStat("leases"), 4);
}

TEST_F(ComputeTest, AReentrantLoaderGetsTheInnerValueAndTheOuterValueIsStored) {
  Client second_client = daemon.Connect();
  for (Client* inner_client : {&client, &second_client}) {
    GetValueOrThrow(client.Delete("key"));
    const auto load_outer = [&] {
      const Computed inner =
          GetValueOrThrow(inner_client->GetOrCompute("key", [] { return "inner"; }));
      EXPECT_TRUE(inner.store_error);
      return inner.value + " outer";
    };
    EXPECT_EQ(GetValueOrThrow(client.GetOrCompute("key", load_outer, kLongLeaseOptions)).value,
              "inner outer");
    EXPECT_EQ(ReadValue(client, "key"), "inner outer");
  }
}

TEST_F(ComputeTest, AWriteThatInterruptsAWriteOnItsThreadFailsWithoutWaiting) {
  struct WritingObserver final : WaitObserver {
    bool KeepWaiting() noexcept override {
      if (on_first_wait) std::exchange(on_first_wait, nullptr)();
      return true;
    }
    std::function<void()> on_first_wait;
  };
  Client long_timeout_client = daemon.Connect({.timeout = 1h});
  Result<void> nested_result;
  WritingObserver observer;
  observer.on_first_wait = [&] {
    nested_result = long_timeout_client.Set("nested", "value");
    daemon.Resume();
  };
  daemon.Pause();
  EXPECT_TRUE(long_timeout_client.Set("outer", "value"));
  ASSERT_EQ(GetErrorCode(nested_result), ErrorCode::kUnavailable);
  EXPECT_THAT(nested_result.error().message, testing::HasSubstr("same thread"));
  EXPECT_FALSE(client.Exists("nested"));
}

TEST_F(ComputeTest, OneWaiterTakesOverAfterTheLeaseTimeoutAndTheLateValueIsDiscarded) {
  ChildProcess slow_holder = StartLeaseHolder({.time_limit = 50ms});
  std::vector<ChildProcess> waiters = StartCallers(8);
  ExpectSingleLoader(waiters);
  slow_holder.WriteInput("late\n");
  EXPECT_TRUE(slow_holder.WaitForOutput("got late unstored"));
  EXPECT_EQ(ReadValue(client, "key"), "fresh");
  EXPECT_EQ(daemon.GetStat("leases_taken_over"), 1);
}

TEST_F(ComputeTest, FirstResultIsStoredWhenLoadersExceedTheLeaseTimeout) {
  ChildProcess first = StartLeaseHolder({.time_limit = 1ms});
  ChildProcess second = StartLeaseHolder({.time_limit = 1ms});
  ChildProcess third = StartLeaseHolder();
  first.WriteInput("first\n");
  ASSERT_TRUE(first.WaitForOutput("got first\n"));
  for (ChildProcess* later_holder : {&second, &third}) {
    later_holder->WriteInput("later\n");
    EXPECT_TRUE(later_holder->WaitForOutput("got later unstored"));
  }
  EXPECT_EQ(ReadValue(client, "key"), "first");
  EXPECT_EQ(daemon.GetStat("leases"), 0);
}

TEST_F(ComputeTest, DeleteRevokesAnExpiredLeaseAndAbandoningOneKeepsItsSuccessor) {
  const auto acquire_lease = [&](const ComputeOptions& options) {
    Attempt attempt;
    EXPECT_TRUE(WaitUntil([&] {
      attempt = TryCompute("key", options);
      return attempt.outcome == Outcome::kLeased;
    }));
    return std::move(attempt.lease);
  };
  Lease abandoned = acquire_lease({.time_limit = 1ms});
  Lease overdue = acquire_lease({.time_limit = 1ms});
  const Lease successor = acquire_lease(kLongLeaseOptions);
  abandoned.Abandon();
  EXPECT_EQ(TryCompute("key").outcome, Outcome::kWait);

  GetValueOrThrow(client.Delete("key"));
  Lease fresh = acquire_lease(kLongLeaseOptions);
  EXPECT_EQ(GetErrorCode(overdue.Finish("old")), ErrorCode::kConflict);
  EXPECT_TRUE(fresh.Finish("new"));
}

TEST_F(ComputeTest, ComputedValueIsNotStoredAfterALaterWrite) {
  const auto run_cli = [&](std::vector<std::string> arguments) {
    arguments.insert(arguments.begin(), {GetProgramPath("larder"), "--dir", daemon.dir()});
    const ProcessResult cli_result = RunProcess(arguments);
    EXPECT_EQ(cli_result.status, 0) << cli_result.errors;
  };
  daemon.flags().insert(daemon.flags().end(), {"--resp", "yes"});
  daemon.Restart();
  const auto run_redis_cli = [&](const std::string& line) {
    EXPECT_EQ(RunProcess({"redis-cli", "-s", daemon.dir() / "resp.sock"}, line + '\n').status, 0);
  };
  const auto set_and_expire = [&](const std::string& value) {
    GetValueOrThrow(client.Set("key", value, {.ttl = 1ms}));
    ASSERT_TRUE(WaitUntil([&] { return !client.Exists("key"); }));
  };
  const std::vector<std::pair<std::string, std::function<void()>>> writes = {
      {"set", [&] { GetValueOrThrow(client.Set("key", "newer")); }},
      {"set that expires", [&] { set_and_expire("newer"); }},
      {"large set that expires", [&] { set_and_expire(std::string(kMiB, 'n')); }},
      {"replace, rejected",
       [&] { EXPECT_FALSE(client.Set("key", "newer", {.only_if = OnlyIf::kPresent})); }},
      {"large set, rejected", [&] { EXPECT_FALSE(client.Set("key", std::string(9 * kMiB, 'n'))); }},
      {"increment", [&] { GetValueOrThrow(client.Increment("key")); }},
      {"delete", [&] { GetValueOrThrow(client.Delete("key")); }},
      {"prefix delete", [&] { GetValueOrThrow(client.DeletePrefix("k")); }},
      {"flush", [&] { run_cli({"flush", "--yes"}); }},
      {"SET", [&] { run_redis_cli("SET key newer"); }},
      {"DEL", [&] { run_redis_cli("DEL key"); }},
      {"EXPIRE", [&] { run_redis_cli("EXPIRE key 0"); }},
      {"FLUSHALL", [&] { run_redis_cli("FLUSHALL"); }},
      {"restart", [&] { daemon.Restart(); }},
      {"crash", [&] { daemon.Start(); }},
  };
  for (const std::size_t size : {std::size_t{4}, std::size_t{200'000}}) {
    for (const auto& [name, write] : writes) {
      SCOPED_TRACE(name);
      GetValueOrThrow(client.Delete("key"));
      ChildProcess holder = StartLeaseHolder();
      write();
      const std::optional<std::string> expected_value = ReadValue(client, "key");
      holder.WriteInput(std::string(size, 'x') + '\n');
      ASSERT_TRUE(holder.WaitForOutput("x unstored"));
      EXPECT_EQ(ReadValue(client, "key"), expected_value);
    }
  }
}

TEST_F(ComputeTest, DeleteDuringAChunkedWriteRevokesTheLease) {
  ChildProcess holder = ChildProcess::Fork([&] {
    Lease lease = TryCompute("key").lease;
    FaultPlan::GetForProcess().Arm("send.piece", SIGSTOP);
    return GetErrorCode(lease.Finish(std::string(kMiB, 'x'))) == ErrorCode::kConflict ? 0 : 1;
  });
  ASSERT_TRUE(WaitUntilStopped(holder));
  GetValueOrThrow(client.Delete("key"));
  holder.Resume();
  EXPECT_EQ(holder.Wait(), 0);
  EXPECT_FALSE(client.Exists("key"));
  EXPECT_LT(daemon.GetStat("used_memory"), kMiB);
}

TEST_F(ComputeTest, ReadsAndWritesOfOtherKeysDoNotRevokeALease) {
  Lease lease = TryCompute("key").lease;
  GetValueOrThrow(client.Set("key2", "v"));
  GetValueOrThrow(client.DeletePrefix("key2"));
  GetValueOrThrow(client.DeletePrefix("a"));
  RunProcess({GetProgramPath("larder"), "--dir", daemon.dir(), "inspect", "key"});
  EXPECT_TRUE(lease.Finish("v"));
  EXPECT_EQ(GetErrorCode(lease.Finish("again")), ErrorCode::kConflict);
}

TEST_F(ComputeTest, WaitersElectOneLoaderAgainAfterADaemonCrash) {
  const ChildProcess holder = StartLeaseHolder();
  std::vector<ChildProcess> waiters = StartCallers(8);
  daemon.Start();
  ExpectSingleLoader(waiters);
}

TEST_F(ComputeTest, TheStaleValueIsServedOnlyWhileAnotherComputes) {
  const ComputeOptions options{.ttl = 1ms, .grace = 1h, .time_limit = 1h};
  for (const std::string& old_value : {std::string("old"), std::string(kMiB, 'o')}) {
    GetValueOrThrow(client.Delete("key"));
    StoreStaleValue(options, old_value);
    // A restart also moves every small entry.
    daemon.Start();
    ASSERT_TRUE(WaitUntil([&] { return daemon.GetStat("inherited_bytes") == 0; }));
    ChildProcess holder = StartLeaseHolder();

    const Computed stale = GetValueOrThrow(client.GetOrCompute("key", LoadFromInput, options));
    EXPECT_EQ(stale.source, Source::kStale);
    EXPECT_TRUE(stale.value == old_value);
    EXPECT_EQ(TryCompute("key", {.ttl = 1ms}).outcome, Outcome::kWait);
    EXPECT_EQ(ReadValue(client, "key"), std::nullopt);

    holder.WriteInput("new\n");
    ASSERT_TRUE(holder.WaitForOutput("got new\n"));
    EXPECT_EQ(TryCompute("key", options).outcome, Outcome::kHit);
    EXPECT_EQ(sink.value, "new");
  }
}

TEST_F(ComputeTest, ADeletedValueIsNotServedStale) {
  const ComputeOptions options{.ttl = 1ms, .grace = 1h};
  for (const bool by_prefix : {false, true}) {
    StoreStaleValue(options);
    EXPECT_EQ(by_prefix ? GetValueOrThrow(client.DeletePrefix("k"))
                        : GetValueOrThrow(client.Delete("key")),
              0);
    const Attempt first = TryCompute("key", options);
    EXPECT_EQ(first.outcome, Outcome::kLeased);
    EXPECT_EQ(TryCompute("key", options).outcome, Outcome::kWait);
  }
}

TEST_F(ComputeTest, WithoutADaemonAValueIsServedStaleOnlyWithinItsStoredGracePeriod) {
  Client optional_client = daemon.Connect({.timeout = kTestTimeout, .daemon_optional = true});
  // The results are the same if the daemon reclaims "none" and "short" before it is killed.
  GetValueOrThrow(client.Set("none", "old", {.ttl = 200ms}));
  GetValueOrThrow(TryCompute("short", {.ttl = 200ms, .grace = 1ms}).lease.Finish("old"));
  GetValueOrThrow(TryCompute("long", {.ttl = 210ms, .grace = 1h}).lease.Finish("old"));
  daemon.Kill();
  ASSERT_TRUE(WaitUntil([&] { return !client.Exists("long"); }));
  const auto get_or_compute = [&](std::string_view key) {
    return GetValueOrThrow(
               optional_client.GetOrCompute(key, [] { return "new"; }, {.ttl = 1s, .grace = 1h}))
        .value;
  };
  EXPECT_EQ(get_or_compute("none"), "new");
  EXPECT_EQ(get_or_compute("short"), "new");
  EXPECT_EQ(get_or_compute("long"), "old");
}

TEST_F(ComputeTest, ALargeStaleValueIsFreedToFitItsReplacement) {
  StoreStaleValue({.ttl = 1ms, .grace = 1h}, std::string(5 * kMiB, 'o'));
  EXPECT_TRUE(TryCompute("key").lease.Finish(std::string(5 * kMiB, 'n')));
  EXPECT_TRUE(client.Exists("key"));
}

TEST_F(ComputeTest, AStaleValueIsReclaimedAfterItsGracePeriod) {
  StoreStaleValue({.ttl = 1ms, .grace = 100ms});
  EXPECT_TRUE(WaitUntil([&] { return daemon.GetStat("keys") == 0; }));
}

TEST_F(ComputeTest, JitterDistributesTtlsBelowTheRequestedTtl) {
  std::set<std::int64_t> hours;
  for (int i = 0; i < 200; ++i) {
    const std::string key = std::to_string(i);
    GetValueOrThrow(client.GetOrCompute(key, [] { return "v"; }, {.ttl = 100h, .ttl_jitter = 0.2}));
    hours.insert(client.Ttl(key).value_or(0ms) / 1h);
  }
  EXPECT_GE(*hours.begin(), 79);
  EXPECT_LE(*hours.rbegin(), 100);
  EXPECT_GT(hours.size(), 10);
}

TEST_F(ComputeTest, AnOversizedValueIsReturnedAndReleasesTheLease) {
  const Computed result = GetValueOrThrow(
      client.GetOrCompute("key", [] { return std::string(9 * kMiB, 'x'); }, kLongLeaseOptions));
  EXPECT_EQ(result.value.size(), 9 * kMiB);
  EXPECT_THAT(result.store_error,
              testing::Optional(testing::Field(&Error::code, ErrorCode::kTooLarge)));
  EXPECT_EQ(TryCompute("key").outcome, Outcome::kLeased);
}

TEST_F(ComputeTest, ALeaseIsNotInheritedByForkAndIsReleasedWithItsClient) {
  Lease lease = TryCompute("key").lease;
  const auto finish_in_child = [&] {
    GetValueOrThrow(client.Set("connected", ""));
    return GetErrorCode(lease.Finish("child")) == ErrorCode::kConflict && client.Flush() ? 0 : 1;
  };
  EXPECT_EQ(ChildProcess::Fork(finish_in_child).Wait(), 0);
  EXPECT_EQ(TryCompute("key").outcome, Outcome::kWait);

  client = daemon.Connect();
  EXPECT_EQ(GetErrorCode(lease.Finish("orphan")), ErrorCode::kConflict);
  EXPECT_TRUE(WaitUntil([&] { return TryCompute("key").outcome == Outcome::kLeased; }));
}

TEST_F(ComputeTest, ALeaseGrantedAfterItsRequestTimedOutIsReleased) {
  Client short_timeout_client = daemon.ConnectWithShortTimeout();
  daemon.plan().Arm("ring.applied", SIGSTOP);
  EXPECT_EQ(GetErrorCode(short_timeout_client.TryCompute("key", sink, kLongLeaseOptions)),
            ErrorCode::kUnavailable);
  ASSERT_TRUE(WaitUntilStopped(daemon.process()));
  daemon.Resume();
  EXPECT_TRUE(WaitUntil([&] { return TryCompute("key").outcome == Outcome::kLeased; }));
}

TEST_F(ComputeTest, TheLeaseTableIsBounded) {
  std::vector<Lease> leases;
  Result<Attempt> attempt;
  while ((attempt = client.TryCompute(std::to_string(leases.size()) + std::string(60'000, 'k'),
                                      sink, kLongLeaseOptions))) {
    leases.push_back(std::move(attempt->lease));
    ASSERT_LT(leases.size(), 1000);
  }
  EXPECT_EQ(GetErrorCode(attempt), ErrorCode::kOutOfMemory);
  leases.clear();
  EXPECT_EQ(TryCompute(std::string(60'000, 'k')).outcome, Outcome::kLeased);
}

TEST_F(ComputeTest, InvalidArgumentsAreRejectedBeforeTheLoaderRuns) {
  const auto loader = [] {
    ADD_FAILURE();
    return "";
  };
  for (const ComputeOptions& options :
       std::vector<ComputeOptions>{{.ttl = -1s},
                                   {.ttl = 1s, .ttl_jitter = 1},
                                   {.ttl = 1s, .ttl_jitter = std::nan("")},
                                   {.ttl = 1s, .grace = -1s},
                                   {.ttl = 1s, .grace = 2400h},
                                   {.grace = 1s},
                                   {.time_limit = 0s}}) {
    EXPECT_EQ(GetErrorCode(client.GetOrCompute("key", loader, options)),
              ErrorCode::kInvalidArgument);
  }
  EXPECT_EQ(GetErrorCode(client.GetOrCompute("key", nullptr)), ErrorCode::kInvalidArgument);
  EXPECT_EQ(GetErrorCode(client.GetOrCompute(std::string(70'000, 'k'), loader)),
            ErrorCode::kTooLarge);
  EXPECT_EQ(GetErrorCode(daemon.Connect({.read_only = true}).GetOrCompute("key", loader)),
            ErrorCode::kPermissionDenied);
}

}  // namespace
}  // namespace larder::test
