// Mutates a config file at random, and checks invariants that hold for any input.
#include <gmock/gmock.h>

#include <array>
#include <random>

#include "daemon/config/error.h"
#include "daemon/config/settings.h"
#include "tests/support/seed.h"

namespace larder::test {
namespace {

constexpr std::string_view kSample =
    "# comment\nmaxmemory 1.5gb\r\nmaxmemory-policy \"allkeys-lfu\" # why\n"
    "dir '/a b'\nread-group = \"\\x41\"\ncontrol-bind ::1\nlfu-decay-time\t3";

class MutationTest : public testing::Test {
 protected:
  std::string Mutate(std::string text) {
    constexpr std::array kTokens = {"\"", "'",  "\\", "\\x",    "#",      " ",
                                    "\n", "\r", "=",  "\uFEFF", "\u00A0", "99999999999"};
    for (std::size_t edit_count = 1 + GetRandomBelow(4); edit_count > 0; --edit_count) {
      const std::size_t offset = GetRandomBelow(text.size() + 1);
      switch (GetRandomBelow(4)) {
        case 0:
          text.erase(offset, GetRandomBelow(8));
          break;
        case 1:
          text.insert(offset, 1, static_cast<char>(GetRandomBelow(256)));
          break;
        case 2:
          text.insert(offset, kTokens.at(GetRandomBelow(kTokens.size())));
          break;
        default:
          text.insert(offset, kSample.substr(GetRandomBelow(kSample.size()), GetRandomBelow(20)));
      }
    }
    return text;
  }

 private:
  std::size_t GetRandomBelow(std::size_t limit) { return random_() % limit; }

  std::mt19937_64 random_{GetTestSeed()};
};

// Returns nullopt if `text` is rejected, and expects a one-line error that names the file.
std::optional<Settings> TryParseSettings(const std::string& text) {
  try {
    return ParseSettings(text, "f");
  } catch (const ConfigError& error) {
    const std::string_view message = error.what();
    EXPECT_TRUE(message.starts_with("f:")) << message;
    EXPECT_TRUE(std::ranges::none_of(message, [](unsigned char c) { return c < ' '; })) << message;
    return std::nullopt;
  }
}

TEST_F(MutationTest, AnyTextIsRejectedInOneLineOrSurvivesRewriting) {
  constexpr int kRounds = 20'000;
  int accepted_count = 0;
  for (int round = 0; round < kRounds && !HasFailure(); ++round) {
    const std::string text = Mutate(std::string(kSample));
    const std::optional<Settings> before = TryParseSettings(text);
    if (!before) continue;
    ++accepted_count;
    std::vector<Assignment> assignments;
    for (const Setting& setting : GetAllSettings()) {
      assignments.push_back({std::string(setting.name), setting.GetValue(*before)});
    }
    const Settings after = ParseSettings(RewriteDirectives(text, "f", assignments), "f");
    for (const Setting& setting : GetAllSettings()) {
      EXPECT_EQ(setting.GetValue(after), setting.GetValue(*before)) << text;
    }
  }
  EXPECT_GT(accepted_count, kRounds / 50);
  EXPECT_LT(accepted_count, kRounds / 2);
}

TEST_F(MutationTest, AnyValueRoundTripsThroughRewriting) {
  for (int round = 0; round < 20'000; ++round) {
    const std::string value = Mutate("ab");
    const std::string text = RewriteDirectives("a 'old'#\n", "f", {{"a", value}});
    const std::vector<Directive> directives = ParseDirectives(text, "f");
    ASSERT_EQ(directives.size(), 1) << text;
    ASSERT_EQ(directives[0].assignment.value, value) << text;
  }
}

}  // namespace
}  // namespace larder::test
