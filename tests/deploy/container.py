"""A real systemd, as PID 1 of namespaces and a cgroup of its own."""

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Callable, Iterator

TIMEOUT_SECONDS = 30
ENVIRONMENT = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "LC_ALL": "C.UTF-8"}


class ContainerUnavailableError(Exception):
    """This machine cannot host a container."""


def wait_until(condition: Callable[[], object], description: str) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise AssertionError(f"timed out waiting for {description}")
        time.sleep(0.02)


class Container:
    def __init__(self, init_pid: int):
        self._nsenter = ["nsenter", f"--target={init_pid}", "--mount", "--pid", "--net", "--ipc",
                         "--uts", "bash", "-ec"]

    def spawn(self, script: str) -> subprocess.Popen[str]:
        return subprocess.Popen([*self._nsenter, script], env=ENVIRONMENT, text=True, bufsize=1,
                                stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def run_unchecked(self, script: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run([*self._nsenter, script], env=ENVIRONMENT, text=True,
                              timeout=4 * TIMEOUT_SECONDS, stdin=subprocess.DEVNULL,
                              stdout=subprocess.PIPE, stderr=subprocess.STDOUT)

    def run(self, script: str, expect_success: bool = True) -> str:
        result = self.run_unchecked(script)
        if (result.returncode == 0) != expect_success:
            journal = self.run_unchecked("journalctl --lines=30").stdout
            raise AssertionError(
                f"{script} exited with {result.returncode}:\n{result.stdout}\n{journal}")
        return result.stdout.strip()

    def wait_for_output(self, script: str, text: str) -> None:
        wait_until(lambda: text in self.run_unchecked(script).stdout, f"{text!r} from {script}")


def check_namespaces(directory: str) -> None:
    probe = subprocess.run(
        ["unshare", "--mount", "--pid", "--cgroup", "--net", "--fork", "sh", "-ec",
         'mount -t tmpfs scratch "$0"; cd "$0"; mkdir upper work root\n'
         "mount -t overlay -o lowerdir=/,upperdir=upper,workdir=work copy root\n"
         "ls root/lib/systemd/systemd root/var/lib/dpkg/status", directory],
        capture_output=True, text=True)
    if probe.returncode != 0:
        raise ContainerUnavailableError(
            f"needs root, namespaces and overlayfs ({probe.stderr.strip()})")


@contextlib.contextmanager
def create_cgroup() -> Iterator[Path]:
    mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    try:
        mount_point = next(mount[1] for mount in mounts if mount[2] == "cgroup2")
        own_cgroup = Path("/proc/self/cgroup").read_text().split("0::")[-1].strip()
        cgroup = Path(tempfile.mkdtemp(prefix="larder-test-", dir=mount_point + own_cgroup))
    except (StopIteration, OSError) as error:
        raise ContainerUnavailableError(
            f"needs a writable cgroup2 file system ({error!r})") from error
    try:
        cgroup.chmod(0o755)
        yield cgroup
    finally:
        wait_until(lambda: "populated 0" in (cgroup / "cgroup.events").read_text(),
                   "an empty cgroup")
        for directory, _, _ in os.walk(cgroup, topdown=False):
            os.rmdir(directory)


@contextlib.contextmanager
def boot_container(shared: Path) -> Iterator[Container]:
    """The container is killed when the block or this process exits."""
    with tempfile.TemporaryDirectory() as directory:
        check_namespaces(directory)
        with create_cgroup() as cgroup, subprocess.Popen(
            ["setpriv", "--pdeathsig=KILL", Path(__file__).with_name("boot-container"), directory,
             shared],
            env=ENVIRONMENT, stdin=subprocess.DEVNULL,
            preexec_fn=lambda: (cgroup / "cgroup.procs").write_text("0"),
        ) as unshare:
            try:
                # Once systemd has moved itself to init.scope, its root is the overlay.
                scope = cgroup / "init.scope/cgroup.procs"
                wait_until(lambda: scope.exists() and scope.read_text(), "systemd to start")
                container = Container(find_init_pid(scope))
                container.wait_for_output("systemctl is-system-running", "running")
                yield container
            finally:
                unshare.send_signal(signal.SIGKILL)


def find_init_pid(scope: Path) -> int:
    """Returns the host PID of the container's PID 1."""
    for pid in scope.read_text().split():
        with contextlib.suppress(OSError):
            if f"\t{pid}\t1\n" in Path(f"/proc/{pid}/status").read_text():
                return int(pid)
    raise AssertionError("systemd has exited")
