"""Describes values in a form that is equal in every process, which no pickle or hash is.

A description contains only scalars, tuples, lists and dicts. Every other type becomes a tuple whose
first item is `...`. No value is described as a bare `...`, so that tuple is unambiguous.
"""

import abc
import array
import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import functools
import hashlib
import marshal
import operator
import pathlib
import re
import sys
import types
import uuid
from collections.abc import Callable, Iterable
from typing import Any

# The newest format that records neither object identity nor string interning.
MARSHAL_VERSION = 2

SCALAR_TYPES = frozenset({type(None), bool, int, float, complex, str, bytes})
# Library types whose `__reduce_ex__` returns all of their state. Subclasses may add attributes.
VALUE_TYPES = (int, float, complex, str, bytes, bytearray, tuple, list, dict, set, frozenset, range,
               slice, array.array, collections.deque, datetime.date, datetime.time,
               datetime.timedelta, decimal.Decimal, fractions.Fraction, pathlib.PurePath,
               re.Pattern, types.SimpleNamespace, uuid.UUID, operator.attrgetter,
               operator.itemgetter)
_NUMBER_TYPES = frozenset({bool, int, float})

Handler = Callable[["Describer", Any], object]


class UnsupportedValueError(Exception):
    """The value has no description. The message is the name of its type."""


def compute_digest(description: Any) -> bytes:
    return hashlib.blake2b(_encode_description(description), digest_size=16).digest()


def _encode_description(description: Any) -> bytes:
    return marshal.dumps(description, MARSHAL_VERSION)


class Describer(abc.ABC):
    """Describes data. Subclasses define the identity of classes and of all other objects."""

    @abc.abstractmethod
    def describe_class(self, cls: type) -> object: ...

    def describe_object(self, value: object) -> object:
        raise UnsupportedValueError(type(value).__qualname__)

    def describe_value(self, value: Any) -> Any:
        cls: Any = type(value)
        if cls in SCALAR_TYPES:
            return value
        return (_HANDLERS.get(cls) or _select_handler(cls))(self, value)

    def describe_sequence(self, values: tuple[Any, ...] | list[Any]) -> Any:
        for value in values:
            if type(value) not in SCALAR_TYPES:
                return type(values)(map(self.describe_value, values))
        return values

    def describe_dict(self, mapping: dict[Any, Any]) -> object:
        for key, value in mapping.items():
            if type(key) not in SCALAR_TYPES or type(value) not in SCALAR_TYPES:
                keys, values = list(mapping), list(mapping.values())
                return ..., "dict", self.describe_sequence(keys), self.describe_sequence(values)
        return mapping

    def describe_set(self, values: Iterable[Any]) -> object:
        items = list(values)
        item_types = set(map(type, items))
        # Only numbers have an iteration order that is independent of the process.
        if item_types == {str}:
            items.sort()
        elif not item_types <= _NUMBER_TYPES:
            items = sorted(map(_encode_description, self.describe_set_items(items)))
        return ..., "frozenset" if isinstance(values, frozenset) else "set", items

    def describe_set_items(self, items: list[Any]) -> Iterable[object]:
        return map(self.describe_value, items)

    def describe_timezone(self, timezone: datetime.tzinfo | None) -> object:
        cls = type(timezone)
        if timezone is None or cls is datetime.timezone:
            return repr(timezone)
        if cls.__module__ == "zoneinfo" and (key := getattr(timezone, "key", None)):
            return ..., "zoneinfo", key
        return ..., "tzinfo", self.describe_class(cls), _digest_timezone(timezone)


_timezone_digests: dict[int, tuple[datetime.tzinfo, bytes]] = {}


def _digest_timezone(timezone: datetime.tzinfo) -> bytes:
    """Time zones are immutable but may be unhashable. An entry prevents reuse of its `id`."""
    entry = _timezone_digests.get(id(timezone))
    if entry is None:
        import pickle
        try:
            entry = timezone, compute_digest(pickle.dumps(timezone, 4))
        except Exception as error:
            raise UnsupportedValueError(type(timezone).__qualname__) from error
        if len(_timezone_digests) >= 1024:
            _timezone_digests.clear()
        _timezone_digests[id(timezone)] = entry
    return entry[1]


def _describe_time(describer: Describer, value: datetime.datetime | datetime.time) -> object:
    # The state has 10 bytes for a datetime and 6 for a time, and includes `fold`.
    return ..., "time", value.__reduce_ex__(4)[1][0], describer.describe_timezone(value.tzinfo)


def _describe_memoryview(describer: Describer, view: memoryview) -> object:
    if "O" in view.format:  # The buffer contains addresses.
        return describer.describe_object(view)
    return ..., "memoryview", view.format, view.shape, view.strides, view.tobytes()


def _describe_array(describer: Describer, value: Any) -> object:
    """Describes a NumPy array or scalar."""
    dtype = value.dtype
    if dtype.hasobject:
        data = describer.describe_value(value.tolist())
    else:
        data = hashlib.blake2b(value.ravel().view("u1") if value.nbytes else b"").digest()
    return (..., "numpy", type(value).__name__, dtype.str if dtype.isbuiltin else repr(dtype),
            describer.describe_value(dict(dtype.metadata or ())), value.shape, value.strides, data)


def _describe_enum(describer: Describer, member: enum.Enum) -> object:
    return (..., "enum", describer.describe_class(type(member)), member._name_,
            describer.describe_value(member._value_))


def _describe_sequence_subclass(describer: Describer, value: Any) -> object:
    """Describes a named tuple, or another subclass whose only extra state is its `__dict__`."""
    base: Any = list if isinstance(value, list) else tuple
    attributes = getattr(value, "__dict__", None)
    return (..., "sequence", describer.describe_class(type(value)),
            describer.describe_sequence(base.__getitem__(value, slice(None))),
            describer.describe_dict(attributes) if attributes else None)


def _find_slots(cls: type) -> list[types.MemberDescriptorType]:
    # The slots of pathlib cache derived values, such as the hash.
    return [member for base in cls.__mro__
            if "__slots__" in vars(base) and not base.__module__.startswith("pathlib")
            for member in vars(base).values() if isinstance(member, types.MemberDescriptorType)]


def _describe_instance(slots: list[types.MemberDescriptorType], describer: Describer,
                       value: object) -> object:
    """Describes the class and every attribute, whether or not it is a dataclass field."""
    attributes = getattr(value, "__dict__", {})
    if slots:
        attributes = dict(attributes)
        for slot in slots:
            try:
                attributes[slot.__name__] = slot.__get__(value)
            except AttributeError:  # The slot is unset.
                pass
    return (..., "instance", describer.describe_class(type(value)),
            describer.describe_dict(attributes))


def _describe_reduced(slots: list[types.MemberDescriptorType], describer: Describer,
                      value: Any) -> object:
    """Adds the state of a native base class, which only `__reduce_ex__` exposes."""
    if isinstance(value, (set, frozenset)):
        state = describer.describe_set(value)
    else:
        try:
            reduced = value.__reduce_ex__(4)
        except Exception:
            return describer.describe_object(value)
        # Items 3 and 4 are iterators over the contents of a list and of a dict.
        state = describer.describe_sequence(
            [*reduced[1:3], *(list(items or ()) for items in reduced[3:5])])
    return ..., "reduced", _describe_instance(slots, describer, value), state


def _describe_repr(_: Describer, value: object) -> object:
    return ..., "repr", repr(value)


_HANDLERS: dict[type, Handler] = {
    tuple: Describer.describe_sequence,
    list: Describer.describe_sequence,
    dict: Describer.describe_dict,
    set: Describer.describe_set,
    frozenset: Describer.describe_set,
    memoryview: _describe_memoryview,
    datetime.datetime: _describe_time,
    datetime.time: _describe_time,
    bytearray: lambda _, value: (..., "bytearray", bytes(value)),
    datetime.date: lambda _, value: (..., "date", value.toordinal()),
    fractions.Fraction: lambda _, value: (..., "fraction", value.as_integer_ratio()),
    uuid.UUID: lambda _, value: (..., "uuid", value.int),
    re.Pattern: lambda _, value: (..., "pattern", value.pattern, value.flags),
    types.MappingProxyType: lambda describer, value: (
        ..., "mappingproxy", describer.describe_dict(dict(value))),
    **dict.fromkeys([types.EllipsisType, range, datetime.timedelta, decimal.Decimal,
                     pathlib.PosixPath, pathlib.PurePosixPath, pathlib.PureWindowsPath],
                    _describe_repr),
}


@functools.lru_cache(maxsize=1024)
def _select_handler(cls: Any) -> Handler:
    if issubclass(cls, type):
        return lambda describer, value: (..., "class", describer.describe_class(value))
    if issubclass(cls, enum.Enum):
        return _describe_enum
    if issubclass(cls, datetime.tzinfo):
        return lambda describer, value: (..., "timezone", describer.describe_timezone(value))
    if cls in (types.GenericAlias, types.UnionType) or cls.__module__ == "typing":
        return _describe_repr
    if numpy := sys.modules.get("numpy"):
        if cls is numpy.ndarray or (issubclass(cls, numpy.generic) and cls.__module__ == "numpy"):
            return _describe_array
        if issubclass(cls, numpy.dtype):
            return _describe_repr
    slots = _find_slots(cls)
    if issubclass(cls, (tuple, list)) and not slots and cls.__reduce__ is object.__reduce__:
        return _describe_sequence_subclass
    is_dataclass = dataclasses.is_dataclass(cls)
    if is_dataclass and cls.__new__ is object.__new__:
        return functools.partial(_describe_instance, slots)
    if is_dataclass or issubclass(cls, VALUE_TYPES):
        return functools.partial(_describe_reduced, slots)
    return lambda describer, value: describer.describe_object(value)
