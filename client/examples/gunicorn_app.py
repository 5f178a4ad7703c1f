"""A web application whose workers share rendered pages and visit counts.

    gunicorn --preload --workers 4 --chdir client/examples gunicorn_app:app
"""

import os
import time
from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIEnvironment

import larder

cache = larder.Client()  # Finds $LARDER_DIR. Opened once; every forked worker can use it.


# One worker renders a page. The others wait for it, or for a minute serve the expired one.
@larder.memoize(cache, ttl=300, grace=60)
def render(path: str) -> bytes:
    time.sleep(0.1)  # Simulates a slow query.
    return f"page: {path!r}\nrendered by: {os.getpid()}\n".encode()


def app(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
    path = environ["PATH_INFO"]
    visits = cache.incr(f"visits:{path}", ttl=3600)
    start_response("200 OK", [("Content-Type", "text/plain; charset=utf-8")])
    return [render(path), f"served by: {os.getpid()}\nvisits: {visits}\n".encode()]
