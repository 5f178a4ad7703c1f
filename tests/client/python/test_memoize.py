"""The decorator: calls, invalidation, methods, async functions and results."""

import asyncio
import collections
import dataclasses
import datetime
import decimal
import enum
import functools
import inspect
import json
import math
import pickle
import sys
import types
import uuid

import numpy
import pytest

import larder

Row = collections.namedtuple("Row", "id price")


class Color(enum.IntEnum):
    RED = 1


class Timestamp(datetime.datetime):
    """Pickle omits the attributes of a datetime subclass."""


@dataclasses.dataclass
class Account:
    id: int


@pytest.fixture
def cache(daemon):
    with larder.Client(daemon.dir, timeout=30, serializer=pickle) as client:
        yield client


def memoize_constant(client, result):
    """Returns a memoized function without parameters that returns `result`."""
    return functools.partial(
        larder.memoize(client, name=uuid.uuid4().hex, key=lambda _: None)(lambda value: value),
        result)


def test_equivalent_call_forms_share_one_result(cache):
    calls = []

    @larder.memoize(cache, ttl=100)
    def compute_area(width, height=2):
        """Documented."""
        calls.append(width)
        return width * height or None

    assert compute_area(3) == compute_area(3, 2) == compute_area(height=2, width=3) == 6
    assert compute_area(0) is compute_area(0) is None
    assert calls == [3, 0]
    assert (compute_area.__name__, compute_area.__doc__) == ("compute_area", "Documented.")
    assert inspect.isfunction(compute_area)
    assert cache.ttl(compute_area.cache_key(3)) <= 100

    assert compute_area.invalidate(width=3) and not compute_area.invalidate(3)
    assert compute_area(3) == 6 and calls == [3, 0, 3]


def test_every_parameter_kind_is_bound(cache):
    def collect(first, /, second=2, *args, self=3, **kwargs):
        return first, second, args, self, list(kwargs.items())

    memoized = larder.memoize(cache)(collect)
    for args, kwargs in [((1,), {}), ((1, 3), {}), ((1, 2, 3), {}), ((1,), {"self": 4}),
                         ((1,), {"first": 1}), ((1,), {"a": 1, "b": 2}), ((1,), {"b": 2, "a": 1})]:
        assert memoized(*args, **kwargs) == collect(*args, **kwargs)
    with pytest.raises(TypeError, match=r"collect\(\) missing 1 required"):
        memoized()


def test_omitted_sentinel_default_is_supported(cache):
    sentinel = object()
    is_omitted = larder.memoize(cache, name="f")(lambda value=sentinel: value is sentinel)
    assert (is_omitted(), is_omitted(None), is_omitted()) == (True, False, True)


def test_cache_clear_keeps_results_of_other_names(cache):
    first = larder.memoize(cache, name="a")(lambda: 1)
    second = larder.memoize(cache, name="a:b")(lambda: 2)
    assert (first(), second()) == (1, 2)
    first.cache_clear()
    assert cache.scan() == [second.cache_key().encode()]


def test_invalid_options_raise_type_error(cache):
    with pytest.raises(TypeError, match="needs a client"):
        larder.memoize(print)
    with pytest.raises(TypeError, match="name must be a str"):
        larder.memoize(cache, name=7)
    with pytest.raises(TypeError, match="key must be a function"):
        larder.memoize(cache, key="id")
    with pytest.raises(TypeError, match="needs a function, not property"):
        larder.memoize(cache)(property(len))


def test_key_function_replaces_the_arguments(cache):
    get_address = larder.memoize(cache, name="f", key=lambda _, index: index)(
        lambda value, index: id(value))
    assert get_address(cache, 1) == get_address(object(), 1)


def test_exception_propagates_after_one_call_and_is_not_stored(cache):
    calls = []

    @larder.memoize(cache)
    def raise_error():
        calls.append(1)
        raise KeyError("absent")

    with pytest.raises(KeyError, match="absent"):
        raise_error()
    assert (calls, cache.scan()) == ([1], [])


def test_decorator_that_inspects_the_call_form_gets_one_result_per_form(cache):
    def default_to_french(function):
        @functools.wraps(function)
        def call(name, **kwargs):
            return function(name, **{"language": "fr", **kwargs})
        return call

    @larder.memoize(cache)
    @default_to_french
    def greet(name, language="en"):
        return language

    assert (greet("Ada"), greet("Ada", language="en"), greet("Bob")) == ("fr", "en", "fr")
    assert greet.invalidate(name="Ada")
    assert cache.scan() == [greet.cache_key("Bob").encode()]


def test_decorator_that_injects_an_argument_is_supported(cache):
    def inject_factor(function):
        return functools.wraps(function)(lambda *args: function(3, *args))

    @larder.memoize(cache)
    @inject_factor
    def multiply(factor, value):
        return factor * value

    assert (multiply(2), multiply(4)) == (6, 12)
    assert multiply.invalidate(2) and not multiply.invalidate(2)


@pytest.mark.parametrize("decorate", [lambda function: function, functools.cache])
def test_invalidate_during_the_computation_discards_the_result(cache, decorate):
    @larder.memoize(cache, name="load")
    @decorate
    def load(item_id):
        load.invalidate(item_id)
        return item_id

    assert (load(7), cache.scan()) == (7, [])


def test_method_helpers_receive_the_instance(cache):
    def load_balance(account, day=1):
        return uuid.uuid4()

    class Savings(Account):
        @larder.memoize(cache)
        def load(self, day=1):
            """Documented."""
            return uuid.uuid4()

        load_assigned = larder.memoize(cache)(load_balance)

    first, second = Savings(1), Savings(2)
    for name in ("load", "load_assigned"):
        method, other_method = getattr(first, name), getattr(second, name)
        result, other_result = method(7), other_method(7)
        assert method(day=7) == getattr(Savings, name)(first, 7) == result != other_result
        assert method.cache_key(7) == getattr(Savings, name).cache_key(first, 7)
        assert method.invalidate(7)
        assert method(7) != result and other_method(7) == other_result
        method.cache_clear()
        assert cache.scan() == []
    assert first.load == first.load != second.load and first.load.__self__ is first
    assert (first.load.__name__, first.load.__doc__) == ("load", "Documented.")
    assert str(inspect.signature(first.load)) == "(day=1)"


def test_class_and_static_methods_support_invalidate(cache):
    class Base:
        @larder.memoize(cache)
        @classmethod
        def get_name(cls, suffix):
            return cls.__name__ + suffix

        @larder.memoize(cache)
        @staticmethod
        def double(value):
            return 2 * value

        @staticmethod
        @larder.memoize(cache)
        def triple(value):
            return 3 * value

    class Derived(Base):
        pass

    assert (Base.get_name("!"), Derived().get_name("!")) == ("Base!", "Derived!")
    assert (Base().double(2), Base().triple(2)) == (4, 6)
    assert Derived.get_name.invalidate("!") and Base().double.invalidate(2)
    assert Base().triple.invalidate(2)
    assert cache.scan() == [Base.get_name.cache_key("!").encode()]


def test_concurrent_async_calls_compute_once(cache):
    calls = []

    @larder.memoize(cache)
    async def load(name):
        await asyncio.sleep(0)
        calls.append(name)
        return name

    async def gather_results():
        return await asyncio.gather(load("a"), load("a"))

    assert inspect.iscoroutinefunction(load)
    assert (asyncio.run(gather_results()), calls) == (["a", "a"], ["a"])


def test_async_methods_and_callable_objects_stay_async(cache):
    class Savings(Account):
        @larder.memoize(cache)
        async def get_id(self):
            return self.id

        async def __call__(self):
            return -self.id

    account = Savings(7)
    for function, expected in (account.get_id, 7), (larder.memoize(cache, name="f")(account), -7):
        assert inspect.iscoroutinefunction(function)
        assert asyncio.run(function()) == expected
        assert function.invalidate()


def test_generators_and_coroutine_results_raise_type_error(cache):
    def generate():
        yield 1

    async def generate_async():
        yield 1

    for function in (generate, generate_async):
        with pytest.raises(TypeError, match="returns a list"):
            larder.memoize(cache)(function)
    with pytest.raises(TypeError, match="type generator"):
        larder.memoize(cache, name="f")(lambda: generate())()
    with pytest.raises(TypeError, match="async def"):
        larder.memoize(cache, name="f")(lambda: asyncio.sleep(0))()


@pytest.mark.parametrize("result", [
    None, True, -0.0, math.nan, 2j, "\ud800", bytearray(b"a"), (1, [2]), {2: 1, 1: 2}, {1},
    frozenset("a"), Row(1, 2), Color.RED, Account(1), collections.OrderedDict(a=1),
    collections.deque([1], 2), decimal.Decimal("1.0"), datetime.datetime(2030, 1, 1, fold=1),
    numpy.float32(1), numpy.ones((2, 3), "f4").T, numpy.array([math.nan]), numpy.array([None]),
    numpy.zeros(1, "i1,f8"), numpy.ma.array([1, 2], mask=[0, 1]),
], ids=ascii)
def test_pickled_result_keeps_its_type_and_value(cache, result):
    get_result = memoize_constant(cache, result)
    for actual in (get_result(), get_result()):
        assert (type(actual), repr(actual)) == (type(result), repr(result))


def test_recursive_and_shared_result_is_supported(cache):
    result = []
    for _ in range(100):
        result = [result, result]
    result.append(result)
    actual = memoize_constant(cache, result)()
    assert actual[0] is actual[1] and actual[2] is actual


def create_timestamp():
    timestamp = Timestamp(2030, 1, 1)
    timestamp.source = "sensor"
    return timestamp


@pytest.mark.parametrize("serializer, result", [
    (None, "text"), (None, None), (None, bytearray(b"a")), (None, memoryview(b"a")),
    (None, numpy.zeros(3)), (json, (1, 2)), (json, [{"a": (1,)}]), (json, {1: 2}),
    (json, Color.RED), (json, collections.OrderedDict()), (json, numpy.float64(1)), (json, {1}),
    (pickle, object()), (pickle, lambda: 1), (pickle, create_timestamp()),
])
def test_result_that_the_serializer_changes_raises_type_error(daemon, serializer, result):
    with larder.Client(daemon.dir, timeout=30, serializer=serializer) as client:
        with pytest.raises(TypeError, match="serializer=pickle"):
            memoize_constant(client, result)()
        assert client.scan() == []


def test_clients_with_different_serializers_do_not_share_results(daemon):
    for serializer, result in (json, {"a": [1.5, None]}), (pickle, (1,)), (None, b"a"):
        with larder.Client(daemon.dir, timeout=30, serializer=serializer) as client:
            echo = larder.memoize(client, name="f", key=lambda _: None)(lambda value: value)
            assert echo(result) == echo(result) == result


@pytest.mark.parametrize("is_async", [False, True])
def test_result_of_a_removed_class_is_a_miss(cache, monkeypatch, is_async):
    def load():
        return 7

    async def load_async():
        return 7

    memoized = larder.memoize(cache)(load_async if is_async else load)
    with monkeypatch.context() as patch:
        module = types.ModuleType("removed")
        module.Result = type("Result", (), {"__module__": "removed"})
        patch.setitem(sys.modules, "removed", module)
        cache.set(memoized.cache_key(), module.Result())
    assert (asyncio.run(memoized()) if is_async else memoized()) == 7
    assert cache.get(memoized.cache_key()) == 7
