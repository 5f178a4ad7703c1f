// The client's errors. Each message gives the cause and the remedy.
#pragma once

#include <larder/result.h>

#include <cstdint>
#include <filesystem>

#include "proto/ipc/request.h"

namespace larder {

struct Versions;

inline tl::unexpected<Error> Fail(Error error) { return tl::unexpected<Error>(std::move(error)); }

Error MakeConnectError(const std::filesystem::path& dir, int error_number);
Error MakeDaemonTimeoutError(const std::filesystem::path& dir, std::int64_t timeout_ns);
Error MakeDisconnectError(const std::filesystem::path& dir);
Error MakeInterruptedError();
Error MakeKeyTooLargeError(std::size_t size);
Error MakeOutcomeUnknownError(const std::filesystem::path& dir);
Error MakePartialDeleteError(const Error& cause, std::uint64_t deleted);
Error MakeVersionMismatchError(const std::filesystem::path& dir, const Versions& daemon_versions);
Error MakeMirroredKeyError(const std::string& operation, const std::string& remedy);
Error MakeReplyError(const Reply& reply);

}  // namespace larder
