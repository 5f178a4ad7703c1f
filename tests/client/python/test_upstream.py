"""Mirrored keys, whose reads can fail."""

import asyncio
import signal

import pytest
from support import TIMEOUT_SECONDS, Daemon, Process

import larder


@pytest.fixture
def redis(root):
    server = Process("redis-server", "--port", "0", "--save", "", "--dir", root,
                     "--unixsocket", root / "redis.sock")
    try:
        assert any("eady to accept" in line for line in server.stdout)
        yield server
    finally:
        server.kill_and_wait()


def test_failed_read_raises_and_a_miss_does_not(root, redis):
    flags = ("--maxmemory=8mb", f"--upstream={root}/redis.sock", "--upstream-prefixes=m:",
             "--upstream-timeout=1m")
    with (Daemon(root, *flags) as daemon,
          larder.Client(daemon.dir, timeout=TIMEOUT_SECONDS) as cache):
        cache.set("m:key", b"value")
        assert cache.get_many(["m:key", "m:absent"]) == {"m:key": b"value"}
        with pytest.raises(larder.Error, match="not supported for mirrored keys"):
            cache.scan("m:")

        redis.kill()
        redis.wait()
        for read in (cache.get, cache.view, cache.exists, cache.ttl, cache.get_with_token,
                     lambda key: cache.get_many([key])):
            with pytest.raises(larder.UpstreamFailed):
                read("m:other")
        assert cache.get("local") is None


def test_async_write_to_a_paused_upstream_does_not_block_the_loop(root, redis):
    flags = ("--maxmemory=8mb", f"--upstream={root}/redis.sock", "--upstream-timeout=1m")

    async def write_while_paused():
        redis.send_signal(signal.SIGSTOP)
        write = asyncio.create_task(cache.aincr("counter"))
        await asyncio.sleep(0.05)
        assert not write.done()
        redis.send_signal(signal.SIGCONT)
        return await write

    with (Daemon(root, *flags) as daemon,
          larder.Client(daemon.dir, timeout=TIMEOUT_SECONDS) as cache):
        cache.set("counter", b"1")
        assert asyncio.run(write_while_paused()) == 2
