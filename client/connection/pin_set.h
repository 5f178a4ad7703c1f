#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>

#include "proto/base/unique_fd.h"
#include "proto/segment/entry.h"

namespace larder {

// One process's pins in one segment. Every method requires ForkLock.
//
// All pins are locks on one open file description, which is never mapped. A fork with pins shares
// it, and then neither process may unlock a range on it. Each moves its pins to the next
// description that it receives from a daemon. The shared locks end when the last process closes the
// old one.
class PinSet {
 public:
  enum class AddResult { kPinned, kBodyUnlinked, kLockFailed };

  // Adopts `file`, a new description from the daemon in `dir`, unless the current one is unshared.
  void AdoptFile(UniqueFd file, const std::filesystem::path& dir);
  // Whether to request a new description from dir() now. PostponeRequests backs off after a
  // failure.
  bool NeedsNewFile() const;
  void PostponeRequests();
  const std::filesystem::path& dir() const { return dir_; }

  // `is_linked()` repeats the lookup, and returns whether the key still refers to `body`.
  AddResult Add(const Body& body, const std::function<bool()>& is_linked);
  void Remove(const Body& body);
  bool empty() const { return pins_.empty(); }
  // Requires empty(). An open description keeps even an unlinked segment in memory.
  void Close() { file_.Reset(); }

  void BeforeFork() { shared_ = !pins_.empty(); }
  void AfterForkInChild();

 private:
  struct CountedPin {
    Body body;
    std::uint64_t view_count;
  };

  bool Overlaps(const Body& body) const;

  UniqueFd file_;
  bool shared_ = false;                       // Only while there are pins.
  std::map<std::uint64_t, CountedPin> pins_;  // By offset. The ranges do not overlap.
  std::filesystem::path dir_;
  std::int64_t next_request_ns_ = 0;
};

}  // namespace larder
