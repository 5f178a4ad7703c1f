"""Different functions do not share results, and the workers of one application do."""

import dataclasses
import functools
import itertools
import logging
import pickle
import sys
import types

import pytest

import larder

RATE = 2

HELPERS_SOURCE = """
import dataclasses, enum, functools, threading

LIMIT = 101
TABLE = {"a": [102], "b": {"x", "y", "z"}}
lock = threading.Lock()
statistics = {"calls": 0}
history = []
connection = None

class Mode(enum.Enum):
    FAST = 103

class Base:
    RATE = 104
    instance_count = 0
    registry = {}

    @classmethod
    def register(cls):
        cls.instance_count += 1
        cls.registry[cls.instance_count] = None

    @property
    def offset(self):
        return 105

class Service(Base):
    def __init__(self, weight=0):
        self.weight = weight

@dataclasses.dataclass
class Order:
    def get_total(self):
        return 106

service = Service(107)
HANDLERS = {Mode, Base, Service, Order}

def add_constant(constant):
    guard = threading.Lock()
    def decorate(function):
        @functools.wraps(function)
        def call(*args):
            with guard:
                return function(*args) + constant
        return call
    return decorate

@functools.cache
def get_cached():
    return 108

@add_constant(109)
def get_wrapped(extra=110):
    return extra + 111

def record_call():
    global connection
    connection = connection or id(lock)
    with lock:
        statistics["calls"] += 1
        history.append(connection)
    Base.register()

def sum_all(depth):
    record_call()
    if depth:
        return sum_all(depth - 1)
    return (TABLE["a"][0] + Mode.FAST.value + Service.RATE + service.offset + service.weight
            + get_cached() + get_wrapped() + len(HANDLERS) + sum(112 for _ in "a"))
"""
TASKS_SOURCE = """
import pickle, sys, uuid
import helpers, larder
from helpers import sum_all

@larder.memoize(larder.Client(serializer=pickle), name=NAME)
@helpers.add_constant(113)
def load(order):
    print("miss")
    return helpers.LIMIT + sum_all(1) + order.get_total() + 114 + ("a" in {"a", "b", "c"})
"""
MAIN_SOURCE = """
import os, helpers, tasks
for _ in range(int(os.environ["PYTHONHASHSEED"])):
    helpers.record_call()
print(tasks.load(helpers.Order()))
"""
EXPECTED_TOTAL = sum(range(101, 115)) + 5


class Application:
    """A program whose every run has a different hash seed and different global state."""

    def __init__(self, daemon, directory, name=None):
        self._daemon = daemon
        self._seeds = itertools.count()
        self._directory = directory
        self._sources = {"helpers.py": HELPERS_SOURCE, "main.py": MAIN_SOURCE,
                         "tasks.py": TASKS_SOURCE.replace("NAME", repr(name))}
        directory.mkdir(parents=True)

    def run_with_edit(self, old="", new=""):
        for name, source in self._sources.items():
            (self._directory / name).write_text(source.replace(old, new))
        return self._daemon.spawn(sys.executable, "-B", self._directory / "main.py",
                                  PYTHONHASHSEED=str(next(self._seeds))).finish().split()


@dataclasses.dataclass
class Multiplier:
    factor: int

    def multiply(self, value):
        return self.factor * value

    __call__ = multiply


class PlainMultiplier:
    def __init__(self, factor):
        self.factor = factor

    def multiply(self, value):
        return self.factor * value

    __call__ = multiply


def multiply(factor, value):
    return factor * value


def apply_rate(value):
    return RATE * value


def create_closure(factor):
    def scale(value):
        return sum(factor for _ in range(value))
    return scale


def create_nested_closure(factor):
    inner = create_closure(factor)

    def scale(value):
        return inner(value)
    return scale


def create_container_closure(factor):
    table = {"factor": factor}

    def scale(value):
        return table.setdefault("factor", 1) * value
    return scale


def create_default_closure(factor):
    def scale(value, operation=lambda value: factor * value):
        return operation(value)
    return scale


def create_wrapper(factor):
    return functools.wraps(apply_rate)(lambda value: factor * value)


def create_attribute_closure(factor):
    def scale(value):
        return scale.factor * value
    scale.factor = factor
    return scale


def create_opaque_closure(factor):
    multiplier = PlainMultiplier(factor)

    def scale(value):
        return multiplier.multiply(value)
    return scale


@pytest.fixture
def cache(daemon):
    with larder.Client(daemon.dir, timeout=30, serializer=pickle) as client:
        yield client


@pytest.mark.parametrize("name", [None, "scale"])
@pytest.mark.parametrize("create_function", [
    create_closure, create_nested_closure, create_container_closure, create_default_closure,
    create_wrapper, create_attribute_closure])
def test_closures_share_results_only_if_their_values_are_equal(cache, create_function, name):
    functions = [larder.memoize(cache, name=name)(create_function(factor)) for factor in (2, 3, 2)]
    assert [function(10) for function in functions] == [20, 30, 20]
    assert len(cache.scan()) == 2


@pytest.mark.parametrize("create_function", [
    lambda factor: functools.partial(multiply, factor),
    lambda factor: functools.partial(lambda value, factor: factor * value, factor=factor),
    lambda factor: Multiplier(factor).multiply,
    lambda factor: factor.__mul__,
    lambda factor: eval(f"lambda value: {factor} * value"),
    Multiplier])
def test_unnamed_callables_require_a_name_and_do_not_share_results(cache, create_function):
    with pytest.raises(TypeError, match="pass name="):
        larder.memoize(cache)(create_function(2))
    functions = [larder.memoize(cache, name="f")(create_function(factor)) for factor in (2, 3, 2)]
    assert [function(10) for function in functions] == [20, 30, 20]
    assert len(cache.scan()) == 2


def test_modified_receiver_is_a_miss(cache):
    multiplier = Multiplier(2)
    scale = larder.memoize(cache, name="f")(multiplier.multiply)
    assert scale(10) == 20
    multiplier.factor = 3
    assert scale(10) == 30


def test_opaque_receiver_requires_a_key(cache):
    multiplier = PlainMultiplier(2)
    for function in (multiplier, multiplier.multiply, functools.partial(multiplier.multiply)):
        with pytest.raises(TypeError, match="PlainMultiplier; pass key="):
            larder.memoize(cache, name="f")(function)(10)
        assert larder.memoize(cache, name="f", key=lambda value: value)(function)(10) == 20


def test_captured_opaque_object_requires_a_name(cache):
    with pytest.raises(TypeError, match="PlainMultiplier; pass a name="):
        larder.memoize(cache)(create_opaque_closure(2))(10)
    assert [larder.memoize(cache, name=str(factor))(create_opaque_closure(factor))(10)
            for factor in (2, 3)] == [20, 30]


def test_recursive_closure_may_capture_a_client_and_a_logger(cache):
    logger = logging.getLogger("test")

    @larder.memoize(cache)
    def compute_fibonacci(index):
        logger.debug("%s", cache)
        return index if index < 2 else compute_fibonacci(index - 1) + compute_fibonacci(index - 2)

    assert compute_fibonacci(40) == 102334155
    assert len(cache.scan()) == 41


def test_counter_that_the_function_modifies_does_not_change_the_key(cache):
    call_count = 0

    @larder.memoize(cache)
    def count_calls():
        nonlocal call_count
        call_count += 1
        return call_count

    assert count_calls() == count_calls() == 1


def test_rebound_variable_is_a_miss(cache, monkeypatch):
    factor, settings = 1, types.SimpleNamespace(factor=1)

    @larder.memoize(cache)
    def scale(value):
        return RATE * factor * settings.factor * value

    assert scale(10) == 20
    monkeypatch.setitem(globals(), "RATE", 3)
    assert scale(10) == 30
    factor = 2
    assert scale(10) == 60
    settings.factor = 2
    assert scale(10) == 120


def test_different_key_functions_do_not_share_results(cache):
    assert larder.memoize(cache, key=lambda value: value)(apply_rate)(10) == 20
    assert larder.memoize(cache, key=lambda value: value // 2)(apply_rate)(20) == 40


@pytest.mark.parametrize("directory", ["application", "site-packages"])
def test_workers_with_different_state_share_results(daemon, root, directory):
    application = Application(daemon, root / directory)
    assert application.run_with_edit() == ["miss", str(EXPECTED_TOTAL)]
    assert application.run_with_edit() == [str(EXPECTED_TOTAL)]
    assert application.run_with_edit("\nimport", "\n# Comment.\nimport") == [str(EXPECTED_TOTAL)]


def test_edited_constant_in_reachable_code_is_a_miss(daemon, root):
    application = Application(daemon, root / "application")
    application.run_with_edit()
    for constant in range(101, 115):
        output = application.run_with_edit(str(constant), str(constant + 1000))
        assert output == ["miss", str(EXPECTED_TOTAL + 1000)], constant


@pytest.mark.parametrize("name, expected", [(None, ["miss"]), ("load", [])])
def test_applications_in_different_directories_share_only_by_name(daemon, root, name, expected):
    Application(daemon, root / "shop", name).run_with_edit()
    assert Application(daemon, root / "blog", name).run_with_edit()[:-1] == expected


def test_edited_class_of_a_method_with_a_key_is_a_miss(daemon):
    for rate in (2, 3):
        assert daemon.python(f"""
            class Account:
                RATE = {rate}

                @larder.memoize(larder.Client(), key=lambda self: None)
                def load(self):
                    return b"%d" % self.RATE
            print(Account().load())""").finish() == f"b'{rate}'"


def test_programs_without_a_source_file_do_not_share_results(daemon):
    for result in (b"shop", b"blog"):
        assert daemon.python(f"""
            @larder.memoize(larder.Client())
            def load():
                return {result}
            print(load())""").finish() == repr(result)


def test_spawned_processes_share_results_and_unpickle_memoized_callables(daemon, root):
    script = root / "script.py"
    script.write_text("""
import dataclasses, multiprocessing, larder
cache = larder.Client()

@larder.memoize(cache)
def load(names):
    return b"%d" % cache.incr("loads", len(__name__[:1]))

@dataclasses.dataclass
class Account:
    @larder.memoize(cache)
    def load(self, names):
        return b"%d" % cache.incr("loads")

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        for function in (load, Account().load):
            print(function(set("abcdefgh")), pool.apply(function, [set("hgfedcba")]))
""")
    for _ in range(2):
        output = daemon.spawn(sys.executable, script, PYTHONHASHSEED="random").finish()
        assert output.split() == ["b'1'", "b'1'", "b'2'", "b'2'"]
