"""Writes larder(1), larderd(8) and larder.conf(5) in roff."""

from help_text import Command, Option, list_settings

PAGES = {"larder": 1, "larder.conf": 5, "larderd": 8}

SERVICE = """\
larder.service serves /run/larder. larder@NAME.service serves /run/larder-NAME, and its first \
start creates a user, three groups and a config file of its own.
Entries outlive the daemon. To free their memory, stop it and run larder destroy.
"""
SYNTAX = """\
Each line is a setting's name and its value. A line that starts with # is a comment.
larder.service reads /etc/larder/larder.conf, and larder@NAME.service reads \
/etc/larder-NAME/larder.conf.
Test a file with larderd --check --config FILE, and apply it with systemctl reload.
"""


def escape(text: str) -> str:
    for plain, roff in (("\\", r"\e"), ("-", r"\-"), ("'", r"\(aq"), ("~", r"\(ti"),
                        ("`", r"\(ga"), ('"', r"\(dq")):
        text = text.replace(plain, roff)
    return r"\&" + text if text.startswith(".") else text


def format_paragraphs(text: str) -> list[str]:
    return [f".PP\n{escape(line)}" for line in text.splitlines() if line]


def format_item(name: str, option: Option) -> str:
    value = rf" \fI{escape(option.placeholder)}\fR" if option.placeholder else ""
    return f".TP\n\\fB{escape(name)}\\fR{value}\n{escape(option.help)}"


def format_items(options: list[Option]) -> list[str]:
    return [format_item(", ".join(option.names), option) for option in options]


def format_synopsis(command: Command) -> str:
    return rf"\fB{escape(command.name)}\fR {escape(command.usage)}"


def format_page(name: str, summary: str, version: str, body: list[str]) -> str:
    others = [f".BR {other} ({number})" for other, number in PAGES.items() if other != name]
    return "\n".join([
        f'.TH {name.upper()} {PAGES[name]} "" "Larder {version}"', ".nh", ".ad l",
        ".SH NAME", rf"{name} \- {summary}",
        *body,
        ".SH SEE ALSO", ",\n".join(others),
        ".PP", "The manual is in /usr/share/doc/larder.\n",
    ])


def format_program_sections(program: Command) -> list[str]:
    return [".SH SYNOPSIS", format_synopsis(program),
            ".SH DESCRIPTION", escape(program.description),
            *format_paragraphs(program.footer), ".SH OPTIONS", *format_items(program.options)]


def format_command_page(program: Command, version: str) -> str:
    body = [*format_program_sections(program), ".SH COMMANDS"]
    for command in list(program.walk())[1:]:
        own_options = [option for option in command.options if "--help" not in option.names]
        body += [f".SS {format_synopsis(command)}", escape(command.description),
                 *format_paragraphs("" if command.footer == program.footer else command.footer),
                 *format_items(command.arguments + own_options)]
    return format_page("larder", "read, write and operate a Larder cache", version, body)


def format_daemon_page(daemon: Command, version: str) -> str:
    body = [*format_program_sections(daemon), ".SH SERVICE", *format_paragraphs(SERVICE)]
    return format_page("larderd", "the daemon of a Larder cache", version, body)


def format_config_page(daemon: Command, version: str) -> str:
    body = [".SH DESCRIPTION", *format_paragraphs(SYNTAX), ".SH SETTINGS"]
    body += [format_item(setting.names[0].removeprefix("--"), setting)
             for setting in list_settings(daemon)]
    return format_page("larder.conf", "the settings of a Larder cache", version, body)
