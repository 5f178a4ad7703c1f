"""Writes the completion of a program for bash, zsh and fish.

Each script first finds the subcommand being typed, as a path such as "larder config set", and then
offers what belongs to that path. The program's own options apply to every path.
"""

import re
from shlex import quote
from typing import Iterator

from help_text import Command, Option

# The subcommands whose arguments are settings.
SETTING_COMMANDS = ("larder config get", "larder config set")


class Grammar:
    def __init__(self, program: Command, settings: list[Option]):
        self.program = program
        self.name = program.name
        self._settings = settings

    def list_paths(self) -> list[str]:
        return [quote(command.name) for command in self.program.walk()]

    def get_options(self, command: Command) -> dict[str, Option]:
        return {name: option for option in self.program.options + command.options
                for name in option.names}

    def get_candidates(self, command: Command) -> dict[str, str]:
        """The subcommands or settings that may come next, with their descriptions."""
        if command.name in SETTING_COMMANDS:
            return {each.names[0].removeprefix("--"): each.help for each in self._settings}
        return {each.words[-1]: each.description for each in command.subcommands}

    def iter_value_options(self) -> Iterator[tuple[str, str, Option]]:
        """Yields a path, and a word in it that a value must follow."""
        for command in self.program.walk():
            for name, option in self.get_options(command).items():
                if option.placeholder:
                    yield command.name, name, option
            if command.name == SETTING_COMMANDS[1]:
                for setting in self._settings:
                    yield command.name, setting.names[0].removeprefix("--"), setting


def takes_file(command: Command) -> bool:
    return any(argument.names == ["FILE"] for argument in command.arguments)


def get_first_sentence(text: str) -> str:
    return re.split(r"\.(?: |$)", text)[0]


def format_value_cases(grammar: Grammar, files: str, choices: str) -> str:
    """The branches of a `case "$command $previous"`, in which `choices` formats a list of words."""
    actions: dict[str, list[str]] = {}
    for path, word, option in grammar.iter_value_options():
        action = files if option.takes_path else choices.format(" ".join(option.choices))
        actions.setdefault(action, []).append(quote(f"{path} {word}"))
    return "\n".join(f"    {'|'.join(patterns)})\n      {action}\n      return ;;"
                     for action, patterns in actions.items())


def generate_bash(grammar: Grammar) -> str:
    files = 'compopt -o default 2>/dev/null'
    values = format_value_cases(
        grammar, files, 'mapfile -t COMPREPLY < <(compgen -W "{}" -- "$current")')
    commands = "\n".join(
        f"    {quote(command.name)})\n"
        f"      options={quote(' '.join(grammar.get_options(command)))}\n"
        f"      words={quote(' '.join(grammar.get_candidates(command)))}"
        f"{'; ' + files if takes_file(command) else ''} ;;"
        for command in grammar.program.walk())
    return f"""\
_{grammar.name}() {{
  local command={grammar.name} current=$2 previous=$3 word options words
  # Bash splits --name=value into three words.
  [[ $previous != = ]] || previous=${{COMP_WORDS[COMP_CWORD - 2]}}
  for word in "${{COMP_WORDS[@]:1:COMP_CWORD-1}}"; do
    case "$command $word" in {'|'.join(grammar.list_paths())}) command+=" $word" ;; esac
  done
  case "$command $previous" in
{values}
  esac
  case $command in
{commands}
  esac
  [[ $current != -* ]] || words=$options
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}}
complete -F _{grammar.name} {grammar.name}
"""


def generate_zsh(grammar: Grammar) -> str:
    def format_words(words: dict[str, str]) -> str:
        return " ".join(quote(f"{word}:{get_first_sentence(text)}")
                        for word, text in words.items())

    def format_options(command: Command) -> str:
        options = grammar.get_options(command)
        return format_words({name: option.help for name, option in options.items()})

    commands = "\n".join(
        f"    {quote(command.name)})\n"
        f"      flags=({format_options(command)})\n"
        f"      names=({format_words(grammar.get_candidates(command))})"
        f"{'; _files' if takes_file(command) else ''} ;;"
        for command in grammar.program.walk())
    return f"""\
#compdef {grammar.name}
_{grammar.name}() {{
  local command={grammar.name} word flags names
  for word in "${{(@)words[2,CURRENT-1]}}"; do
    case "$command $word" in {'|'.join(grammar.list_paths())}) command+=" $word" ;; esac
  done
  case "$command $words[CURRENT-1]" in
{format_value_cases(grammar, "_files", "compadd -- {}")}
  esac
  case $command in
{commands}
  esac
  if [[ $PREFIX == -* ]]; then _describe option flags; else _describe name names; fi
}}
_{grammar.name} "$@"
"""


def generate_fish(grammar: Grammar) -> str:
    name, paths = grammar.name, " ".join(grammar.list_paths())
    lines = [f"""\
function __{name}_in
    set -l command {name}
    for word in (commandline -opc)[2..]
        contains -- "$command $word" {paths}; and set command "$command $word"
    end
    test $command = "$argv"
end
complete -c {name} -f"""]
    for command in grammar.program.walk():
        start = f"complete -c {name} -n '__{name}_in {command.name}'"
        if takes_file(command):
            lines.append(f"{start} -F")
        for word, text in grammar.get_candidates(command).items():
            lines.append(f"{start} -a {word} -d {quote(get_first_sentence(text))}")
        for flag, option in grammar.get_options(command).items():
            spelling = f"-l {flag[2:]}" if flag.startswith("--") else f"-s {flag[1:]}"
            if option.takes_path:
                spelling += " -r -F"
            elif option.placeholder:
                spelling += f" -x -a {quote(' '.join(option.choices))}"
            lines.append(f"{start} {spelling} -d {quote(get_first_sentence(option.help))}")
    return "\n".join(lines) + "\n"
