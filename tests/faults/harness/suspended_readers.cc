#include "tests/faults/harness/suspended_readers.h"

#include <cstdio>

#include "tests/faults/harness/fault_test_daemon.h"
#include "tests/faults/harness/reference_model.h"

namespace larder::test {

SuspendedReaders::SuspendedReaders(const Client& client, const std::string& key) {
  for (const std::string_view point : kReadPoints) {
    readers_.push_back(ChildProcess::Fork([&] {
      FaultPlan::GetForProcess().Arm(point, SIGSTOP);
      std::fputs(DescribeKeyState(client, key).c_str(), stdout);
      return 0;
    }));
  }
  for (std::size_t i = 0; i < readers_.size(); ++i) {
    if (!WaitUntilStopped(readers_[i])) {
      throw std::runtime_error("no reader reached " + std::string(kReadPoints[i]));
    }
  }
}

std::vector<std::string> SuspendedReaders::Resume() {
  for (ChildProcess& reader : readers_) reader.Resume();
  std::vector<std::string> results;
  results.reserve(readers_.size());
  for (ChildProcess& reader : readers_) {
    const std::optional<int> status = reader.Wait();
    results.push_back(status == 0 ? reader.GetOutput() : status ? "a crash" : "a hang");
  }
  return results;
}

}  // namespace larder::test
