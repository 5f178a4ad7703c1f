#include "client/connection/pin_set.h"

#include "proto/base/clock.h"
#include "proto/base/fault_point.h"
#include "proto/segment/pins.h"

namespace larder {
namespace {

// Long, because a request to a paused daemon stalls the reader. A reconnection resets it.
constexpr std::int64_t kFailureBackoffNs = 10 * kNsPerSecond;

ByteRange GetBodyRange(const Body& body) { return {body.offset, body.size}; }

}  // namespace

void PinSet::AdoptFile(UniqueFd file, const std::filesystem::path& dir) {
  dir_ = dir;
  if (file_ && !shared_) return;
  for (const auto& [offset, pin] : pins_) {
    if (!PinRange(file.get(), GetBodyRange(pin.body))) return;
  }
  file_ = std::move(file);
  shared_ = false;
  next_request_ns_ = 0;
}

bool PinSet::NeedsNewFile() const {
  return (!file_ || shared_) && ReadClockNs() >= next_request_ns_;
}

void PinSet::PostponeRequests() { next_request_ns_ = ReadClockNs() + kFailureBackoffNs; }

bool PinSet::Overlaps(const Body& body) const {
  const auto next = pins_.lower_bound(GetBodyRange(body).end());
  return next != pins_.begin() && GetBodyRange(std::prev(next)->second.body).end() > body.offset;
}

PinSet::AddResult PinSet::Add(const Body& body, const std::function<bool()>& is_linked) {
  if (const auto existing = pins_.find(body.offset);
      existing != pins_.end() && existing->second.body.serial == body.serial) {
    ++existing->second.view_count;
    return AddResult::kPinned;
  }
  // The range was reused for a body that is pinned here. Unlocking it would remove that pin.
  if (Overlaps(body)) return AddResult::kBodyUnlinked;
  if (!file_ || !PinRange(file_.get(), GetBodyRange(body))) return AddResult::kLockFailed;
  HitFaultPoint("view.pinned");
  if (!is_linked()) {
    if (!shared_) UnlockRange(file_.get(), GetBodyRange(body));
    return AddResult::kBodyUnlinked;
  }
  pins_.emplace(body.offset, CountedPin{body, 1});
  return AddResult::kPinned;
}

void PinSet::Remove(const Body& body) {
  if (--pins_.at(body.offset).view_count != 0) return;
  pins_.erase(body.offset);
  if (!shared_) {
    UnlockRange(file_.get(), GetBodyRange(body));
  } else if (pins_.empty()) {
    file_.Reset();
    shared_ = false;
  }
}

void PinSet::AfterForkInChild() {
  // The parent keeps using the description, and its pins must end when the parent exits.
  if (!shared_) file_.Reset();
  next_request_ns_ = 0;
}

}  // namespace larder
