// ABI guarantees for programs built against an earlier release.
#include <gmock/gmock.h>
#include <larder/larder.h>

#include <cstddef>

#include "tests/support/child_process.h"

namespace larder::test {
namespace {

static_assert(sizeof(larder_read) == 48 && offsetof(larder_read, status) == 40);
static_assert(sizeof(larder_write) == 80 && offsetof(larder_write, ttl_ms) == 40 &&
              offsetof(larder_write, status) == 72);
static_assert(sizeof(larder_compute_options) == 32 &&
              offsetof(larder_compute_options, ttl_jitter) == 24);

std::string RunShellScript(const std::string& script) {
  const ProcessResult result =
      RunProcess({"sh", "-ec", script, "sh", LARDER_C_LIBRARY, LARDER_C_HEADER});
  EXPECT_EQ(result.status, 0) << result.errors;
  return result.output;
}

TEST(CAbiTest, LibraryExportsOnlyTheDeclaredFunctionsWithASymbolVersion) {
  const std::string declared = RunShellScript(
      R"sh(grep -oP '^\w.* \Klarder_\w+(?=\()' "$2" | sed 's/$/@@LARDER_1.0/' | sort)sh");
  ASSERT_THAT(declared, testing::HasSubstr("larder_get@@"));
  EXPECT_EQ(RunShellScript(R"(nm -Dj --defined-only "$1" | grep -v '^LARDER_1.0' | sort)"),
            declared);
  EXPECT_THAT(RunShellScript(R"(readelf -d "$1")"),
              testing::HasSubstr("soname: [liblarder-c.so.1]"));
}

// An FFI loads the library with dlopen, which fails once glibc's static TLS reserve is exhausted.
TEST(CAbiTest, ThreadLocalStorageIsAtMost128Bytes) {
  EXPECT_LE(std::stoi(RunShellScript(R"(readelf -lW "$1" | awk '$1 == "TLS" { print $6 }')"),
                      nullptr, 16),
            128);
}

TEST(CAbiTest, HeaderCompilesAsC99) {
  EXPECT_EQ(
      RunShellScript(R"(cc -std=c99 -pedantic-errors -Wall -Wextra -Werror -fsyntax-only "$2")"),
      "");
}

}  // namespace
}  // namespace larder::test
