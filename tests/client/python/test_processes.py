"""Forks, spawns, threads and kills."""

import contextlib
import json
import multiprocessing
import pickle
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import TIMEOUT_SECONDS, wait_until

import larder

BLOCKED_LOADER_SCRIPT = """
    larder.Client().get_or_compute("k", lambda: input("loading\\n").encode(), time_limit=600)"""


def increment_counter(cache, increment_count):
    return [cache.incr("count") for _ in range(increment_count)]


def compute_concurrently(cache, process_count):
    def load():
        cache.incr("loads")
        wait_until(lambda: cache.get("arrived") == process_count)
        return "value"

    cache.incr("arrived")
    sys.exit(cache.get_or_compute("k", load) != "value")


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_client_can_be_passed_to_a_process_pool(cache, method):
    cache.set("count", b"0")
    with multiprocessing.get_context(method).Pool(2) as pool:
        results = pool.starmap_async(increment_counter, [(cache, 200)] * 4)
        counts = increment_counter(cache, 200) + sum(results.get(TIMEOUT_SECONDS), [])
    assert sorted(counts) == list(range(1, 1001))


def test_pickled_client_keeps_its_options(daemon):
    original = larder.Client(daemon.dir, serializer=json)
    original.set("k", [1])
    copy = pickle.loads(pickle.dumps(larder.Client(daemon.dir, serializer=json, read_only=True)))
    assert copy.get("k") == [1]
    with pytest.raises(larder.PermissionDenied):
        copy.delete("k")


def test_threads_share_a_client(cache):
    with ThreadPoolExecutor(8) as pool:
        counts = sum(pool.map(increment_counter, [cache] * 8, [500] * 8), [])
    assert sorted(counts) == list(range(1, 4001))


def test_concurrent_misses_in_64_processes_run_one_loader(daemon):
    cache = larder.Client(daemon.dir, serializer=json, timeout=TIMEOUT_SECONDS)
    fork_context = multiprocessing.get_context("fork")
    processes = [fork_context.Process(target=compute_concurrently, args=(cache, 64))
                 for _ in range(64)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * 64
    assert cache.get("loads") == 1
    assert daemon.get_stat("keyspace_misses") <= 64  # However often the waiters polled.


@pytest.mark.parametrize("termination", [signal.SIGKILL, signal.SIGINT])
def test_one_waiter_takes_over_from_a_loader_that_dies_or_raises(daemon, cache, termination):
    loader = daemon.python(BLOCKED_LOADER_SCRIPT)
    assert loader.read_line() == "loading"
    with ThreadPoolExecutor(4) as pool:
        waiters = [pool.submit(cache.get_or_compute, "k", lambda: b"%d" % cache.incr("loads"))
                   for _ in range(4)]
        assert cache.get_or_compute("other", lambda: b"free") == b"free"
        loader.send_signal(termination)
        assert [waiter.result(TIMEOUT_SECONDS) for waiter in waiters] == [b"1"] * 4


def test_loader_past_its_time_limit_is_replaced(daemon, cache):
    loader = daemon.python(BLOCKED_LOADER_SCRIPT.replace("600", "0.05"))
    assert loader.read_line() == "loading"
    assert cache.get_or_compute("k", lambda: b"second") == b"second"
    loader.send_newline()
    loader.finish()
    assert cache.get("k") == b"second"


def test_loader_exception_propagates_and_releases_the_lease(cache):
    with pytest.raises(ZeroDivisionError):
        cache.get_or_compute("k", lambda: 1 / 0, time_limit=600)
    with pytest.raises(TypeError, match="serializer"):
        cache.get_or_compute("k", lambda: "text", time_limit=600)
    assert cache.get_or_compute("k", lambda: b"v", ttl=100, jitter=0.5) == b"v"
    assert 40 < cache.ttl("k") <= 150


def test_stale_value_is_served_while_another_process_computes(daemon, cache):
    cache.get_or_compute("k", lambda: b"stale", ttl=0.01, grace=600)
    wait_until(lambda: "k" not in cache)
    loader = daemon.python(BLOCKED_LOADER_SCRIPT.replace("600", "600, ttl=600, grace=600"))
    assert loader.read_line() == "loading"
    assert cache.get_or_compute("k", lambda: b"mine", ttl=0.01, grace=600) == b"stale"


def test_value_computed_before_a_delete_is_not_stored(cache):
    def load():
        cache.delete("k")
        return b"old"

    assert cache.get_or_compute("k", load) == b"old"
    assert "k" not in cache


def test_reads_continue_after_a_daemon_kill_and_writes_resume_after_restart(daemon, cache):
    def connect_with_short_timeout():
        with contextlib.suppress(larder.Unavailable):
            return larder.Client(daemon.dir, timeout=0.05)

    short_timeout_client = wait_until(connect_with_short_timeout)
    cache.set("k", b"v")
    daemon.kill()
    assert cache.get("k") == short_timeout_client.get("k") == b"v"
    with pytest.raises(larder.Unavailable):
        short_timeout_client.delete("k")
    daemon.start()
    assert cache.delete("k")


def test_killed_writers_never_leave_a_torn_value(daemon, cache):
    for _ in range(3):
        cache.delete("k")
        writer = daemon.python("""
            cache = larder.Client()
            while True:
                for size in (1, 50, 200):
                    cache.set("k", bytes([size]) * size * 1000)""")
        wait_until(lambda: "k" in cache)
        for read_index in range(600):
            if read_index == 500:
                writer.kill()
            value = cache.get("k")
            assert value == value[:1] * value[0] * 1000
            time.sleep(0)
