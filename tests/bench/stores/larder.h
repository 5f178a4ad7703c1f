// Larder-specific operations beyond Store and Connection.
#pragma once

#include <larder/client.h>

#include <map>
#include <span>
#include <string>

namespace larder::bench {

Client OpenClient(const std::string& dir);

// Throws unless every write succeeds.
void ApplyAll(Client& client, std::span<const Write> writes);

// Returns the daemon's numeric stats.
std::map<std::string, double> GetDaemonStats(const std::string& dir);

void ChangeSetting(const std::string& dir, const std::string& name, const std::string& value);

}  // namespace larder::bench
