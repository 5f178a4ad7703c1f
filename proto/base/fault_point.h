// Named points at which a test build can be killed or suspended. No-ops in other builds.
#pragma once

#include <string_view>

namespace larder {

#ifdef LARDER_FAULT_POINTS
void HitFaultPoint(std::string_view name);
#else
inline void HitFaultPoint(std::string_view /*name*/) {}
#endif

}  // namespace larder
