// Non-blocking unix sockets at paths of any length, and descriptors passed over them.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <filesystem>
#include <span>
#include <vector>

#include "proto/base/unique_fd.h"

namespace larder {

// Replaces any file at `path`. The mode is 0666, so the caller must check each peer's permission.
// `type` is SOCK_STREAM or SOCK_SEQPACKET. Throws std::system_error.
UniqueFd ListenOnSocket(const std::filesystem::path& path, int type);

// On failure, returns an empty descriptor and sets errno.
UniqueFd ConnectToSocket(const std::filesystem::path& path, int type);

bool SendPacket(int socket, std::span<const std::byte> packet, std::span<const int> fds = {});

// Like recv. Appends any descriptors that came with the packet to `fds`.
ssize_t ReceivePacket(int socket, std::span<std::byte> packet, std::vector<UniqueFd>& fds);

}  // namespace larder
