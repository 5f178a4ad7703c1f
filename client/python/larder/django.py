"""The Django cache backend `larder.django.LarderCache`. LOCATION is the daemon's directory."""

import contextlib
import functools
import pickle
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar
from urllib.parse import quote

from asgiref.sync import sync_to_async
from django.core.cache.backends.base import (
    DEFAULT_TIMEOUT,
    MEMCACHE_MAX_KEY_LENGTH,
    BaseCache,
    InvalidCacheBackendError,
)
from django.core.exceptions import SynchronousOnlyOperation

from larder._client import DEFAULT_TIMEOUT_SECONDS, Client
from larder._errors import CacheFull, Error, TooLarge, handle_decode_error
from larder._waiting import AsyncRunner

_CLIENT_OPTIONS = ("timeout", "read_only", "daemon_optional")
_PICKLE_PROTO_OPCODE = pickle.PROTO[0]
_INT64_LIMIT = 2**63
_MISSING = object()

T = TypeVar("T")
Version = int | None


class _EncodedValue:
    """A value that an async method has already encoded."""

    def __init__(self, stored: bytes) -> None:
        self.stored = stored


def _encode_value(value: object) -> bytes:
    """Integers become decimal text, which the daemon can add to. All else is pickled."""
    if type(value) is int and -_INT64_LIMIT <= value < _INT64_LIMIT:
        return b"%d" % value
    if type(value) is _EncodedValue:
        return value.stored
    return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)


def _decode_value(key: object, stored: bytes, default: Any = _MISSING) -> Any:
    """Returns `default` for an undecodable value, such as an instance of a removed class."""
    try:
        return pickle.loads(stored) if stored[0] == _PICKLE_PROTO_OPCODE else int(stored)
    except Exception as error:
        handle_decode_error(key, error)
        return default


def _make_lazy_default(default: object) -> Callable[[], object]:
    """Returns a getter that calls a callable `default` once, on first use."""
    @functools.cache
    def get_default() -> object:
        return default() if callable(default) else default

    return get_default


def _has_expired(ttl: float | None) -> bool:
    return ttl is not None and ttl <= 0


async def _encode_async(value: object) -> _EncodedValue:
    """Encodes in the loop, or in Django's own thread if pickling needs the database."""
    try:
        return _EncodedValue(_encode_value(value))
    except SynchronousOnlyOperation:
        pass
    return _EncodedValue(await sync_to_async(_encode_value)(value))


@functools.cache
def _get_shared_runner(location: str, timeout: float | None) -> AsyncRunner:
    """It is separate from the client's, because connecting may have to wait too."""
    return AsyncRunner(timeout)


@functools.cache
def _get_shared_client(location: str, **options: Any) -> Client[bytes]:
    """Django creates a backend for each thread, and under ASGI or gevent for each request."""
    return Client(location, **options)


class LarderCache(BaseCache):  # type: ignore[misc]
    def __init__(self, location: str, params: Mapping[str, Any]) -> None:
        super().__init__(params)
        self._location = location
        self._options = {name.lower(): value for name, value in params.get("OPTIONS", {}).items()}
        if unknown_options := sorted(self._options.keys() - _CLIENT_OPTIONS):
            raise InvalidCacheBackendError(
                f"LarderCache has no option {', '.join(unknown_options)}; it takes "
                f"{', '.join(_CLIENT_OPTIONS)}, and the daemon's maxmemory limits its size")
        # The prefix that clear() deletes. KEY_FUNCTION may put KEY_PREFIX anywhere in a key, and
        # quoting keeps the namespace of "a" from being a prefix of that of "a:b".
        self._namespace = f"django:{quote(str(self.key_prefix))}:"
        self._client: Client[bytes] | None = None

    @property
    def client(self) -> Client[bytes]:
        """The process's client. It connects on first use, so that `manage.py` needs no daemon."""
        if self._client is None:
            self._client = _get_shared_client(self._location, **self._options)
        return self._client

    def _make_stored_key(self, key: object, version: Version) -> str:
        django_key: str = self.make_key(key, version)
        self.validate_key(django_key)
        return self._namespace + django_key

    def validate_key(self, key: str) -> None:
        # Django's check is most of the cost of a get, and warns only about such keys.
        if len(key) > MEMCACHE_MAX_KEY_LENGTH or " " in key or not key.isprintable():
            super().validate_key(key)

    def get_backend_timeout(self, timeout: Any = DEFAULT_TIMEOUT) -> float | None:
        """Seconds from now, or None for no expiry."""
        ttl: float | None = self.default_timeout if timeout is DEFAULT_TIMEOUT else timeout
        return ttl

    def get(self, key: object, default: Any = None, version: Version = None) -> Any:
        stored = (self._client or self.client).get(self._make_stored_key(key, version))
        return default if stored is None else _decode_value(key, stored, default)

    def get_many(self, keys: Iterable[Any], version: Version = None) -> dict[Any, Any]:
        original_keys = {self._make_stored_key(key, version): key for key in keys}
        found = self.client.get_many(original_keys)
        return {original_keys[key]: value for key, stored in found.items()
                if (value := _decode_value(key, stored)) is not _MISSING}

    def has_key(self, key: object, version: Version = None) -> bool:
        return self.client.exists(self._make_stored_key(key, version))

    def set(self, key: object, value: object, timeout: Any = DEFAULT_TIMEOUT,
            version: Version = None) -> None:
        stored_key, ttl = self._make_stored_key(key, version), self.get_backend_timeout(timeout)
        if _has_expired(ttl):
            self.client.delete(stored_key)
        else:
            stored = _encode_value(value)
            self.client.set(stored_key, stored, ttl)

    def add(self, key: object, value: object, timeout: Any = DEFAULT_TIMEOUT,
            version: Version = None) -> bool:
        stored_key, ttl = self._make_stored_key(key, version), self.get_backend_timeout(timeout)
        if _has_expired(ttl):
            return not self.client.exists(stored_key)
        stored = _encode_value(value)
        if self.client.add(stored_key, stored, ttl):
            return True
        # An undecodable value counts as absent. A mirrored key, whose token is 0, has no swap.
        existing, token = self.client.get_with_token(stored_key) or (b"", 0)
        return (token != 0 and _decode_value(key, existing) is _MISSING
                and self.client.compare_and_swap(stored_key, stored, token, ttl))

    def set_many(self, data: Mapping[Any, object], timeout: Any = DEFAULT_TIMEOUT,
                 version: Version = None) -> list[Any]:
        """Returns the keys whose values did not fit. Their old values are removed."""
        ttl = self.get_backend_timeout(timeout)
        original_keys: dict[str | bytes, Any] = {self._make_stored_key(key, version): key
                                                 for key in data}
        if _has_expired(ttl):
            self.client.delete_many(original_keys)
            return []
        entries = {stored_key: _encode_value(data[key])
                   for stored_key, key in original_keys.items()}
        try:
            self.client.set_many(entries, ttl)
        except (CacheFull, TooLarge) as error:
            self.client.delete_many(error.failed_keys)
            return [original_keys[key] for key in error.failed_keys]
        return []

    def touch(self, key: object, timeout: Any = DEFAULT_TIMEOUT, version: Version = None) -> bool:
        stored_key, ttl = self._make_stored_key(key, version), self.get_backend_timeout(timeout)
        if _has_expired(ttl):
            return self.client.delete(stored_key)
        return self.client.touch(stored_key, ttl)

    def incr(self, key: object, delta: Any = 1, version: Version = None) -> Any:
        """Atomic for anything that can be added, and it keeps the TTL."""
        stored_key = self._make_stored_key(key, version)
        try:
            return self.client.incr(stored_key, delta, initial=None)
        except (KeyError, TypeError, ValueError, OverflowError):
            pass  # The daemon adds only 64-bit integers.
        while found := self.client.get_with_token(stored_key):
            stored, token = found
            if (addend := _decode_value(key, stored)) is _MISSING:
                break
            total = addend + delta
            if self.client.compare_and_swap(stored_key, _encode_value(total), token, keep_ttl=True):
                return total
        raise ValueError(f"Key '{self.make_key(key, version)}' not found")

    def get_or_set(self, key: object, default: Any, timeout: Any = DEFAULT_TIMEOUT,
                   version: Version = None) -> Any:
        """Of all processes that miss the key at once, one calls a callable `default`."""
        value = self._get_or_delete_undecodable(key, version)
        if value is not _MISSING:
            return value
        get_default = _make_lazy_default(default)
        if not _has_expired(ttl := self.get_backend_timeout(timeout)):
            stored = self.client.get_or_compute(
                self._make_stored_key(key, version), lambda: _encode_value(get_default()), ttl)
            value = self._get_latest(key, stored, version)
        return get_default() if value is _MISSING else value

    def _get_or_delete_undecodable(self, key: object, version: Version) -> Any:
        """Returns the value or `_MISSING`. The daemon grants a lease only for an absent key."""
        stored_key = self._make_stored_key(key, version)
        stored = self.client.get(stored_key)
        if stored is None:
            return _MISSING
        value = _decode_value(stored_key, stored)
        if value is _MISSING and self.client.get(stored_key) == stored:
            with contextlib.suppress(Error):
                self.client.delete(stored_key)
        return value

    def _get_latest(self, key: object, computed: bytes, version: Version) -> Any:
        """Returns a value that was set during the computation, or else decodes `computed`."""
        value = self.get(key, _MISSING, version)
        return _decode_value(key, computed) if value is _MISSING else value

    def delete(self, key: object, version: Version = None) -> bool:
        return self.client.delete(self._make_stored_key(key, version))

    def delete_many(self, keys: Iterable[object], version: Version = None) -> None:
        self.client.delete_many([self._make_stored_key(key, version) for key in keys])

    def clear(self) -> None:
        """Removes the entries of this KEY_PREFIX, of every version, and nothing else."""
        self.client.delete_prefix(self._namespace)

    # Django's own async methods always run in a thread, and its aincr is not atomic.

    async def _run_async(self, function: Callable[..., T], *args: Any) -> T:
        """Falls back to Django's own thread if pickling or unpickling needs the database."""
        timeout = self._options.get("timeout", DEFAULT_TIMEOUT_SECONDS)
        try:
            return await _get_shared_runner(self._location, timeout).run(function, *args)
        except SynchronousOnlyOperation:
            pass
        result: T = await sync_to_async(function)(*args)
        return result

    async def _encode_unless_expired(self, value: object, timeout: Any) -> object:
        is_expired = _has_expired(self.get_backend_timeout(timeout))
        return value if is_expired else await _encode_async(value)

    async def aget(self, key: object, default: Any = None, version: Version = None) -> Any:
        return await self._run_async(self.get, key, default, version)

    async def aget_many(self, keys: Iterable[Any], version: Version = None) -> dict[Any, Any]:
        return await self._run_async(self.get_many, list(keys), version)

    async def ahas_key(self, key: object, version: Version = None) -> bool:
        return await self._run_async(self.has_key, key, version)

    async def aset(self, key: object, value: object, timeout: Any = DEFAULT_TIMEOUT,
                   version: Version = None) -> None:
        value = await self._encode_unless_expired(value, timeout)
        await self._run_async(self.set, key, value, timeout, version)

    async def aadd(self, key: object, value: object, timeout: Any = DEFAULT_TIMEOUT,
                   version: Version = None) -> bool:
        value = await self._encode_unless_expired(value, timeout)
        return await self._run_async(self.add, key, value, timeout, version)

    async def aset_many(self, data: Mapping[Any, object], timeout: Any = DEFAULT_TIMEOUT,
                        version: Version = None) -> list[Any]:
        data = {key: await self._encode_unless_expired(value, timeout)
                for key, value in list(data.items())}
        return await self._run_async(self.set_many, data, timeout, version)

    async def atouch(self, key: object, timeout: Any = DEFAULT_TIMEOUT,
                     version: Version = None) -> bool:
        return await self._run_async(self.touch, key, timeout, version)

    async def aincr(self, key: object, delta: Any = 1, version: Version = None) -> Any:
        return await self._run_async(self.incr, key, delta, version)

    async def adecr(self, key: object, delta: Any = 1, version: Version = None) -> Any:
        return await self._run_async(self.decr, key, delta, version)

    async def aget_or_set(self, key: object, default: Any, timeout: Any = DEFAULT_TIMEOUT,
                          version: Version = None) -> Any:
        value = await self._run_async(self._get_or_delete_undecodable, key, version)
        if value is not _MISSING:
            return value
        get_default = _make_lazy_default(default)

        async def load_value() -> bytes:
            return (await _encode_async(get_default())).stored

        if not _has_expired(ttl := self.get_backend_timeout(timeout)):
            stored = await self.client.aget_or_compute(
                self._make_stored_key(key, version), load_value, ttl)
            value = await self._run_async(self._get_latest, key, stored, version)
        return get_default() if value is _MISSING else value

    async def adelete(self, key: object, version: Version = None) -> bool:
        return await self._run_async(self.delete, key, version)

    async def adelete_many(self, keys: Iterable[object], version: Version = None) -> None:
        await self._run_async(self.delete_many, list(keys), version)

    async def aclear(self) -> None:
        await self._run_async(self.clear)

    async def aincr_version(self, key: object, delta: int = 1, version: Version = None) -> Any:
        return await self._run_async(self.incr_version, key, delta, version)

    async def adecr_version(self, key: object, delta: int = 1, version: Version = None) -> Any:
        return await self._run_async(self.decr_version, key, delta, version)

    async def aclose(self, **kwargs: object) -> None:
        """Like close(), which Django calls after each request, it keeps the shared client."""
