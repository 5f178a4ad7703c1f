// Support for reading a redis.conf as a config file.
#pragma once

#include <string_view>
#include <vector>

#include "daemon/config/syntax.h"

namespace larder {

// Whether `name`, in lower case, is a Redis directive that Larder ignores.
bool IsRedisOnly(std::string_view name);

// The file's assignments, with each `include` replaced by those of the files it names. Throws
// ConfigError.
std::vector<Assignment> ParseWithIncludes(std::string_view text, std::string_view file_name);

}  // namespace larder
