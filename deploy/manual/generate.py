"""Generates the man pages and shell completions from the help of larder and larderd."""

import argparse
import subprocess
from pathlib import Path

import completion
import man_pages
from help_text import list_settings, read_command


def generate_files(bin_directory: Path) -> dict[str, str]:
    """Returns the text of each file, by its path under share/."""
    output = subprocess.check_output([bin_directory / "larderd", "--version"], text=True)
    version = output.split()[1]
    command = read_command(bin_directory, ["larder"])
    daemon = read_command(bin_directory, ["larderd"])
    files = {
        "man/man1/larder.1": man_pages.format_command_page(command, version),
        "man/man5/larder.conf.5": man_pages.format_config_page(daemon, version),
        "man/man8/larderd.8": man_pages.format_daemon_page(daemon, version),
    }
    for program in (command, daemon):
        grammar = completion.Grammar(program, list_settings(daemon))
        files[f"bash-completion/completions/{program.name}"] = completion.generate_bash(grammar)
        files[f"zsh/vendor-completions/_{program.name}"] = completion.generate_zsh(grammar)
        files[f"fish/vendor_completions.d/{program.name}.fish"] = completion.generate_fish(grammar)
    return files


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bin_directory", type=Path, help="the directory of both programs")
    parser.add_argument("share", type=Path, help="where to write, such as /usr/local/share")
    arguments = parser.parse_args()
    for name, text in generate_files(arguments.bin_directory.resolve()).items():
        path = arguments.share / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
