#pragma once

#include <cstdint>

namespace larder::test {

// Returns $LARDER_SEED (a number or `random`), or 1 if unset, so that tests are deterministic by
// default. The seed is constant within a process, and is printed so that a run can be repeated.
std::uint64_t GetTestSeed();

}  // namespace larder::test
