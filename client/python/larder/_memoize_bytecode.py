"""Finds the variables that a code object reads and modifies."""

import dis
import enum
import functools
import types
from typing import NamedTuple


class Scope(enum.Enum):
    GLOBAL = enum.auto()
    CAPTURED = enum.auto()
    LOCAL = enum.auto()


class Operation(enum.Enum):
    READ = enum.auto()
    ASSIGN = enum.auto()  # `name = x`, `name.attribute = x`
    ASSIGN_ITEM = enum.auto()  # `name[key] = x`, `name.attribute[key] = x`


class Access(NamedTuple):
    """An operation on `name`, or on the chain of `attributes` that follows it."""

    operation: Operation
    scope: Scope
    name: str
    attributes: tuple[str, ...]


def find_accesses(code: types.CodeType) -> list[Access]:
    """Returns the accesses of `code` and its nested code, without duplicates, in code order."""
    return list(dict.fromkeys(_scan_code(code, frozenset(code.co_freevars))))


@functools.lru_cache(maxsize=4096)
def _scan_code(code: types.CodeType, captured_names: frozenset[str]) -> tuple[Access, ...]:
    accesses: list[Access] = []
    # An expression such as `a.b[c]` starts at the same source position as its variable `a`.
    reads_by_position: dict[tuple[int | None, int], Access] = {}
    is_in_chain = False
    for instruction in dis.get_instructions(code):
        opname, name, positions = instruction.opname, instruction.argval, instruction.positions
        if opname == "EXTENDED_ARG":
            continue
        position = None
        if positions is not None and positions.col_offset is not None:
            position = positions.lineno, positions.col_offset
        if opname.startswith(("LOAD_FAST", "STORE_FAST_LOAD")) and isinstance(name, tuple):
            # A pair of instructions (Python 3.13) has the position of the first one.
            opname, name, position = "LOAD_FAST", name[1], None
        is_store = opname.startswith(("STORE_", "DELETE_"))
        if opname in ("LOAD_ATTR", "LOAD_METHOD") and is_in_chain:
            accesses[-1] = accesses[-1]._replace(attributes=(*accesses[-1].attributes, name))
        elif scope := _get_scope(opname, name, captured_names):
            operation = Operation.ASSIGN if is_store else Operation.READ
            accesses.append(Access(operation, scope, name, ()))
            is_in_chain = not is_store
        else:
            target = reads_by_position.get(position) if position else None
            if is_in_chain and opname.endswith("_ATTR"):
                target = accesses[-1]
            is_in_chain = False
            if is_store and target:
                if opname.endswith("_ATTR"):
                    accesses.append(target._replace(operation=Operation.ASSIGN,
                                                    attributes=(*target.attributes, name)))
                elif opname.endswith(("_SUBSCR", "_SLICE")):
                    accesses.append(target._replace(operation=Operation.ASSIGN_ITEM))
        if is_in_chain and position:
            reads_by_position[position] = accesses[-1]
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            accesses += _scan_code(constant, captured_names.intersection(constant.co_freevars))
    return tuple(accesses)


def _get_scope(opname: str, name: object, captured_names: frozenset[str]) -> Scope | None:
    if opname.endswith(("_GLOBAL", "_OR_GLOBALS")) or opname == "LOAD_NAME":
        return Scope.GLOBAL
    if opname.endswith("DEREF"):
        return Scope.CAPTURED if name in captured_names else Scope.LOCAL
    if opname.startswith("LOAD_FAST"):
        return Scope.LOCAL
    return None
