"""The process's own copier and pinned pool for each device, made when they are first needed."""

from __future__ import annotations

import os

from ._copier import Copier
from ._device import Device, Gpu, as_device
from ._heap import Heap, shared_heap
from ._pinned import PinnedPool

_devices: dict[int | str | None, Device] = {}
_copiers: dict[str, Copier] = {}
_pools: dict[str, PinnedPool] = {}
_host_heaps: dict[str, Heap] = {}


def _forget_all() -> None:
    for each in (_copiers, _pools, _host_heaps):
        each.clear()


os.register_at_fork(after_in_child=_forget_all)


def known_device(gpu: Gpu) -> Device:
    """Opening one takes longer than a small copy."""
    if isinstance(gpu, Device):
        return gpu
    name = os.environ.get("VRAMLET_DEVICE") or None if gpu is None else gpu
    return _devices.get(name) or _devices.setdefault(name, as_device(name))


def shared_copier(gpu: Gpu = None) -> Copier:
    """The one behind `vramlet.torch` and `vramlet.numpy`. The first call starts its threads."""
    device = known_device(gpu)
    return _copiers.get(device.uuid) or _copiers.setdefault(device.uuid, Copier(device))


def shared_pinned_pool(gpu: Gpu = None) -> PinnedPool:
    """The one behind their `pinned_empty`."""
    copier = shared_copier(gpu)
    uuid = copier.device.uuid
    return _pools.get(uuid) or _pools.setdefault(uuid, PinnedPool(copier=copier))


def heap_of(device: Device) -> Heap:
    if not device.is_host:
        return shared_heap(device)
    return _host_heaps.get(device.uuid) or _host_heaps.setdefault(device.uuid, Heap(device))


def host_device_in_use() -> Device | None:
    return next((heap.device for heap in _host_heaps.values()), None)
