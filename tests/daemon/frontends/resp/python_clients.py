"""Tests django-redis and redis-py against the unix socket in sys.argv[1]."""
import sys

import redis
from django.conf import settings
from django.core.cache import cache


def check_django(socket_path: str) -> None:
    backend = "django_redis.cache.RedisCache"
    location = f"unix://{socket_path}"
    settings.configure(CACHES={"default": {"BACKEND": backend, "LOCATION": location}})
    cache.set("stale", 1)
    cache.clear()
    assert cache.get("stale") is None
    assert cache.add("user", {"name": "Ada"}, 60) and not cache.add("user", None)
    assert cache.get("user") == {"name": "Ada"}
    cache.set_many({"a": [1], "visits": 41}, 60)
    assert cache.get_many(["a", "absent"]) == {"a": [1]}
    assert cache.incr("visits") == 42
    assert cache.touch("visits", None) and cache.delete("a") and "a" not in cache


def check_redis_py(socket_path: str) -> None:
    client = redis.Redis(unix_socket_path=socket_path, client_name="tester")
    assert client.set("from-redis-py", "hello", ex=1000, nx=True)
    assert 900 < client.ttl("from-redis-py") <= 1000
    assert list(client.scan_iter("from-*")) == [b"from-redis-py"]
    assert client.info()["db0"]["keys"] == client.dbsize()
    assert client.config_get("maxmemory-policy") == {"maxmemory-policy": "noeviction"}
    assert "tester" in [connection["name"] for connection in client.client_list()]
    assert client.client_info()["name"] == "tester"
    assert client.command()["get"]["arity"] == 2

    with client.pipeline() as pipe:
        pipe.watch("n")
        client.incr("n")
        pipe.multi()
        pipe.set("n", 100)
        try:
            pipe.execute()
        except redis.WatchError:
            pass
    assert client.pipeline().incr("n").incrbyfloat("n", 0.5).execute() == [2, 2.5]


if __name__ == "__main__":
    check_django(sys.argv[1])
    check_redis_py(sys.argv[1])
