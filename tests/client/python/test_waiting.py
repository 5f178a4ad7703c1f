"""A long wait, for a paused daemon or for another process's loader, blocks nothing else."""

import asyncio
import select
import signal
import time

import pytest
from support import TIMEOUT_SECONDS, wait_until

import larder

BLOCKING_CALLS = {
    "open": "larder.Client(timeout=600)",
    "write": "cache.set('k', b'late')",
    "large write": "cache.set('k', bytes(1 << 20))",
    "batch": "cache.set_many({'k': b'late'})",
    "prefix": "cache.delete_prefix('')",
    "flush": "cache.set_nowait('other', b'') or cache.flush_writes()",
    "loader": "cache.get_or_compute('busy', bytes)",
}


def start_blocked_loader(daemon, key):
    """Starts a loader that returns b"remote" once it reads a line."""
    loader = daemon.python(f"""
        larder.Client().get_or_compute(
            {key!r}, lambda: input("loading\\n") or b"remote", time_limit=600)""")
    assert loader.read_line() == "loading"
    return loader


def start_waiter(daemon, call_name, script, setup_source=""):
    """Runs `script` where calling `wait()` blocks until the returned function is called."""
    waiter = daemon.python(f"""
        {setup_source}
        cache = larder.Client(timeout=600)
        cache.set("k", b"early")
        def wait():
            {BLOCKING_CALLS[call_name]}
        input("connected\\n")
        {script}""")
    assert waiter.read_line() == "connected"
    if call_name == "loader":
        release = start_blocked_loader(daemon, "busy").send_newline
    else:
        daemon.pause()
        release = daemon.resume
    waiter.send_newline()
    return waiter, release


@pytest.mark.parametrize("call_name", BLOCKING_CALLS)
def test_wait_releases_the_gil_and_sigint_interrupts_it(daemon, call_name):
    waiter, release = start_waiter(daemon, call_name, """
        import threading
        try:
            threading.Timer(0.05, print, ["ticked"]).start()
            wait()
        except KeyboardInterrupt:
            input("interrupted\\n")
            cache.incr("n")
            print(cache.get("k"))""")
    assert waiter.read_line() == "ticked"
    waiter.send_signal(signal.SIGINT)
    assert waiter.read_line() == "interrupted"
    release()
    waiter.send_newline()
    assert waiter.finish() == "b'early'"


@pytest.mark.parametrize("call_name", BLOCKING_CALLS)
def test_wait_yields_to_other_greenlets(daemon, call_name):
    setup_source = "from gevent import monkey; monkey.patch_all()"
    waiter, release = start_waiter(daemon, call_name, """
        import gevent
        waiting = [gevent.spawn(wait) for _ in range(3)]
        gevent.sleep(0.05)
        waiting.pop().kill()
        print([greenlet.ready() for greenlet in waiting], cache.get("k"))
        gevent.joinall(waiting, raise_error=True)""", setup_source)
    assert waiter.read_line() == "[False, False] b'early'"
    release()
    waiter.finish()


def test_interpreter_exits_cleanly_while_a_thread_is_blocked(daemon):
    waiter, _ = start_waiter(daemon, "write", """
        import threading, time
        class SlowExit:
            def __del__(self, sleep=time.sleep):
                sleep(0.1)
        slow_exit = SlowExit()
        threading.Thread(target=wait, daemon=True).start()
        time.sleep(0.02)""")
    waiter.finish()


def test_close_lets_a_blocked_write_complete(daemon):
    waiter, release = start_waiter(daemon, "write", """
        import sys, threading
        sys.setswitchinterval(600)  # The thread keeps the GIL until its write waits.
        threading.Thread(target=wait).start()
        cache.close()
        print("closed")""")
    assert waiter.read_line() == "closed"
    release()
    waiter.finish()
    assert daemon.run_command("get", "k") == "late"


def test_lease_destructor_releases_the_gil_while_the_mutex_is_held(daemon):
    waiter = daemon.python("""
        import sys, threading
        cache = larder.Client(timeout=600)
        lease = cache._try_compute("k", None, None, 600, 0, None)  # As a cancelled task has.
        input("leased\\n")
        sys.setswitchinterval(600)  # A thread keeps the GIL until it waits.
        threading.Thread(target=cache.set, args=("other", b"")).start()
        def report_lease_deletion():
            while "lease" in globals():
                threading.Event().wait(0.001)
            print("dropping")
        threading.Thread(target=report_lease_deletion).start()
        del lease
        print(cache.get_or_compute("k", lambda: b"next"))""")
    assert waiter.read_line() == "leased"
    daemon.pause()
    waiter.send_newline()
    assert select.select([waiter.stdout], [], [], TIMEOUT_SECONDS)[0]
    assert waiter.read_line() == "dropping"
    daemon.resume()
    assert waiter.finish() == "b'next'"


def test_async_writes_do_not_block_the_loop_and_apply_once(daemon):
    cache = larder.Client(daemon.dir, timeout=600)
    cache.set_many({"old:1": b"", "gone": b"", "gone too": b"", "kept": b""})

    async def main():
        daemon.pause()
        writes = [asyncio.create_task(write) for write in (
            cache.aincr("n"), cache.aset("a", b"1"), cache.aadd("b", b"2"), cache.adelete("gone"),
            cache.atouch("kept", 100), cache.aset_many({"c": b"3"}), cache.adelete_prefix("old:"),
            cache.adelete_many(["gone too"]), cache.aget_or_compute("d", lambda: b"4"))]
        await asyncio.sleep(0.05)
        assert not any(write.done() for write in writes)
        daemon.resume()
        return await asyncio.gather(*writes)

    results = asyncio.run(main())
    assert results[:6] == [1, None, True, True, True, None] and results[7:] == [1, b"4"]
    assert sorted(cache.scan()) == [b"a", b"b", b"c", b"d", b"kept", b"n"]


def test_async_write_applies_once_wherever_the_daemon_stalls(daemon):
    cache = larder.Client(daemon.dir, timeout=600)

    def pause_repeatedly():
        for _ in range(200):
            daemon.pause()
            time.sleep(0.002)
            daemon.resume()
            time.sleep(0.001)

    async def main():
        pause_future = asyncio.get_running_loop().run_in_executor(None, pause_repeatedly)
        count = 0
        while not pause_future.done():
            count += 1
            assert await cache.aincr("n") == count
            await asyncio.sleep(0)

    asyncio.run(main())


def test_tasks_share_one_computation(cache):
    async def load():
        await cache.aincr("loads")
        await asyncio.sleep(0.02)
        return b"v"

    async def main():
        return await asyncio.gather(*(cache.aget_or_compute("k", load) for _ in range(100)))

    assert asyncio.run(main()) == [b"v"] * 100
    assert cache.get("loads") == b"1"


def test_task_waits_for_another_process_and_can_be_cancelled(daemon, cache):
    loader = start_blocked_loader(daemon, "k")

    async def main():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(cache.aget_or_compute("k", bytes), 0.05)
        asyncio.get_running_loop().call_later(0.02, loader.send_newline)
        return await cache.aget_or_compute("k", bytes)

    assert asyncio.run(main()) == b"remote"


def test_cancelling_the_loader_task_releases_the_lease(cache):
    async def main():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(
                cache.aget_or_compute("k", asyncio.Event().wait, time_limit=600), 0.05)

    asyncio.run(main())
    wait_until(lambda: cache.get_or_compute("k", lambda: b"next") == b"next")


def test_loader_that_outlives_its_loop_releases_the_lease_without_error(cache):
    def load():
        loop.stop()
        return loop.create_future()

    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda *report: None)  # It would report the pending task.
    computation = cache.aget_or_compute("k", load, time_limit=600)
    task = loop.create_task(computation)
    loop.run_forever()
    loop.close()
    assert not task.done()
    computation.close()  # As the garbage collector would.
    assert cache.get_or_compute("k", lambda: b"next") == b"next"


SIGNAL_HANDLER_SCRIPT = """
        import signal
        def handle_signal(*_):
            print("handling", cache.get_or_compute("k", bytes))
            try:
                cache.incr("handler")
                cache.set_nowait("posted", b"1")
                cache.flush_writes()
                print(cache.get("handler"), cache.get("posted"))
            except RuntimeError:
                print("rejected")
        signal.signal(signal.SIGALRM, handle_signal)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        wait()"""


@pytest.mark.parametrize("call_name", ["write", "large write", "batch"])
def test_signal_handler_can_write_during_a_blocked_write(daemon, call_name):
    waiter, release = start_waiter(daemon, call_name, SIGNAL_HANDLER_SCRIPT)
    assert waiter.read_line() == "handling b'early'"
    release()
    assert waiter.finish() == "b'1' b'1'"
    assert daemon.run_command("get", "k") != "early"


def test_signal_handler_write_does_not_overtake_posted_writes(daemon):
    waiter, release = start_waiter(daemon, "flush", SIGNAL_HANDLER_SCRIPT)
    assert [waiter.read_line(), waiter.read_line()] == ["handling b'early'", "rejected"]
    release()
    waiter.finish()
