"""Checks that a result is unchanged after a round trip through the client's serializer."""

import collections
import dataclasses
import datetime
import decimal
import inspect
import sys
from collections.abc import Iterable
from typing import Any

from larder._client import Serializer
from larder._memoize_values import VALUE_TYPES

_REMEDY = "return a type that it preserves, or use a client with serializer=pickle"


def validate_result(result: object, serializer: Serializer | None, function_name: str) -> object:
    """Returns `result`, or raises TypeError if a cache hit would return something else."""
    prefix = f"memoized function {function_name} returned a value of type {_get_type_name(result)}"
    if inspect.isawaitable(result):
        if inspect.iscoroutine(result):
            result.close()
        raise TypeError(f"{prefix}; memoize an `async def` function that awaits it")
    if serializer is None:
        if type(result) is not bytes:
            raise TypeError(f"{prefix}, but a client without a serializer stores only bytes; "
                            "return bytes, or use a client with serializer=pickle")
        return result
    try:
        stored = serializer.dumps(result)
        restored = serializer.loads(stored.encode() if isinstance(stored, str) else bytes(stored))
    except MemoryError:
        raise
    except Exception as error:
        raise TypeError(f"{prefix}, which the serializer rejects ({error}); {_REMEDY}") from error
    if difference := _find_difference(result, restored):
        raise TypeError(f"{prefix}, and the serializer changes {difference}; {_REMEDY}")
    return result


def _get_type_name(value: object) -> str:
    return type(value).__qualname__


def _find_difference(result: object, restored: object) -> str | None:
    pending = [(result, restored)]
    # Holds each pair, so that the `id` of a temporary object is not reused.
    visited: dict[tuple[int, int], object] = {}
    while pending:
        original, copy = pair = pending.pop()
        if original is copy:
            continue
        if type(original) is not type(copy):
            return f"type {_get_type_name(original)} to {_get_type_name(copy)}"
        if type(original) in (str, int, bytes) and original == copy:
            continue
        if (id(original), id(copy)) in visited:
            continue
        children = _pair_children(original, copy)
        if children is None:
            return f"the contents or identity of a value of type {_get_type_name(original)}"
        if children:
            visited[id(original), id(copy)] = pair
            pending += children
    return None


def _pair_children(original: Any, copy: Any) -> list[tuple[object, object]] | None:
    """Returns the components that remain to be compared, or None if the two values differ."""
    cls: Any = type(original)
    if cls is object:  # A sentinel has no property but its identity.
        return None
    numpy = sys.modules.get("numpy")
    if numpy and issubclass(cls, (numpy.ndarray, numpy.generic)):
        if (original.dtype, original.shape) != (copy.dtype, copy.shape):
            return None
        if original.dtype.hasobject or original.dtype.names:
            return [(original.tolist(), copy.tolist())]
        return [] if original.tobytes() == copy.tobytes() else None
    if not (issubclass(cls, VALUE_TYPES) or dataclasses.is_dataclass(cls)):
        return []  # The class defines its own serialized state.

    children: list[tuple[object, object]] = []
    if issubclass(cls, (tuple, list, dict, collections.deque)):
        if len(original) != len(copy):
            return None
        children += zip(_iterate_contents(original), _iterate_contents(copy))
    elif issubclass(cls, (set, frozenset)):
        if collections.Counter(map(type, original)) != collections.Counter(map(type, copy)):
            return None
    elif issubclass(cls, (float, complex, decimal.Decimal)):
        if str(original) != str(copy):  # Distinguishes -0.0 from 0.0, and equates NaNs.
            return None
    elif issubclass(cls, (datetime.datetime, datetime.time)):
        if original.isoformat() != copy.isoformat():
            return None
    elif issubclass(cls, (int, str, bytes, bytearray, datetime.date)) and original != copy:
        return None
    if cls.__dictoffset__ and cls.__getstate__ is vars(object)["__getstate__"]:
        if not vars(original).keys() <= vars(copy).keys():
            return None
        children += ((value, vars(copy)[name]) for name, value in vars(original).items())
    return children


def _iterate_contents(container: Iterable[object]) -> Iterable[object]:
    return [*container, *container.values()] if isinstance(container, dict) else container
