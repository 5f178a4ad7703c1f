#pragma once

namespace larder::resp {

// Returns the free pages of malloc's arenas to the kernel. jemalloc does so only during later
// allocations, which an idle daemon does not make. The segment's arena is not affected.
void PurgePrivateHeap();

}  // namespace larder::resp
