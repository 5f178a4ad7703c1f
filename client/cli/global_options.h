#pragma once

#include <larder/client.h>

#include <chrono>
#include <filesystem>
#include <stdexcept>
#include <utility>

#include "client/cli/output.h"
#include "proto/ipc/directory.h"

namespace larder::cli {

template <typename T>
T GetValueOrThrow(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message);
  return *std::move(result);
}

// The options that every subcommand takes.
struct GlobalOptions {
  std::filesystem::path dir() const { return ResolveDirectory(dir_option); }
  Output output() const { return Output(json); }

  Client OpenReadOnly() const {
    return GetValueOrThrow(Client::Open(dir(), {.timeout = timeout, .read_only = true}));
  }
  Client OpenReadWrite() const {
    return GetValueOrThrow(Client::Open(dir(), {.timeout = timeout}));
  }

  std::filesystem::path dir_option;
  std::chrono::milliseconds timeout = OpenOptions().timeout;
  bool json = false;
};

}  // namespace larder::cli
