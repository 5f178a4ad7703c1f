#include "client/cli/commands/commands.h"
#include "client/cli/control.h"

namespace larder::cli {
namespace {

using Settings = google::protobuf::RepeatedPtrField<v1::Setting>;

// Protobuf cannot carry a string that is not UTF-8.
std::string RequirePrintable(const std::string& argument) {
  if (IsPrintable(argument)) return argument;
  throw std::invalid_argument("the argument " + Escape(argument) +
                              " holds an unprintable character; type it again");
}

void PrintValues(const GlobalOptions& globals, const Settings& settings) {
  Record values;
  for (const v1::Setting& setting : settings) {
    values.push_back(Field::MakeBytes(setting.name(), setting.value()));
  }
  globals.output().PrintRecord(values);
}

void PrintDetails(const GlobalOptions& globals, const Settings& settings) {
  std::vector<Record> rows;
  for (const v1::Setting& setting : settings) {
    rows.push_back(
        {Field::MakeBytes("name", setting.name()), Field::MakeBytes("value", setting.value()),
         Field::MakeBytes("default", setting.default_value()),
         Field::MakeBoolean("live", setting.live()), Field::MakeBytes("help", setting.help())});
  }
  globals.output().PrintTable(rows);
}

ExitCode RunConfigGet(const GlobalOptions& globals, const std::vector<std::string>& names,
                      bool details) {
  v1::GetConfigRequest request;
  for (const std::string& name : names) request.add_names(RequirePrintable(name));
  const v1::GetConfigResponse response =
      ControlClient(globals).Call(&ControlStub::GetConfig, request);
  if (details) {
    PrintDetails(globals, response.settings());
  } else if (names.size() == 1 && response.settings_size() == 1 && !globals.json) {
    const std::string& value = response.settings(0).value();
    Print((IsOutputTerminal() ? Escape(value) : value) + "\n");
  } else {
    PrintValues(globals, response.settings());
  }
  return ExitCode::kSuccess;
}

ExitCode RunConfigSet(const GlobalOptions& globals, const std::vector<std::string>& arguments) {
  if (arguments.size() % 2 != 0) {
    throw std::invalid_argument("no value follows " + Escape(arguments.back()) +
                                "; write `larder config set NAME VALUE [NAME VALUE]...`");
  }
  v1::SetConfigRequest request;
  for (std::size_t i = 0; i < arguments.size(); i += 2) {
    // The request's map would keep only the last value, so the daemon cannot detect this.
    if (!request.mutable_settings()
             ->insert({RequirePrintable(arguments[i]), RequirePrintable(arguments[i + 1])})
             .second) {
      throw std::invalid_argument(Escape(arguments[i]) + " is given twice; keep one value");
    }
  }
  PrintValues(globals, ControlClient(globals).Call(&ControlStub::SetConfig, request).settings());
  return ExitCode::kSuccess;
}

ExitCode RunConfigSave(const GlobalOptions& globals) {
  const std::string path = ControlClient(globals).Call(&ControlStub::SaveConfig).path();
  globals.output().PrintResult("Saved " + Escape(path), {Field::MakeBytes("path", path)});
  return ExitCode::kSuccess;
}

}  // namespace

void AddConfig(Command& program, const GlobalOptions& globals) {
  Command config =
      program.AddSubcommand("config", "Read, change or save settings", kOperationGroup);
  auto& arguments = program.CreateVariable<std::vector<std::string>>();
  auto& details = program.CreateVariable<bool>();
  config.AddSubcommand("get", "Print settings")
      .AddOptionalArgumentList("NAME", arguments, "The settings to print (default: all)")
      .AddFlag("-l,--long", details, "Also print defaults and descriptions")
      .SetAction([&] { return RunConfigGet(globals, arguments, details); });
  config.AddSubcommand("set", "Change settings of the running daemon, all or none")
      .AddArgumentList("NAME_AND_VALUE", arguments,
                       "For example: maxmemory 2gb maxmemory-policy allkeys-lfu")
      .SetAction([&] { return RunConfigSet(globals, arguments); });
  config.AddSubcommand("save", "Write the running settings to the daemon's config file")
      .SetAction([&] { return RunConfigSave(globals); });
}

}  // namespace larder::cli
