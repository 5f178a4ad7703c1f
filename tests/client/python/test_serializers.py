"""Counters, and stored values that the serializer cannot decode."""

import asyncio
import json
import pickle
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import TIMEOUT_SECONDS, wait_until

import larder
from larder.django import LarderCache


class CompressedPickle:
    @staticmethod
    def dumps(value):
        return zlib.compress(pickle.dumps(value))

    @staticmethod
    def loads(stored):
        return pickle.loads(zlib.decompress(stored))


class RemovedClass:
    pass


class FailsToLoad:
    def __init__(self, function, *arguments):
        self.reduced = function, arguments

    def __reduce__(self):
        return self.reduced


@pytest.fixture(params=["client", "django"])
def any_cache(request, daemon):
    if request.param == "client":
        return larder.Client(daemon.dir, timeout=TIMEOUT_SECONDS, serializer=pickle)
    return LarderCache(str(daemon.dir), {"OPTIONS": {"timeout": TIMEOUT_SECONDS}})


def get_or_load(any_cache, key, loader, prefix=""):
    name = "get_or_set" if isinstance(any_cache, LarderCache) else "get_or_compute"
    return getattr(any_cache, prefix + name)(key, loader)


@pytest.mark.parametrize("serializer", [pickle, json, CompressedPickle])
def test_incr_agrees_with_set_and_get(daemon, serializer):
    cache = larder.Client(daemon.dir, timeout=TIMEOUT_SECONDS, serializer=serializer)
    assert cache.incr("created", -5) == cache.get("created") == -5
    assert cache.get_many(["created"]) == {"created": -5}
    assert cache.get_with_token("created")[0] == cache.get_or_compute("created", list) == -5

    cache.set("stored", 1, ttl=100)
    with ThreadPoolExecutor(4) as executor:
        sums = sorted(executor.map(cache.incr, ["stored"] * 200))
    assert sums == list(range(2, 202))
    assert cache.get("stored") == 201 and cache.ttl("stored") <= 100

    for value, error in [(True, ValueError), ("1", ValueError), (2**63 - 1, OverflowError)]:
        cache.set("invalid", value)
        with pytest.raises(error):
            cache.incr("invalid")
        assert cache.get("invalid") == value


def test_undecodable_values_are_misses(any_cache, monkeypatch, caplog):
    values = {"class": RemovedClass(), "module": FailsToLoad(__import__, "removed_module"),
              "signature": FailsToLoad(len, 1, 2)}
    for prefix in ("add:", "load:", "async:"):
        any_cache.set_many({prefix + name: value for name, value in values.items()})
    any_cache.set("valid", 1)
    monkeypatch.delattr(sys.modules[__name__], "RemovedClass")

    for name in values:
        assert any_cache.get(f"add:{name}", "default") == "default"
        assert f"add:{name}" in caplog.text
        assert any_cache.get_many([f"add:{name}", "valid"]) == {"valid": 1}
        assert any_cache.add(f"add:{name}", "new") and not any_cache.add(f"add:{name}", "newer")
        assert get_or_load(any_cache, f"load:{name}", lambda: "new") == "new"
        assert asyncio.run(get_or_load(any_cache, f"async:{name}", lambda: "new", "a")) == "new"
        for prefix in ("add:", "load:", "async:"):
            assert any_cache.get(prefix + name) == "new"


def test_transient_decode_error_is_raised(any_cache):
    any_cache.set("key", FailsToLoad(open, "/nonexistent/file"))
    with pytest.raises(FileNotFoundError):
        any_cache.get("key")


def test_value_in_another_format_is_a_miss_but_add_keeps_it(daemon, cache):
    pickle_client = larder.Client(daemon.dir, timeout=TIMEOUT_SECONDS, serializer=pickle)
    cache.set("lock", b"owner")
    assert pickle_client.get("lock") is None
    assert not pickle_client.add("lock", "other owner")
    assert cache.get("lock") == b"owner"


def test_undecodable_stale_value_is_not_served(daemon, cache):
    json_client = larder.Client(daemon.dir, timeout=TIMEOUT_SECONDS, serializer=json)
    cache.get_or_compute("key", lambda: b"not JSON", ttl=0.01, grace=600)
    wait_until(lambda: "key" not in cache)

    async def compute_twice():
        async def load():
            await asyncio.sleep(0.02)
            return await json_client.aincr("load_count")

        return await asyncio.gather(
            *(json_client.aget_or_compute("key", load, ttl=600, grace=600) for _ in range(2)))

    assert asyncio.run(compute_twice()) == [1, 1]
