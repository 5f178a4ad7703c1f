"""Tracks running loaders, so that no caller waits for a loader that cannot finish before it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# A cache's directory and a key.
_EntryId = tuple[str, bytes]


class _Loader:
    def __init__(self, entry_id: _EntryId, is_async: bool) -> None:
        self.entry_id = entry_id
        self.event_loop_thread_id = threading.get_ident() if is_async else None


_running_loaders: set[_Loader] = set()
# Child tasks and `asyncio.to_thread` inherit it, and may outlive the loaders in it.
_enclosing_loaders: ContextVar[tuple[_Loader, ...]] = ContextVar("larder_loaders", default=())


def _make_entry_id(directory: str, key: str | bytes) -> _EntryId:
    return directory, key.encode() if isinstance(key, str) else key


@contextmanager
def track_loader(directory: str, key: str | bytes, *, is_async: bool) -> Iterator[None]:
    loader = _Loader(_make_entry_id(directory, key), is_async)
    _enclosing_loaders.set((*_enclosing_loaders.get(), loader))
    _running_loaders.add(loader)
    try:
        yield
    finally:
        _running_loaders.discard(loader)
        # Not `reset`: the garbage collector may close a coroutine in another context.
        _enclosing_loaders.set(tuple(
            other for other in _enclosing_loaders.get() if other in _running_loaders))


def would_deadlock(directory: str, key: str | bytes, *, is_async: bool) -> bool:
    """Returns whether the caller is inside a loader of `key`, or would block that loader's loop."""
    entry_id = _make_entry_id(directory, key)
    if any(loader.entry_id == entry_id and loader in _running_loaders
           for loader in _enclosing_loaders.get()):
        return True
    thread_id = threading.get_ident()
    return not is_async and any(
        loader.event_loop_thread_id == thread_id and loader.entry_id == entry_id
        for loader in _running_loaders.copy())
