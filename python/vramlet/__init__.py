"""The memory manager for a shared GPU.

A size is a number of bytes or a text such as "10G". A time is seconds or a text such as "5m".
`vramlet.torch` and `vramlet.cupy` put the heap under those libraries. `vramlet.torch` and
`vramlet.numpy` move their arrays to a device and back. `vramlet.transformers` puts a paged KV
cache under a model. `vramlet.ray` holds a task or an actor to a size.
"""

import importlib
from typing import TYPE_CHECKING

from . import _native
from ._blocks import BlockPool, BlockStats
from ._buffer import Buffer
from ._copier import Copier, CopierStats, Transfer, pointer_kind
from ._device import Device
from ._errors import (
    BusyError,
    CancelledError,
    DriverError,
    Error,
    InvalidError,
    NoDeviceError,
    NoRoomError,
    NotFoundError,
    NotPermittedError,
    OutOfMemoryError,
    QueuedError,
    QuotaError,
    Shortfall,
    SystemCallError,
    TimedOutError,
    UnsupportedError,
)
from ._heap import Heap, HeapStats, Pool, shared_heap
from ._kv import KvCache, KvLayout, KvSequence, KvStats, KvStep
from ._ledger import Lease, Ledger, Reservation, Status, WaitProgress, keep_free, lease, status
from ._pinned import PinnedBuffer, PinnedPool, PinnedStats, UnifiedBuffer
from ._region import Region, RegionStats
from ._shared import shared_copier, shared_pinned_pool
from ._slots import Cache, CacheStats, Slots, SlotsStats
from ._units import format_size, parse_size

__version__ = _native.version()
__all__ = [
    "BlockPool",
    "BlockStats",
    "Buffer",
    "BusyError",
    "Cache",
    "CacheStats",
    "CancelledError",
    "Copier",
    "CopierStats",
    "Device",
    "DriverError",
    "Error",
    "Heap",
    "HeapStats",
    "InvalidError",
    "KvCache",
    "KvLayout",
    "KvSequence",
    "KvStats",
    "KvStep",
    "Lease",
    "Ledger",
    "NoDeviceError",
    "NoRoomError",
    "NotFoundError",
    "NotPermittedError",
    "OutOfMemoryError",
    "PinnedBuffer",
    "PinnedPool",
    "PinnedStats",
    "Pool",
    "QueuedError",
    "QuotaError",
    "Region",
    "RegionStats",
    "Reservation",
    "Shortfall",
    "Slots",
    "SlotsStats",
    "Status",
    "SystemCallError",
    "TimedOutError",
    "Transfer",
    "UnifiedBuffer",
    "UnsupportedError",
    "WaitProgress",
    "format_size",
    "keep_free",
    "lease",
    "parse_size",
    "pointer_kind",
    "shared_copier",
    "shared_heap",
    "shared_pinned_pool",
    "status",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """The adapters load when they are first named, since each needs its library."""
        if name in ("cupy", "numpy", "ray", "snapshot", "torch", "transformers"):
            return importlib.import_module(f".{name}", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
