"""Waiting for the daemon without blocking an event loop."""

import contextvars
import math
import os
import sys
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar

from larder._errors import Unavailable, WaitInterrupted
from larder._native import call_inline, call_interruptibly

if TYPE_CHECKING:
    from concurrent.futures import Future

T = TypeVar("T")

# Writes through one client serialize on its mutex. Only calls for mirrored keys run in parallel.
_MAX_THREAD_COUNT = 32
# Lets a call that starts at once reach the native timeout, whose error names the exact cause.
_DEADLINE_MARGIN_SECONDS = 0.05
_YIELD_INTERVAL_SECONDS = 0.001


def is_in_greenlet() -> bool:
    """Returns whether the caller can yield to gevent's hub. The native module calls this too."""
    hub_module = sys.modules.get("gevent._hub_local")
    hub = hub_module and hub_module.get_hub_if_exists()
    return hub is not None and hub is not sys.modules["gevent"].getcurrent()


def sleep_in_gevent(seconds: float) -> bool:
    """Yields to other greenlets, and returns whether it could. The native module calls this too."""
    if not is_in_greenlet():
        return False
    sys.modules["gevent"].sleep(seconds)
    return True


class _LoopState(threading.local):
    next_yield_time = 0.0


_loop_state = _LoopState()


async def _yield_to_loop() -> None:
    import asyncio  # Slow to import, and an async caller has already imported it.
    await asyncio.sleep(0)
    _loop_state.next_yield_time = time.monotonic() + _YIELD_INTERVAL_SECONDS


class _ThreadPool:
    """One process's threads for one `AsyncRunner`."""

    def __init__(self) -> None:
        # Like asyncio, it is slow to import, and only async callers need it.
        from concurrent.futures import ThreadPoolExecutor
        self.executor = ThreadPoolExecutor(_MAX_THREAD_COUNT, "larder")
        self.process_id = os.getpid()
        self.pending_futures: set[Future[Any]] = set()
        self.last_success_time = -math.inf


class _ThreadedCall:
    """A call whose timeout includes the time that it spends in the pool's queue."""

    def __init__(self, pool: _ThreadPool, timeout_seconds: float) -> None:
        self.is_cancelled = False
        self._pool = pool
        self._timeout_seconds = timeout_seconds
        self._submit_time = time.monotonic()

    def should_stop(self, is_long_call: bool) -> bool:
        """The timeout limits a stall: neither a moving queue nor a running long call expires."""
        stall_seconds = time.monotonic() - max(self._submit_time, self._pool.last_success_time)
        return self.is_cancelled or (
            not is_long_call and stall_seconds > self._timeout_seconds + _DEADLINE_MARGIN_SECONDS)

    def run(self, function: Callable[..., T], *args: Any) -> T:
        start_time = time.monotonic()
        try:
            result = call_interruptibly(self.should_stop, function, *args)
        except WaitInterrupted as interruption:
            error = Unavailable(
                f"the daemon did not respond within the timeout of {self._timeout_seconds} s; "
                "check whether it is running, paused or overloaded")
            error.failed_keys = interruption.failed_keys
            raise error from None
        # A function may return normally after a timeout, as `Lease.finish` does.
        end_time = time.monotonic()
        if end_time - start_time < self._timeout_seconds and not self.should_stop(False):
            self._pool.last_success_time = end_time
        return result


class AsyncRunner:
    """Runs blocking client calls for asyncio, without using the loop's default executor."""

    def __init__(self, timeout: float | timedelta | None) -> None:
        if isinstance(timeout, timedelta):
            timeout = timeout.total_seconds()
        self._timeout_seconds = math.inf if timeout is None else float(timeout)
        self._pool: _ThreadPool | None = None

    def release_threads(self) -> None:
        """The threads exit once their pending calls have finished."""
        self._pool = None

    async def run(self, function: Callable[..., T], *args: Any,
                  is_interruptible: bool = True) -> T:
        """Calls `function` in the loop, and again in a thread if it would have to wait.

        The waiting write is withdrawn first. Any write before it must be idempotent.
        """
        # While earlier calls are stalled, even brief waits would add up to a blocked loop.
        pool = self._pool
        may_block = pool is None or not pool.pending_futures or pool.process_id != os.getpid()
        # It yields after the call, so that the writes of concurrent tasks keep their order.
        try:
            result = call_inline(may_block, function, *args)
        except WaitInterrupted:
            pass
        except Exception:
            if time.monotonic() >= _loop_state.next_yield_time:
                await _yield_to_loop()
            raise
        else:
            if time.monotonic() >= _loop_state.next_yield_time:
                try:
                    await _yield_to_loop()
                except BaseException:
                    del result  # The traceback must not keep a lease alive.
                    raise
            return result
        return await self.run_in_thread(function, *args, is_interruptible=is_interruptible)

    async def run_in_thread(self, function: Callable[..., T], *args: Any,
                            is_interruptible: bool = True) -> T:
        """Cancellation stops a running call only if `is_interruptible` is true."""
        import asyncio
        pool = self._pool
        if pool is None or pool.process_id != os.getpid():
            pool = self._pool = _ThreadPool()
        call = _ThreadedCall(pool, self._timeout_seconds)
        context = contextvars.copy_context()
        future = pool.executor.submit(lambda: context.run(lambda: call.run(function, *args)))
        pool.pending_futures.add(future)
        future.add_done_callback(pool.pending_futures.discard)
        result = asyncio.wrap_future(future)
        if not is_interruptible:
            return await result
        try:
            return await asyncio.shield(result)
        except asyncio.CancelledError:
            result.add_done_callback(lambda done: done.cancelled() or done.exception())
            if not future.cancel():
                call.is_cancelled = True
                # Otherwise the write could be applied after the caller's next write.
                await asyncio.wait([result])
            raise
