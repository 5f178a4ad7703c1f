#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "proto/base/mapping.h"
#include "proto/segment/segment.h"

namespace larder {

// An earlier daemon's segment failed validation, so none of its contents can be trusted.
class CorruptSegmentError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The daemon's writable mapping of a segment, and a new file of access words to go with it. Both
// mappings extend past the layout as far as the process's limits allow, so that the layout can grow
// while every address stays valid.
class SegmentFile {
 public:
  // Opens the segment `name`, or creates it, with address space for `maxmemory`. It maps up to
  // `growth_limit` bytes, or with zero enough for any maxmemory that the host can hold. Throws
  // CorruptSegmentError, or std::runtime_error if the segment must not be discarded.
  static SegmentFile Open(const std::string& name, std::uint64_t maxmemory,
                          std::uint64_t growth_limit);
  // Throws std::runtime_error if Open would fail for lack of address space. It changes nothing.
  static void CheckAddressSpace(const std::string& name, std::uint64_t maxmemory);
  static void Discard(const std::string& name);
  // A segment with no name, for a store that serves no client. Its heap ends at `size`.
  static SegmentFile CreatePrivate(std::uint64_t size, std::uint64_t seed);
  // Takes over the segment in `file`, as Open does.
  static SegmentFile Adopt(UniqueFd file, std::uint64_t maxmemory = 0,
                           std::uint64_t growth_limit = 0);

  // Its layout changes under the store's lock. The other fields are constant.
  const SegmentView& view() const { return view_; }
  // The size of the daemon's mapping, which bounds every layout.
  std::uint64_t reserved_bytes() const { return segment_.size(); }
  // Extends the file for `layout`. Throws std::runtime_error, which names the exceeded limit.
  void Extend(SegmentLayout layout);
  // The index must be complete at its offset in `layout`.
  void PublishLayout(SegmentLayout layout);

  // See ComputeSegmentId.
  std::uint64_t id() const { return id_; }
  int fd() const { return file_.get(); }
  int read_only_fd() const { return read_only_file_.get(); }
  // A new read-only description of the file, or none with errno set.
  UniqueFd Reopen() const;
  int words_fd() const { return words_file_.get(); }

  // Both files, as the kernel counts them.
  std::uint64_t MeasureResidentBytes() const;

  // Unique, even across daemon restarts.
  std::uint64_t AllocateSerial() const {
    // Relaxed: only this process reads it, or its successor, and the store that publishes the
    // serial is a release, so it comes after this one.
    std::atomic<std::uint64_t>& last = view_.header().last_serial;
    const std::uint64_t serial = last.load(std::memory_order_relaxed) + 1;
    last.store(serial, std::memory_order_relaxed);
    return serial;
  }

 private:
  SegmentFile() = default;

  UniqueFd file_;
  UniqueFd read_only_file_;
  UniqueFd words_file_;
  Mapping segment_;
  Mapping words_;
  SegmentView view_;
  std::uint64_t id_ = 0;
};

// Random and never zero.
std::uint64_t GenerateIdentifier();

}  // namespace larder
