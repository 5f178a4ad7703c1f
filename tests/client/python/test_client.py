"""Each call, with valid and invalid input."""

import array
import asyncio
import gc
import json
import math
import pickle
import sys
import tracemalloc
from datetime import timedelta

import numpy
import pytest
from support import Daemon, wait_until

import larder

# Every call that takes a key, with the rest of its arguments.
KEY_METHOD_ARGUMENTS = {
    "get": (), "get_with_token": (), "view": (), "exists": (), "ttl": (), "set": (b"v",),
    "add": (b"v",), "replace": (b"v",), "compare_and_swap": (b"v", 1), "delete": (),
    "touch": (1,), "incr": (), "get_or_compute": (bytes,), "set_nowait": (b"v",),
    "delete_nowait": (), "delete_prefix": (), "scan": (),
}


def make_calls_with_key(cache, key):
    return [lambda name=name: getattr(cache, name)(key, *KEY_METHOD_ARGUMENTS[name])
            for name in KEY_METHOD_ARGUMENTS] + [
        lambda: key in cache, lambda: cache.get_many([key]), lambda: cache.delete_many([key]),
        lambda: cache.set_many([(key, b"v")])]


@pytest.mark.parametrize("size", [0, 1, 100, 4096, 70_000, 3 << 20])
def test_reads_return_the_stored_bytes(cache, size):
    value = (bytes(range(251)) * (size // 251 + 1))[:size]
    cache.set("k", value)
    assert type(cache.get("k")) is bytes
    assert cache.get("k") == cache.get_many(["k"])["k"] == cache.get_with_token("k")[0] == value


def test_miss_returns_the_default(cache):
    assert cache.get("k") is None
    assert cache.get("k", 7) == cache.get(key="k", default=7) == 7
    assert cache.ttl("k") is cache.view("k") is cache.get_with_token("k") is None
    assert not cache.exists("k") and "k" not in cache


def test_text_keys_are_utf8_and_any_buffer_is_a_value(cache, daemon):
    cache.set("ключ", array.array("B", b"abc"))
    cache.set(b"", bytearray(b"empty"))
    cache.set(b"\0\xff" + bytes(65533), memoryview(b"longest"))
    assert cache.get("ключ".encode()) == b"abc"
    assert daemon.run_command("get", "ключ") == "abc"
    assert cache.get("") == b"empty"
    assert cache.get(b"\0\xff" + bytes(65533)) == b"longest"


def test_conditional_writes_return_whether_they_applied(cache):
    assert not cache.replace("k", b"0")
    assert cache.add("k", b"1") and not cache.add("k", b"2")
    assert cache.get("k") == b"1"
    assert cache.replace("k", b"3", ttl=100)
    value, token = cache.get_with_token("k")
    assert cache.compare_and_swap("k", value + b"4", token, keep_ttl=True)
    assert not cache.compare_and_swap("k", b"5", token)
    assert cache.get("k") == b"34" and cache.ttl("k") <= 100
    assert cache.delete("k") and not cache.delete("k")
    assert not cache.compare_and_swap("k", b"6", token)


def test_ttls_are_seconds_or_timedeltas(cache):
    cache.set("k", b"v", ttl=timedelta(days=1, seconds=100))
    assert 86_400 < cache.ttl("k") <= 86_500
    assert cache.touch("k", None) and cache.ttl("k") == math.inf
    cache.set("copy", b"v", ttl=cache.ttl("k"))
    assert cache.ttl("copy") == math.inf
    assert cache.touch("k", 1000) and 900 < cache.ttl("k") <= 1000
    asyncio.run(cache.aset("k", b"w", keep_ttl=True))
    assert cache.ttl("k") <= 1000
    assert cache.touch("k", 1e-9)
    wait_until(lambda: "k" not in cache)
    assert not cache.touch("k", 1) and not cache.touch("k", None)


def test_incr_adds_and_rejects_invalid_operands(cache):
    assert cache.incr("n", ttl=100) == 1
    assert cache.incr("n", -3, ttl=9000) == -2
    assert cache.get("n") == b"-2" and cache.ttl("n") <= 100
    assert cache.incr("m", initial=2**63 - 2) == 2**63 - 1
    cache.set("text", b"x")
    for error, call in [(OverflowError, lambda: cache.incr("m")),
                        (OverflowError, lambda: cache.incr("n", 2**63)),
                        (TypeError, lambda: cache.incr("n", 1.5)),
                        (ValueError, lambda: cache.incr("text")),
                        (KeyError, lambda: cache.incr("absent", initial=None))]:
        with pytest.raises(error):
            call()


def test_batch_calls_read_write_and_delete_every_key(cache):
    entries = {f"a:{index}": b"%d" % index for index in range(3000)}
    cache.set_many(entries, ttl=100)
    cache.set_many((key, b"") for key in [b"b:1", b"b:2"])
    assert cache.get_many(key for key in [*entries, "absent"]) == entries
    assert cache.ttl("a:7") <= 100
    assert sorted(cache.scan("b:")) == [b"b:1", b"b:2"]
    assert cache.delete_many(["a:1", "a:2", "absent"]) == 2
    cache.delete_prefix("a:")
    assert sorted(cache.scan()) == [b"b:1", b"b:2"]
    assert cache.get_many([]) == {} and cache.delete_many([]) == 0


def test_batch_with_invalid_input_writes_nothing(cache):
    for invalid_entry in [("b", "text"), (7, b"v"), ("b",), None]:
        with pytest.raises(TypeError):
            cache.set_many([("a", b"v"), invalid_entry])
    for call in (cache.get_many, cache.delete_many):
        with pytest.raises(TypeError, match="not one key"):
            call("abc")
    assert cache.scan() == []


def test_batch_error_lists_the_failed_keys(cache):
    with pytest.raises(larder.TooLarge, match="maxmemory") as exception_info:
        cache.set_many({"a": b"1", "huge": bytes(40 << 20), "b": b"2"})
    assert exception_info.value.failed_keys == ["huge"]
    assert cache.get_many(["a", "huge", "b"]) == {"a": b"1", "b": b"2"}


def test_nowait_writes_are_visible_after_flush(cache):
    for index in range(5000):
        cache.set_nowait(f"k{index}", b"v", ttl=100)
    cache.delete_nowait("k7")
    cache.flush_writes()
    assert len(cache.scan("k")) == 4999


def test_full_cache_rejects_writes_and_flush_raises(root):
    with Daemon(root, "--maxmemory", "4mb") as daemon, larder.Client(daemon.dir) as cache:
        with pytest.raises(larder.CacheFull, match="noeviction"):
            for index in range(5000):
                cache.set(f"k{index}", bytes(1000))
        cache.set_nowait("late", bytes(20_000))
        with pytest.raises(larder.CacheFull):
            cache.flush_writes()
        cache.flush_writes()


@pytest.mark.parametrize("serializer", [json, pickle])
def test_serializer_applies_to_every_value(daemon, serializer):
    cache = larder.Client(daemon.dir, serializer=serializer)
    cache.set("a", {"x": [1]})
    cache.set_many({"b": None})
    assert cache.get("a") == cache.get_with_token("a")[0] == {"x": [1]}
    assert cache.get("b", "default") is None
    assert cache.get_many(["b", "c"]) == {"b": None}
    assert cache.get_or_compute("c", lambda: 1.5) == cache.get("c") == 1.5
    assert serializer.loads(bytes(cache.view("c"))) == 1.5


def test_serializer_may_close_the_client(daemon):
    class ClosingSerializer:
        def dumps(self, value):
            cache.close()
            return value
        loads = dumps

    daemon.run_command("set", "k", "v")
    for call in (lambda: cache.set("k", b"v"), lambda: cache.get_many(["k"] * 100)):
        cache = larder.Client(daemon.dir, serializer=ClosingSerializer())
        with pytest.raises(ValueError, match="closed"):
            call()


@pytest.mark.parametrize("key, error", [
    (None, TypeError), (7, TypeError), (bytearray(b"k"), TypeError), ("k" * 65536, ValueError),
    ("é" * 40000, larder.TooLarge), ("\ud800", UnicodeError)], ids=range(6))
def test_every_call_rejects_an_invalid_key(cache, key, error):
    for call in make_calls_with_key(cache, key):
        with pytest.raises(error):
            call()


@pytest.mark.parametrize("ttl, error", [
    (-1, ValueError), (0, ValueError), (-0.5, ValueError), (math.nan, ValueError),
    (timedelta(seconds=-1), ValueError), (10**30, OverflowError), (1e300, OverflowError),
    (-math.inf, ValueError), ("60", TypeError), (True, TypeError)])
def test_every_call_rejects_an_invalid_ttl(cache, ttl, error):
    cache.set("k", b"1")
    for call in (cache.set, cache.add, cache.replace, cache.set_nowait):
        with pytest.raises(error, match="ttl"):
            call("k", b"2", ttl=ttl)
    for call in (lambda: cache.touch("k", ttl), lambda: cache.incr("k", ttl=ttl),
                 lambda: cache.set_many({"k": b"2"}, ttl),
                 lambda: cache.get_or_compute("k", bytes, ttl)):
        with pytest.raises(error, match="ttl"):
            call()
    assert cache.get("k") == b"1" and cache.ttl("k") == math.inf


def test_invalid_values_and_arguments_raise(cache, daemon):
    for value in ("text", 7, None, numpy.array([1, None]),
                  numpy.zeros(2, [("id", int), ("owner", object)])):
        with pytest.raises(TypeError, match="serializer"):
            cache.set("k", value)
    with pytest.raises(BufferError):
        cache.set("k", memoryview(b"abcd")[::2])
    for call in (cache.get, lambda: cache.get("k", 1, 2), lambda: cache.get("k", key="k"),
                 lambda: cache.set("k"), lambda: cache.set("k", b"", tll=1),
                 lambda: cache.set("k", b"", 1, True), lambda: larder.Client(7),
                 lambda: larder.Client(daemon.dir, serializer="json")):
        with pytest.raises(TypeError):
            call()
    for call in (lambda: larder.Client(daemon.dir, timeout=0), lambda: larder.Client("a\0b"),
                 lambda: cache.set("k", b"", 1, keep_ttl=True)):
        with pytest.raises(ValueError):
            call()


def test_every_call_on_a_closed_or_unopened_client_raises(cache):
    cache.close()
    cache.close()
    for client in (cache, larder.Client.__new__(larder.Client)):
        for call in make_calls_with_key(client, "k") + [client.flush_writes]:
            with pytest.raises(ValueError, match="closed"):
                call()


def test_read_only_client_cannot_write(cache, daemon):
    cache.set("k", b"v")
    reader = larder.Client(daemon.dir, read_only=True)
    with pytest.raises(PermissionError):
        reader.delete("k")
    assert reader.get("k") == b"v"


def test_absent_daemon_raises_unless_daemon_optional(root):
    daemon = Daemon(root)
    with pytest.raises(ConnectionError, match="start larderd"):
        larder.Client(daemon.dir, timeout=0.01)

    cache = larder.Client(daemon.dir, timeout=0.3, daemon_optional=True)
    assert cache.get("k") is None and cache.get_many(["k"]) == {}
    assert cache.get_or_compute("k", lambda: b"computed") == b"computed"
    for write in (lambda: cache.set("k", b"v"), lambda: cache.delete("k")):
        with pytest.raises(larder.Unavailable):
            write()
    with daemon:
        daemon.run_command("set", "k", "v")
        wait_until(lambda: cache.get("k") == b"v")


def test_calls_leak_no_memory_or_references(cache):
    key, value = "key" + str(id(cache)), bytes(100)

    def run_calls():
        for _ in range(300):
            cache.set(key, value, 100)
            cache.set_many({key: value})
            cache.get(key), cache.get_many([key]), cache.get_with_token(key), cache.view(key)
            cache.scan(), cache.delete_many([key]), cache.get(key, value)
            cache.get_or_compute(key, lambda: value)
            try:
                cache.incr(key)
            except ValueError:
                pass
        gc.collect()
        # The type cache keeps attribute names. Python 3.13 deprecates its own clear function.
        getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()
        return tracemalloc.get_traced_memory()[0], [sys.getrefcount(x) for x in (key, value, cache)]

    tracemalloc.start()
    (memory, references), (final_memory, final_references) = run_calls(), run_calls()
    tracemalloc.stop()
    assert final_references == references
    assert final_memory - memory < 3000
