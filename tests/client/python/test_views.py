import gc
import os

import numpy
import pytest
from support import wait_until

import larder

MODEL = numpy.arange(1 << 19, dtype=numpy.float64)  # 4 MiB.


def force_eviction(cache):
    """Writes several times `maxmemory`."""
    for index in range(100):
        cache.set(f"filler:{index}", bytes([index]) * (1 << 20))


def find_mapping(address):
    with open("/proc/self/maps") as maps:
        for line in maps:
            start, end = (int(part, 16) for part in line.split()[0].split("-"))
            if start <= address < end:
                return line


def test_numpy_array_from_a_view_points_into_the_segment(cache):
    cache.set("model", MODEL)
    model = numpy.frombuffer(cache.view("model"), dtype=numpy.float64)
    assert numpy.array_equal(model, MODEL)
    assert "/dev/shm/larder-" in find_mapping(model.ctypes.data)
    assert model.ctypes.data % 64 == 0
    with pytest.raises(ValueError):
        model.flags.writeable = True


@pytest.mark.parametrize("size", [0, 8, 1000, 65536, 65544])
def test_copied_views_are_aligned(cache, size):
    cache.set("k", MODEL[:size // 8])
    with cache.view("k") as view:
        assert view.readonly and view == MODEL[:size // 8].tobytes()
        assert numpy.frombuffer(view, dtype=numpy.longdouble, count=size // 16).flags.aligned


def test_array_outlives_overwrite_eviction_its_client_and_the_daemon(daemon):
    with larder.Client(daemon.dir) as cache:
        cache.set("model", MODEL)
        model = numpy.frombuffer(cache.view("model"))
        cache.set("model", -MODEL)
        force_eviction(cache)
    del cache
    gc.collect()
    daemon.kill()
    assert numpy.array_equal(model, MODEL)
    daemon.start()
    force_eviction(larder.Client(daemon.dir))
    assert numpy.array_equal(model, MODEL)


def test_view_in_a_forked_child_survives_release_in_the_parent(daemon, cache):
    cache.set("model", MODEL)
    view = cache.view("model")
    read_fd, write_fd = os.pipe()
    if (child := os.fork()) == 0:
        os.close(write_fd)
        os.read(read_fd, 1)
        os._exit(0 if view == MODEL.tobytes() else 1)
    try:
        view.release()
        cache.delete("model")
        force_eviction(cache)
    finally:
        os.close(write_fd)
        os.close(read_fd)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("termination", ["release", "kill"])
def test_pin_is_released_with_its_view_or_its_process(daemon, cache, termination):
    cache.set("model", MODEL)
    holder = daemon.python("""
        with larder.Client().view("model"):
            input("held\\n")
        input()""")
    assert holder.read_line() == "held"
    cache.delete("model")
    wait_until(lambda: daemon.get_stat("pinned_bytes") >= MODEL.nbytes)
    holder.send_newline() if termination == "release" else holder.kill()
    wait_until(lambda: daemon.get_stat("pinned_bytes") == 0)
