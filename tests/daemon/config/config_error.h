#pragma once

#include <string>

#include "daemon/config/error.h"

namespace larder::test {

// Returns the message of the ConfigError that `action` throws, or "accepted".
template <typename Action>
std::string CaptureConfigError(Action action) {
  try {
    action();
    return "accepted";
  } catch (const ConfigError& error) {
    return error.what();
  }
}

}  // namespace larder::test
