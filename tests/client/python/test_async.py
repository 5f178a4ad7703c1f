"""Timeouts, cancellation and fairness of the async methods."""

import asyncio
import multiprocessing
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import TIMEOUT_SECONDS

import larder
from larder.django import LarderCache

# Many times the number of threads that a client uses.
CALL_COUNT = 1600


@pytest.fixture(params=["client", "django"])
def open_cache(request, daemon):
    def open_with_timeout(timeout):
        if request.param == "client":
            return larder.Client(daemon.dir, timeout=timeout)
        backend = LarderCache(str(daemon.dir), {"OPTIONS": {"timeout": timeout}})
        backend.get("connect")
        return backend

    return open_with_timeout


@pytest.mark.parametrize("method, arguments", [
    ("aset", ("key", b"value")), ("aset_many", ({"key": b"value"},))])
def test_queued_calls_share_one_timeout(daemon, open_cache, method, arguments):
    cache = open_cache(0.5)

    async def run_calls():
        calls = [asyncio.create_task(getattr(cache, method)(*arguments)) for _ in range(CALL_COUNT)]
        await asyncio.wait([calls[0]])
        # If each call had a full timeout once it left the queue, most would be pending after this.
        await asyncio.wait(calls, timeout=10)
        daemon.resume()
        return await asyncio.gather(*calls, return_exceptions=True)

    daemon.pause()
    assert {type(result) for result in asyncio.run(run_calls())} == {larder.Unavailable}
    assert cache.get("key") is None


def test_stalled_writes_block_neither_the_default_executor_nor_reads(daemon, open_cache):
    cache = open_cache(600)
    cache.set("present", b"value")

    async def run_calls():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        writes = asyncio.gather(*(cache.aset(f"key:{index}", b"") for index in range(100)))
        await asyncio.sleep(0.02)
        read = cache.aget if isinstance(cache, LarderCache) else cache.aget_or_compute
        assert await asyncio.wait_for(asyncio.to_thread(int), TIMEOUT_SECONDS) == 0
        assert await asyncio.wait_for(read("present", bytes), TIMEOUT_SECONDS) == b"value"
        daemon.resume()
        await writes

    daemon.pause()
    asyncio.run(run_calls())
    assert len(cache.get_many(f"key:{index}" for index in range(100))) == 100


def test_cancelled_writes_are_never_applied(daemon, open_cache):
    cache = open_cache(600)

    async def cancel_writes():
        writes = [asyncio.create_task(cache.aset("key", b"cancelled")) for _ in range(50)]
        await asyncio.sleep(0.05)
        for write in writes:
            write.cancel()
        await asyncio.wait(writes)
        daemon.resume()
        assert all(write.cancelled() for write in writes)
        assert await cache.aadd("key", b"later")

    daemon.pause()
    asyncio.run(cancel_writes())
    assert cache.get("key") == b"later"


def test_loop_of_calls_that_never_wait_yields_to_other_tasks(root, cache):
    cache.set("key", b"value")
    backend = LarderCache(cache.dir, {})
    backend.set("key", 1)
    disconnected_client = larder.Client(root / "absent", daemon_optional=True)

    async def write_and_fail():
        with pytest.raises(larder.Unavailable):
            await disconnected_client.adelete("key")

    async def call_until_other_task_runs(call):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        for _ in range(3):
            other_task = asyncio.create_task(asyncio.sleep(0))
            while not other_task.done():
                assert time.monotonic() < deadline
                await call()

    for call in (lambda: cache.aget_or_compute("key", bytes), lambda: backend.aget("key"),
                 write_and_fail):
        asyncio.run(call_until_other_task_runs(call))


def test_forked_child_starts_its_own_threads(cache):
    def write_batch(key):
        asyncio.run(cache.aset_many({key: b""}))

    write_batch("parent")
    child = multiprocessing.get_context("fork").Process(
        target=write_batch, args=("child",), daemon=True)
    child.start()
    child.join(TIMEOUT_SECONDS)
    assert child.exitcode == 0 and "child" in cache


def test_cancellation_at_any_await_releases_the_lease(cache):
    async def cancel_after(iteration_count):
        await asyncio.sleep(0.002)  # The next call is then due to yield.
        task = asyncio.create_task(
            cache.aget_or_compute("key", asyncio.Event().wait, time_limit=600))
        for _ in range(iteration_count):
            await asyncio.sleep(0)
        task.cancel()
        with pytest.raises(asyncio.CancelledError) as cancellation:
            await task
        assert await asyncio.wait_for(cache.aget_or_compute("key", bytes), TIMEOUT_SECONDS) == b""
        assert cancellation.value.__traceback__ and await cache.adelete("key")

    for iteration_count in range(4):
        asyncio.run(cancel_after(iteration_count))
