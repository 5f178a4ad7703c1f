"""Installs the package under a real systemd, and tests service operations and failures."""

import contextlib
import json
import os
import shutil
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Iterator

from container import Container, ContainerUnavailableError, boot_container, wait_until

SKIP_EXIT_CODE = 77
INSTALL_COMMAND = "dpkg --install /shared/larder_*.deb"
CONFIG = "/etc/larder/larder.conf"
LIST_SEGMENT_OWNERS = "find /dev/shm -name 'larder-*' -printf '%u\\n' | sort"

container: Container


def run(script: str, expect_success: bool = True) -> str:
    return container.run(script, expect_success)


def get_property(name: str, unit: str = "larder") -> str:
    return run(f"systemctl show --value --property={name} {unit}")


def make_setpriv_prefix(group: str) -> str:
    """Returns a command prefix that runs it as an unprivileged member of `group`."""
    return f"setpriv --reuid=4242 --regid=4242 --groups={group} "


class LoadGenerator:
    def __init__(self, directory: str, group: str):
        self.process = container.spawn(
            f"echo $$; exec {make_setpriv_prefix(group)} /shared/service-load {directory}")
        self.pid = int(self.process.stdout.readline())
        assert self.process.stdout.readline() == "opening\n"

    def get_counts(self) -> dict[str, int]:
        self.process.stdin.write("\n")
        return json.loads(self.process.stdout.readline())

    def kill(self) -> None:
        run(f"kill -9 {self.pid}")

    def wait_for_increase(self, name: str) -> None:
        target = self.get_counts()[name] + 2
        wait_until(lambda: self.get_counts()[name] >= target, f"an increase of {name}")


class ServiceCase(unittest.TestCase):
    @contextlib.contextmanager
    def run_load(self, directory: str = "/run/larder", group: str = "larder-write",
                 start_script: str = "", kill_count: int = 0) -> Iterator[LoadGenerator]:
        """Runs a client throughout. Only a killed daemon may leave a write's outcome unknown."""
        load = LoadGenerator(directory, group)
        with load.process:
            if start_script:
                run(start_script)
            load.wait_for_increase("hits")
            yield load
            load.wait_for_increase("hits")
            load.wait_for_increase("writes")
            counts = load.get_counts()
        self.assertEqual((counts["misses"], counts["wrong"], counts["failed"]), (0, 0, 0), counts)
        self.assertLessEqual(counts["unknown"], kill_count, counts)

    def assert_requires_group(self, group: str, script: str) -> None:
        gid = run(f"getent group {group} | cut -d: -f3")
        self.assertRegex(run(script, expect_success=False), f"permission denied.* group {gid} ")

    def wait_for_new_daemon(self, pid: str) -> None:
        wait_until(lambda: get_property("MainPID") not in ("0", pid)
                   and get_property("ActiveState") == "active", "a new daemon")

    def override_unit(self, *lines: str) -> None:
        directory = "/run/systemd/system/larder.service.d"
        text = "\n".join(["[Service]", *lines])
        self.addCleanup(run,
                        f"rm -r {directory}; systemctl daemon-reload; systemctl restart larder")
        run(f"mkdir {directory}; echo '{text}' >{directory}/test.conf\n"
            "systemctl daemon-reload; systemctl restart larder")


class MainCacheTest(ServiceCase):
    def tearDown(self) -> None:
        run(f"cat /usr/share/larder/larder.conf >{CONFIG}\n"
            "systemctl reset-failed; systemctl reload-or-restart larder")

    def test_installing_starts_the_service_and_groups_control_access(self) -> None:
        self.assertEqual(run("systemctl is-enabled larder"), "enabled")
        self.assertEqual(run(f"ps -o user= {get_property('MainPID')}"), "larder")
        run(make_setpriv_prefix("larder-write") + "larder set greeting hello")
        self.assertEqual(run(make_setpriv_prefix("larder-read") + "larder get greeting"), "hello")
        self.assert_requires_group("larder-write",
                                   make_setpriv_prefix("larder-read") + "larder del greeting")
        self.assert_requires_group("larder-read",
                                   make_setpriv_prefix("nogroup") + "larder get greeting")
        run(make_setpriv_prefix("larder-admin") + "larder config set maxmemory-samples 9")
        run(make_setpriv_prefix("larder-admin") + "larder config save")
        self.assertIn("\nmaxmemory-samples 9", run(f"cat {CONFIG}"))

    def test_status_shows_keys_memory_and_hit_ratio(self) -> None:
        with self.run_load():
            container.wait_for_output("systemctl status larder", "hit ratio")
        self.assertRegex(get_property("StatusText"),
                         r"keys \d+, memory .+ of 256 MiB, hit ratio [\d.]+%")

    def test_the_sandbox_allows_the_optional_listeners_and_doctor_passes(self) -> None:
        self.addCleanup(run, "systemctl restart larder")
        run(f"printf 'metrics-port 9736\\nresp yes\\n' >>{CONFIG}; systemctl restart larder")
        self.assertIn("larder_maxmemory_bytes", run("curl --fail 127.0.0.1:9736/metrics"))
        command = "redis-cli -s /run/larder/resp.sock set a b"
        self.assertEqual(run(make_setpriv_prefix("larder-write") + command), "OK")
        run("larder doctor")

    def test_reload_applies_a_valid_file_and_fails_on_an_invalid_one(self) -> None:
        with self.run_load():
            pid = get_property("MainPID")
            run(f"printf 'maxmemory 48mb\\nwrite-group larder-write\\n' >{CONFIG}\n"
                "systemctl reload larder")
            container.wait_for_output("systemctl status larder", "of 48 MiB")
            run(f"sed -i s/48mb/64mb/ {CONFIG}; echo 'maxmemory-policy lru' >>{CONFIG}")
            run("systemctl reload larder", expect_success=False)
            container.wait_for_output("systemctl status --full larder",
                                      f"{CONFIG}:3: maxmemory-policy cannot be")
            self.assertEqual(json.loads(run("larder stats --json"))["maxmemory"], 48 << 20)
            self.assertEqual(get_property("MainPID"), pid)

    def test_an_invalid_file_fails_the_start_once_and_loses_no_entry(self) -> None:
        with self.run_load():
            run(f"echo 'maxmemory lots' >>{CONFIG}")
            run("systemctl restart larder", expect_success=False)
            self.assertEqual((get_property("ActiveState"), get_property("NRestarts")),
                             ("failed", "0"))
            run(f"sed -i '$d' {CONFIG}; systemctl start larder")

    def test_a_start_that_fails_on_the_state_of_the_host_is_retried(self) -> None:
        self.addCleanup(run, "groupdel late-group")
        with self.run_load():
            run(f"echo 'admin-group late-group' >>{CONFIG}")
            run("systemctl restart larder", expect_success=False)
            run("groupadd late-group")
            self.wait_for_new_daemon("0")
            self.assertGreaterEqual(int(get_property("NRestarts")), 1)

    def test_restarts_and_kills_cause_no_miss(self) -> None:
        # More than the five starts that systemd allows by default.
        with self.run_load(kill_count=4) as load:
            for _ in range(4):
                run("systemctl restart larder")
                load.wait_for_increase("writes")
                pid = get_property("MainPID")
                run(f"kill -9 {pid}")
                self.wait_for_new_daemon(pid)
                load.wait_for_increase("writes")

    def test_the_watchdog_replaces_a_daemon_with_one_stuck_thread(self) -> None:
        plan = "/dev/shm/plan"
        run(f"/shared/hang-plan nowhere >{plan}; chown larder {plan}")
        self.override_unit("WatchdogSec=4s", f"Environment=LARDER_FAULT_PLAN={plan}",
                           "BindReadOnlyPaths=/shared/larderd-with-faults:/usr/bin/larderd")
        # The thread that writes, and then the one that evicts, each holding the store's lock.
        for point, trigger in (("set.written", ""), ("expire.erased", "larder set k v --ttl 50ms")):
            with self.subTest(point), self.run_load(kill_count=1):
                pid, invocation = get_property("MainPID"), get_property("InvocationID")
                # A hang during a watchdog notification would also block the main thread, so
                # inject it just after a notification.
                last_ping = get_property("WatchdogTimestampMonotonic")
                wait_until(lambda: get_property("WatchdogTimestampMonotonic") != last_ping,
                           "a watchdog notification")
                run(f"/shared/hang-plan {point} 1<>{plan}; {trigger}")
                self.wait_for_new_daemon(pid)
                # The main thread was still running, and logged the hang.
                container.wait_for_output(f"journalctl _PID={pid}",
                                          "the cache has made no progress")
                container.wait_for_output(f"journalctl INVOCATION_ID={invocation}",
                                          "Failed with result 'watchdog'")

    def test_a_client_may_start_before_the_daemon_and_its_directory(self) -> None:
        run("systemctl stop larder; larder destroy; rm -r /run/larder")
        with self.run_load(start_script="systemctl start larder"):
            self.assertEqual(len(run("larder scan load:").split()), 1000)

    def test_a_mount_of_the_directory_stays_valid_across_restart_and_stop(self) -> None:
        run("mkdir /tmp/mounted; mount --bind -o ro /run/larder /tmp/mounted")
        self.addCleanup(run, "umount /tmp/mounted")
        # Like a container's, this client sees neither the original directory nor the segment's.
        new_client = ("unshare --mount --ipc --net --pid --fork sh -ec 'mount -t tmpfs none /run\n"
                      "mount -t tmpfs none /dev/shm; " + make_setpriv_prefix("larder-write")
                      + "larder --dir /tmp/mounted incr visits'")
        with self.run_load("/tmp/mounted") as load:
            self.assertEqual(run(new_client), "1")
            run("systemctl restart larder")
            self.assertEqual(run(new_client), "2")
            run("systemctl stop larder")
            load.wait_for_increase("hits")
            run("systemctl start larder")
            self.assertEqual(run(new_client), "3")


class TenantTest(ServiceCase):
    def test_each_tenant_has_its_own_user_settings_and_groups(self) -> None:
        self.addCleanup(run, "systemctl stop larder@shop larder@eu-web")
        run("mkdir /etc/larder-eu-web; cd /etc/larder-eu-web\n"
            "printf 'maxmemory 8mb\\nmaxmemory-policy allkeys-lfu' >larder.conf\n"
            "systemctl start larder@shop larder@eu-web")
        web = "larder --dir /run/larder-eu-web "
        shop = "larder --dir /run/larder-shop "
        self.assertEqual(run(web + "config get maxmemory-policy"), "allkeys-lfu")
        self.assertEqual(run(shop + "config get maxmemory-policy"), "allkeys-adaptive")
        run(web + "config set maxmemory 16mb; " + web + "config save")
        container.wait_for_output("systemctl status larder@eu-web", "of 16 MiB")

        run(make_setpriv_prefix("larder-shop-write") + shop + "set cart 3")
        for other in (web, "larder "):
            self.assertEqual(container.run_unchecked(other + "get cart").returncode, 1)
        for other_user in (make_setpriv_prefix("larder-admin"),
                           make_setpriv_prefix("larder-eu-web-admin"),
                           "runuser -u larder -- ", "runuser -u larder-eu-web -- "):
            self.assert_requires_group("larder-shop-read", other_user + shop + "get cart")
            run(other_user + "cat /etc/larder-shop/larder.conf", expect_success=False)

        with self.run_load("/run/larder-shop", "larder-shop-write"):
            run("systemctl reload larder@shop; systemctl restart larder@shop")

    def test_a_name_that_conflicts_or_is_too_long_is_rejected(self) -> None:
        self.addCleanup(run, "systemctl reset-failed")
        for name, remedy in (("write", "another word"), ("a" * 19, "up to 18")):
            run(f"systemctl start larder@{name}", expect_success=False)
            container.wait_for_output(f"journalctl --unit=larder-setup@{name}", remedy)
            run(f"getent passwd larder-{name}", expect_success=False)


class PackageTest(ServiceCase):
    def setUp(self) -> None:
        run("systemctl enable --now larder@blog")

    def test_a_program_builds_and_runs_with_the_library_packages(self) -> None:
        self.addCleanup(run, "dpkg --purge liblarder-dev liblarder-c1")
        run("dpkg --install /shared/liblarder*.deb\n"
            "gcc-12 /shared/greeting.c -o /tmp/greeting $(pkg-config --cflags --libs larder-c)")
        self.assertRegex(run("dpkg --remove liblarder-dev >/dev/null; /tmp/greeting"), "call 1$")

    def test_an_upgrade_restarts_every_cache_and_keeps_entries_and_settings(self) -> None:
        run(f"echo '# Mine' >>{CONFIG}")
        pids = {unit: get_property("MainPID", unit) for unit in ("larder", "larder@blog")}
        with self.run_load(), self.run_load("/run/larder-blog", "larder-blog-write"):
            run(INSTALL_COMMAND)
        for unit, pid in pids.items():
            self.assertNotIn(get_property("MainPID", unit), ("0", pid))
        self.assertEqual(run(f"tail -1 {CONFIG}"), "# Mine")

    def test_removing_keeps_the_segments_and_purging_frees_them(self) -> None:
        self.addCleanup(run, INSTALL_COMMAND)
        run("touch /dev/shm/larder-123; chown nobody /dev/shm/larder-123")
        self.addCleanup(run, "rm /dev/shm/larder-123")
        load = LoadGenerator("/run/larder", "larder-write")
        with load.process:
            load.wait_for_increase("hits")
            run("head --bytes=20M /dev/zero | larder set large")
            segments = run(LIST_SEGMENT_OWNERS)
            self.assertIn("larder\nlarder-blog", segments)
            run("dpkg --remove larder")
            run("pgrep larderd", expect_success=False)
            self.assertEqual(run(LIST_SEGMENT_OWNERS), segments)
            run(INSTALL_COMMAND)
            self.assertEqual(get_property("ActiveState", "larder@blog"), "active")
            self.assertEqual(load.get_counts()["misses"], 0)

            run("dpkg --purge larder")
            self.assertEqual(run(LIST_SEGMENT_OWNERS), "nobody")
            self.assertEqual(run("find /etc /run -maxdepth 4 -name 'larder*' "
                                 "-not -path '/run/systemd/*'"), "")
            load.wait_for_increase("misses")
            self.assertLess(int(run("df --output=used --block-size=1M /dev/shm | tail -1")), 10)
            load.kill()


def main() -> int:
    global container
    with tempfile.TemporaryDirectory() as shared:
        os.chmod(shared, 0o755)
        for name in ("service-load", "hang-plan", "larderd-with-faults"):
            shutil.copy(Path(os.environ["LARDER_PROGRAMS"], name), shared)
        for package in Path(os.environ["LARDER_PACKAGES"]).glob("*.deb"):
            shutil.copy(package, shared)
        shutil.copy(Path(__file__).parents[2] / "client/examples/greeting.c", shared)
        try:
            with boot_container(Path(shared)) as container:
                run(f"dpkg --purge larder; rm -rf /etc/larder*; {INSTALL_COMMAND}")
                return 0 if unittest.main(exit=False).result.wasSuccessful() else 1
        except ContainerUnavailableError as reason:
            print(f"SKIPPED: {reason}")
            return SKIP_EXIT_CODE


if __name__ == "__main__":
    sys.exit(main())
