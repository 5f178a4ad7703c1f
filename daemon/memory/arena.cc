#include "daemon/memory/arena.h"

#include <jemalloc/jemalloc.h>

#include <algorithm>
#include <array>
#include <bit>
#include <string_view>
#include <vector>

#include "proto/text/format.h"

namespace larder {
namespace {

constexpr std::size_t kLargeAlignment = 4 * kKiB;
// Larger ones would delay the reuse of offsets, and each costs about 200 bytes of metadata.
constexpr std::uint64_t kPlaceholderBytes = 256 * kKiB;

// There are four size classes per power of two.
std::uint64_t RoundDownToSizeClass(std::uint64_t size) {
  const std::uint64_t step = std::bit_floor(size) / 4;
  return size / step * step;
}

void CallMallctl(const std::string& name, void* out, std::size_t out_size, void* in,
                 std::size_t in_size) {
  if (const int error = ::mallctl(name.c_str(), out, out ? &out_size : nullptr, in, in_size)) {
    throw std::system_error(error, std::generic_category(), "jemalloc rejected " + name);
  }
}

template <typename T>
T ReadMallctl(const std::string& name) {
  T value{};
  CallMallctl(name, static_cast<void*>(&value), sizeof value, nullptr, 0);
  return value;
}

template <typename T>
void WriteMallctl(const std::string& name, T value) {
  CallMallctl(name, nullptr, 0, &value, sizeof value);
}

}  // namespace

// Hooks return false for success.
struct Arena::Jemalloc {
  extent_hooks_t hooks{};  // Must be the first member: see FromHooks.
  char* segment = nullptr;
  ByteRange unclaimed;
  std::uint64_t heap_end = 0;
  PageAllocator* pages = nullptr;  // Null while the arena is initialized or destroyed.
  std::array<std::size_t, 3> query_mib{};

  static Jemalloc& FromHooks(extent_hooks_t* hooks) { return *reinterpret_cast<Jemalloc*>(hooks); }

  // Extents from separate calls never merge, so the first call gets the whole range.
  static void* Alloc(extent_hooks_t* hooks, void* requested_address, std::size_t size,
                     std::size_t /*align*/, bool* zero, bool* /*commit*/, unsigned /*arena*/) {
    Jemalloc& self = FromHooks(hooks);
    if (requested_address != nullptr || size > self.unclaimed.size) return nullptr;
    *zero = true;
    return self.segment + std::exchange(self.unclaimed, {}).offset;
  }

  static bool Decommit(extent_hooks_t* hooks, void* extent, std::size_t /*size*/,
                       std::size_t offset, std::size_t length, unsigned /*arena*/) {
    const Jemalloc& self = FromHooks(hooks);
    const std::uint64_t start = static_cast<char*>(extent) - self.segment + offset;
    if (self.pages != nullptr && start < self.heap_end) {
      self.pages->Release({start, std::min(length, self.heap_end - start)});
    }
    return false;
  }
};

std::uint64_t Arena::QuerySizeClass(std::uint64_t size) { return ::nallocx(size, 0); }

const Arena::SmallClasses Arena::kSmallClasses = []() noexcept {
  SmallClasses classes{};
  for (std::size_t i = 1; i < classes.size(); ++i)
    classes[i] = QuerySizeClass(i * Slot::kOffsetUnit);
  return classes;
}();

Arena::Arena(char* segment, ByteRange space, PageAllocator& pages,
             const InheritedAllocations& inherited)
    : segment_(segment), inherited_(inherited), jemalloc_(std::make_unique<Jemalloc>()) {
  if (std::string_view(ReadMallctl<const char*>("opt.junk")) != "false" ||
      ReadMallctl<bool>("opt.zero") || !ReadMallctl<bool>("opt.retain")) {
    throw std::runtime_error(
        "jemalloc's junk, zero and retain:false options cannot manage a shared segment; remove "
        "them from MALLOC_CONF and /etc/malloc.conf");
  }
  range_ = {space.offset, RoundDownToSizeClass(space.size)};
  Jemalloc& state = *jemalloc_;
  state.segment = segment;
  state.unclaimed = range_;
  state.hooks.alloc = Jemalloc::Alloc;
  state.hooks.decommit = Jemalloc::Decommit;
  state.hooks.commit = [](auto...) { return false; };
  state.hooks.split = [](auto...) { return false; };
  state.hooks.merge = [](auto...) { return false; };
  std::size_t mib_length = state.query_mib.size();
  ::mallctlnametomib("experimental.utilization.query", state.query_mib.data(), &mib_length);

  struct {
    extent_hooks_t* hooks;
    bool metadata_use_hooks;
  } config{&state.hooks, false};
  CallMallctl("experimental.arenas_create_ext", &arena_, sizeof arena_, &config, sizeof config);
  // Freed pages reach Decommit immediately, and PageAllocator decides when to deallocate them.
  WriteMallctl<ssize_t>(FormatText("arena.{}.dirty_decay_ms", arena_), 0);
  WriteMallctl<ssize_t>(FormatText("arena.{}.muzzy_decay_ms", arena_), 0);
  tcache_ = ReadMallctl<unsigned>("tcache.create");

  // To serve the class below the range's size, jemalloc asks for exactly the range, and keeps it.
  const int flags = MALLOCX_ARENA(arena_) | MALLOCX_TCACHE_NONE;
  void* initial = ::mallocx(RoundDownToSizeClass(range_.size - 1), flags);
  if (initial == nullptr) throw std::runtime_error("jemalloc cannot take over the segment's range");
  ::dallocx(initial, flags);
  AllocatePlaceholders();
  state.pages = &pages;
}

// The arena has one free extent, so consecutive allocations are adjacent. Those that cover no
// inherited page only advance the position, and are freed at the end.
void Arena::AllocatePlaceholders() {
  const auto page = ReadMallctl<std::size_t>("arenas.page");
  const std::uint64_t padding = ReadMallctl<bool>("opt.cache_oblivious") ? page : 0;
  const std::uint64_t min_size_class = std::max(kPlaceholderBytes, 4 * page);
  std::vector<std::uint64_t> spacers;
  for (std::uint64_t position = range_.offset;;) {
    const auto used = inherited_.FindUsedPage({position, range_.end() - position});
    if (!used) break;
    const std::uint64_t gap = std::max(*used, position) - position;
    Placeholder next{.size_class = std::max(min_size_class, std::bit_floor(gap / 2))};
    next.extent_bytes = next.size_class + padding;
    // At the end of the range only slabs of one page are sure to fit.
    if (range_.end() - position < 2 * next.extent_bytes) next = {page, page};
    void* memory = ::mallocx(next.size_class,
                             MALLOCX_ARENA(arena_) | MALLOCX_TCACHE_NONE | MALLOCX_ALIGN(page));
    if (memory != segment_ + position) {
      throw std::runtime_error(FormatText(
          "jemalloc did not allocate at offset {} of the segment; unset MALLOC_CONF, or drop the "
          "entries with `larder destroy`",
          position));
    }
    if (gap >= next.extent_bytes) {
      spacers.push_back(position);
    } else {
      placeholders_.emplace_hint(placeholders_.end(), position, next);
      placeholder_totals_.allocated += next.size_class;
      placeholder_totals_.active += next.extent_bytes;
    }
    position += next.extent_bytes;
  }
  for (const std::uint64_t offset : spacers) FreeUncached(offset);
}

void Arena::FreePlaceholders(ByteRange range) {
  auto next = placeholders_.upper_bound(range.offset);
  if (next != placeholders_.begin()) --next;
  while (next != placeholders_.end() && next->first < range.end()) {
    const auto [offset, placeholder] = *next;
    if (inherited_.FindUsedPage({offset, placeholder.extent_bytes})) {
      ++next;
      continue;
    }
    next = placeholders_.erase(next);
    placeholder_totals_.allocated -= placeholder.size_class;
    placeholder_totals_.active -= placeholder.extent_bytes;
    FreeUncached(offset);
  }
}

void Arena::FreeUncached(std::uint64_t offset) {
  ::dallocx(segment_ + offset, MALLOCX_ARENA(arena_) | MALLOCX_TCACHE_NONE);
}

void Arena::set_heap_end(std::uint64_t offset) { jemalloc_->heap_end = offset; }

Arena::~Arena() {
  jemalloc_->pages = nullptr;
  ::mallctl("tcache.destroy", nullptr, nullptr, &tcache_, sizeof tcache_);
  ::mallctl(FormatText("arena.{}.destroy", arena_).c_str(), nullptr, nullptr, nullptr, 0);
}

int Arena::MakeFlags(std::uint64_t size, Cache cache) const {
  // Never the thread's own cache, which would mix the segment's memory with the daemon's.
  const bool cached = cache == Cache::kUse && size <= kMaxCachedBytes;
  // Unaligned, jemalloc would shift a large allocation at random and so spread it over a page more.
  return MALLOCX_ARENA(arena_) | (cached ? MALLOCX_TCACHE(tcache_) : MALLOCX_TCACHE_NONE) |
         (size >= kLargeBytes ? MALLOCX_ALIGN(kLargeAlignment) : 0);
}

std::uint64_t Arena::Allocate(std::uint64_t size, Cache cache) {
  void* memory = ::mallocx(size, MakeFlags(size, cache));
  return memory == nullptr ? 0 : static_cast<char*>(memory) - segment_;
}

void Arena::Free(std::uint64_t offset, std::uint64_t size, Cache cache) {
  ::sdallocx(segment_ + offset, size, MakeFlags(size, cache));
}

void Arena::FlushCache() { WriteMallctl("tcache.flush", tcache_); }

bool Arena::IsInSparseSlab(std::uint64_t offset) const {
  struct {
    char* current_slab;
    std::size_t free_regions, regions, slab_bytes, bin_free_regions, bin_regions;
  } slab{};
  std::size_t size = sizeof slab;
  char* memory = segment_ + offset;
  const auto& mib = jemalloc_->query_mib;
  if (::mallctlbymib(mib.data(), mib.size(), &slab, &size, static_cast<void*>(&memory),
                     sizeof memory) != 0)
    return false;
  const bool is_current = static_cast<std::size_t>(memory - slab.current_slab) < slab.slab_bytes;
  // Moving helps only if the size class has at least one slab's worth of free regions.
  if (slab.free_regions == 0 || is_current || slab.bin_free_regions < slab.regions) return false;
  // At least as empty as the average, with a margin so that evenly filled slabs still drain.
  return slab.free_regions * slab.bin_regions * 8 >= slab.bin_free_regions * slab.regions * 7;
}

Arena::Statistics Arena::ReadStatistics() {
  // Regions in the tcache would count as allocated.
  FlushCache();
  WriteMallctl<std::uint64_t>("epoch", 1);
  const auto read = [this](const char* name) {
    return ReadMallctl<std::size_t>(FormatText("stats.arenas.{}.{}", arena_, name));
  };
  return {.allocated =
              read("small.allocated") + read("large.allocated") - placeholder_totals_.allocated,
          .active = read("pactive") * ReadMallctl<std::size_t>("arenas.page") -
                    placeholder_totals_.active,
          .metadata = read("base")};
}

}  // namespace larder
