#include "client/cli/command.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <stdexcept>
#include <utility>

#include "proto/text/format.h"

namespace larder::cli {
namespace {

// CLI11 treats "++" as the end of a subcommand, so it is escaped with a NUL, which argv cannot
// hold.
constexpr std::string_view kTerminator = "++";
constexpr std::string_view kEscapedTerminator("++\0", 3);

CLI::Option* RegisterOption(CLI::App& app, const std::string& names,
                            const Command::ValueParser& parse, const std::string& help) {
  const auto parse_all = [names, parse](const CLI::results_t& texts) {
    try {
      for (const std::string& text : texts) {
        parse(text == kEscapedTerminator ? std::string(kTerminator) : text);
      }
    } catch (const std::invalid_argument& error) {
      throw std::invalid_argument(names + ": " + error.what());
    }
    return true;
  };
  return app.add_option(names, CLI::callback_t(parse_all), help);
}

// CLI11's vector options split the key "[a,b]" in two. An option with an unlimited expected count
// and the TakeAll policy does not.
CLI::Option* RegisterListOption(CLI::App& app, const std::string& name,
                                std::vector<std::string>& values, const std::string& help) {
  constexpr int kUnlimited = CLI::detail::expected_max_vector_size;
  const auto append = [&values](const std::string& text) { values.push_back(text); };
  return RegisterOption(app, name, append, help)
      ->expected(kUnlimited, kUnlimited)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
}

const CLI::App* FindInnermostSubcommand(const CLI::App* app) {
  const std::vector<CLI::App*> subcommands = app->get_subcommands();
  return subcommands.empty() ? app : FindInnermostSubcommand(subcommands.front());
}

std::string GetFullName(const CLI::App& app) {
  const CLI::App* parent = app.get_parent();
  return parent == nullptr ? app.get_name() : GetFullName(*parent) + " " + app.get_name();
}

[[noreturn]] void ThrowUsageError(const CLI::App& root, const std::string& message) {
  throw std::invalid_argument(
      FormatText("{}; see `{} --help`", message, GetFullName(*FindInnermostSubcommand(&root))));
}

[[noreturn]] void ThrowUnexpectedArgument(const CLI::App& root) {
  std::vector<std::string> extras = root.remaining(true);
  std::erase(extras, "--");
  const std::string& first = extras.at(0);
  if (first.starts_with('-')) {
    ThrowUsageError(root, "unknown option " + first + " (put -- before a key or value like that)");
  }
  const bool expects_command = !FindInnermostSubcommand(&root)->get_subcommands({}).empty();
  ThrowUsageError(root, (expects_command ? "unknown command " : "unexpected argument ") + first);
}

}  // namespace

Command::Command(const std::string& name, const std::string& description)
    : program_(std::make_shared<Program>()), app_(&CreateVariable<CLI::App>()) {
  // Subcommands inherit these, so the program's options may also follow a subcommand.
  app_->name(name)->description(description)->fallthrough()->require_subcommand(0, 1);
  app_->get_formatter()->column_width(26);
  app_->get_formatter()->label("SUBCOMMAND", "COMMAND");
  app_->get_formatter()->label("Positionals", "Arguments");
}

Command::Command(std::shared_ptr<Program> program, CLI::App* app)
    : program_(std::move(program)), app_(app) {}

Command Command::AddSubcommand(const std::string& name, const std::string& description,
                               const std::string& group) {
  return {program_, app_->add_subcommand(name, description)->group(group)};
}

Command& Command::AddArgument(const std::string& name, std::string& value,
                              const std::string& help) {
  RegisterOption(*app_, name, ParseInto(value), help)->required();
  return *this;
}

Command& Command::AddOptionalArgument(const std::string& name, std::optional<std::string>& value,
                                      const std::string& help) {
  RegisterOption(*app_, name, ParseInto(value), help);
  return *this;
}

Command& Command::AddArgumentList(const std::string& name, std::vector<std::string>& values,
                                  const std::string& help) {
  RegisterListOption(*app_, name, values, help)->required();
  return *this;
}

Command& Command::AddOptionalArgumentList(const std::string& name, std::vector<std::string>& values,
                                          const std::string& help) {
  RegisterListOption(*app_, name, values, help);
  return *this;
}

Command& Command::AddPassthroughArguments(std::vector<std::string>& arguments) {
  app_->set_help_flag();
  app_->fallthrough(false)->prefix_command()->parse_complete_callback(
      [app = app_, &arguments] { arguments = app->remaining(); });
  return *this;
}

Command& Command::AddFlag(const std::string& names, bool& value, const std::string& help) {
  app_->add_flag_callback(names, [&value] { value = true; }, help);
  return *this;
}

Command& Command::AddOption(const std::string& names, const std::string& placeholder,
                            const ValueParser& parse, const std::string& help) {
  // A global option may override the one in a shell alias. Any other repetition, such as a second
  // --prefix, would silently discard a value.
  const bool may_repeat = app_->get_parent() == nullptr;
  const auto parse_once = [parse, may_repeat,
                           &was_parsed = CreateVariable<bool>()](const std::string& text) {
    if (std::exchange(was_parsed, true) && !may_repeat) {
      throw std::invalid_argument("given twice; keep one value");
    }
    parse(text);
  };
  RegisterOption(*app_, names, parse_once, help)->type_name(placeholder)->take_all();
  return *this;
}

Command& Command::AddConflict(const std::string& first, const std::string& second) {
  app_->get_option(first)->excludes(app_->get_option(second));
  return *this;
}

Command& Command::AddDependency(const std::string& option, const std::string& dependency) {
  app_->get_option(option)->needs(app_->get_option(dependency));
  return *this;
}

Command& Command::SetVersion(const std::string& text) {
  app_->set_version_flag("--version", text);
  return *this;
}

Command& Command::SetFooter(const std::string& text) {
  app_->footer(text);
  return *this;
}

void Command::SetAction(const std::function<ExitCode()>& action) {
  app_->callback([program = program_.get(), action] { program->selected_action = action; });
}

ExitCode Command::Run(std::vector<std::string> arguments) {
  std::ranges::replace(arguments, kTerminator, kEscapedTerminator);
  std::ranges::reverse(arguments);  // CLI11 expects reverse order.
  try {
    app_->parse(std::move(arguments));
  } catch (const CLI::Success& help_or_version) {
    app_->exit(help_or_version);
    return ExitCode::kSuccess;
  } catch (const CLI::ParseError& error) {
    // A mistyped option also leaves an argument missing, but the option is the cause.
    if (app_->remaining_size(true) > 0) ThrowUnexpectedArgument(*app_);
    ThrowUsageError(*app_, error.what());
  }
  if (!program_->selected_action) ThrowUsageError(*app_, "a command is needed");
  return program_->selected_action();
}

}  // namespace larder::cli
