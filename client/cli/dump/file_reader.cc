#include "client/cli/dump/file_reader.h"

#include <fcntl.h>

#include <algorithm>
#include <stdexcept>

#include "client/cli/dump/file_owner.h"
#include "client/cli/text.h"
#include "proto/text/format.h"

namespace larder::cli::dump {
namespace {

constexpr std::size_t kReadChunkBytes = kMiB;

bool IsWellFormed(const EntryRecord& record) {
  return record.ttl_ms >= 0 && record.value_bytes <= kMaxValueBytes &&
         record.history_kind <= HistoryKind::kFrequency &&
         (record.history_kind != HistoryKind::kFrequency || record.history <= UINT8_MAX);
}

// `start` is the beginning of a file that does not match kMagic.
std::string_view DescribeInvalidMagic(std::string_view start) {
  const auto has_magic = [&](std::string_view magic) { return start.starts_with(magic); };
  if (has_magic("\x1f\x8b") || has_magic("\x28\xb5\x2f\xfd") || has_magic("\xfd\x37zXZ") ||
      has_magic("BZh") || has_magic("PK\x03\x04")) {
    return "is compressed; unpack it, as in `gzip -dc FILE | larder load -`";
  }
  if (has_magic("REDIS"))
    return "is a Redis snapshot, not a Larder dump; load it into Redis instead";
  if (start.contains("LARDER")) {
    return "is damaged at its start, as by a transfer or an editor that took it for text; copy it "
           "again as binary";
  }
  return "is not a Larder dump; name a file that `larder dump` wrote";
}

int OpenInput(const std::string& name) {
  if (name == "-") return ::dup(STDIN_FILENO);
  RequireTrustedOwner(name);
  return ::open(name.c_str(), O_RDONLY | O_CLOEXEC);
}

}  // namespace

FileReader::FileReader(const std::string& name)
    : name_(name == "-" ? "the input" : Escape(name)), file_(OpenInput(name)) {
  if (!file_) ThrowErrno("cannot read " + name_);
  if (::isatty(file_.get()) == 1) {
    throw std::runtime_error("a dump cannot be typed; name a file, or pipe one in");
  }
  ReadHeader();
}

void FileReader::ReadHeader() {
  const std::string_view start = AsBytes(header_).substr(0, ReadUpTo(&header_, sizeof header_));
  if (!kMagic.starts_with(start.substr(0, kMagic.size()))) {
    throw std::runtime_error(FormatText("{} {}", name_, DescribeInvalidMagic(start)));
  }
  if (start.size() < sizeof header_) ThrowTruncated();
  previous_checksum_ = ComputeChecksum(header_, 0);
  if (header_.checksum != previous_checksum_)
    ThrowCorrupted("the file's header does not match its checksum");
  if (header_.version != kVersion) {
    throw std::runtime_error(
        FormatText("{} is a dump of version {}, and this program reads version {}; upgrade Larder",
                   name_, header_.version, kVersion));
  }
}

std::uint64_t FileReader::ReadBlock(Block& block) {
  block_start_ = position_;
  BlockHeader header{};
  ReadExactly(&header, sizeof header);
  previous_checksum_ = ComputeChecksum(header, previous_checksum_);
  if (header.checksum != previous_checksum_)
    ThrowCorrupted("a block's header does not match its checksum");
  if (header.payload_bytes > kMaxBlockBytes || header.time_ms < 0) {
    ThrowCorrupted("a block's size or time is invalid");
  }
  block.time_ms = header.time_ms;
  block.Truncate(0);
  while (block.size() < header.payload_bytes) {
    const std::size_t chunk_size = std::min(header.payload_bytes - block.size(), kReadChunkBytes);
    ReadExactly(block.Extend(chunk_size), chunk_size);
  }
  if (HashBytes(block.payload(), 0) != header.payload_checksum) {
    ThrowCorrupted("a block does not match its checksum");
  }
  if (block.size() == 0) {
    block_start_ = position_;
    if (char extra = 0; ReadUpTo(&extra, 1) != 0)
      ThrowCorrupted("more data follows the dump's end");
  }
  return CountEntries(block.payload());
}

std::uint64_t FileReader::CountEntries(std::string_view payload) const {
  std::uint64_t count = 0;
  for (; !payload.empty(); ++count) {
    if (payload.size() < sizeof(EntryRecord)) ThrowCorrupted("an entry overruns its block");
    const auto record = ReadStruct<EntryRecord>(&payload.front());
    if (record.total_bytes() > payload.size()) ThrowCorrupted("an entry overruns its block");
    if (!IsWellFormed(record)) ThrowCorrupted("an entry's size, TTL or history is invalid");
    payload.remove_prefix(record.total_bytes());
  }
  return count;
}

std::size_t FileReader::ReadUpTo(void* buffer, std::size_t size) {
  std::size_t filled = 0;
  while (filled < size) {
    const ssize_t read_size =
        ::read(file_.get(), static_cast<char*>(buffer) + filled, size - filled);
    if (read_size < 0) ThrowErrno("cannot read " + name_);
    if (read_size == 0) break;
    filled += read_size;
  }
  position_ += filled;
  return filled;
}

void FileReader::ReadExactly(void* buffer, std::size_t size) {
  if (ReadUpTo(buffer, size) < size) ThrowTruncated();
}

void FileReader::ThrowCorrupted(std::string_view cause) const {
  throw std::runtime_error(
      FormatText("{} is damaged from byte {}: {}; copy it again, or make a new dump", name_,
                 block_start_, cause));
}

void FileReader::ThrowTruncated() const {
  throw std::runtime_error(
      FormatText("{} is truncated: it ends after {} bytes; copy it again, or make a new dump",
                 name_, position_));
}

}  // namespace larder::cli::dump
