#include "daemon/config/settings.h"

#include <gmock/gmock.h>

#include "daemon/config/files.h"
#include "daemon/config/resolve.h"
#include "daemon/config/size.h"
#include "proto/text/display.h"
#include "proto/text/format.h"
#include "tests/daemon/config/config_error.h"
#include "tests/support/temp_dir.h"

namespace larder::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

std::string GetSettingsError(std::string_view text) {
  return CaptureConfigError([&] { ParseSettings(text, "f"); });
}

TEST(SizeTest, ParsesDecimalAndBinaryUnits) {
  const std::map<std::string_view, std::uint64_t> sizes = {
      {"0", 0},           {"12b", 12},
      {"1k", 1000},       {"1kb", 1024},
      {"2M", 2'000'000},  {"2Mb", 2 * kMiB},
      {"1g", 1000000000}, {"1.5gb", 1536 * kMiB},
      {"0.1kb", 102},     {"512MiB", 512 * kMiB},
      {"4.35m", 4350000}, {"100 mb", 100 * kMiB},
      {"010", 10},        {"1tb", kMiB * kMiB},
  };
  for (const auto& [text, bytes] : sizes) EXPECT_EQ(ParseSize(text), bytes) << text;
  EXPECT_EQ(ParseSize("18446744073709551615"), UINT64_MAX);
}

TEST(SizeTest, AmbiguousOrOverflowingSizesAreRejected) {
  for (const std::string_view text :
       {"", "gb", "-1", "+1", "1.500", "1.5b", "1.gb", "1,5gb", "1,000", "1 000", "1.2.3gb", "50%",
        "1e9", "0x10", "1gbs", "1gb 2gb", "18446744073709551616", "17179869184gb"}) {
    EXPECT_EQ(ParseSize(text), std::nullopt) << text;
  }
}

TEST(SizeTest, FormatSizeUsesBinaryUnits) {
  EXPECT_EQ(FormatSize(1023), "1023 B");
  EXPECT_EQ(FormatSize(64 * kMiB), "64 MiB");
  EXPECT_EQ(FormatSize(1536 * kMiB), "1.5 GiB");
  EXPECT_EQ(FormatSize(UINT64_MAX), "16 EiB");
}

TEST(SettingsTest, EachEvictionSettingSetsItsField) {
  const Settings settings = ParseSettings(
      "maxmemory 1gb\nmaxmemory 2mb\nMAXMEMORY-POLICY AllKeys-LFU\nmaxmemory-samples 64\n"
      "lfu-log-factor 2147483647\nlfu-decay-time 0\n",
      "f");
  EXPECT_EQ(settings.maxmemory, 2 * kMiB);
  EXPECT_EQ(settings.eviction, (EvictionSettings{*FindPolicy("allkeys-lfu"), 64, INT32_MAX, 0}));
}

TEST(SettingsTest, OverriddenValueProducesAWarningWithBothLocationsAndNoValue) {
  const TempDir directory;
  const std::string included = directory.Write("included.conf", "\nrequirepass second\n");
  const Settings settings = ParseSettings(
      "maxmemory 1gb\nrequirepass first\nMAXMEMORY 2gb\ninclude " + included + "\n", "f");
  EXPECT_THAT(
      settings.override_warnings,
      testing::ElementsAre(AllOf(StartsWith("f:3: maxmemory "), HasSubstr(" at f:1;")),
                           AllOf(StartsWith(included + ":2: requirepass "), HasSubstr(" at f:2;"),
                                 Not(HasSubstr("first")), Not(HasSubstr("second")))));
}

TEST(SettingsTest, IdenticalValuesAndRepeatedRedisDirectivesProduceNoWarning) {
  EXPECT_THAT(
      ParseSettings("save 1 1\nsave 2 2\nmaxmemory 1gb\nmaxmemory 1gb\n", "f").override_warnings,
      testing::IsEmpty());
}

TEST(SettingsTest, UpstreamPrefixWithAnAsteriskAtAnyIndexIsRejected) {
  for (const std::string prefixes : {"user:*", "*:profile", "page:,user:*:profile"}) {
    EXPECT_THAT(GetSettingsError("upstream-prefixes " + prefixes), HasSubstr("without a *"));
  }
}

TEST(SettingsTest, EveryDefaultRoundTrips) {
  for (const Setting& setting : GetAllSettings()) {
    Settings settings;
    settings.Assign({std::string(setting.name), setting.GetDefaultValue()});
    EXPECT_EQ(setting.GetValue(settings), setting.GetDefaultValue());
  }
}

TEST(SettingsTest, UnknownNamesAndPoliciesListTheChoices) {
  const std::string unknown = GetSettingsError("# first\nmaxmemroy 1gb");
  EXPECT_THAT(unknown, StartsWith("f:2: unknown setting \"maxmemroy\""));
  for (const Setting& setting : GetAllSettings()) EXPECT_THAT(unknown, HasSubstr(setting.name));

  const std::string bad_policy = GetSettingsError("maxmemory-policy lru");
  EXPECT_THAT(bad_policy, StartsWith("f:1: maxmemory-policy cannot be \"lru\""));
  for (const Policy& policy : kPolicies) EXPECT_THAT(bad_policy, HasSubstr(policy.name));
}

TEST(SettingsTest, ErrorForInvalidValueListsValidValues) {
  EXPECT_THAT(GetSettingsError("maxmemory lots"), HasSubstr("such as 100mb"));
  EXPECT_THAT(GetSettingsError("maxmemory 100"), HasSubstr("at least 64 KiB"));
  EXPECT_THAT(GetSettingsError("maxmemory-samples 0"), HasSubstr("from 1 to 64"));
  EXPECT_THAT(GetSettingsError("maxmemory-samples 65"), HasSubstr("from 1 to 64"));
  EXPECT_THAT(GetSettingsError("maxmemory-samples 5x"), HasSubstr("from 1 to 64"));
  EXPECT_THAT(GetSettingsError("lfu-decay-time -1"), HasSubstr("from 0 to 2147483647"));
  EXPECT_THAT(GetSettingsError("control-port 65536"), HasSubstr("from 0 to 65535"));
  EXPECT_THAT(GetSettingsError("control-bind localhost"), HasSubstr("IPv4 or IPv6"));
  EXPECT_THAT(GetSettingsError("dir ~/cache"), HasSubstr("no leading ~"));
  EXPECT_THAT(GetSettingsError("loglevel loud"),
              HasSubstr("debug, verbose, notice, warning, nothing"));
}

TEST(SettingsTest, ControlCharactersAreRejectedAndEscapedInErrors) {
  EXPECT_THAT(GetSettingsError("read-group a\x1b[2J"),
              AllOf(HasSubstr("a\\x1b[2J"), Not(HasSubstr("\x1b"))));
  EXPECT_THAT(GetSettingsError("dir /\xff"), HasSubstr("dir cannot be"));
  EXPECT_EQ(ParseSettings("dir /srv/caf\u00E9", "f").dir, "/srv/caf\u00E9");
  EXPECT_LT(GetSettingsError("maxmemory " + std::string(100'000, 'x')).size(), 400);
}

TEST(SettingsTest, FlagsOverrideTheFile) {
  const TempDir temp;
  const SettingSources sources{temp.Write("f", "maxmemory 2mb\nmaxmemory-samples 7"),
                               {{"maxmemory", "3mb"}}};
  EXPECT_EQ(sources.Load().maxmemory, 3 * kMiB);
  EXPECT_EQ(sources.Load().eviction.samples, 7);
}

TEST(SettingsTest, GroupsAreNamesOrNumbers) {
  const TempDir temp;
  const auto resolve = [&](std::string_view text) {
    Settings settings = ParseSettings(text, "f");
    settings.dir = temp.path();
    return ResolveSettings(settings).groups;
  };
  EXPECT_EQ(resolve(""), AccessGroups());
  EXPECT_EQ(resolve("read-group root\nwrite-group 54321\nadmin-group 7"),
            (AccessGroups{0, 54321, 7}));
  EXPECT_THAT(CaptureConfigError([&] { resolve("\nwrite-group 1-nonesuch"); }),
              StartsWith("f:2: write-group names the unknown group \"1-nonesuch\""));
}

TEST(SettingsTest, ManualListsExactlyTheSettings) {
  std::string table = "| Setting | Default | Changes | Meaning | Values |\n|---|---|---|---|---|\n";
  for (const Setting& setting : GetAllSettings()) {
    const std::string value = setting.GetDefaultValue();
    table +=
        FormatText("| `{}` | `{}` | {} | {} | {} |\n", setting.name, value.empty() ? "\"\"" : value,
                   setting.live() ? "live" : "at start", setting.help, setting.format.choices);
  }
  const std::string manual = ReadSmallFile(LARDER_SOURCE_DIR "/docs/configuration.md");
  EXPECT_NE(manual.find(table + "\n"), std::string::npos)
      << "docs/configuration.md should hold this table:\n"
      << table;
}

}  // namespace
}  // namespace larder::test
