// Writes to spdlog's default logger. Calling spdlog directly would instantiate its copy of fmt's
// formatters in each source file.
#pragma once

#include <cstdint>
#include <format>
#include <string_view>

namespace larder {

// The values of the loglevel setting.
enum class LogLevel : std::uint8_t { kDebug, kVerbose, kNotice, kWarning, kNothing };
enum class LogSeverity { kDebug, kInfo, kWarning, kError };

// Points the logger at standard error. Lines carry a syslog priority if that is the journal, and
// otherwise the time and the level, in colour on a terminal.
void StartLogging();
void SetLogLevel(LogLevel level);

// Formats only if `severity` is enabled.
void WriteLog(LogSeverity severity, std::string_view format, std::format_args arguments);

template <typename... Arguments>
void LogDebug(std::format_string<Arguments...> format, Arguments&&... arguments) {
  WriteLog(LogSeverity::kDebug, format.get(), std::make_format_args(arguments...));
}

template <typename... Arguments>
void LogInfo(std::format_string<Arguments...> format, Arguments&&... arguments) {
  WriteLog(LogSeverity::kInfo, format.get(), std::make_format_args(arguments...));
}

template <typename... Arguments>
void LogWarning(std::format_string<Arguments...> format, Arguments&&... arguments) {
  WriteLog(LogSeverity::kWarning, format.get(), std::make_format_args(arguments...));
}

template <typename... Arguments>
void LogError(std::format_string<Arguments...> format, Arguments&&... arguments) {
  WriteLog(LogSeverity::kError, format.get(), std::make_format_args(arguments...));
}

}  // namespace larder
