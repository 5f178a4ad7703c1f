#include "daemon/config/redis_conf.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "daemon/config/settings.h"
#include "tests/daemon/config/config_error.h"
#include "tests/support/temp_dir.h"

namespace larder::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

std::string GetRedisConfError(std::string_view text) {
  return CaptureConfigError([&] { ParseSettings(text, "f"); });
}

TEST(RedisConfTest, EvictionSettingsApplyAndIgnoredDirectivesAreListedOnce) {
  const Settings settings = ParseSettings(
      "bind 127.0.0.1 -::1\nsave \"\"\nSAVE 60 1\ndir /var/lib/redis\nmaxmemory 2gb\n"
      "maxmemory-policy volatile-ttl\nuser ann on >pw ~* +@all\nlazyfree-lazy-expire no\n",
      "f");
  EXPECT_EQ(settings.maxmemory, 2ULL << 30);
  EXPECT_EQ(settings.eviction.policy.name, "volatile-ttl");
  EXPECT_EQ(settings.dir, "");
  EXPECT_THAT(settings.ignored, ElementsAre("bind", "dir", "lazyfree-lazy-expire", "save", "user"));
}

TEST(RedisConfTest, NeitherSettingsNorTheirMisspellingsAreIgnored) {
  for (const Setting& setting : GetAllSettings()) {
    EXPECT_FALSE(IsRedisOnly(setting.name)) << setting.name;
  }
  EXPECT_THAT(GetRedisConfError("port 1\nmaxmemory-polcy allkeys-lru"),
              HasSubstr("f:2: unknown setting"));
}

TEST(RedisConfTest, IncludedFilesApplyAtThePositionOfTheDirective) {
  const TempDir temp;
  const std::string directory = temp.path();
  temp.Write("a.conf", "maxmemory-samples 2\nlfu-decay-time 2");
  temp.Write("b.conf", "maxmemory-samples 3");
  const Settings settings =
      ParseSettings("maxmemory-samples 1\ninclude " + directory + "/*.conf\ninclude " + directory +
                        "/*.none\nlfu-decay-time 4",
                    "f");
  EXPECT_EQ(settings.eviction.samples, 3);
  EXPECT_EQ(settings.eviction.lfu_decay_minutes, 4);
  EXPECT_THAT(GetRedisConfError("include " + directory + "/absent"),
              HasSubstr("absent: cannot read"));
  // A symlink loop, which even root cannot open.
  std::filesystem::create_symlink("cycle", temp.path() / "cycle");
  EXPECT_THAT(GetRedisConfError("include " + directory + "/cycle/*.conf"),
              HasSubstr("f:1: cannot list"));
  EXPECT_EQ(ParseSettings("include " + directory + "/absent/*.conf", "f").eviction.samples, 5);
  temp.Write("loop", "include " + directory + "/loop");
  EXPECT_THAT(GetRedisConfError("include " + directory + "/loop"), HasSubstr("include each other"));
}

TEST(RedisConfTest, ErrorForInvalidPasswordOmitsItsValue) {
  for (const std::string& line :
       {"requirepass " + std::string(600, 'z'), std::string("requirepass \"a\"zzz")}) {
    EXPECT_THAT(GetRedisConfError(line), AllOf(HasSubstr("f:1: "), Not(HasSubstr("zzz"))));
  }
}

}  // namespace
}  // namespace larder::test
