// The dump format, which docs/dump.md describes: a FileHeader, blocks of whole entries, and an
// empty block. Each header's checksum is seeded with the previous one, so that a missing, repeated
// or foreign block is detected.
#pragma once

#include <array>
#include <bit>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "proto/base/hash.h"
#include "proto/base/limits.h"

namespace larder::cli::dump {

static_assert(std::endian::native == std::endian::little);

// A text-mode transfer changes the high byte, the line endings or the NUL.
inline constexpr std::string_view kMagic("\x89LARDER\r\n\x1a\n\0", 12);
inline constexpr std::uint32_t kVersion = 1;

struct FileHeader {
  std::array<char, kMagic.size()> magic;  // Every version keeps this header.
  std::uint32_t version;
  std::int64_t time_ms;
  std::uint64_t expected_entries;  // An estimate, for showing progress and sizing the index.
  std::uint64_t checksum;
};
static_assert(sizeof(FileHeader) == 40);

// `checksum` validates `payload_bytes` before the payload is read.
struct BlockHeader {
  std::uint64_t payload_bytes;
  std::int64_t time_ms;  // The reference time for the payload's TTLs and idle times.
  std::uint64_t payload_checksum;
  std::uint64_t checksum;
};
static_assert(sizeof(BlockHeader) == 32);

enum class HistoryKind : std::uint16_t { kNone, kIdleMs, kFrequency };

// Followed by the key and the value.
struct [[gnu::packed]] EntryRecord {
  std::int64_t ttl_ms;  // Zero for none.
  std::uint32_t value_bytes;
  std::uint16_t key_bytes;
  HistoryKind history_kind;
  std::uint32_t history;

  std::size_t total_bytes() const { return sizeof *this + key_bytes + std::size_t{value_bytes}; }
};
static_assert(sizeof(EntryRecord) == 20);

// Fits the largest entry appended to a block of the usual size.
inline constexpr std::uint64_t kMaxBlockBytes = kMaxValueBytes + 32 * kMiB;

template <typename Struct>
std::string_view AsBytes(const Struct& fields) {
  return {reinterpret_cast<const char*>(&fields), sizeof fields};
}

template <typename Struct>
Struct ReadStruct(const char* bytes) {
  Struct fields;
  std::memcpy(&fields, bytes, sizeof fields);
  return fields;
}

template <typename Header>
std::uint64_t ComputeChecksum(const Header& header, std::uint64_t previous) {
  return HashBytes(AsBytes(header).substr(0, offsetof(Header, checksum)), previous);
}

// A dump uses Unix time, which stays valid across a reboot.
inline std::int64_t GetWallClockMs() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::floor<std::chrono::milliseconds>(now).count();
}

}  // namespace larder::cli::dump
