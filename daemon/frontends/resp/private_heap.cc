#include "daemon/frontends/resp/private_heap.h"

#include <jemalloc/jemalloc.h>

#include "proto/text/format.h"

namespace larder::resp {

void PurgePrivateHeap() {
  // The automatic arenas have the lowest indexes. MALLCTL_ARENAS_ALL would include the segment's
  // arena, whose hooks require the store mutex.
  unsigned arena_count = 0;
  std::size_t size = sizeof arena_count;
  ::mallctl("opt.narenas", &arena_count, &size, nullptr, 0);
  for (unsigned index = 0; index < arena_count; ++index) {
    ::mallctl(FormatText("arena.{}.purge", index).c_str(), nullptr, nullptr, nullptr, 0);
  }
}

}  // namespace larder::resp
