"""Derives the cache key of a call: `memoize:<name>:<digest of the function and its arguments>`."""

import enum
import functools
import hashlib
import inspect
import marshal
import os
from collections.abc import Callable
from typing import Any, NamedTuple

from larder._memoize_identity import (
    ArgumentDescriber,
    Binding,
    compute_identity,
    get_module_name,
    get_package_name,
)
from larder._memoize_values import MARSHAL_VERSION, UnsupportedValueError, compute_digest


class _Placeholder(enum.Enum):
    DEFAULT = enum.auto()  # An omitted argument whose default has no description.
    UNBOUND = enum.auto()  # Precedes arguments that do not match the signature.


class _Identity(NamedTuple):
    bindings: list[Binding]
    hasher: "hashlib.blake2b"  # Has consumed the identity of the function.
    bind_arguments: Callable[..., tuple[object, ...]]
    describer: ArgumentDescriber


class KeyBuilder:
    """Builds the keys of one function. Its identity is computed at the first call, because the
    helpers and constants that it uses may be defined after it."""

    def __init__(self, function: Callable[..., object], name: str | None,
                 key: Callable[..., object] | None, serializer: object) -> None:
        self.name = name or _get_default_name(function)
        # Without a colon of its own, no name is a prefix of another function's keys.
        self.prefix = f"memoize:{self.name.replace('%', '%25').replace(':', '%3A')}:"
        # A decorator can distinguish `f(1)` from `f(x=1)`, so each call form needs its own key.
        self.has_call_forms = key is None and _has_indirect_signature(function)
        self._function = function
        self._receivers = _find_receivers(function) if key is None else ()
        self._has_explicit_name = bool(name)
        self._key = key
        self._serializer = serializer
        self._identity: _Identity | None = None

    def build_key(self, args: tuple[object, ...], kwargs: dict[str, object]) -> str:
        """With `has_call_forms`, all forms of a call have equal keys up to the last colon."""
        bindings, hasher, bind_arguments, describer = self._identity or self._update_identity()
        for namespace, name, value in bindings:
            if namespace.get(name) is not value:
                _, hasher, bind_arguments, describer = self._update_identity()
                break
        try:
            arguments = bind_arguments(*args, **kwargs)
        except TypeError:
            if not self.has_call_forms:
                raise
            arguments = _Placeholder.UNBOUND, args, kwargs
        try:
            description = describer.describe_sequence(self._receivers + arguments)
        except (UnsupportedValueError, RecursionError) as error:
            cause = ("is recursive or nested too deeply" if isinstance(error, RecursionError)
                     else f"contains an object of type {error}")
            subject = "the result of key=" if self._key else "an argument or `self`"
            raise TypeError(f"memoize cannot build a key for {self.name}: {subject} {cause}; pass "
                            "key=, a function of the arguments that returns plain data") from None
        hasher = hasher.copy()
        hasher.update(marshal.dumps(description, MARSHAL_VERSION))
        if self.has_call_forms:
            return f"{self.prefix}{hasher.hexdigest()}:{len(args)}{_digest_names(*kwargs)}"
        return self.prefix + hasher.hexdigest()

    def _update_identity(self) -> _Identity:
        function, key = self._function, self._key
        package = get_package_name(function)
        try:
            digest, bindings = compute_identity(function, (key, self._serializer), package,
                                                has_explicit_name=self._has_explicit_name)
        except UnsupportedValueError as error:
            raise TypeError(f"memoize cannot identify {self.name}: it captures an object of type "
                            f"{error}; pass a name= that is unique to that object") from None
        describer = ArgumentDescriber(package)
        bind_arguments = _compile_binder(function, describer) if key is None else _wrap_key(key)
        # One assignment, so that other threads never combine parts of two identities.
        self._identity = identity = _Identity(
            bindings, hashlib.blake2b(digest, digest_size=16), bind_arguments, describer)
        return identity


def _wrap_key(key: Callable[..., object]) -> Callable[..., tuple[object, ...]]:
    return lambda *args, **kwargs: (key(*args, **kwargs),)


@functools.lru_cache(maxsize=1024)
def _digest_names(*names: str) -> str:
    return "-" + compute_digest(list(map(str.__str__, names))).hex() if names else ""


def _get_default_name(function: Callable[..., object]) -> str:
    """Returns the qualified name and a digest of the source path, which separates applications."""
    unwrapped = inspect.unwrap(function)
    if not inspect.isfunction(unwrapped) or unwrapped.__name__ == "<lambda>":
        raise TypeError(f"{function!r} has no unique name; pass name= to memoize")
    path = os.path.realpath(unwrapped.__globals__.get("__file__") or unwrapped.__code__.co_filename)
    return (f"{get_module_name(unwrapped.__module__)}.{unwrapped.__qualname__}"
            f"@{compute_digest(path)[:8].hex()}")


def _find_receivers(function: Any) -> tuple[object, ...]:
    """Returns the `self` of a bound method or callable object, if any. It is an argument too."""
    if isinstance(function, functools.partial):
        return _find_receivers(function.func)
    if inspect.isroutine(function) or inspect.isclass(function):
        receiver = getattr(function, "__self__", None)
        if receiver is not None and not inspect.ismodule(receiver):
            return (receiver,)
    elif not hasattr(function, "__wrapped__") and inspect.isfunction(type(function).__call__):
        return (function,)
    return _find_receivers(function.__wrapped__) if hasattr(function, "__wrapped__") else ()


def _has_indirect_signature(function: object) -> bool:
    """Returns whether `inspect.signature` describes something other than the code that runs."""
    if hasattr(function, "__wrapped__") or hasattr(function, "__signature__"):
        return True
    if isinstance(function, functools.partial):
        return _has_indirect_signature(function.func)
    return not (inspect.isfunction(function) or inspect.ismethod(function))


def _compile_binder(function: Callable[..., object],
                    describer: ArgumentDescriber) -> Callable[..., tuple[object, ...]]:
    """Returns a function with the signature of `function` that returns its parameters' values.

    The interpreter binds arguments many times faster than `Signature.bind` does.
    """
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # Some native functions have no signature.
        return lambda *args, **kwargs: (args, kwargs)
    signature = inspect.Signature([inspect.Parameter(item.name, item.kind) for item in parameters])
    binder = eval(f"lambda {str(signature)[1:-1]}: "
                  f"({''.join(f'{item.name},' for item in parameters)})", {})
    binder.__qualname__ = getattr(function, "__qualname__", repr(function))
    binder.__defaults__, binder.__kwdefaults__ = (), {}
    for parameter in parameters:
        if parameter.default is parameter.empty:
            continue
        default: Any = parameter.default
        try:
            describer.describe_value(default)
        except (UnsupportedValueError, RecursionError):
            default = _Placeholder.DEFAULT
        if parameter.kind is parameter.KEYWORD_ONLY:
            binder.__kwdefaults__[parameter.name] = default
        else:
            binder.__defaults__ += (default,)
    return binder  # type: ignore[no-any-return]
