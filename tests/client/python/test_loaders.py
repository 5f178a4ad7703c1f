"""Loaders that fail, that are re-entrant, or whose values cannot be stored."""

import asyncio
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import TIMEOUT_SECONDS

import larder
from larder.django import LarderCache

CALLER_COUNT = 12


@pytest.fixture
def cache(daemon):
    return larder.Client(daemon.dir, timeout=TIMEOUT_SECONDS, serializer=pickle)


@pytest.mark.parametrize("failure", ["exception", "oversize value"])
def test_failing_loaders_run_concurrently_after_two_failures(cache, failure):
    running_threads, concurrency_levels = set(), []
    oversize_value = bytes(33 << 20)

    def load():
        running_threads.add(threading.get_ident())
        concurrency_levels.append(len(running_threads))
        time.sleep(0.15)
        running_threads.remove(threading.get_ident())
        if failure == "exception":
            raise LookupError
        return oversize_value

    def get_value():
        return len(cache.get_or_compute("key", load))

    with ThreadPoolExecutor(CALLER_COUNT) as executor:
        calls = [executor.submit(get_value) for _ in range(CALLER_COUNT)]
    for call in calls:
        if failure == "exception":
            assert isinstance(call.exception(), LookupError)
        else:
            assert call.result() == len(oversize_value)
    assert concurrency_levels[1] == 1 and max(concurrency_levels) > 1


def test_reentrant_loader_gets_the_inner_value(daemon, cache):
    second_client = larder.Client(daemon.dir, serializer=pickle)

    def load_outer():
        return [client.get_or_compute(key, lambda: "inner")
                for client in (cache, second_client) for key in ("key", b"key")]

    assert cache.get_or_compute("key", load_outer, time_limit=600) == ["inner"] * 4
    assert cache.get("key") == ["inner"] * 4


def test_reentrant_async_loader_gets_the_inner_value_in_tasks_and_threads(cache):
    async def load_outer():
        return [await cache.aget_or_compute("key", lambda: 1),
                await asyncio.create_task(cache.aget_or_compute("key", lambda: 2)),
                await asyncio.to_thread(cache.get_or_compute, "key", lambda: 3)]

    assert asyncio.run(cache.aget_or_compute("key", load_outer, time_limit=600)) == [1, 2, 3]


def test_blocking_call_does_not_wait_for_a_loader_in_its_own_loop(cache):
    async def run_both():
        started, released = asyncio.Event(), asyncio.Event()

        async def load():
            started.set()
            await released.wait()
            return "async"

        task = asyncio.create_task(cache.aget_or_compute("key", load, time_limit=600))
        await started.wait()
        value = cache.get_or_compute("key", lambda: "blocking")
        released.set()
        return value, await task

    assert asyncio.run(run_both()) == ("blocking", "async")


def test_reentrant_django_default_gets_the_inner_value(daemon):
    backend = LarderCache(str(daemon.dir), {})
    assert backend.get_or_set("key", lambda: backend.get_or_set("key", lambda: "inner")) == "inner"
    assert daemon.get_stat("leases_taken_over") == 0
