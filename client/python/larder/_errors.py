"""The exceptions that the native module raises, in addition to the built-in ones."""

import logging
from collections.abc import Sequence

logger = logging.getLogger("larder")


class Error(Exception):
    """A call was rejected or failed. Unless the subclass documents otherwise, nothing changed."""

    failed_keys: Sequence[str | bytes] = ()
    """The keys whose writes failed: all of a batch's, or a flush's first 1,024, as bytes."""


class Unavailable(Error, ConnectionError):
    """No daemon accepted the request within the client's timeout."""


class OutcomeUnknown(Error, ConnectionError):
    """The daemon exited or stalled during the write, which is atomic but may be unapplied."""


class UpstreamFailed(Error, ConnectionError):
    """The Redis that holds this mirrored key is unreachable, or rejected the request."""


class CacheFull(Error):
    """The cache is full, and `maxmemory-policy` permits no further eviction."""


class TooLarge(Error, ValueError):
    """The key or value exceeds a size limit or `maxmemory`."""


class PermissionDenied(Error, PermissionError):
    """This user or this client lacks the required permission."""


class Incompatible(Error):
    """The daemon uses a different memory layout version."""


class WaitInterrupted(BaseException):
    """`call_inline` or `call_interruptibly` withdrew a request. It never reaches applications."""

    failed_keys: Sequence[str | bytes] = ()


def handle_decode_error(key: object, error: Exception) -> None:
    """Logs that the value of `key` counts as a miss, or raises `error` if a retry may succeed."""
    if (isinstance(error, (MemoryError, RecursionError, OSError, Error))
            or type(error).__name__ == "SynchronousOnlyOperation"):  # Django's, in an event loop.
        raise error
    logger.warning("the value of %r cannot be deserialized, and counts as a miss: %r", key, error)
