"""The client's Python layer: opening, pickling, `get_or_compute` and the async methods."""

import functools
import importlib
import inspect
import os
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from datetime import timedelta
from types import ModuleType
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar, overload

from larder import _native
from larder._errors import logger
from larder._loaders import track_loader, would_deadlock
from larder._waiting import AsyncRunner, sleep_in_gevent

V = TypeVar("V")
K = TypeVar("K", bound=str | bytes)
Key = str | bytes
Duration = float | timedelta

DEFAULT_TIMEOUT_SECONDS = 2.0


class Serializer(Protocol):
    """Such as the modules `json` and `pickle`. Text from `dumps` is stored as UTF-8."""

    def dumps(self, value: Any, /) -> bytes | str: ...

    def loads(self, stored: bytes, /) -> Any: ...


if TYPE_CHECKING:
    _Base = _native.Client
else:
    class _Base(_native.Client, Generic[V]):
        """The native type is generic only in its stub file."""


class Client(_Base[V]):
    """A connection to one cache. It is thread-safe and fork-safe, and reconnects automatically.

    `dir` defaults to $LARDER_DIR, or else /run/larder. `timeout` limits each wait for the daemon.
    With `daemon_optional`, reads miss while there is no daemon; writes still raise. Values are
    bytes unless there is a `serializer`.
    """

    @overload
    def __init__(self: "Client[bytes]", dir: str | os.PathLike[str] | None = None, *,
                 timeout: Duration | None = ..., read_only: bool = False,
                 daemon_optional: bool = False, serializer: None = None) -> None: ...

    @overload
    def __init__(self: "Client[Any]", dir: str | os.PathLike[str] | None = None, *,
                 timeout: Duration | None = ..., read_only: bool = False,
                 daemon_optional: bool = False, serializer: Serializer) -> None: ...

    def __init__(self, dir: str | os.PathLike[str] | None = None, *,
                 timeout: Duration | None = DEFAULT_TIMEOUT_SECONDS, read_only: bool = False,
                 daemon_optional: bool = False, serializer: Serializer | None = None) -> None:
        dumps, loads = getattr(serializer, "dumps", None), getattr(serializer, "loads", None)
        if serializer is not None and not (callable(dumps) and callable(loads)):
            raise TypeError("serializer must have callable dumps and loads, as json and pickle do")
        self.dir: str = self._open(dir, timeout, read_only, daemon_optional, dumps, loads)
        self._serializer = serializer
        self._runner = AsyncRunner(timeout)
        self._options = dict(timeout=timeout, read_only=read_only, daemon_optional=daemon_optional)

    def __repr__(self) -> str:
        return "<closed larder.Client>" if self.closed else f"<larder.Client of {self.dir!r}>"

    def close(self) -> None:
        """Disconnects. Views stay valid."""
        super().close()
        if runner := getattr(self, "_runner", None):
            runner.release_threads()

    def __enter__(self) -> "Client[V]":
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[object, ...]:
        """A copy is a new connection to the same cache, as `multiprocessing` needs."""
        if self.closed:
            raise ValueError("the client is closed")
        serializer: object = self._serializer
        if isinstance(serializer, ModuleType):
            serializer = serializer.__name__
        return _reopen_client, (type(self), self.dir, serializer, self._options)

    def get_or_compute(self, key: Key, loader: Callable[[], V], ttl: Duration | None = None, *,
                       grace: Duration | None = None, time_limit: Duration | None = None,
                       jitter: float = 0.0) -> V:
        """Returns the value. On a miss, one caller among all processes runs its `loader`.

        The others wait, or for `grace` after the TTL get the old value. One of them takes over if
        the loader raises, dies or passes `time_limit`. `jitter` shortens the TTL at random by up
        to that fraction. A caller that has waited through two failed loaders, or that is inside a
        loader of the same `key`, runs its own `loader` and does not store the result.
        """
        _require_callable(loader)
        step = self._try_compute(key, ttl, grace, time_limit, jitter, None)
        while not isinstance(step, tuple):
            if isinstance(step, _native.Lease):
                try:
                    with track_loader(self.dir, key, is_async=False):
                        return _finish_lease(step, key, loader())
                finally:
                    step.abandon()
            if would_deadlock(self.dir, key, is_async=False):
                step = self._make_empty_lease()
                continue
            if not sleep_in_gevent(step.delay_seconds):
                time.sleep(step.delay_seconds)
            step = self._try_compute(key, ttl, grace, time_limit, jitter, step)
        return step[0]

    async def aget_or_compute(self, key: Key, loader: Callable[[], Awaitable[V] | V],
                              ttl: Duration | None = None, *, grace: Duration | None = None,
                              time_limit: Duration | None = None, jitter: float = 0.0) -> V:
        """`get_or_compute` for asyncio. The loader runs in the loop, and may be async."""
        _require_callable(loader)
        arguments = key, ttl, grace, time_limit, jitter
        # An interrupted lease request might be granted, and never released.
        run = self._runner.run
        step = await run(self._try_compute, *arguments, None, is_interruptible=False)
        while not isinstance(step, tuple):
            if isinstance(step, _native.Lease):
                return await self._run_async_loader(step, key, loader)
            if would_deadlock(self.dir, key, is_async=True):
                step = self._make_empty_lease()
                continue
            import asyncio
            await asyncio.sleep(step.delay_seconds)
            step = await run(self._try_compute, *arguments, step, is_interruptible=False)
        return step[0]

    async def _run_async_loader(self, lease: "_native.Lease[V]", key: Key,
                                loader: Callable[[], Awaitable[V] | V]) -> V:
        try:
            with track_loader(self.dir, key, is_async=True):
                loaded = loader()
                value = await loaded if inspect.isawaitable(loaded) else loaded
            # A lease can be used only once, so its write cannot be tried in the loop first.
            return await self._runner.run_in_thread(_finish_lease, lease, key, value,
                                                    is_interruptible=False)
        except GeneratorExit:  # The loop is closed, so nothing may be awaited.
            lease.abandon()
            raise
        except BaseException:
            await self._runner.run_in_thread(lease.abandon, is_interruptible=False)
            raise

    async def aset(self, key: Key, value: V, ttl: Duration | None = None, *,
                   keep_ttl: bool = False) -> None:
        await self._runner.run(lambda: self.set(key, value, ttl, keep_ttl=keep_ttl))

    async def aadd(self, key: Key, value: V, ttl: Duration | None = None) -> bool:
        return await self._runner.run(self.add, key, value, ttl)

    async def areplace(self, key: Key, value: V, ttl: Duration | None = None) -> bool:
        return await self._runner.run(self.replace, key, value, ttl)

    async def acompare_and_swap(self, key: Key, value: V, token: int, ttl: Duration | None = None,
                                *, keep_ttl: bool = False) -> bool:
        swap = functools.partial(self.compare_and_swap, keep_ttl=keep_ttl)
        return await self._runner.run(swap, key, value, token, ttl)

    async def adelete(self, key: Key) -> bool:
        return await self._runner.run(self.delete, key)

    async def atouch(self, key: Key, ttl: Duration | None) -> bool:
        return await self._runner.run(self.touch, key, ttl)

    async def aincr(self, key: Key, delta: int = 1, *, initial: int | None = 0,
                    ttl: Duration | None = None) -> int:
        return await self._runner.run(lambda: self.incr(key, delta, initial=initial, ttl=ttl))

    # These are not idempotent once partly applied, so they always run in a thread.

    async def aset_many(self, entries: Mapping[K, V] | Iterable[tuple[K, V]],
                        ttl: Duration | None = None) -> None:
        await self._runner.run_in_thread(self.set_many, entries, ttl)

    async def adelete_many(self, keys: Iterable[Key]) -> int:
        return await self._runner.run_in_thread(self.delete_many, keys)

    async def adelete_prefix(self, prefix: Key) -> int:
        return await self._runner.run_in_thread(self.delete_prefix, prefix)

    async def aflush_writes(self) -> None:
        await self._runner.run_in_thread(self.flush_writes)


def _require_callable(loader: object) -> None:
    if not callable(loader):
        raise TypeError(f"loader must be callable, not {type(loader).__name__}")


def _finish_lease(lease: "_native.Lease[V]", key: Key, value: V) -> V:
    decoded_value, store_error = lease.finish(value)
    if store_error is not None:
        logger.warning("computed %r but did not store it: %s", key, store_error)
    return decoded_value


def _reopen_client(client_type: type[Client[Any]], dir: str, serializer: Any,
                   options: dict[str, Any]) -> Client[Any]:
    if isinstance(serializer, str):
        serializer = importlib.import_module(serializer)
    return client_type(dir, serializer=serializer, **options)
