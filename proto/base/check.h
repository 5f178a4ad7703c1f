// Assertions on Larder's own invariants. Invalid input from a client gets an error instead.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <source_location>

namespace larder {

#ifdef LARDER_DEBUG_CHECKS
inline constexpr bool kDebugChecks = true;
#else
inline constexpr bool kDebugChecks = false;
#endif

[[noreturn, gnu::cold]] inline void FailCheck(
    const char* condition, std::source_location location = std::source_location::current()) {
  std::fprintf(stderr, "%s:%u: check failed: %s; please report this bug\n", location.file_name(),
               location.line(), condition);
  std::abort();
}

}  // namespace larder

// Aborts in every build. The next daemon validates the segment and takes it over.
#define LARDER_CHECK(condition) ((condition) ? void() : ::larder::FailCheck(#condition))
// Evaluated only in the sanitizer builds and in the daemon of the fault tests.
#define LARDER_DCHECK(condition) (::larder::kDebugChecks ? LARDER_CHECK(condition) : void())
