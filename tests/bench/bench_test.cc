#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <filesystem>
#include <stdexcept>

#include "tests/bench/harness/driver.h"
#include "tests/support/child_process.h"
#include "tests/support/temp_dir.h"

namespace larder::bench {
namespace {

using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

TEST(BenchTest, RunsEveryKindOfCaseAndLeavesNoFileOrProcess) {
  // A process that outlived the benchmark would become a child of this one.
  ASSERT_EQ(::prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
  const test::TempDir temp_dir;
  const test::TempDir output;
  const test::ProcessResult result = test::RunProcess(
      {test::GetProgramPath("larder-bench"), "--shrink=200", "--repeats=1", "--milliseconds=2",
       "--filter=*/1M,*/1M/uniform,*/paced,mix95/*/2p,density/1000B,pause/*",
       "--filter=view/1*,resp/get32,overhead", "--filter=c/*,python/*,django/*,near/*", "--json",
       "--markdown", output.path() / "table.md", "--chart", output.path() / "chart.svg"},
      {}, {.environment = {{"TMPDIR", temp_dir.path()}}});

  ASSERT_EQ(result.status, 0) << result.errors;
  for (const std::string store : {"larder", "boost", "lmdb", "redis", "memcached"}) {
    EXPECT_THAT(result.output, ContainsRegex(R"("case": "get/1M/uniform",\s+"store": ")" + store));
  }
  EXPECT_THAT(result.output, HasSubstr("pause/shrinking"));
  EXPECT_THAT(result.output, HasSubstr("resp/get32"));
  EXPECT_THAT(result.output, HasSubstr("near/spread"));
  for (const char* peer : {"larder C++", "diskcache", "locmem"}) {
    EXPECT_THAT(result.output, HasSubstr(peer));
  }
  EXPECT_THAT(output.Read("table.md"), HasSubstr("| density/1000B"));
  EXPECT_THAT(output.Read("chart.svg"), HasSubstr(">set32/1M/uniform</text>"));
  EXPECT_TRUE(std::filesystem::is_empty(temp_dir.path()));
  EXPECT_EQ(::waitpid(-1, nullptr, WNOHANG), -1);
}

// Returns the same result for every read.
class FixedResponseConnection final : public Connection {
 public:
  explicit FixedResponseConnection(Fetched response) : response_(std::move(response)) {}

  bool Get(std::string_view /*key*/, std::string& value) override {
    value = response_.value;
    return response_.hit;
  }
  void GetMany(std::span<const std::string_view> keys, std::vector<Fetched>& results) override {
    results.assign(keys.size(), response_);
  }
  void Set(std::string_view /*key*/, std::string_view /*value*/) override {}
  void SetMany(std::span<const Entry> /*entries*/) override {}

 private:
  Fetched response_;
};

TEST(BenchTest, DriverThrowsOnIncorrectResult) {
  constexpr std::size_t kSize = 100;
  const std::string expected(ValueGenerator(kSize).Generate(0));
  std::string corrupt = expected;
  corrupt[kSize / 2] ^= 1;
  const Trace trace = MakeTrace({.key_count = 1});

  for (const std::size_t batch : {1, 32}) {
    const auto make_reader = [&](const Fetched& response) {
      return [&, response] {
        FixedResponseConnection store(response);
        Histogram latencies;
        Driver(store, {.value_size = kSize, .batch_size = batch}, trace).TimeUntil({}, latencies);
      };
    };
    EXPECT_NO_THROW(make_reader({true, expected})());
    EXPECT_THAT(make_reader({}), ThrowsMessage<std::runtime_error>(HasSubstr("a miss")));
    for (const std::string& wrong :
         {corrupt, expected + expected, std::string(ValueGenerator(kSize).Generate(1))}) {
      EXPECT_THAT(make_reader({true, wrong}),
                  ThrowsMessage<std::runtime_error>(HasSubstr("wrong")));
    }
  }
}

}  // namespace
}  // namespace larder::bench
