#include "client/connection/segment_mapping.h"

#include <vector>

#include "client/connection/fork.h"

namespace larder {
namespace {

// Zero unless this process is in another time namespace than the daemon.
std::int64_t ComputeClockOffset(std::int64_t daemon_ns, std::int64_t request_sent_ns) {
  const std::int64_t now = ReadClockNs();
  if (request_sent_ns <= daemon_ns && daemon_ns <= now) return 0;
  return daemon_ns - (request_sent_ns + (now - request_sent_ns) / 2);
}

std::vector<std::weak_ptr<SegmentMapping>>& GetMappingRegistry() {
  // Never destroyed: other threads may still reconnect while the process exits.
  static auto& registry = *new std::vector<std::weak_ptr<SegmentMapping>>;
  return registry;
}

// Best effort: zeroing only frees memory earlier, and may fail under an address space limit.
void TryZeroMapping(Mapping& mapping, std::size_t bytes = SIZE_MAX) {
  try {
    mapping.MapAnonymousPrefix(std::min(bytes, mapping.size()));
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
  }
}

}  // namespace

SegmentMapping::SegmentMapping() : instance_file_(sizeof(InstanceFile), Mapping::Access::kRead) {
  Mapping zero_pages(sizeof(SegmentHeader), Mapping::Access::kRead);
  mappings_.push_front({{zero_pages.data(), nullptr, {}}, std::move(zero_pages), {}});
  view_.store(&mappings_.front().view, std::memory_order_relaxed);
  header_ = &segment().header();
}

SegmentMapping::SegmentMapping(const HandshakeResponse& response, std::span<UniqueFd> fds,
                               std::int64_t request_sent_ns)
    : instance_file_(fds[kInstanceFd].get(), sizeof(InstanceFile), Mapping::Access::kRead),
      clock_offset_ns_(ComputeClockOffset(response.monotonic_ns, request_sent_ns)),
      segment_id_(response.segment_id),
      mapped_instance_(response.instance),
      segment_file_(std::move(fds[kSegmentFd])),
      access_words_file_(std::move(fds[kAccessWordsFd])) {
  const Mapping header(segment_file_.get(), sizeof(SegmentHeader), Mapping::Access::kRead);
  MapLayout(GetLayout(*header.data<SegmentHeader>()));
  header_ = &segment().header();
  suspension_.IsCacheTimeBehind(header_->suspended_ns);  // Takes the baseline.
}

int SegmentMapping::SelectAccessWordsFile(SegmentLayout layout) const {
  return GetFileSize(access_words_file_.get()) >= layout.access_bytes() ? access_words_file_.get()
                                                                        : -1;
}

void SegmentMapping::MapLayout(SegmentLayout layout) const {
  if (!layout.IsValid(GetFileSize(segment_file_.get()))) {
    throw std::system_error(EINVAL, std::generic_category(),
                            "the segment's header does not match its size; restart larderd");
  }
  Mapping file(segment_file_.get(), layout.mapped_bytes(), Mapping::Access::kRead);
  Mapping access_words(SelectAccessWordsFile(layout), layout.access_bytes(),
                       Mapping::Access::kReadWrite);
  const SegmentView view(file.data(), access_words.data<std::atomic<AccessWord>>(), layout);
  // The previous mapping would keep a dead daemon's access word file in memory.
  if (!mappings_.empty()) TryZeroMapping(mappings_.front().access_words);
  mappings_.push_front({view, std::move(file), std::move(access_words)});
  view_.store(&mappings_.front().view, std::memory_order_release);
}

bool SegmentMapping::MapLayoutIfChanged() const {
  const SegmentLayout layout = GetLayout(*header_);
  if (layout == segment().layout) return false;
  MapLayout(layout);
  return true;
}

bool SegmentMapping::RefreshLayout() const {
  const ForkLock lock;
  if (retired_) return false;
  try {
    MapLayoutIfChanged();
    return true;
  } catch (const std::system_error&) {
    return false;
  }
}

std::shared_ptr<SegmentMapping> SegmentMapping::GetOrCreate(const HandshakeResponse& response,
                                                            std::span<UniqueFd> fds,
                                                            std::int64_t request_sent_ns) {
  auto& registry = GetMappingRegistry();
  std::erase_if(registry, [](const auto& entry) { return entry.expired(); });

  std::shared_ptr<SegmentMapping> found;
  for (const auto& entry : registry) {
    auto candidate = entry.lock();
    if (candidate && candidate->segment_id_ == response.segment_id && !candidate->retired_) {
      found = std::move(candidate);
    }
  }
  if (!found) {
    found.reset(new SegmentMapping(response, fds, request_sent_ns));
    registry.push_back(found);
  }
  // A handshake response from a dead daemon must not override that of a later daemon.
  const bool is_latest =
      found->header_->instance.load(std::memory_order_relaxed) == response.instance;
  if (is_latest && found->mapped_instance_ != response.instance) {
    found->access_words_file_ = std::move(fds[kAccessWordsFd]);
    if (!found->MapLayoutIfChanged()) {
      LayoutMapping& mapping = found->mappings_.front();
      mapping.access_words.MapFile(found->SelectAccessWordsFile(mapping.view.layout));
    }
    found->instance_file_.MapFile(fds[kInstanceFd].get());
    found->mapped_instance_ = response.instance;
  }
  return found;
}

const SegmentMapping& SegmentMapping::GetPlaceholder() {
  static const auto& none = *new SegmentMapping();
  return none;
}

void SegmentMapping::BeforeFork() {
  for (const auto& entry : GetMappingRegistry()) {
    if (const auto mapping = entry.lock()) mapping->pins_.BeforeFork();
  }
}

void SegmentMapping::AfterForkInChild() {
  for (const auto& entry : GetMappingRegistry()) {
    if (const auto mapping = entry.lock()) mapping->pins_.AfterForkInChild();
  }
}

bool SegmentMapping::IsSuperseded() const {
  return instance_file_.data<InstanceFile>()->segment_id.load(std::memory_order_acquire) !=
             segment_id_ ||
         header_->instance.load(std::memory_order_relaxed) == 0;
}

void SegmentMapping::Unpin(const Body& body) {
  pins_.Remove(body);
  if (retired_ && pins_.empty()) ReleaseSegment();
}

void SegmentMapping::ReleaseSegment() {
  for (LayoutMapping& mapping : mappings_) TryZeroMapping(mapping.segment);
  pins_.Close();
}

void SegmentMapping::Retire() {
  if (std::exchange(retired_, true)) return;
  segment_file_.Reset();
  access_words_file_.Reset();
  // A zeroed header marks every SegmentView as outdated.
  for (LayoutMapping& mapping : mappings_)
    TryZeroMapping(mapping.segment, SegmentLayout::kHeapOffset);
  TryZeroMapping(mappings_.front().access_words);
  if (pins_.empty()) ReleaseSegment();
}

}  // namespace larder
