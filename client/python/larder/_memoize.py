"""A decorator that shares a function's results between processes."""

import functools
import inspect
import sys
import types
from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, TypeVar, cast

from larder._client import Client, Duration
from larder._memoize_keys import KeyBuilder
from larder._memoize_results import validate_result

P = ParamSpec("P")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)


class Memoized(Protocol[P, R_co]):
    """A function that `memoize` has decorated."""

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...

    def cache_key(self, *args: P.args, **kwargs: P.kwargs) -> str:
        """Returns the key that stores the result for these arguments."""

    def invalidate(self, *args: P.args, **kwargs: P.kwargs) -> bool:
        """Deletes the result for these arguments, and returns whether it existed."""

    def cache_clear(self) -> None:
        """Deletes all results that are stored under this function's name."""


# Both method classes derive from `partial` because its call is native, and because
# `inspect.iscoroutinefunction` unwraps it.
class _BoundMethod(functools.partial[Any]):
    """A memoized method and its receiver, which `cache_key` and `invalidate` also get."""

    def __getattr__(self, name: str) -> Any:
        if name == "__self__":
            return self.args[0]
        if name == "__func__":
            return self.func
        if name == "__wrapped__":
            return types.MethodType(getattr(self.func, name), self.args[0])
        attribute = getattr(self.func, name)
        if name in ("cache_key", "invalidate"):
            return types.MethodType(attribute, self.args[0])
        return attribute

    @property
    def __doc__(self) -> str | None:  # type: ignore[override]
        return self.func.__doc__

    def __eq__(self, other: object) -> bool:
        return (isinstance(other, _BoundMethod) and self.func is other.func
                and self.args[0] is other.args[0])

    def __hash__(self) -> int:
        return hash((self.func, id(self.args[0])))

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self.args[0], self.func.__name__)


class _MethodDescriptor(functools.partial[Any]):
    """Replaces a memoized function in a class, where a native method would not bind attributes."""

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self.func if instance is None else _BoundMethod(self.func, instance)

    def __reduce__(self) -> str:
        return self.func.__qualname__


class _ClassMethodDescriptor(_MethodDescriptor):
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return _BoundMethod(self.func, owner or type(instance))


def memoize(
    client: Client[Any],
    ttl: Duration | None = None,
    *,
    grace: Duration | None = None,
    time_limit: Duration | None = None,
    jitter: float = 0.0,
    name: str | None = None,
    key: Callable[..., object] | None = None,
) -> Callable[[Callable[P, R]], Memoized[P, R]]:
    """Runs a function, synchronous or async, through `client.get_or_compute`.

    A result is stored under `name` (by default the function's qualified name and source path) and a
    digest of the function's code, the values that it references, and its arguments or what `key`
    returns for them. A call raises TypeError if the digest could confuse two calls, or if the
    client's serializer would change the result.
    """
    if not isinstance(client, Client):
        raise TypeError("memoize needs a client, as in @memoize(client, ttl=60)")
    if name is not None and not isinstance(name, str):
        raise TypeError(f"name must be a str, not {type(name).__name__}")
    if key is not None and not callable(key):
        raise TypeError(f"key must be a function of the arguments, not {type(key).__name__}")
    serializer = client._serializer

    def create_wrapper(function: Callable[..., Any]) -> Any:
        if not callable(function):
            raise TypeError(f"memoize needs a function, not {type(function).__name__}; "
                            "apply it before decorators such as @property")
        if _matches(function, inspect.isgeneratorfunction, inspect.isasyncgenfunction):
            raise TypeError(f"memoize cannot store the generator that {function!r} returns; "
                            "memoize a function that returns a list")
        keys = KeyBuilder(function, name, key, serializer)
        build_key = keys.build_key

        def load(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            return validate_result(function(*args, **kwargs), serializer, keys.name)

        async def aload(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            return validate_result(await function(*args, **kwargs), serializer, keys.name)

        def call(*args: Any, **kwargs: Any) -> Any:
            return client.get_or_compute(build_key(args, kwargs), lambda: load(args, kwargs), ttl,
                                         grace=grace, time_limit=time_limit, jitter=jitter)

        async def acall(*args: Any, **kwargs: Any) -> Any:
            return await client.aget_or_compute(
                build_key(args, kwargs), lambda: aload(args, kwargs), ttl,
                grace=grace, time_limit=time_limit, jitter=jitter)

        def cache_key(*args: Any, **kwargs: Any) -> str:
            return build_key(args, kwargs)

        def invalidate(*args: Any, **kwargs: Any) -> bool:
            call_key = build_key(args, kwargs)
            if keys.has_call_forms:
                return client.delete_prefix(call_key[:call_key.rindex(":") + 1]) > 0
            return client.delete(call_key)

        def cache_clear() -> None:
            client.delete_prefix(keys.prefix)

        is_async = _matches(function, inspect.iscoroutinefunction)
        wrapper = functools.wraps(function)(acall if is_async else call)
        vars(wrapper).update(cache_key=cache_key, invalidate=invalidate, cache_clear=cache_clear)
        return wrapper

    def decorate(function: Any) -> Any:
        if isinstance(function, staticmethod):
            return staticmethod(create_wrapper(function.__func__))
        if isinstance(function, classmethod):
            return _create_descriptor(_ClassMethodDescriptor, create_wrapper(function.__func__))
        wrapper = create_wrapper(function)
        if _is_method(function, sys._getframe(1)):
            return _create_descriptor(_MethodDescriptor, wrapper)
        return wrapper

    return cast("Callable[[Callable[P, R]], Memoized[P, R]]", decorate)


def _matches(function: object, *predicates: Callable[[object], bool]) -> bool:
    """Returns whether a predicate is true of `function`, or of its class's `__call__`."""
    return any(predicate(function) or predicate(type(function).__call__)
               for predicate in predicates)


def _is_method(function: object, caller: types.FrameType) -> bool:
    """Returns whether `function` is defined or decorated in a class body, or takes `self`."""
    if not caller.f_code.co_flags & inspect.CO_OPTIMIZED and "__qualname__" in caller.f_locals:
        return True
    if not inspect.isfunction(function):
        return False
    scope = function.__qualname__.rpartition(".")[0]
    return scope[-1:] not in ("", ">") or function.__code__.co_varnames[:1] == ("self",)


def _create_descriptor(cls: type[_MethodDescriptor], wrapper: Callable[..., Any]) -> object:
    return functools.update_wrapper(cls(wrapper), wrapper)
