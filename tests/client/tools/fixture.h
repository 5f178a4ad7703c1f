#pragma once

#include <larder/client.h>

#include <fstream>
#include <iterator>
#include <stdexcept>

#include "tests/client/cli/fixture.h"
#include "tests/support/values.h"

namespace larder::test {

inline std::string ReadFile(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

class OperationTest : public CliTest {
 protected:
  Client OpenClient() const {
    Result<Client> client = Client::Open(daemon.dir(), {.timeout = kTestTimeout});
    if (!client) throw std::runtime_error(client.error().message);
    return *std::move(client);
  }
  void SetConfig(const std::string& name, const std::string& value) const {
    ASSERT_EQ(RunCli({"config", "set", name, value}).status, 0);
  }
  // Writes checked values for the keys "key:0" and up, and returns the number accepted.
  int WriteKeys(int key_count, std::size_t size = 100) const {
    Client client = OpenClient();
    int accepted_count = 0;
    for (int i = 0; i < key_count; ++i) {
      const std::string key = "key:" + std::to_string(i);
      accepted_count += client.Set(key, MakeValue(key, 0, size)) ? 1 : 0;
    }
    return accepted_count;
  }

  TempDir temp_directory;
};

}  // namespace larder::test
