"""Thread safety. These tests matter most on a free-threaded interpreter."""

import pickle
import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import TIMEOUT_SECONDS

import larder

THREAD_COUNT = 4


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="built with a GIL")
def test_import_leaves_the_gil_disabled():
    assert not sys._is_gil_enabled()


def test_close_during_concurrent_calls_raises_only_value_error(daemon):
    def call_until_closed(cache, barrier):
        barrier.wait()
        with pytest.raises(ValueError, match="closed"):
            while True:
                assert cache.get("key") == "value"
                assert cache.get_or_compute("computed", lambda: 1) == 1
                cache.view("large")
                cache.delete("computed")

    with ThreadPoolExecutor(THREAD_COUNT) as executor:
        for _ in range(50):
            cache = larder.Client(daemon.dir, timeout=TIMEOUT_SECONDS, serializer=pickle)
            cache.set_many({"key": "value", "large": bytes(100_000)})
            barrier = threading.Barrier(THREAD_COUNT + 1)
            calls = [executor.submit(call_until_closed, cache, barrier)
                     for _ in range(THREAD_COUNT)]
            barrier.wait()
            cache.incr("round")
            cache.close()
            for call in calls:
                call.result()
    with larder.Client(daemon.dir) as cache:
        assert cache.get("round") == b"50"
