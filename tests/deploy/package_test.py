"""Examines the Debian packages, and the man pages and completions in them."""

import os
import re
import subprocess
import tempfile
import unittest
from pathlib import Path

PACKAGES = {path.name.split("_")[0]: path
            for path in Path(os.environ["LARDER_PACKAGES"]).glob("*.deb")}

# Each prints the shell's completions for $LINE, one per line.
COMPLETERS = {
    "bash": '''source usr/share/bash-completion/completions/${LINE%% *}
               read -ra COMP_WORDS <<<"$LINE"
               [[ $LINE != *' ' ]] || COMP_WORDS+=('')
               COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
               "_${LINE%% *}" "${LINE%% *}" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
               printf '%s\\n' "${COMPREPLY[@]}"''',
    "zsh": '''words=("${(@s: :)LINE}"); CURRENT=$#words; PREFIX=$words[-1]
              compadd() { print -l -- ${(M)@:#$PREFIX*} }
              _describe() { compadd ${${(P)2}%%:*} }
              source usr/share/zsh/vendor-completions/_$words[1]''',
    "fish": '''set PATH $PWD/usr/bin $PATH
               for file in usr/share/fish/vendor_completions.d/*; source $file; end
               complete --do-complete $LINE | cut -f1''',
}


def run_command(*command: object, **environment: str) -> str:
    result = subprocess.run([str(argument) for argument in command], text=True, cwd=root,
                            env=os.environ | {"HOME": root} | environment,
                            stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert result.returncode == 0, f"{command} exited with {result.returncode}:\n{result.stdout}"
    return result.stdout


def render_man_page(page: str) -> str:
    return run_command("man", "--warnings", "--local-file",
                       f"usr/share/man/man{page[-1]}/{page}.gz", MANWIDTH="1000")


class PackageTest(unittest.TestCase):
    def test_lintian_finds_no_error(self) -> None:
        run_command("lintian", "--fail-on=error", *PACKAGES.values())

    def test_only_the_daemon_depends_on_the_large_libraries(self) -> None:
        depends = {name: run_command("dpkg-deb", "--field", path, "Depends")
                   for name, path in PACKAGES.items()}
        self.assertRegex(depends["larder"], "libgrpc.*libjemalloc")
        self.assertIn("liblarder-c1 (=", depends["liblarder-dev"])
        self.assertNotRegex(depends["liblarder-c1"] + depends["liblarder-dev"],
                            "grpc|protobuf|jemalloc")

    def test_the_c_library_uses_the_system_runtime_and_no_newer_symbol_than_debians(self) -> None:
        run_command("dpkg-deb", "--extract", PACKAGES["liblarder-c1"], "c")
        (library,) = Path(root).glob("c/usr/**/liblarder-c.so.1")
        headers = run_command("objdump", "--private-headers", library)
        self.assertRegex(headers, r"NEEDED +libstdc\+\+")
        self.assertNotRegex(headers, r"RUNPATH|RPATH|GCC_1[3-9]\.")
        self.assertLessEqual(max(map(int, re.findall(r"GLIBCXX_3\.4\.(\d+)", headers))), 30)
        self.assertLessEqual(max(map(int, re.findall(r"CXXABI_1\.3\.(\d+)", headers))), 13)

    def test_the_alerts_and_the_dashboard_are_shipped(self) -> None:
        self.assertEqual(run_command("ls", "usr/share/larder/monitoring"),
                         "alerts.yml\ndashboard.json\n")

    def test_the_command_page_has_every_command_and_option(self) -> None:
        page = render_man_page("larder.1")
        pending = [["larder"]]
        for command in pending:
            text = run_command(f"usr/bin/{command[0]}", *command[1:], "--help")
            self.assertIn(re.search("Usage: (.*)", text)[1], page)
            for option in re.findall(r"^  (?:-\w,)?(--[\w-]+)", text, re.MULTILINE):
                self.assertIn(option, page)
            pending += [[*command, name]
                        for name in re.findall(r"^  ([a-z]\S*)", text, re.MULTILINE)]
        self.assertIn(["larder", "config", "set"], pending)
        self.assertIn("Store a value", page)

    def test_the_daemon_pages_have_every_setting(self) -> None:
        error_message = subprocess.run([f"{root}/usr/bin/larderd", "--unknown=1"], text=True,
                                       capture_output=True).stderr
        settings = error_message.split("use one of ")[1].strip().split(", ")
        self.assertIn("maxmemory", settings)
        daemon, config = render_man_page("larderd.8"), render_man_page("larder.conf.5")
        for setting in settings:
            self.assertIn(f"--{setting} ", daemon)
            self.assertRegex(config, f"\n +{setting} [A-Za-z]")
        self.assertIn("together. 0 means half of the smallest host memory limit.", config)

    def test_each_shell_completes_commands_options_settings_and_values(self) -> None:
        cases = {
            "larder pers": {"persist"},
            "larder --dir /run/x config s": {"set", "save"},
            "larder set key --if": {"--if-absent", "--if-present"},
            "larder get key --if": set(),
            "larder config get lfu-": {"lfu-log-factor", "lfu-decay-time"},
            "larderd --maxmemory-p": {"--maxmemory-policy"},
            "larderd --loglevel no": {"notice", "nothing"},
        }
        for shell, script in COMPLETERS.items():
            for line, expected in cases.items():
                with self.subTest(shell=shell, line=line):
                    completions = run_command(shell, "-c", script, LINE=line).split()
                    self.assertEqual(set(completions), expected)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root:
        run_command("dpkg-deb", "--extract", PACKAGES["larder"], root)
        unittest.main()
