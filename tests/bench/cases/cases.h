// Each suite adds a table to the report, runs the selected cases, and evaluates its targets.
// To add one, create its file in this directory and list it here and in CMakeLists.txt.
#pragma once

#include <array>
#include <string>

#include "tests/bench/harness/bench.h"

namespace larder::bench {

void RunThroughput(Bench& bench);
void RunLightLoad(Bench& bench);
void RunFirstGet(Bench& bench);
void RunViews(Bench& bench);
void RunDensity(Bench& bench);
void RunDump(Bench& bench);
void RunEviction(Bench& bench);
void RunPauses(Bench& bench);
void RunResp(Bench& bench);
void RunNearCache(Bench& bench);
void RunOverhead(Bench& bench);
void RunLanguages(Bench& bench);

// The first table is the one that is charted. The first three suites share one data set.
inline constexpr std::array kSuites = {RunThroughput, RunLightLoad, RunFirstGet, RunDump,
                                       RunViews,      RunDensity,   RunEviction, RunPauses,
                                       RunResp,       RunNearCache, RunOverhead, RunLanguages};

// Runs in RunFirstGet's subprocess: connects, reads, and prints the elapsed nanoseconds.
inline constexpr const char* kFirstGetFlag = "--first-get";
void PrintFirstGetTime(const StoreKind& kind, const std::string& address);

}  // namespace larder::bench
