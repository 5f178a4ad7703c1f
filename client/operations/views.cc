// Client::GetView.
#include <larder/client.h>

#include <array>

#include "client/operations/read_context.h"
#include "client/operations/state.h"
#include "client/operations/upstream_reads.h"
#include "proto/segment/pins.h"

namespace larder {
namespace {

static_assert(View::kLargestCopy == kMaxUnpinnableBytes);

constexpr std::chrono::seconds kPinRenewalTimeout(1);

// After a fork, obtains an unshared file description. Every handshake response includes one.
void RenewPins(SegmentMapping& mapping) {
  std::filesystem::path dir;
  {
    const ForkLock lock;
    if (mapping.retired() || !mapping.pins().NeedsNewFile()) return;
    dir = mapping.pins().dir();
  }
  (void)Client::Open(dir,
                     {.timeout = kPinRenewalTimeout, .read_only = true, .daemon_optional = true});
  const ForkLock lock;
  if (mapping.pins().NeedsNewFile()) mapping.pins().PostponeRequests();
}

// Releases one view's reference to a pin.
struct PinDeleter {
  void operator()(const char* /*data*/) const {
    {
      const ForkLock lock;
      mapping->Unpin(body);
      if (mapping->pins().empty()) return;
    }
    // A lock on a shared description ends only after the other pins move to a new description.
    RenewPins(*mapping);
  }

  std::shared_ptr<SegmentMapping> mapping;
  Body body;
};

PinSet::AddResult PinBody(SegmentMapping& mapping, const ReadContext& reader, std::string_view key,
                          const Body& body) {
  RenewPins(mapping);
  HitFaultPoint("view.found");
  const ForkLock lock;
  return mapping.pins().Add(body, [&] {
    EntryHeader header;
    // Avoids ReadContext::Find, which takes ForkLock to map a new layout. The caller's retry maps
    // it.
    const SegmentView& segment = mapping.segment();
    const SlotId id = LookUpKey(
        segment, reader.slot(), key, segment.HashKey(key), header, [](Deadline) { return false; },
        [](std::size_t) -> char* { return nullptr; });
    return id != kNoSlot && id != kInconclusive && header.body.serial == body.serial;
  });
}

class AlignedBuffer final : public ValueSink {
 public:
  char* Reserve(std::size_t size) override {
    if (!lines_ || size != size_) {
      // NOLINTNEXTLINE(modernize-avoid-c-arrays): the size is not known at compile time.
      lines_ = std::make_shared_for_overwrite<AlignedBlock[]>(size / sizeof(AlignedBlock) + 1);
      size_ = size;
    }
    return reinterpret_cast<char*>(lines_.get());
  }
  std::shared_ptr<const char> GetSharedData() const {
    return {lines_, reinterpret_cast<const char*>(lines_.get())};
  }

 private:
  struct alignas(View::kAlignment) AlignedBlock {
    std::array<char, View::kAlignment> bytes;
  };

  std::shared_ptr<AlignedBlock[]> lines_;  // NOLINT(modernize-avoid-c-arrays)
  std::size_t size_ = 0;
};

}  // namespace

std::optional<View> Client::GetView(std::string_view key) const {
  AlignedBuffer copy;
  for (std::size_t max_copy_size = View::kLargestCopy;;) {
    const ReadContext reader(state_->connection);
    EntryHeader header;
    const auto get_buffer = [&](std::size_t size) {
      return size <= max_copy_size ? copy.Reserve(size) : nullptr;
    };
    if (!reader.Fetch(key, header, get_buffer)) {
      const std::optional<std::size_t> fetched = FetchFromUpstream(state_->connection, key, copy);
      return fetched ? std::optional(View(copy.GetSharedData(), *fetched, false)) : std::nullopt;
    }
    const std::size_t size = header.value_size();
    if (size <= max_copy_size) return View(copy.GetSharedData(), size, false);

    auto mapping = std::const_pointer_cast<SegmentMapping>(reader.mapping()->shared_from_this());
    const PinSet::AddResult pin_result = PinBody(*mapping, reader, key, header.body);
    if (pin_result == PinSet::AddResult::kPinned) {
      const char* data = mapping->segment().base + header.body.offset;
      return View({data, PinDeleter{std::move(mapping), header.body}}, size, true);
    }
    if (pin_result == PinSet::AddResult::kLockFailed) max_copy_size = kMaxValueBytes;
  }
}

}  // namespace larder
