"""Arguments that a function can distinguish have different keys, and equal copies share one."""

import array
import collections
import copy
import dataclasses
import datetime
import decimal
import enum
import fractions
import math
import operator
import pathlib
import re
import sys
import time
import types
import uuid
import zoneinfo

import numpy
import pytest

import larder


@dataclasses.dataclass
class Point:
    x: int


class SlottedPoint(Point):
    __slots__ = ("y",)


class Color(enum.IntFlag):
    RED = 1
    GREEN = 2


class Text(str):
    pass


class Items(list):
    pass


class Tags(set):
    pass


class Price(decimal.Decimal):
    pass


class Location(pathlib.PurePosixPath):
    pass


class Offset(datetime.tzinfo):
    def __init__(self, hours=0):
        self.hours = hours

    def utcoffset(self, _):
        return datetime.timedelta(hours=self.hours)


def set_attributes(value, **attributes):
    for name, attribute in attributes.items():
        setattr(value, name, attribute)
    return value


def create_scaler(factor):
    @dataclasses.dataclass
    class Scaler:
        def scale(self, value):
            return value * factor
    return Scaler()


def create_distinct_values():
    noon = datetime.datetime(2030, 1, 1, 12)
    zeros = numpy.zeros(6, "i4")
    matrix = numpy.arange(4).reshape(2, 2)
    return [
        None, "None", ..., 0, False, 0.0, -0.0, 0j, 1, 1.0, True, math.nan, -math.nan, 10 ** 5000,
        "1", b"1", bytearray(b"1"), memoryview(b"1"), memoryview(b"1").cast("c"), "\ud800",
        (), [], {}, set(), frozenset(), (1,), [1], (1.0,), {1}, {True}, {1: 1}, {1.0: 1}, ("a,b",),
        ("a", "b"), {"a", "b"}, {"a", 1}, {0, 8}, {8, 0}, (..., "set", [1]), [[1], 2], [[1, 2]],
        {"a": 1, "b": 2}, {"b": 2, "a": 1}, {"a": [1], "b": 2}, {"b": 2, "a": [1]},
        collections.OrderedDict(a=1, b=2), collections.OrderedDict(b=2, a=1),
        collections.defaultdict(list), collections.defaultdict(int), collections.Counter("a"),
        collections.deque([1]), collections.deque([1], 2), array.array("b", b"1"),
        array.array("B", b"1"), range(0), range(1, 1), slice(1), slice(2), int, str, list[int],
        types.SimpleNamespace(x=1), types.SimpleNamespace(x=2), re.compile("a"),
        re.compile("a", re.I), Point(1), Point(2), set_attributes(Point(1), y=1),
        set_attributes(Point(1), z=1), SlottedPoint(1), set_attributes(SlottedPoint(1), y=1),
        set_attributes(SlottedPoint(1), y=2), create_scaler(2), create_scaler(3),
        collections.namedtuple("Row", "a b")(1, 2), collections.namedtuple("Row", "b a")(1, 2),
        Color.RED, Color.RED | Color.GREEN, enum.Enum("Mode", "A").A, enum.Enum("Mode", "B").B,
        Text("1"), Text("2"), set_attributes(Text("1"), language="en"), Items([1]), Items([2]),
        set_attributes(Items([1]), page=2), Tags("a"), Tags("b"), decimal.Decimal(1),
        decimal.Decimal("1.0"), Price(1), set_attributes(Price(1), currency="EUR"),
        fractions.Fraction(1), uuid.UUID(int=1), pathlib.Path("a"), pathlib.PurePosixPath("a"),
        Location("a"), Location("b"), datetime.timedelta(1), noon, noon.date(), noon.time(),
        noon.replace(fold=1), noon.replace(tzinfo=datetime.UTC),
        noon.replace(tzinfo=datetime.timezone(datetime.timedelta(0), "GMT")),
        noon.replace(tzinfo=zoneinfo.ZoneInfo("UTC")), noon.replace(tzinfo=Offset(1)),
        noon.replace(tzinfo=Offset(2)), time.struct_time((0,) * 9 + ("A", 0)),
        time.struct_time((0,) * 9 + ("B", 0)), zeros, zeros + 1, zeros.reshape(2, 3),
        zeros.view("f4"), zeros.view(">i4"), zeros.view([("a", "i4")]), zeros.view([("b", "i4")]),
        zeros.view("M8[s]"), zeros.view("M8[D]"), zeros[:0], matrix, matrix.T, matrix[:, 0],
        matrix[:, 1], numpy.asfortranarray(matrix), numpy.array(1.0), numpy.float64(1),
        numpy.float32(1), numpy.str_("1"), numpy.array([1], object), numpy.array([1.0], object),
        numpy.dtype("i4"), numpy.dtype("f4"), datetime.UTC, Offset(1), Offset(2),
        operator.itemgetter("a"), operator.itemgetter("b"), operator.attrgetter("a"),
    ]


@pytest.fixture
def get_key(cache):
    return larder.memoize(cache, name="echo")(lambda value: value).cache_key


def test_distinct_arguments_have_distinct_keys(get_key):
    indexes = {}
    for index, value in enumerate(create_distinct_values()):
        assert indexes.setdefault(get_key(value), index) == index, value


def test_equal_arguments_have_equal_keys(get_key):
    for first, second in zip(create_distinct_values(), create_distinct_values()):
        assert get_key(first) == get_key(second), first


def test_key_is_independent_of_interning_aliasing_and_lazy_attributes(get_key):
    text, path = "".join(["long", "_text"]), Location("a")
    expected = get_key([text, text, path, Point(1)])
    hash(path), str(path), copy.copy(Point(1))
    assert get_key([sys.intern(text), "_".join(["long", "text"]), path, Point(1)]) == expected


def test_modified_argument_has_a_new_key(get_key):
    point, values = Point(1), numpy.zeros(2)
    keys = {get_key(point), get_key(values)}
    point.x = values[1] = 2
    assert len(keys | {get_key(point), get_key(values)}) == 4


def test_unsupported_arguments_raise_type_error_naming_key(get_key):
    recursive = []
    recursive.append(recursive)
    for value in (object(), [object()], len, lambda: 1, iter([]), recursive,
                  set_attributes(Point(1), handle=object()), create_scaler(object()),
                  numpy.ma.array([1]), numpy.array([object()]), collections.defaultdict(lambda: 1)):
        with pytest.raises(TypeError, match="pass key="):
            get_key(value)


def test_keys_are_equal_in_processes_with_different_hash_seeds(daemon):
    source = f"""
import sys
sys.path.insert(0, {str(pathlib.Path(__file__).parent)!r})
import larder, test_memoize_arguments
get_key = larder.memoize(larder.Client(), name="echo")(lambda value: value).cache_key
print(*map(get_key, test_memoize_arguments.create_distinct_values()))
"""
    first, second = (daemon.spawn(sys.executable, "-Bc", source, PYTHONHASHSEED=seed).finish()
                     for seed in "12")
    assert first.split() == second.split() != []
