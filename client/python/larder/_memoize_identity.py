"""Computes the identity of a function or class: a digest of the code and values that it reaches.

Functions and classes are the nodes of a graph, numbered in breadth-first order. The digest covers
the description of each node, in which other nodes appear as indexes.

An opaque object (one without a description, such as a connection) contributes only its class. That
is sufficient below a module-level name, which denotes one object per application. Elsewhere two
closures could differ only in that object, so the traversal is strict: it omits no variable, and
rejects an opaque object unless the function has an explicit name.
"""

import builtins
import collections
import contextlib
import enum
import functools
import inspect
import logging
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

from larder._client import Client
from larder._memoize_bytecode import Access, Operation, Scope, find_accesses
from larder._memoize_values import Describer, UnsupportedValueError, compute_digest

# A namespace, the name of a variable, and the result of `namespace.get(name)` for the digest.
Binding = tuple[Any, str, object]

_UNDEFINED = object()
_CONTAINER_TYPES = (list, dict, set, bytearray, collections.deque)
_WRITE_ONLY_METHODS = frozenset({"add", "append", "appendleft", "clear", "discard", "extend",
                                 "insert", "update"})
_MUTATING_METHODS = _WRITE_ONLY_METHODS | {"move_to_end", "pop", "popitem", "popleft", "remove",
                                           "setdefault"}
_NATIVE_DESCRIPTOR_TYPES = (types.MethodDescriptorType, types.WrapperDescriptorType,
                            types.ClassMethodDescriptorType)
_CACHE_WRAPPER_TYPE = type(functools.cache(len))
# For each kind of callable, the attributes that define its behavior.
_CALLABLE_ATTRIBUTES: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    types.BuiltinFunctionType: ("__name__", "__self__"),
    types.MethodWrapperType: ("__name__", "__self__"),
    **dict.fromkeys(_NATIVE_DESCRIPTOR_TYPES, ("__name__", "__objclass__")),
    **dict.fromkeys([staticmethod, classmethod, _CACHE_WRAPPER_TYPE], ("__wrapped__",)),
    **dict.fromkeys([functools.partial, functools.partialmethod], ("func", "args", "keywords")),
    functools.cached_property: ("func",),
    property: ("fget", "fset"),
    logging.Logger: ("name",),
    Client: ("dir",),
}


def get_module_name(name: object) -> str:
    """A process that multiprocessing spawns imports the main script as `__mp_main__`."""
    return "__main__" if name == "__mp_main__" else str(name)


def get_package_name(function: object) -> str:
    """Returns the top-level package of `function`, also for a module that `python -m` runs."""
    name = str(getattr(function, "__module__", None))
    return (getattr(sys.modules.get(name), "__package__", None) or name).partition(".")[0]


def _resolve_qualified_name(target: object) -> list[Any]:
    """Returns the module of `target`, then the value (or None) of each component of its name."""
    values: list[Any] = [sys.modules.get(getattr(target, "__module__", ""))]
    for name in getattr(target, "__qualname__", "<locals>").split("."):
        values.append(inspect.getattr_static(values[-1], name, None))
    return values


def _is_module_level(target: object) -> bool:
    """Returns whether the qualified name of `target` resolves to it, or to a wrapper of it."""
    value = _resolve_qualified_name(target)[-1]
    for _ in range(sys.getrecursionlimit()):
        if value is None or value is target:
            break
        if isinstance(value, (staticmethod, classmethod)):
            value = value.__func__
        elif isinstance(value, property):
            value = value.fget
        else:
            value = inspect.getattr_static(value, "__wrapped__", None)
    return value is target


def compute_identity(root: object, settings: object, package: str, *,
                     has_explicit_name: bool = False) -> tuple[bytes, list[Binding]]:
    """Returns the digest of `root` and `settings`, and the variables that `root` itself reads.

    `package` counts as application code even if it is installed. Without `has_explicit_name`, an
    opaque object that a local `root` captures raises UnsupportedValueError.
    """
    # The first traversal finds the variables that the code modifies. The second omits them, since
    # their values depend on what the process has executed.
    state: set[object] = set()
    traversal = _Traversal(package, state, has_explicit_name)
    digest = traversal.digest_graph(root, settings)
    if state:
        traversal = _Traversal(package, state, has_explicit_name)
        digest = traversal.digest_graph(root, settings)
    return digest, list(traversal.bindings.values())


class ArgumentDescriber(Describer):
    """Describes the arguments of one function, and caches the identities of their classes."""

    def __init__(self, package: str) -> None:
        self._package = package
        self._class_digests: dict[type, bytes] = {}

    def describe_class(self, cls: type) -> object:
        digest = self._class_digests.get(cls)
        if digest is None:
            digest, _ = compute_identity(cls, None, self._package)
            if len(self._class_digests) >= 256:
                self._class_digests.clear()
            self._class_digests[cls] = digest
        return digest


class _CellNamespace:
    """Gives a captured variable the `get` of a dict."""

    def __init__(self, cell: types.CellType) -> None:
        self.cell = cell

    def get(self, name: str, default: object = None) -> object:
        try:
            return self.cell.cell_contents
        except ValueError:
            return default


def _has_type(value: object, classes: type | tuple[type, ...]) -> bool:
    """Unlike isinstance, does not evaluate a lazy proxy through its `__class__`."""
    return issubclass(type(value), classes)


class _Traversal(Describer):
    def __init__(self, package: str, state: set[object], has_explicit_name: bool) -> None:
        self.bindings: dict[object, Binding] = {}
        self._package = package
        self._has_explicit_name = has_explicit_name
        # The `id` of each modified container, and (`id` of its owner, name) of each such variable.
        self._state = state
        self._nodes: list[tuple[Any, bool]] = []
        self._node_indexes: dict[tuple[int, bool], int] = {}
        self._root_ids: set[int] = set()
        self._is_strict = False

    def digest_graph(self, root: Any, settings: object) -> bytes:
        descriptions = [sys.implementation.cache_tag, self._describe_variable(settings, False),
                        self._describe_variable(root, not _is_module_level(root))]
        owner = _resolve_qualified_name(root)[-2]
        if _has_type(owner, type):  # A method reaches the rest of its class through `self`.
            descriptions.append(self._describe_variable(owner, False))
        while root is not None and id(root) not in self._root_ids:
            self._root_ids.add(id(root))
            root = next(filter(None, (getattr(root, name, None)
                                      for name in ("__func__", "__wrapped__", "func"))), None)
        for node, is_strict in self._nodes:  # Describing a node appends those that it references.
            descriptions.append(self._describe_members(node, is_strict) if isinstance(node, type)
                                else self._describe_function(node, is_strict))
        return compute_digest(descriptions)

    def describe_class(self, cls: type) -> object:
        module = sys.modules.get(cls.__module__)
        is_native = not cls.__flags__ & (1 << 9)  # Py_TPFLAGS_HEAPTYPE
        if is_native or (module and self._is_library(vars(module)) and _is_module_level(cls)):
            return self._describe_module(cls.__module__), cls.__qualname__
        return self._add_node(cls)

    def describe_set_items(self, items: list[Any]) -> Iterable[object]:
        # Node indexes must not depend on the iteration order of the set.
        return super().describe_set_items(sorted(items, key=lambda item: str((
            item if _has_type(item, (type, types.FunctionType)) else type(item)).__qualname__)))

    def describe_object(self, value: Any) -> object:
        cls = type(value)
        if issubclass(cls, types.FunctionType):
            if value.__globals__.get("__name__") == "larder._memoize":
                return self.describe_value(getattr(value, "__wrapped__", None))
            return ..., "function", self._add_node(value)
        if issubclass(cls, types.CodeType):
            return ..., "code", self._describe_code(value)
        if _has_type(value, types.ModuleType):
            return ..., "module", self._describe_module(value.__name__)
        for base, names in _CALLABLE_ATTRIBUTES.items():
            if issubclass(cls, base):
                return (..., "callable", self.describe_class(cls),
                        [self.describe_value(getattr(value, name)) for name in names])
        if cls.__name__ == "ufunc" and getattr(sys.modules["numpy"], value.__name__, None) is value:
            return ..., "ufunc", self._describe_module("numpy"), value.__name__
        if self._is_strict and not self._has_explicit_name:
            return super().describe_object(value)
        wrapped = inspect.getattr_static(value, "__wrapped__", None)
        return (..., "opaque", self.describe_class(cls),
                self.describe_value(wrapped) if _has_type(wrapped, types.FunctionType) else None)

    def _is_library(self, namespace: dict[str, Any]) -> bool:
        """Returns whether the module whose globals are `namespace` is outside the application."""
        package = get_module_name(namespace.get("__name__")).partition(".")[0]
        path = str(namespace.get("__file__") or "")
        if package == "larder" or (package in sys.stdlib_module_names
                                   and (not path or path.startswith(sys.base_prefix + "/lib"))):
            return True
        return (package not in (self._package, "__main__")
                and ("/site-packages/" in path or "/dist-packages/" in path))

    def _describe_module(self, name: object) -> object:
        package = sys.modules.get(str(name).partition(".")[0])
        version = vars(package).get("__version__") if package else None
        return get_module_name(name), version if _has_type(version, str) else None

    def _add_node(self, node: object) -> int:
        is_strict = self._is_strict and not _is_module_level(node)
        index = self._node_indexes.setdefault((id(node), is_strict), len(self._nodes))
        if index == len(self._nodes):
            self._nodes.append((node, is_strict))
        return index

    def _describe_variable(self, value: object, is_strict: bool) -> object:
        if value is _UNDEFINED or (id(value) in self._state and not is_strict):
            return ..., "omitted"
        self._is_strict = is_strict
        try:
            return self.describe_value(value)
        except Exception as error:  # Includes recursive values and those that fail on inspection.
            if not is_strict or self._has_explicit_name:
                return ..., "omitted"
            if isinstance(error, UnsupportedValueError):
                raise
            raise UnsupportedValueError(type(value).__qualname__) from error

    def _describe_code(self, code: types.CodeType) -> object:
        """Omits the file name and line numbers."""
        return (code.co_code, code.co_exceptiontable, code.co_flags, code.co_argcount,
                code.co_posonlyargcount, code.co_kwonlyargcount, code.co_names, code.co_varnames,
                code.co_freevars, code.co_cellvars, self.describe_sequence(code.co_consts))

    def _describe_function(self, function: types.FunctionType, is_strict: bool) -> object:
        is_library = self._is_library(function.__globals__)
        name = self._describe_module(function.__globals__.get("__name__")), function.__qualname__
        if is_library and not function.__closure__ and "<locals>" not in function.__qualname__:
            return name
        variables = [self._describe_access(function, access, is_strict)
                     for access in find_accesses(function.__code__)
                     if access.scope is Scope.CAPTURED
                     or (access.scope is Scope.GLOBAL and not is_library)]
        defaults = function.__defaults__, function.__kwdefaults__
        return (name, self._describe_code(function.__code__), variables,
                [self._describe_variable(value, is_strict)
                 for value in (*(defaults[0] or ()), *(defaults[1] or {}).values())],
                list(defaults[1] or ()))

    def _describe_access(self, function: types.FunctionType, access: Access,
                         is_strict: bool) -> object:
        namespace: Any
        if access.scope is Scope.GLOBAL:
            is_strict = False
            variable = id(function.__globals__), access.name
            namespace = function.__globals__
        else:
            cell = (function.__closure__ or ())[function.__code__.co_freevars.index(access.name)]
            variable = id(cell), access.name
            namespace = _CellNamespace(cell)
        value = namespace.get(access.name, _UNDEFINED)
        if value is _UNDEFINED and access.operation is Operation.READ and (
                access.scope is Scope.GLOBAL and access.name in vars(builtins)):
            return None
        self._record_binding(function, variable, namespace)
        if variable == (id(function.__globals__), "__name__"):
            value = get_module_name(value)

        # Follows `module.attribute`, and `instance.attribute` in addition to the instance.
        descriptions = []
        attributes = list(access.attributes)
        while attributes and (namespace := self._get_namespace(value)) is not None:
            if attributes[0] not in namespace or (variable in self._state and not is_strict):
                break
            if _has_type(value, types.ModuleType):
                is_strict = False
            is_instance = not _has_type(value, (type, types.ModuleType, types.FunctionType))
            descriptions.append(self._describe_variable(
                type(value) if is_instance and not is_strict else value, is_strict))
            owner = value if _has_type(value, type) else namespace
            variable = id(owner), attributes[0]
            value = namespace.get(attributes.pop(0))
            self._record_binding(function, variable, namespace)

        method = attributes[0] if attributes and _has_type(value, _CONTAINER_TYPES) else None
        if access.operation is Operation.ASSIGN and not attributes:
            self._state.add(variable)
        elif method in _MUTATING_METHODS or (access.operation is Operation.ASSIGN_ITEM
                                             and _has_type(value, _CONTAINER_TYPES)):
            self._state.add(id(value))
        if is_strict and method in _WRITE_ONLY_METHODS:
            return None  # This access cannot affect the result.
        if is_strict or variable not in self._state:
            descriptions.append(self._describe_variable(value, is_strict))
        return descriptions

    def _record_binding(self, function: object, variable: tuple[int, str], namespace: Any) -> None:
        if id(function) in self._root_ids and variable not in self._state:
            self.bindings[variable] = namespace, variable[1], namespace.get(variable[1])

    def _get_namespace(self, value: Any) -> Any:
        """Returns the attributes of a module, function, class or instance of the application."""
        if _has_type(value, types.FunctionType):
            return vars(value)
        if _has_type(value, types.ModuleType):
            return None if self._is_library(vars(value)) else vars(value)
        cls = value if _has_type(value, type) else type(value)
        module = sys.modules.get(cls.__module__)
        is_application = module is not None and not self._is_library(vars(module))
        if not is_application and cls.__qualname__ not in ("SimpleNamespace", "Namespace"):
            return None
        if cls is value:
            return vars(cls)
        with contextlib.suppress(AttributeError):
            attributes = object.__getattribute__(value, "__dict__")
            # Whether a lazily computed attribute exists depends on what the process has executed.
            if not hasattr(cls, "__getattr__") and not any(
                    isinstance(member, functools.cached_property) for member in vars(cls).values()):
                return attributes
        return None

    def _describe_members(self, cls: type, is_strict: bool) -> object:
        members = [(name, self._describe_variable(member, is_strict and is_own))
                   for name, member, is_own in self._select_members(cls)]
        return (get_module_name(cls.__module__), cls.__qualname__, members,
                self._describe_variable((type(cls), *cls.__bases__), is_strict))

    def _select_members(self, cls: type) -> Iterator[tuple[str, object, bool]]:
        """Yields the name and value of each member, and whether the application defined it."""
        members: dict[str, Any] = dict(vars(cls))
        functions = {name: member.__func__ if _has_type(member, (staticmethod, classmethod))
                     else member.fget if _has_type(member, property) else member
                     for name, member in members.items()}
        for function in functions.values():
            if _has_type(function, types.FunctionType):
                self._find_class_state(cls, function)
        if issubclass(cls, enum.Enum):
            yield "", {name: member._value_ for name, member in cls.__members__.items()}, False
        for name, member in members.items():
            function = functions[name]
            if _has_type(function, types.FunctionType):
                is_generated = function.__code__.co_qualname.startswith("__create_fn__")
                if not name.startswith("__annotate"):
                    yield name, member, not (is_generated or self._is_library(function.__globals__))
            # The interpreter adds attributes such as `__slotnames__` on first use.
            elif not (name[:1] == name[-1:] == "_" or name == "_abc_impl"
                      or (id(cls), name) in self._state):
                yield name, member, not hasattr(type(member), "__get__")

    def _find_class_state(self, cls: type, method: types.FunctionType) -> None:
        """Records the class attributes that `method` modifies through `self` or `cls`."""
        for operation, scope, name, attributes in find_accesses(method.__code__):
            if scope is not Scope.LOCAL or name not in ("self", "cls") or not attributes:
                continue
            value = inspect.getattr_static(cls, attributes[0], None)
            if operation is Operation.ASSIGN and name == "cls":
                self._state.add((id(cls), attributes[0]))
            elif _has_type(value, _CONTAINER_TYPES) and (
                    operation is Operation.ASSIGN_ITEM or attributes[-1] in _MUTATING_METHODS):
                self._state.add(id(value))
