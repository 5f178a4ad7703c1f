#pragma once

#include <array>
#include <cstdint>
#include <cstdio>
#include <stdexcept>
#include <string>
#include <string_view>

#include "proto/base/limits.h"
#include "proto/base/parsing.h"
#include "proto/base/unique_fd.h"
#include "proto/text/display.h"
#include "proto/text/format.h"

namespace larder::replay {

// Reads lines that end in LF, CRLF or CR, and strips byte-order marks.
class LineReader {
 public:
  LineReader(std::FILE* file, std::string name) : file_(file), name_(std::move(name)) {}

  // Returns false at end of file. Throws if the file cannot be read or is not text.
  bool ReadLine(std::string& line) {
    line.clear();
    int byte = ::getc_unlocked(file_);
    if (after_carriage_return_ && byte == '\n') byte = ::getc_unlocked(file_);
    ++line_number_;
    for (; byte != EOF && byte != '\n' && byte != '\r' && byte != 0;
         byte = ::getc_unlocked(file_)) {
      if (line.size() == max_line_bytes_) {
        ThrowParseError(
            line_number_,
            FormatText("it is over {} long; give one request a line, or --format monitor "
                       "for MONITOR output",
                       FormatSize(max_line_bytes_)));
      }
      line.push_back(static_cast<char>(byte));
    }
    after_carriage_return_ = byte == '\r';
    if (byte == EOF && std::ferror(file_) != 0) ThrowErrno("cannot read " + name_);
    if (line_number_ == 1) {
      for (const Signature& signature : kSignatures) {
        if (line.starts_with(signature.magic)) ThrowParseError(1, signature.error_message);
      }
    }
    if (byte == 0) ThrowParseError(line_number_, "it holds a NUL byte; a trace is text in UTF-8");
    // Concatenated files have byte-order marks on later lines too.
    if (line.starts_with(kByteOrderMark)) line.erase(0, kByteOrderMark.size());
    return byte != EOF || !line.empty();
  }

  // The 1-based number of the last line read.
  std::uint64_t line_number() const { return line_number_; }

  void set_max_line_bytes(std::size_t bytes) { max_line_bytes_ = bytes; }

  [[noreturn]] void ThrowParseError(std::uint64_t line, std::string_view message) const {
    throw std::runtime_error(FormatText("{}, line {}: {}", name_, line, message));
  }

 private:
  struct Signature {
    std::string_view magic;
    std::string_view error_message;
  };
  static constexpr std::string_view kUtf16Error = "this is UTF-16; save it as UTF-8";
  static constexpr std::array<Signature, 6> kSignatures = {
      {{"\xFF\xFE", kUtf16Error},
       {"\xFE\xFF", kUtf16Error},
       {"\x1F\x8B", "this is compressed; pipe it through zcat, and give - as the trace"},
       {"\xFD"
        "7zXZ",
        "this is compressed; pipe it through xzcat, and give - as the trace"},
       {"\x28\xB5\x2F\xFD", "this is compressed; pipe it through zstdcat, and give - as the trace"},
       {"PK\x03\x04", "this is an archive or a workbook; unpack it, or save it as CSV"}}};

  std::FILE* file_;
  std::string name_;
  std::size_t max_line_bytes_ = kMiB;
  std::uint64_t line_number_ = 0;
  bool after_carriage_return_ = false;
};

}  // namespace larder::replay
