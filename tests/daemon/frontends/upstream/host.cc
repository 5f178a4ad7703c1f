#include "tests/daemon/frontends/upstream/host.h"

#include <stdexcept>

namespace larder::test {
namespace {

std::vector<std::string> MakeDaemonFlags(const std::string& url,
                                         const std::vector<std::string>& extra_flags) {
  std::vector<std::string> flags = {"--upstream=" + url, "--maxmemory=64mb",
                                    "--maxmemory-policy=allkeys-lru", "--upstream-max-stale=10m",
                                    "--upstream-timeout=1m"};
  flags.insert(flags.end(), extra_flags.begin(), extra_flags.end());
  return flags;
}

}  // namespace

std::string ReadValue(const Client& client, std::string_view key) {
  std::string value;
  if (client.Get(key, value)) return value;
  const std::optional<Error> error = client.ReadError();
  return error ? "error: " + error->message : kMiss;
}

Host::Host(const std::string& url, const std::vector<std::string>& flags, DaemonOptions options)
    : daemon_(MakeDaemonFlags(url, flags), std::move(options)), client_(OpenClient()) {}

Client Host::OpenClient(const OpenOptions& options) const {
  // Retries, because Open can exceed a short `options.timeout` on a loaded machine.
  std::optional<Result<Client>> client;
  if (!WaitUntil(
          [&] { return client.emplace(Client::Open(daemon_.dir(), options)).has_value(); })) {
    throw std::runtime_error(client->error().message);
  }
  return std::move(**client);
}

bool Host::WaitForValue(std::string_view key, std::string_view expected) const {
  return WaitUntil([&] { return Read(key) == expected; });
}

bool Host::WaitForStat(std::string_view stat, std::string_view expected) const {
  return WaitUntil([&] { return GetStat(stat) == expected; });
}

bool Host::WaitForCachedValue(std::string_view key, std::string_view expected) const {
  const auto get_fetch_counts = [&] {
    return GetStat("upstream_fetches") + GetStat("upstream_shared_fetches");
  };
  return WaitUntil([&] {
    const std::string before = get_fetch_counts();
    return Read(key) == expected && get_fetch_counts() == before;
  });
}

ProcessResult Host::RunCli(std::vector<std::string> arguments) const {
  arguments.insert(arguments.begin(),
                   {GetProgramPath("larder"), "--timeout=30s", "--dir", daemon_.dir()});
  return RunProcess(arguments);
}

std::string Host::GetStat(std::string_view name) const {
  const ProcessResult result = RunCli({"stats"});
  const std::size_t line_offset = ("\n" + result.output).find("\n" + std::string(name) + " ");
  if (line_offset == std::string::npos)
    throw std::runtime_error("no such stat in " + result.output + result.errors);
  const std::size_t start = result.output.find_first_not_of(' ', line_offset + name.size());
  return result.output.substr(start, result.output.find('\n', start) - start);
}

}  // namespace larder::test
