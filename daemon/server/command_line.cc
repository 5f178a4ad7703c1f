#include "daemon/server/command_line.h"

#include "daemon/config/error.h"
#include "daemon/config/flags.h"
#include "daemon/log/log.h"
#include "proto/text/format.h"

namespace larder {
namespace {

constexpr std::size_t kHelpColumn = 32;
constexpr std::size_t kHelpWidth = 100 - kHelpColumn;

std::string WrapHelpText(std::string text) {
  for (std::size_t start = 0; text.size() - start > kHelpWidth; ++start) {
    start = text.rfind(' ', start + kHelpWidth);
    text[start] = '\n';
  }
  return text;
}

std::string FormatSettingHelp(const Setting& setting) {
  std::string help = FormatText("{} Use {}.", setting.help, setting.format.choices);
  if (!setting.GetDefaultValue().empty())
    help += FormatText(" Default: {}.", setting.GetDefaultValue());
  return WrapHelpText(help);
}

[[noreturn]] void RejectExtraArgument(std::string_view argument) {
  // For an unknown name, this throws the error that lists the settings.
  if (argument.starts_with("--"))
    GetSetting(argument.substr(2, argument.find('=') - 2), kCommandLine);
  throw ConfigError(kCommandLine,
                    FormatText("unexpected {}; write --config FILE or --SETTING VALUE, "
                               "and see --help",
                               QuoteExcerpt(argument)));
}

}  // namespace

std::optional<CommandLine> ParseCommandLine(int argc, const char* const* argv) {
  CommandLine command;
  CLI::App app("Larder's cache daemon. It runs in the foreground; SIGHUP reloads, SIGTERM stops.",
               "larderd");
  app.get_formatter()->column_width(kHelpColumn);
  app.allow_extras();
  app.set_version_flag("--version", "larderd " LARDER_VERSION, "Print the version and exit");
  std::string file;
  const CLI::Option* config =
      app.add_option("--config", file, "Read settings from this file")->type_name("FILE");
  app.add_flag("--check", command.check_only, "Test the settings on this host and exit");
  for (const Setting& setting : GetAllSettings()) {
    AddSettingFlag(app, std::string(setting.name), FormatSettingHelp(setting),
                   command.sources.flags)
        ->take_all()
        ->type_name(setting.format.placeholder)
        ->group("Settings (these override the file)");
  }
  if (!ParseFlags(app, argc, argv)) return std::nullopt;
  if (const auto extras = app.remaining(); !extras.empty()) RejectExtraArgument(extras.front());
  if (*config && file.empty()) throw ConfigError(kCommandLine, "--config is empty; name a file");
  command.sources.file = file;
  for (const std::string& warning : DescribeOverrides(command.sources.flags))
    LogWarning("{}", warning);
  return command;
}

}  // namespace larder
