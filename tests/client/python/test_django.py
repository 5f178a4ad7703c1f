import asyncio
import math
import multiprocessing
import warnings
from decimal import Decimal

import pytest
from django.core.cache.backends.base import BaseCache, CacheKeyWarning, InvalidCacheBackendError
from django.core.cache.backends.locmem import LocMemCache
from django.utils.asyncio import async_unsafe
from support import TIMEOUT_SECONDS, wait_until

import larder
from larder.django import LarderCache

VALUES = [0, -7, 2**63, True, None, 1.5, "12", b"12", b"", {"a": [Decimal(1)]}]
# Calls whose results, and whose effects on later calls, Django's own backend defines.
BACKEND_CALLS = [
    *(step for value in VALUES for step in [("set", "v", value), ("get", "v", "default")]),
    ("get", "absent"), ("get", "absent", 5), ("has_key", "v"), ("has_key", "absent"),
    ("add", "a", 1), ("add", "a", 2), ("get", "a"), ("add", "a", 3, 0), ("get", "a"),
    ("add", "zero", 1, 0), ("get", "zero"), ("set", "a", 1, -1), ("has_key", "a"),
    ("set", "t", 1), ("touch", "t"), ("touch", "t", None), ("touch", "t", 0), ("touch", "t"),
    ("incr", "n"), ("decr", "n"), ("set", "n", 2**63 - 2), ("incr", "n"), ("incr", "n"),
    ("decr", "n", 2**63), ("incr", "n", 0.5), ("incr", "n"), ("set", "n", "text"), ("incr", "n"),
    ("set_many", {"x": 1, 7: None}), ("get_many", ["x", 7, "absent"]), ("set_many", {"x": 2}, 0),
    ("get_many", ["x", 7]), ("delete_many", [7, "absent"]), ("get_many", []), ("has_key", 7),
    ("get_or_set", "g", None), ("get_or_set", "g", 1), ("get_or_set", "h", list),
    ("get_or_set", "h", dict), ("get_or_set", "i", list, 0), ("has_key", "i"),
    ("incr_version", "h"), ("get", "h"), ("get", "h", None, 2), ("decr_version", "h", 1, 2),
    ("incr_version", "absent"), ("close",), ("delete", "h"), ("delete", "h"), ("clear",),
    ("has_key", "v"),
]


@pytest.fixture
def make_backend(daemon):
    defaults = {"OPTIONS": {"timeout": TIMEOUT_SECONDS}}
    return lambda **params: LarderCache(str(daemon.dir), defaults | params)


def get_result_repr(call, *arguments):
    try:
        return repr(call(*arguments))
    except (TypeError, ValueError) as error:
        return repr(error)


@pytest.mark.parametrize("style", ["sync", "async"])
def test_results_match_locmem_backend(make_backend, style):
    larder_backend, reference = make_backend(), LocMemCache(style, {})

    def call(name, *arguments):
        if style == "sync":
            return getattr(larder_backend, name)(*arguments)
        return asyncio.run(getattr(larder_backend, "a" + name)(*arguments))

    for name, *arguments in BACKEND_CALLS:
        expected = get_result_repr(getattr(reference, name), *arguments)
        assert get_result_repr(call, name, *arguments) == expected, (name, arguments)


def test_timeouts_set_the_ttl(make_backend):
    cache = make_backend(TIMEOUT=100)

    def get_ttl():
        return cache.client.ttl("django:::1:k")

    cache.set("k", 1.5)
    assert 50 < get_ttl() <= 100
    cache.touch("k", 1000)
    cache.incr("k")
    assert 500 < get_ttl() <= 1000
    cache.touch("k", None)
    assert get_ttl() == math.inf
    cache.set("k", 1, 0.001)
    wait_until(lambda: "k" not in cache)


def test_clear_removes_only_its_own_prefix(make_backend, cache):
    backends = [make_backend(KEY_PREFIX=prefix) for prefix in ("", "a", "a:1", "ab")]
    backends.append(
        make_backend(KEY_PREFIX="z", KEY_FUNCTION=lambda key, prefix, version: key + prefix))
    cache.set("a:1:k", b"not Django's")
    for other_backend in backends:
        other_backend.set("k", 1, version=3)
    while backends:
        cleared = backends.pop(0)
        cleared.clear()
        assert not cleared.has_key("k", version=3)  # noqa: W601
        assert all(other_backend.get("k", version=3) == 1 for other_backend in backends)
    assert cache.scan() == [b"a:1:k"]


def test_key_warnings_match_base_cache(make_backend):
    def get_key_warnings(cache, key):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            cache.validate_key(key)
        return [str(warning.message) for warning in caught]

    larder_backend, reference = make_backend(), BaseCache({})
    for key in ["k" * 250, "k" * 251, *map(chr, range(300))]:
        assert get_key_warnings(larder_backend, key) == get_key_warnings(reference, key)
    with pytest.warns(CacheKeyWarning):
        larder_backend.get("a space")


def test_set_many_returns_failed_keys_and_deletes_their_old_values(make_backend):
    cache = make_backend()
    cache.set("huge", "old")
    assert cache.set_many({"small": 1, "huge": bytes(40 << 20)}) == ["huge"]
    assert cache.get_many(["small", "huge"]) == {"small": 1}


def test_backends_share_a_client_that_close_leaves_open(make_backend):
    first, second = make_backend(), make_backend(KEY_PREFIX="other")
    first.close()
    assert first.client is second.client and not first.client.closed


def test_options_are_validated_and_passed_to_the_client(root):
    with pytest.raises(InvalidCacheBackendError, match="max_entries"):
        LarderCache(str(root), {"OPTIONS": {"MAX_ENTRIES": 5}})
    default_backend = LarderCache(str(root), {"OPTIONS": {"timeout": 0.01}})
    daemon_optional_backend = LarderCache(
        str(root), {"OPTIONS": {"TIMEOUT": 0.01, "DAEMON_OPTIONAL": True}})
    assert daemon_optional_backend.get("k") is None
    assert daemon_optional_backend.get_or_set("k", list) == []
    assert daemon_optional_backend.get_or_set("k", 5) == 5
    for call in (default_backend.get, daemon_optional_backend.delete):
        with pytest.raises(larder.Unavailable):
            call("k")


def test_async_methods_store_a_value_whose_pickling_needs_the_database(make_backend):
    class LazyQuery:
        @async_unsafe
        def __reduce__(self):
            return list, (["row"],)

    cache = make_backend()
    asyncio.run(cache.aset("a", LazyQuery()))
    assert cache.get("a") == asyncio.run(cache.aget_or_set("b", LazyQuery)) == ["row"]


def run_worker(cache):
    cache.get_or_set("once", lambda: cache.incr("loads"))
    for _ in range(100):
        cache.incr("float")
        asyncio.run(cache.aincr("int"))


def test_increments_and_get_or_set_are_atomic_across_processes(make_backend):
    cache = make_backend()
    cache.set_many({"int": 0, "float": 0.5, "loads": 0})
    fork = multiprocessing.get_context("fork")
    workers = [fork.Process(target=run_worker, args=(cache,), daemon=True) for _ in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(TIMEOUT_SECONDS)
    assert cache.get_many(["int", "float", "loads"]) == {"int": 400, "float": 400.5, "loads": 1}


def test_async_methods_do_not_block_the_loop_while_the_daemon_is_paused(make_backend, daemon):
    cache = make_backend(OPTIONS={"timeout": 600})

    async def run_while_paused(call):
        daemon.pause()
        task = asyncio.create_task(call)
        await asyncio.sleep(0.03)
        assert not task.done()
        daemon.resume()
        return await task

    assert asyncio.run(run_while_paused(cache.aget_or_set("n", int))) == 0
    assert asyncio.run(run_while_paused(cache.aincr("n"))) == 1
    asyncio.run(run_while_paused(cache.aclear()))
    assert cache.get("n") is None
