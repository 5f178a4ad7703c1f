import tempfile
from pathlib import Path

import pytest
from support import TIMEOUT_SECONDS, Daemon

import larder


@pytest.fixture
def root():
    """A directory whose path, unlike tmp_path's, is short enough for sockets."""
    with tempfile.TemporaryDirectory() as path:
        yield Path(path)


@pytest.fixture
def daemon(root):
    with Daemon(root) as running_daemon:
        yield running_daemon


@pytest.fixture
def cache(daemon):
    with larder.Client(daemon.dir, timeout=TIMEOUT_SECONDS) as client:
        yield client
