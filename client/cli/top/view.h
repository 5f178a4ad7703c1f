#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "client/cli/top/monitor.h"

namespace larder::cli {

struct ScreenSize {
  int rows;
  int columns;
};

struct Line {
  enum class Style : std::uint8_t { kPlain, kBold, kReverse };

  std::string text;  // Printable, and exactly as wide as the screen in the current locale.
  Style style = Style::kPlain;
};

// Returns at most `size.rows` lines. The least important content is omitted first.
std::vector<Line> RenderScreen(const Monitor& monitor, const std::filesystem::path& dir,
                               ScreenSize size);

}  // namespace larder::cli
