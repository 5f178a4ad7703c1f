"""Client of Larder, a shared-memory cache for the processes of one Linux host."""

from larder._client import Client, Serializer
from larder._errors import (
    CacheFull,
    Error,
    Incompatible,
    OutcomeUnknown,
    PermissionDenied,
    TooLarge,
    Unavailable,
    UpstreamFailed,
)
from larder._memoize import Memoized, memoize
from larder._native import __version__

__all__ = [
    "CacheFull",
    "Client",
    "Error",
    "Incompatible",
    "Memoized",
    "OutcomeUnknown",
    "PermissionDenied",
    "Serializer",
    "TooLarge",
    "Unavailable",
    "UpstreamFailed",
    "__version__",
    "memoize",
]
