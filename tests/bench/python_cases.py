"""The Python and Django cases of larder-bench, which starts the servers and runs this.

Prints a JSON list of [case, store, median nanoseconds a call]. The stores of a case are
interleaved in each repeat, so that noise affects them equally.
"""

import argparse
import contextlib
import json
import random
import statistics
import sys
import time
from pathlib import Path

import diskcache
import django
import lmdb
import redis
from django.conf import settings
from django.core.cache import caches

import larder

TTL = 3600
VALUE_SIZE = 100
GROUP_SIZE = 200  # Calls between readings of the clock.
VIEW_SIZES_MIB = {"python/view/1MiB": 1, "python/view/64MiB": 64}


def make_value(key):
    return (key * VALUE_SIZE)[:VALUE_SIZE]


class BenchmarkRun:
    """`run(keys)` makes one call for each key and returns the last result, `expected(key)`."""

    def __init__(self, case, store, keys, run, expected=lambda key: None):
        self.case, self.store, self.run, self.expected = case, store, run, expected
        self.samples = []
        # Copies the keys in order of use, so that each is in the CPU cache like a request's key.
        trace = [key[:1] + key[1:] for key in random.Random(1).choices(keys, k=2 * len(keys))]
        self.groups = [trace[i:i + GROUP_SIZE] for i in range(0, len(trace), GROUP_SIZE)]
        self.position = 0

    def get_next_group(self):
        self.position += 1
        return self.groups[self.position % len(self.groups)]

    def measure(self, seconds):
        calls, start = 0, time.perf_counter()
        while True:
            keys = self.get_next_group()
            if self.run(keys) != self.expected(keys[-1]):
                sys.exit(f"{self.store} returned an incorrect result in {self.case}")
            calls += len(keys)
            if (elapsed := time.perf_counter() - start) >= seconds:
                return 1e9 * elapsed / calls


class RateLimitedRun(BenchmarkRun):
    """Makes a thousand calls a second, and times each."""

    def measure(self, seconds):
        latencies = []
        for key in self.get_next_group()[:max(1, round(1000 * seconds))]:
            time.sleep(0.001)
            start = time.perf_counter_ns()
            self.run((key,))
            latencies.append(time.perf_counter_ns() - start)
        return statistics.median(latencies)


def compile_loop(statement, **names):
    """Compiles a loop for one store, so that Python specialises each call as in an application."""
    exec(f"def run(keys):\n result = None\n for key in keys:\n  {statement}\n return result", names)
    return names["run"]


def make_read_runs(case, keys, options, cleanup):
    entries = {key: make_value(key) for key in keys}
    if options.larder:
        client = larder.Client(options.larder)
        client.set_many(entries, TTL)
        yield BenchmarkRun(case, "larder", keys,
                           compile_loop("result = c.get(key)", c=client), make_value)
    if options.redis:
        server = redis.Redis(unix_socket_path=options.redis)
        pipeline = server.pipeline(transaction=False)
        for key, value in entries.items():
            pipeline.set(key, value, TTL)
        pipeline.execute()
        yield BenchmarkRun(case, "redis", keys,
                           compile_loop("result = c.get(key)", c=server), make_value)

    disk = cleanup.enter_context(diskcache.Cache(options.scratch / "diskcache"))
    with disk.transact():
        for key, value in entries.items():
            disk.set(key, value, TTL)
    yield BenchmarkRun(case, "diskcache", keys,
                       compile_loop("result = c.get(key)", c=disk), make_value)

    database = cleanup.enter_context(
        lmdb.open(str(options.scratch / "lmdb"), map_size=1 << 30, sync=False))
    with database.begin(write=True) as transaction:
        transaction.cursor().putmulti(entries.items())
    yield BenchmarkRun(case, "lmdb", keys,
                       compile_loop("with c.begin() as t: result = t.get(key)", c=database),
                       make_value)


def make_write_runs(case, keys, options, cleanup):
    run_class = RateLimitedRun if case.endswith("paced") else BenchmarkRun
    clients = {"larder": options.larder and larder.Client(options.larder),
               "redis": options.redis and redis.Redis(unix_socket_path=options.redis)}
    for store, client in clients.items():
        if client:
            statement = f"c.set(key, value, {TTL})"
            yield run_class(case, store, keys,
                            compile_loop(statement, c=client, value=make_value(keys[0])))


def make_django_runs(case, keys, options, cleanup):
    backends = {"locmem": {"BACKEND": "django.core.cache.backends.locmem.LocMemCache",
                           "OPTIONS": {"MAX_ENTRIES": 2 * len(keys)}}}
    if options.larder:
        backends["larder"] = {"BACKEND": "larder.django.LarderCache", "LOCATION": options.larder}
    if options.redis:
        # Django has had a RedisCache of its own since 4.0.
        module = "django.core.cache.backends.redis" if django.VERSION[0] >= 4 else (
            "django_redis.cache")
        backends["redis"] = {"BACKEND": f"{module}.RedisCache",
                             "LOCATION": f"unix://{options.redis}"}
    settings.configure(CACHES=backends)
    names = [key.decode() for key in keys]
    for store in backends:
        cache = caches[store]
        cache.set_many({name: make_value(name) for name in names}, TTL)
        yield BenchmarkRun(case, store, names,
                           compile_loop("result = c.get(key)", c=cache), make_value)


def make_view_runs(case, keys, options, cleanup):
    if options.larder:
        client, size = larder.Client(options.larder), (VIEW_SIZES_MIB[case] << 20) // options.shrink
        client.set(case, bytes(size))
        yield BenchmarkRun(case, "larder", [case] * GROUP_SIZE,
                           compile_loop("with c.view(key) as view: result = len(view)", c=client),
                           lambda key: size)


CASES = {"python/get": make_read_runs, "python/set": make_write_runs,
         "python/set/paced": make_write_runs, "django/get": make_django_runs,
         **dict.fromkeys(VIEW_SIZES_MIB, make_view_runs)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--larder", help="the daemon's runtime directory")
    parser.add_argument("--redis", help="the server's socket")
    parser.add_argument("--scratch", type=Path, required=True, help="an empty tmpfs directory")
    for number in ("--keys", "--shrink", "--repeats"):
        parser.add_argument(number, type=int, required=True)
    parser.add_argument("--seconds", type=float, required=True, help="the length of a repeat")
    options = parser.parse_args()
    if not redis.utils.HIREDIS_AVAILABLE:
        sys.exit("redis-py would run without hiredis; install python3-hiredis")

    keys = [b"session:%08d" % number for number in range(options.keys)]
    rows = []
    for case in options.cases:
        with contextlib.ExitStack() as cleanup:
            runs = list(CASES[case](case, keys, options, cleanup))
            for _ in range(options.repeats):
                for run in runs:
                    run.measure(options.seconds / 2)  # Refills the processor's caches.
                    run.samples.append(run.measure(options.seconds))
        rows += [[case, run.store, statistics.median(run.samples)] for run in runs]
    json.dump(rows, sys.stdout)


if __name__ == "__main__":
    main()
