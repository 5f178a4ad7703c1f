#include "tests/faults/harness/reference_model.h"

#include "tests/faults/harness/fault_test_daemon.h"
#include "tests/support/values.h"

namespace larder::test {
namespace {

std::string FormatVersion(std::uint64_t version) { return "version " + std::to_string(version); }

}  // namespace

std::string DescribeKeyState(const Client& client, std::string_view key) {
  const std::optional<std::string> value = ReadValue(client, key);
  if (!value) return kMiss;
  const std::optional<std::uint64_t> version = CheckValue(key, *value);
  return version ? FormatVersion(*version) : "wrong bytes";
}

template <typename T>
void ReferenceModel::RecordWrite(const std::string& key, const std::string& state,
                                 const Result<T>& result) {
  std::set<std::string>& allowed =
      allowed_.try_emplace(key, std::set<std::string>{kMiss}).first->second;
  if (GetErrorCode(result) != ErrorCode::kOutcomeUnknown) {
    GetValueOrThrow(result);
    allowed.clear();
  }
  allowed.insert(state);
}

void ReferenceModel::Set(const std::string& key, std::size_t size, const SetOptions& options) {
  const std::uint64_t version = ++last_version_;
  RecordWrite(key, FormatVersion(version),
              client_.Set(key, MakeValue(key, version, size), options));
}

void ReferenceModel::Delete(const std::string& key) {
  RecordWrite(key, kMiss, client_.Delete(key));
}

std::string ReferenceModel::FindMismatches() {
  std::string report;
  for (auto& [key, allowed] : allowed_) {
    const std::string actual = DescribeKeyState(client_, key);
    if (!allowed.contains(actual)) {
      report.append(key).append(": ").append(actual);
      report.append(" instead of ").append(*allowed.rbegin()).append("\n");
    }
    allowed = {actual};
  }
  return report;
}

}  // namespace larder::test
