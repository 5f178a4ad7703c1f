#include "daemon/log/log.h"

#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <utility>

#include "proto/text/format.h"

namespace larder {
namespace {

class SyslogPriorityFormatter final : public spdlog::custom_flag_formatter {
 public:
  void format(const spdlog::details::log_msg& message, const std::tm& /*time*/,
              spdlog::memory_buf_t& line) override {
    // In the order of spdlog's levels.
    constexpr std::array<std::string_view, 6> kPrefixes = {SD_DEBUG,   SD_DEBUG, SD_INFO,
                                                           SD_WARNING, SD_ERR,   SD_CRIT};
    line.append(kPrefixes.at(message.level));
  }

  std::unique_ptr<custom_flag_formatter> clone() const override {
    return std::make_unique<SyslogPriorityFormatter>();
  }
};

// JOURNAL_STREAM is inherited even if stderr is redirected, so its device and inode must match.
bool IsStderrJournal() {
  const char* journal = std::getenv("JOURNAL_STREAM");
  struct stat stream{};
  return journal != nullptr && ::fstat(STDERR_FILENO, &stream) == 0 &&
         journal == FormatText("{}:{}", stream.st_dev, stream.st_ino);
}

}  // namespace

void StartLogging() {
  auto formatter = std::make_unique<spdlog::pattern_formatter>();
  formatter->add_flag<SyslogPriorityFormatter>('*').set_pattern(
      IsStderrJournal() ? "%*%v" : "%Y-%m-%d %H:%M:%S.%e %^%l%$: %v");
  spdlog::set_default_logger(spdlog::stderr_color_mt("larderd"));
  spdlog::set_formatter(std::move(formatter));
}

void SetLogLevel(LogLevel level) {
  // In the order of LogLevel.
  constexpr std::array kLevels = {spdlog::level::trace, spdlog::level::debug, spdlog::level::info,
                                  spdlog::level::warn, spdlog::level::off};
  spdlog::set_level(kLevels.at(static_cast<std::size_t>(level)));
}

void WriteLog(LogSeverity severity, std::string_view format, std::format_args arguments) {
  // In the order of LogSeverity.
  constexpr std::array kLevels = {spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                                  spdlog::level::err};
  const spdlog::level::level_enum level = kLevels.at(std::to_underlying(severity));
  if (spdlog::should_log(level)) spdlog::log(level, FormatArguments(format, arguments));
}

}  // namespace larder
