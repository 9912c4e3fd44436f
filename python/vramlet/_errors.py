"""An exception for each of the library's statuses."""

from dataclasses import dataclass
from typing import Any

from . import _native

# By the values of vrl_obstacle.
OBSTACLES = (
    None,
    "capacity",
    "leases",
    "services",
    "outside",
    "quota",
    "queue",
    "stopped",
    "keep_free",
    "driver",
    "turn",
    "load",
    "host_ram",
)


@dataclass(frozen=True)
class Shortfall:
    """The figures behind a refused lease."""

    budget_bytes: int
    reserved_bytes: int
    capacity_bytes: int
    available_bytes: int
    outside_bytes: int
    obstacle: str | None
    can_never_fit: bool


class Error(Exception):
    """The base of vramlet's exceptions. `shortfall` is set when a lease was refused."""

    shortfall: Shortfall | None = None


class InvalidError(Error, ValueError):
    """A bad argument, setting or file."""


class OutOfMemoryError(Error, MemoryError):
    """The device, the host, the limit or the lease has no room."""


class NoDeviceError(Error):
    """There is no such device."""


class DriverError(Error):
    """The driver or NVML reported an error."""


class SystemCallError(Error, OSError):
    """A file or a folder failed."""


class UnsupportedError(Error):
    """This device, driver or process cannot do it."""


class NoRoomError(Error):
    """The lease cannot be had now."""


class QuotaError(NoRoomError):
    """It is over the user's quota."""


class QueuedError(NoRoomError):
    """It would fit, but the room is kept for an earlier waiter."""


class TimedOutError(Error, TimeoutError):
    """The wait was not over in time."""


class CancelledError(Error):
    """The wait was ended by `vramlet cancel`."""


class NotFoundError(Error, LookupError):
    """There is no such lease or pool, or no longer."""


class NotPermittedError(Error, PermissionError):
    """This user may not do it."""


class BusyError(Error):
    """Not while it is in use, or a graph is being captured."""


_BY_STATUS: dict[int, type[Error]] = {
    1: InvalidError,
    2: OutOfMemoryError,
    3: OutOfMemoryError,
    4: NoDeviceError,
    5: DriverError,
    6: SystemCallError,
    7: UnsupportedError,
    8: NoRoomError,
    9: QuotaError,
    10: QueuedError,
    11: TimedOutError,
    12: CancelledError,
    13: NotFoundError,
    14: NotPermittedError,
    15: BusyError,
}


def _make(status: int, message: str, figures: dict[str, Any] | None) -> Error:
    error = _BY_STATUS.get(status, Error)(message)
    if figures:
        figures["obstacle"] = OBSTACLES[figures["obstacle"]]
        error.shortfall = Shortfall(**figures)
    return error


_native.set_error_maker(_make)
