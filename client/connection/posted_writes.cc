#include "client/connection/posted_writes.h"

#include <algorithm>
#include <cstring>

#include "client/connection/errors.h"

namespace larder {
namespace {

RequestHeader ReadRequestHeader(Channel& channel, std::uint64_t position) {
  RequestHeader header{};
  std::memcpy(&header, channel.GetPayload(position), sizeof header);
  return header;
}

std::uint64_t GetNextFramePosition(Channel& channel, std::uint64_t position) {
  return position + channel.GetFrame(position).bytes.load(std::memory_order_relaxed);
}

}  // namespace

void PostedWrites::RecordFailure(const RingWriter& ring, const Error& error) {
  const RequestHeader header = ReadRequestHeader(ring.channel(), begin_);
  // An internal request. Its failure is harmless, because the lease ends with the connection.
  if (header.op == Op::kReleaseLease) return;
  if (report_.failed++ >= FlushReport::kMaxListed) return;
  const char* key = ring.channel().GetPayload(begin_) + sizeof header;
  report_.failures.push_back({static_cast<Write::Kind>(header.op), {key, header.key_size}, error});
}

void PostedWrites::RecordResults(const RingWriter& ring) {
  const std::uint64_t finished = std::min(ring.finished(), end_);
  if (finished <= begin_) return;
  Channel& channel = ring.channel();
  // The counter may include later frames, which only causes a redundant scan.
  const std::uint32_t rejected_count = channel.rejection_count.load(std::memory_order_relaxed);
  for (; recorded_rejection_count_ != rejected_count && begin_ < finished;
       begin_ = GetNextFramePosition(channel, begin_)) {
    const RequestHeader header = ReadRequestHeader(channel, begin_);
    if ((header.flags & kRejected) == 0) continue;
    ++recorded_rejection_count_;
    RecordFailure(ring, MakeReplyError({header.operand, static_cast<Status>(header.extra)}));
  }
  begin_ = finished;
}

void PostedWrites::CancelPending(RingWriter& ring, const std::filesystem::path& dir,
                                 const Error& reason) {
  // Record results before cancelling, because a skipped frame also counts as finished.
  ring.LoadBacklog();
  RecordResults(ring);
  if (!has_pending()) return;
  ring.Cancel();
  const std::uint64_t taken = ring.channel().started_position.load(std::memory_order_relaxed);
  const Error unknown = MakeOutcomeUnknownError(dir);
  for (; has_pending(); begin_ = GetNextFramePosition(ring.channel(), begin_)) {
    RecordFailure(ring, begin_ < taken ? unknown : reason);
  }
}

}  // namespace larder
