#include <nlohmann/json.hpp>
#include <regex>

#include "tests/client/tools/fixture.h"
#include "tests/support/reserved_port.h"

namespace larder::test {
namespace {

using testing::HasSubstr;

constexpr const char* kAlertsPath = LARDER_SOURCE_DIR "/deploy/monitoring/alerts.yml";
constexpr const char* kDashboardPath = LARDER_SOURCE_DIR "/deploy/monitoring/dashboard.json";

void ExpectPromtoolAccepts(Arguments arguments, std::string_view input = {}) {
  arguments.insert(arguments.begin(), "promtool");
  const ProcessResult result = RunProcess(arguments, input);
  EXPECT_EQ(result.status, 0) << result.output << result.errors;
}

class MetricsTest : public OperationTest {
 protected:
  MetricsTest() {
    daemon.flags() = {"--maxmemory=1mb", "--maxmemory-policy=allkeys-lru",
                      "--metrics-port=" + port.text()};
    daemon.Restart();
  }

  ProcessResult FetchPath(const std::string& path, const std::string& host = "127.0.0.1") const {
    return RunProcess({"curl", "--silent", "--show-error", "--fail", "--noproxy", "*",
                       "http://" + host + ":" + port.text() + path});
  }
  std::string ScrapeMetrics() const { return FetchPath("/metrics").output; }
  static double GetMetricValue(const std::string& metrics, const std::string& series) {
    const std::size_t offset = metrics.find('\n' + series + ' ');
    return offset == std::string::npos ? -1 : std::stod(metrics.substr(offset + series.size() + 2));
  }
  static int CountTcpSockets(pid_t pid) {
    const std::filesystem::path proc_directory = "/proc/" + std::to_string(pid);
    const std::string socket_table =
        ReadFile(proc_directory / "net/tcp") + ReadFile(proc_directory / "net/tcp6");
    int count = 0;
    for (const auto& fd : std::filesystem::directory_iterator(proc_directory / "fd")) {
      std::error_code ignored_error;
      const std::string target = std::filesystem::read_symlink(fd, ignored_error);
      if (!target.starts_with("socket:[")) continue;
      count += socket_table.contains(' ' + target.substr(8, target.size() - 9) + ' ');
    }
    return count;
  }

  ReservedPort port;
};

TEST_F(MetricsTest, MetricsMatchTheCacheState) {
  WriteKeys(20'000);
  const Client client = OpenClient();
  std::string value;
  ASSERT_TRUE(client.Get("key:19999", value));
  ASSERT_FALSE(client.Get("absent", value) || client.Get("absent", value));

  const std::string metrics = ScrapeMetrics();
  ExpectPromtoolAccepts({"check", "metrics"}, metrics);
  EXPECT_EQ(GetMetricValue(metrics, "larder_keyspace_hits_total"), 1);
  EXPECT_EQ(GetMetricValue(metrics, "larder_keyspace_misses_total"), 2);
  EXPECT_EQ(GetMetricValue(metrics, "larder_writes_total"), 20'000);
  EXPECT_EQ(GetMetricValue(metrics, "larder_maxmemory_bytes"), 1 << 20);
  EXPECT_EQ(GetMetricValue(metrics, R"(larder_maxmemory_policy_info{value="allkeys-lru"})"), 1);
  const double evicted = GetMetricValue(metrics, "larder_evicted_keys_total");
  EXPECT_EQ(GetMetricValue(metrics, "larder_keys") + evicted, 20'000);
  EXPECT_NEAR(GetMetricValue(metrics, "larder_evicted_idle_seconds_count"), evicted / 61, 1);
  EXPECT_NEAR(GetMetricValue(metrics, "larder_write_latency_seconds_count"), 20'000.0 / 61, 1);
  EXPECT_GT(GetMetricValue(metrics, "larder_write_latency_seconds_sum"), 0);
}

TEST_F(MetricsTest, EvictedIdleTimeIsInSeconds) {
  Client client = OpenClient();
  const std::string large_value(600'000, 'x');
  client.Apply({{Write::Set("old", large_value), Write::SetIdleTime("old", std::chrono::hours(1)),
                 Write::Set("new", large_value)}});
  const std::string metrics = ScrapeMetrics();
  EXPECT_NEAR(GetMetricValue(metrics, "larder_evicted_idle_seconds_sum"), 3600, 100);
  EXPECT_EQ(GetMetricValue(metrics, R"(larder_evicted_idle_seconds_bucket{le="2000"})"), 0);
  EXPECT_EQ(GetMetricValue(metrics, R"(larder_evicted_idle_seconds_bucket{le="5000"})"), 1);
}

TEST_F(MetricsTest, EveryStatIsAMetricAndEveryMetricNamedExists) {
  const std::string metrics = ScrapeMetrics();
  const std::regex type_pattern("# TYPE larder_");
  EXPECT_EQ(std::distance(std::sregex_iterator(metrics.begin(), metrics.end(), type_pattern), {}),
            nlohmann::json::parse(RunCli({"stats", "--json"}).output).size() + 1);  // version_info

  const std::regex name_pattern("larder_[a-z_]+[a-z]");
  for (const char* path : {kAlertsPath, kDashboardPath, LARDER_SOURCE_DIR "/docs/monitoring.md"}) {
    const std::string text = ReadFile(path);
    std::sregex_iterator match(text.begin(), text.end(), name_pattern);
    EXPECT_GT(std::distance(match, {}), 10) << path;
    for (; match != std::sregex_iterator(); ++match) {
      const std::string series = '\n' + match->str();
      EXPECT_THAT(metrics, testing::AnyOf(HasSubstr(series + ' '), HasSubstr(series + '{')))
          << path;
    }
  }
}

TEST_F(MetricsTest, ListensOnlyOnTheConfiguredAddressAndServesOnlyMetrics) {
  EXPECT_EQ(CountTcpSockets(daemon.process().pid()), 1);
  EXPECT_NE(FetchPath("/metrics", "127.0.0.2").status, 0);
  EXPECT_THAT(FetchPath("/").errors, HasSubstr("404"));
  EXPECT_THAT([&] { DaemonProcess second({"--maxmemory=1mb", "--metrics-port=" + port.text()}); },
              testing::ThrowsMessage<std::runtime_error>(HasSubstr("choose a free metrics-port")));
  EXPECT_THAT(RunProcess({GetProgramPath("larderd"), "--check", "--metrics-bind=::1"}).errors,
              HasSubstr("use an IPv4 address"));
  EXPECT_EQ(daemon.Stop(), 0);
  daemon.flags().pop_back();
  daemon.Start();
  EXPECT_EQ(CountTcpSockets(daemon.process().pid()), 0);
}

TEST(MonitoringFilesTest, AlertsAreValidAndFireOnlyForTheUnhealthyInstance) {
  ExpectPromtoolAccepts({"check", "rules", kAlertsPath});
  ExpectPromtoolAccepts({"test", "rules", LARDER_SOURCE_DIR "/tests/client/tools/alerts_test.yml"});
}

TEST(MonitoringFilesTest, DashboardQueriesAreValid) {
  const nlohmann::json dashboard = nlohmann::json::parse(ReadFile(kDashboardPath));
  std::string rules = "groups:\n- name: dashboard\n  rules:\n";
  int count = 0;
  for (const auto& panel : dashboard.at("panels")) {
    for (const auto& target : panel.at("targets")) {
      const std::string query = target.at("expr").dump();
      rules += "  - record: query" + std::to_string(++count) + "\n    expr: " +
               std::regex_replace(query, std::regex(R"(\$__rate_interval)"), "5m") + "\n";
    }
  }
  EXPECT_GT(count, 10);
  const TempDir directory;
  ExpectPromtoolAccepts({"check", "rules", directory.Write("rules.yml", rules)});
}

}  // namespace
}  // namespace larder::test
