#include "daemon/frontends/upstream/upstream_session.h"

#include <cstring>

namespace larder::upstream {
namespace {

constexpr std::uint64_t kMaxWriteRequestBytes =
    sizeof(RequestHeader) + kMaxKeyBytes + kMaxValueBytes;

}  // namespace

UpstreamSession::UpstreamSession(const Context& context, UniqueFd socket, Peer peer)
    : context_(context),
      peer_(std::move(peer)),
      stream_(context.loop.AdoptSocket(std::move(socket), *this)) {}

void UpstreamSession::OnClosed(const std::string& /*reason*/) { context_.close_session(*this); }

void UpstreamSession::OnBytes(std::string_view bytes) {
  // Overlapping calls or unread responses would grow the buffers without bound.
  if (!requests_.empty() || stream_.written_bytes() < last_call_offset_)
    return context_.close_session(*this);
  input_.append(bytes);
  CallHeader call{};
  if (input_.size() < sizeof call) return;
  std::memcpy(&call, input_.data(), sizeof call);
  if (!IsValidHeader(call)) return context_.close_session(*this);
  if (input_.size() - sizeof call < call.bytes) return;
  if (!DecodeRequests(call)) return context_.close_session(*this);

  last_call_offset_ = stream_.queued_bytes();
  kind_ = call.kind;
  started_count_ = responded_count_ = 0;
  responses_.assign(requests_.size(), std::nullopt);
  const Permission required = kind_ == CallKind::kWrites ? Permission::kWrite : Permission::kRead;
  if (const AccessGroups groups = context_.settings.GetGroups();
      GetPermission(peer_, groups) < required) {
    responses_.assign(
        requests_.size(),
        Response::FromError(CallError::kDenied, DescribePermissionDenial(peer_, required, groups)));
    started_count_ = requests_.size();
  }
  ProcessRequests();
}

bool UpstreamSession::IsValidHeader(const CallHeader& call) const {
  if (call.kind > CallKind::kWrites || call.request_count == 0 ||
      call.request_count > kMaxCallRequests) {
    return false;
  }
  return call.bytes <= kMaxCallBytes ||
         (call.bytes <= kMaxWriteRequestBytes && call.request_count == 1 &&
          call.kind == CallKind::kWrites &&
          GetPermission(peer_, context_.settings.GetGroups()) >= Permission::kWrite);
}

bool UpstreamSession::DecodeRequests(const CallHeader& call) {
  std::string_view remaining = std::string_view(input_).substr(sizeof call);
  requests_.resize(call.request_count);
  for (Request& request : requests_) {
    RequestHeader& header = request.header;
    if (remaining.size() < sizeof header) return false;
    std::memcpy(&header, remaining.data(), sizeof header);
    remaining.remove_prefix(sizeof header);
    const std::size_t size = std::size_t{header.key_size} + header.value_size;
    if (remaining.size() < size || header.ttl_ms < 0) return false;
    request.key = remaining.substr(0, header.key_size);
    request.value = remaining.substr(header.key_size, header.value_size);
    remaining.remove_prefix(size);
  }
  return remaining.empty();
}

void UpstreamSession::ProcessRequests() {
  if (std::exchange(is_processing_, true)) return;
  // In a cluster, a redirect could reorder concurrent writes.
  const bool sequential = kind_ == CallKind::kWrites && !context_.mirror.preserves_order();
  // A client that has timed out may since have sent a later write.
  const bool cancelled =
      kind_ == CallKind::kWrites && started_count_ < requests_.size() && stream_.IsPeerClosed();
  while (responded_count_ < requests_.size() && !cancelled) {
    if (std::optional<Response>& response = responses_[responded_count_]) {
      SendResponse(*response);
      response.reset();
      ++responded_count_;
    } else if (started_count_ < requests_.size() &&
               (!sequential || started_count_ == responded_count_)) {
      StartRequest(started_count_++);
    } else {
      break;
    }
  }
  if (responded_count_ == requests_.size()) {
    requests_.clear();
    std::string().swap(input_);
  }
  is_processing_ = false;
}

void UpstreamSession::StartRequest(std::size_t index) {
  const Request& request = requests_[index];
  Mirror& mirror = context_.mirror;
  Mirror::Callback done = [weak = weak_from_this(), index](const Response& response) {
    if (const std::shared_ptr<UpstreamSession> self = weak.lock()) {
      self->responses_[index] = response;
      self->ProcessRequests();
    }
  };
  if (!mirror.scope().ContainsKey(request.key)) {
    done(
        Response::FromError(CallError::kNotMirrored,
                            "the daemon has restarted, and no longer mirrors this key; nothing was "
                            "changed, so try again"));
  } else if (kind_ == CallKind::kValues) {
    mirror.Fetch(request.key, std::move(done));
  } else if (kind_ == CallKind::kTtls) {
    mirror.FetchTtl(request.key, std::move(done));
  } else {
    mirror.Write(request, std::move(done));
  }
}

void UpstreamSession::SendResponse(const Response& response) {
  const ResponseHeader header{
      response.number, static_cast<std::uint32_t>(response.bytes ? response.bytes->size() : 0),
      response.status, response.error};
  stream_.SendBytes({reinterpret_cast<const char*>(&header), sizeof header});
  if (response.bytes) stream_.SendBytes(response.bytes);
}

}  // namespace larder::upstream
