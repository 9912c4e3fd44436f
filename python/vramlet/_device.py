"""Devices."""

from __future__ import annotations

import functools

from . import _native


class Device:
    """A card, by its index, its UUID or the start of that, or RAM, as "host:8G".

    The default is VRAMLET_DEVICE, else the first visible card. Opening one creates no context.
    """

    uuid: str
    name: str
    total_bytes: int
    is_unified: bool

    def __init__(self, gpu: int | str | None = None) -> None:
        self._adopt(_native.device_open(None if gpu is None else str(gpu)))

    def _adopt(self, handle: _native.DeviceHandle) -> Device:
        self._handle = handle
        self.uuid, self.name, self.total_bytes, self.is_unified = _native.device_describe(handle)
        return self

    @property
    def is_host(self) -> bool:
        return self.uuid.startswith("host:")

    @functools.cached_property
    def cuda_index(self) -> int:
        """Its index in this process's CUDA, as PyTorch and CuPy count. It starts the driver."""
        return _native.device_cuda_index(self._handle)

    def free_bytes(self) -> int:
        """What the driver shows free on the whole card."""
        return _native.device_free_bytes(self._handle)

    def own_bytes(self) -> int:
        """What the driver shows this process holding. It creates the context, which counts too."""
        return _native.device_own_bytes(self._handle)

    def __repr__(self) -> str:
        return f"Device({self.uuid!r})"


Gpu = Device | int | str | None


def as_device(gpu: Gpu) -> Device:
    return gpu if isinstance(gpu, Device) else Device(gpu)
