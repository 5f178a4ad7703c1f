// The basic calls. Run it twice against the cache in $LARDER_DIR.
#include <larder/client.h>

#include <chrono>
#include <iostream>
#include <string>

namespace {

using namespace std::chrono_literals;

int ReportError(const larder::Error& error) {
  std::cerr << error.message << '\n';
  return 1;
}

std::string ComputeReport() {
  std::cout << "Computing the report\n";
  return "All is well";
}

}  // namespace

int main() {
  auto cache = larder::Client::Open();
  if (!cache) return ReportError(cache.error());

  if (auto stored = cache->Set("user:7", "Ada", {.ttl = 30s}); !stored)
    return ReportError(stored.error());
  std::string name;
  if (cache->Get("user:7", name)) std::cout << "Hello, " << name << '\n';

  const auto visits = cache->Increment("visits");
  if (!visits) return ReportError(visits.error());
  std::cout << "Visit " << *visits << '\n';

  // If several processes call this concurrently, only one computes the value.
  const auto report = cache->GetOrCompute("report", ComputeReport, {.ttl = 10min, .grace = 1min});
  if (!report) return ReportError(report.error());
  std::cout << report->value << '\n';
}
