"""Reads the commands and options of a program from the help that CLI11 prints for it."""

import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Iterator


@dataclass
class Option:
    """An option, or an argument if its name has no dash."""

    names: list[str]
    placeholder: str
    help: str
    heading: str

    @property
    def choices(self) -> list[str]:
        listed = re.search(r"Use one of ([\w-]+(?:, [\w-]+)+)", self.help)
        return listed[1].split(", ") if listed else []

    @property
    def takes_path(self) -> bool:
        return self.placeholder in ("DIR", "FILE", "PATH")


@dataclass
class Command:
    words: list[str]  # Such as ["larder", "config", "set"].
    description: str = ""
    usage: str = ""  # What follows the words.
    footer: str = ""
    arguments: list[Option] = field(default_factory=list)
    options: list[Option] = field(default_factory=list)
    subcommands: list["Command"] = field(default_factory=list)

    @property
    def name(self) -> str:
        return " ".join(self.words)

    def walk(self) -> Iterator["Command"]:
        yield self
        for subcommand in self.subcommands:
            yield from subcommand.walk()


def split_rows(section: str) -> Iterator[tuple[str, str]]:
    """Yields the two columns of each row. The second may wrap, or start on the next line."""
    for row in re.findall(r"^  (\S.*(?:\n   .*)*)", section, re.MULTILINE):
        label, *text = re.split(r"\s{2,}", row.strip())
        yield label, " ".join(text)


def parse_option(label: str, text: str, heading: str) -> Option:
    label, *relations = re.split(r" (?=Needs:|Excludes:)", label)
    names, *words = [word for word in label.split() if word not in ("...", "REQUIRED")]
    for relation in relations:
        text = f"{text.rstrip('.')}. {relation.replace(':', '', 1)}."
    return Option(names.split(","), " ".join(words), text, heading)


def read_command(bin_directory: Path, words: list[str]) -> Command:
    text = subprocess.check_output([bin_directory / words[0], *words[1:], "--help"], text=True)
    command = Command(words)
    head, *sections = re.split(r"\n{2,}", text.strip())
    description, usage = head.split(f"\nUsage: {command.name}")
    command.description, command.usage = " ".join(description.split()), usage.strip()
    for section in sections:
        heading = re.match(r"(.+):\n  \S", section)
        if not heading:
            command.footer += section + "\n"
            continue
        for label, help_text in split_rows(section):
            if label.startswith("-"):
                command.options.append(parse_option(label, help_text, heading[1]))
            elif heading[1] == "Arguments":
                command.arguments.append(parse_option(label, help_text, heading[1]))
            else:
                command.subcommands.append(read_command(bin_directory, [*words, label]))
    return command


def list_settings(daemon: Command) -> list[Option]:
    return [option for option in daemon.options if option.heading.startswith("Settings")]
