"""The example application, with its client opened before gunicorn forks the workers."""

import http.client
import os
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import ROOT, TIMEOUT_SECONDS, wait_until


def fetch_page(address, path):
    connection = http.client.HTTPConnection("localhost")
    with socket.socket(socket.AF_UNIX) as connection.sock:
        connection.sock.settimeout(TIMEOUT_SECONDS)
        connection.sock.connect(str(address))
        connection.request("GET", path)
        lines = connection.getresponse().read().decode().splitlines()
    return dict(line.split(": ") for line in lines)


@pytest.mark.parametrize("worker_class", ["sync", "gthread", "gevent"])
def test_preloaded_workers_share_the_cache_and_survive_a_kill(daemon, root, worker_class):
    address = root / "http.sock"
    # A worker that is still starting misses SIGQUIT, and is killed only at the graceful timeout.
    server = daemon.spawn(sys.executable, "-m", "gunicorn", "--preload", "--workers=3",
                          "--graceful-timeout=1",
                          f"--worker-class={worker_class}", f"--bind=unix:{address}",
                          f"--chdir={ROOT}/client/examples", "gunicorn_app:app")
    try:
        wait_until(address.exists)
        wait_until(lambda: socket.socket(socket.AF_UNIX).connect_ex(str(address)) == 0)
        with ThreadPoolExecutor(6) as pool:
            pages = list(pool.map(fetch_page, [address] * 30, ["/news"] * 30))
        assert sorted(int(page["visits"]) for page in pages) == list(range(1, 31))
        assert len({page["rendered by"] for page in pages}) == 1

        os.kill(int(pages[0]["rendered by"]), signal.SIGKILL)
        wait_until(lambda: not os.path.exists(f"/proc/{pages[0]['rendered by']}"))
        page = fetch_page(address, "/news")
        assert page["visits"] == "31"
        assert page["served by"] != page["rendered by"] == pages[0]["rendered by"]
    finally:
        server.send_signal(signal.SIGQUIT)
        server.wait()
