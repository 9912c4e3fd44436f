"""Leases, and who holds them."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from . import _native
from ._device import Device, Gpu, as_device
from ._errors import OBSTACLES, Error, InvalidError, NotFoundError
from ._units import FOREVER_NS, Duration, Size, format_size, nanoseconds, parse_size

# These follow vramlet/ledger.h.
_STATES = ("running", "waiting", "over_budget", "expired", "parked")
_SERVICE, _ENFORCED, _ACTUAL_KNOWN, _ELASTIC, _OVERDUE = 1, 2, 4, 16, 32
_HAS_ALLOCATORS, _HAS_CACHE, _UNDERUSED, _RANGED, _PARKABLE = 64, 128, 256, 512, 1024
_NO_SIZE, _HAS_TURN = 1 << 15, 1 << 16
_WHOLE_CARD = 2
_MAX_PRIORITY = 1_000_000
_MAX_TASK_BYTES = 255

_LONGEST_RENEWAL_SECONDS = 60


@dataclass(frozen=True)
class Reservation:
    """A lease or a waiter. `task` and `user` are other people's text: escape them to show them."""

    id: int
    task: str
    user: str
    uid: int
    pid: int
    budget_bytes: int
    actual_bytes: int | None
    start_unix_ns: int
    expiry_unix_ns: int
    priority: int
    state: str
    obstacle: str | None
    is_service: bool
    is_enforced: bool
    is_overdue: bool
    # None unless it is elastic.
    floor_bytes: int | None
    ceiling_bytes: int | None
    target_bytes: int | None
    is_underused: bool
    held_bytes: int | None
    # None unless it uses vramlet's allocators.
    allocator_bytes: int | None
    live_bytes: int | None
    # None unless one of those is a cache.
    cache_bytes: int | None
    cache_hits: int | None
    cache_misses: int | None
    is_parkable: bool
    parked_bytes: int
    deficit_bytes: int = 0
    swapped_bytes: int = 0
    disk_bytes: int = 0
    immovable_bytes: int = 0
    has_no_size: bool = False
    has_turn: bool = False
    paused_ns: int = 0
    switching_ns: int = 0


def _reservation(fields: dict[str, Any]) -> Reservation:
    flags = fields.pop("flags")
    fields["state"] = _STATES[fields["state"]]
    fields["obstacle"] = OBSTACLES[fields["obstacle"]]
    fields["actual_bytes"] = fields["actual_bytes"] if flags & _ACTUAL_KNOWN else None
    if not flags & _ELASTIC:
        fields["target_bytes"] = None
    if not flags & (_ELASTIC | _RANGED):
        fields |= dict.fromkeys(("floor_bytes", "ceiling_bytes"))
    if not flags & (_ACTUAL_KNOWN | _HAS_ALLOCATORS):
        fields["held_bytes"] = None
    if not flags & _HAS_ALLOCATORS:
        fields |= dict.fromkeys(("allocator_bytes", "live_bytes"))
    if not flags & _HAS_CACHE:
        fields |= dict.fromkeys(("cache_bytes", "cache_hits", "cache_misses"))
    return Reservation(
        **fields,
        has_no_size=bool(flags & _NO_SIZE),
        has_turn=bool(flags & _HAS_TURN),
        is_service=bool(flags & _SERVICE),
        is_enforced=bool(flags & _ENFORCED),
        is_overdue=bool(flags & _OVERDUE),
        is_underused=bool(flags & _UNDERUSED),
        is_parkable=bool(flags & _PARKABLE),
    )


@dataclass(frozen=True)
class Status:
    uuid: str
    name: str
    total_bytes: int
    capacity_bytes: int
    reserved_bytes: int
    available_bytes: int
    free_bytes: int
    outside_bytes: int
    keep_free_bytes: int
    leases: tuple[Reservation, ...]
    queue: tuple[Reservation, ...]
    keep_free_uid: int | None = None
    deficit_bytes: int = 0


@dataclass(frozen=True)
class WaitProgress:
    id: int
    place: int
    waited_seconds: float
    summary: str


def _program_name() -> bytes:
    name = os.path.basename(sys.argv[0]) if sys.argv else ""
    return os.fsencode("python" if name in ("", "-", "-c") else name)[:_MAX_TASK_BYTES]


class Ledger:
    """A device's leases. In a `vramlet run` job it divides the job's lease, unless `whole_card`.

    A lease that is not renewed for `lease_length` loses its promise.
    """

    def __init__(
        self,
        gpu: Gpu = None,
        *,
        folder: str | os.PathLike[str] | None = None,
        lease_length: Duration = "24h",
        reserve_factor: float | None = None,
        whole_card: bool = False,
    ) -> None:
        self.device: Device = as_device(gpu)
        self._lease_ns = nanoseconds(lease_length)
        if self._lease_ns == 0 or reserve_factor == 0:
            raise InvalidError("neither the lease's length nor the reserve factor can be zero")
        self._handle = _native.ledger_open(
            self.device._handle,
            os.fsencode(folder or ""),
            self._lease_ns,
            reserve_factor or 0.0,
            _WHOLE_CARD if whole_card else 0,
        )

    def status(self) -> Status:
        leases, queue = (
            tuple(map(_reservation, _native.ledger_list(self._handle, is_queue)))
            for is_queue in (False, True)
        )
        usage = _native.ledger_usage(self._handle)
        uid = usage.pop("keep_free_uid")
        return Status(
            self.device.uuid,
            self.device.name,
            **usage,
            leases=leases,
            queue=queue,
            keep_free_uid=uid if uid >= 0 else None,
        )

    def _parse(self, size: Size) -> int:
        is_share = isinstance(size, str) and "%" in size
        return parse_size(
            size, _native.ledger_usage(self._handle)["capacity_bytes"] if is_share else 0
        )

    def lease(
        self,
        size: Size,
        *,
        ceiling: Size | None = None,
        step: Size = 0,
        task: str | None = None,
        priority: int = 0,
        service: bool = False,
        timeout: Duration | None = None,
        on_wait: Callable[[WaitProgress], object] | None = None,
    ) -> Lease:
        """Waits its turn, for ever unless there is a `timeout`. With 0 it does not join the queue.

        `on_wait` is called about once a second. An exception in it, or Ctrl-C, ends the wait.
        With a `ceiling` the lease is elastic: `size` is its floor, and `step` its holder's segment.
        """
        if abs(priority) > _MAX_PRIORITY:
            raise InvalidError(f"a priority is within +-{_MAX_PRIORITY}, not {priority}")

        def report(waiter_id: int, place: int, waited_ns: int, summary: str) -> None:
            if on_wait:
                on_wait(WaitProgress(waiter_id, place, waited_ns / 1e9, summary))

        budget_bytes = self._parse(size)
        name = _program_name() if task is None else task.encode(errors="surrogateescape")
        flags = _SERVICE if service else 0
        lease_id = _native.ledger_reserve(
            self._handle,
            budget_bytes,
            0 if ceiling is None else max(self._parse(ceiling), 1),
            parse_size(step),
            name,
            priority,
            flags,
            nanoseconds(timeout),
            report,
        )
        try:
            return Lease(self, lease_id, budget_bytes)
        except BaseException:
            _native.ledger_release(self._handle, lease_id)
            raise

    def keep_free(self, size: Size | None, *, duration: Duration | None = None) -> None:
        """Keeps `size` for programs outside the ledger, or with None clears that."""
        size_bytes = parse_size(size or 0, self.device.total_bytes)
        duration_ns = nanoseconds(duration)
        _native.ledger_keep_free(
            self._handle, size_bytes, 0 if duration_ns == FOREVER_NS else max(duration_ns, 1)
        )


class Lease:
    """A promise of memory, from `lease()`. A thread renews it until it is released.

    It allocates nothing: give it to a heap or a region to be held to it. If a renewal fails, as
    when the process was stopped for longer than the lease's length, `renewal_error` says why.
    """

    def __init__(self, ledger: Ledger, lease_id: int, budget_bytes: int) -> None:
        self.ledger = ledger
        self.id = lease_id
        self.budget_bytes = budget_bytes
        self.renewal_error: Error | None = None
        self._pid = os.getpid()
        self._has_ended = threading.Event()
        self._renewer = threading.Thread(target=self._renew, name="vramlet lease", daemon=True)
        self._renewer.start()

    @property
    def device(self) -> Device:
        return self.ledger.device

    def _renew(self) -> None:
        # Often, even for a long lease: a renewal also puts back a record that was deleted.
        seconds = min(self.ledger._lease_ns / 4e9, _LONGEST_RENEWAL_SECONDS)
        while not self._has_ended.wait(seconds):
            try:
                _native.ledger_renew(self.ledger._handle, self.id)
                self.renewal_error = None
            except NotFoundError:
                return
            except Error as error:
                self.renewal_error = error

    def resize(self, size: Size) -> None:
        """It never waits: there is room now, or it raises NoRoomError and the old budget stands."""
        budget_bytes = self.ledger._parse(size)
        _native.ledger_resize(self.ledger._handle, self.id, budget_bytes)
        self.budget_bytes = budget_bytes

    def target(self) -> int:
        """What an elastic lease should hold now. It is cheap, and tells others that we listen."""
        return _native.ledger_target(self.ledger._handle, self.id)

    def fileno(self) -> int:
        """For `select` or an event loop: it is readable when it is time to ask for the target."""
        return _native.ledger_target_fd(self.ledger._handle, self.id)

    def report_use(self, size: Size) -> None:
        """What the holder uses besides the heaps and regions that charge the lease themselves."""
        _native.ledger_report_use(self.ledger._handle, self.id, parse_size(size))

    def release(self) -> None:
        """Again, or in a forked child, it does nothing."""
        if self._pid == os.getpid() and not self._has_ended.is_set():
            self._has_ended.set()
            _native.ledger_release(self.ledger._handle, self.id)
            self._renewer.join()

    def __enter__(self) -> Lease:
        return self

    def __exit__(self, *details: object) -> None:
        self.release()

    def __repr__(self) -> str:
        return f"<Lease {self.id} of {format_size(self.budget_bytes)} on {self.device.uuid}>"


def lease(
    size: Size,
    *,
    gpu: Gpu = None,
    ceiling: Size | None = None,
    step: Size = 0,
    task: str | None = None,
    priority: int = 0,
    service: bool = False,
    timeout: Duration | None = None,
    on_wait: Callable[[WaitProgress], object] | None = None,
) -> Lease:
    """`Ledger(gpu).lease(...)`."""
    return Ledger(gpu).lease(
        size,
        ceiling=ceiling,
        step=step,
        task=task,
        priority=priority,
        service=service,
        timeout=timeout,
        on_wait=on_wait,
    )


def status(gpu: Gpu = None) -> Status:
    """Who holds what of the whole device, and who waits."""
    return Ledger(gpu, whole_card=True).status()


def keep_free(size: Size | None, *, gpu: Gpu = None, duration: Duration | None = None) -> None:
    """`Ledger.keep_free()` for the whole device."""
    Ledger(gpu, whole_card=True).keep_free(size, duration=duration)
