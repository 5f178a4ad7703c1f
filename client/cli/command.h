// Declares subcommands and their arguments. Only command.cc includes CLI11, which takes longer to
// compile than all the subcommands together.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace CLI {  // NOLINT(readability-identifier-naming): CLI11's own name.
class App;
}

namespace larder::cli {

// Errors are exceptions: the program prints their message and exits with kError.
enum class ExitCode : std::uint8_t { kSuccess = 0, kMiss = 1, kError = 2 };

// Variables passed by reference are set before the action runs. Get them from CreateVariable.
class Command {
 public:
  // Receives an argument's exact bytes. Throws std::invalid_argument to reject it.
  using ValueParser = std::function<void(const std::string&)>;

  Command(const std::string& name, const std::string& description);

  Command AddSubcommand(const std::string& name, const std::string& description,
                        const std::string& group = "Commands");

  // Returns a new T that lives as long as the program's commands.
  template <typename T>
  T& CreateVariable() {
    auto variable = std::make_shared<T>();
    program_->variables.push_back(variable);
    return *variable;
  }

  Command& AddArgument(const std::string& name, std::string& value, const std::string& help);
  Command& AddOptionalArgument(const std::string& name, std::optional<std::string>& value,
                               const std::string& help);
  // Collects all remaining positional arguments.
  Command& AddArgumentList(const std::string& name, std::vector<std::string>& values,
                           const std::string& help);
  Command& AddOptionalArgumentList(const std::string& name, std::vector<std::string>& values,
                                   const std::string& help);
  // Collects every argument after this subcommand, including options and --help.
  Command& AddPassthroughArguments(std::vector<std::string>& arguments);
  // `names` has the form "-y,--yes".
  Command& AddFlag(const std::string& names, bool& value, const std::string& help);
  Command& AddOption(const std::string& names, const std::string& placeholder,
                     const ValueParser& parse, const std::string& help);
  // Both options must already have been added.
  Command& AddConflict(const std::string& first, const std::string& second);
  Command& AddDependency(const std::string& option, const std::string& dependency);
  Command& SetVersion(const std::string& text);
  Command& SetFooter(const std::string& text);
  void SetAction(const std::function<ExitCode()>& action);

  // Runs the selected subcommand's action, or prints the help. Throws on invalid `arguments`.
  ExitCode Run(std::vector<std::string> arguments);

 private:
  struct Program {
    std::vector<std::shared_ptr<void>> variables;
    std::function<ExitCode()> selected_action;
  };

  Command(std::shared_ptr<Program> program, CLI::App* app);

  std::shared_ptr<Program> program_;
  CLI::App* app_;
};

// Returns a ValueParser that assigns the result of `parse` to `variable`.
template <typename Variable, typename Parse = std::identity>
Command::ValueParser ParseInto(Variable& variable, Parse parse = {}) {
  return [&variable, parse](const std::string& text) { variable = parse(text); };
}

}  // namespace larder::cli
