"""Real daemons and other processes for the tests. None outlives its test."""

import json
import os
import signal
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
BIN_DIRECTORY = Path(os.environ.get("LARDER_BIN_DIR", ROOT / "build" / "bin"))
TIMEOUT_SECONDS = 30


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, f"condition still false after {TIMEOUT_SECONDS} s"
        time.sleep(0.002)
    return result


class Process(subprocess.Popen):
    """A subprocess with piped stdin and stdout, which is killed when its parent exits."""

    def __init__(self, *command, **environment):
        # A shell's background job ignores SIGINT, and its children would too.
        launcher = ["setpriv", "--pdeathsig", "KILL", "env", "--default-signal"]
        super().__init__([*launcher, *command], text=True,
                         stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                         env={**os.environ, **environment})

    def read_line(self):
        return self.stdout.readline().rstrip("\n")

    def send_newline(self):
        print(file=self.stdin, flush=True)

    def finish(self):
        """Closes stdin, asserts exit status 0, and returns the remaining stdout."""
        self.stdin.close()
        output = self.stdout.read()
        assert self.wait() == 0, output
        return output.strip()

    def kill_and_wait(self):
        with self:
            self.kill()


class Daemon:
    def __init__(self, root, *flags):
        self.dir = root / "cache"
        self._notify_socket_path = str(root / "notify.sock")
        self._flags = flags or ("--maxmemory", "32mb", "--maxmemory-policy", "allkeys-lru")
        self._process = None
        self._children = []

    def start(self):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
            listener.bind(self._notify_socket_path)
            listener.settimeout(TIMEOUT_SECONDS)
            self._process = Process(BIN_DIRECTORY / "larderd", "--dir", self.dir, *self._flags,
                                    NOTIFY_SOCKET=self._notify_socket_path)
            while b"READY=1" not in listener.recv(4096):
                pass
        os.unlink(self._notify_socket_path)

    def kill(self):
        self._process.kill_and_wait()

    def pause(self):
        self._process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self._process.pid, os.WSTOPPED)

    def resume(self):
        self._process.send_signal(signal.SIGCONT)

    def run_command(self, *arguments):
        return subprocess.check_output([BIN_DIRECTORY / "larder", "--dir", self.dir, *arguments],
                                       text=True)

    def get_stat(self, name):
        return json.loads(self.run_command("stats", "--json"))[name]

    def spawn(self, *command, **environment):
        """Starts a program that finds this daemon through LARDER_DIR."""
        self._children.append(Process(*command, LARDER_DIR=str(self.dir), **environment))
        return self._children[-1]

    def python(self, source):
        return self.spawn(sys.executable, "-uc", "import larder\n" + textwrap.dedent(source))

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        for child in self._children:
            child.kill_and_wait()
        self.kill()
        self.run_command("destroy")
