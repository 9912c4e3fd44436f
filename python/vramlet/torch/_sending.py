"""Sending the heap's tensors by torch.multiprocessing.

A child starts with PyTorch's own allocator, which cannot open our handles. So the pickle names a
function of ours, and the receiver needs only the package.
"""

from __future__ import annotations

import functools
import os
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.multiprocessing import reductions

from .. import _ipc
from .._errors import UnsupportedError

_HANDLE_INDEX = 7  # among the arguments of rebuild_cuda_tensor
_ARGUMENT_COUNT = 15


class _Received:
    """An open handle. The sender keeps the block until its counter has been released."""

    def __init__(self, index: int, handle: bytes, size: int, offset: int, counter: Any) -> None:
        self._owner_pid = 0
        address = _ipc.open_handle(index, handle)
        self._close = functools.partial(_ipc.close_handle, index, address)
        self._release = functools.partial(torch.UntypedStorage._release_ipc_counter_cuda, *counter)
        self._owner_pid = os.getpid()
        self.__cuda_array_interface__ = {
            "shape": (size,),
            "typestr": "|u1",
            "data": (address + offset, False),
            "version": 2,
        }

    def __del__(self, getpid: Any = os.getpid) -> None:
        if self._owner_pid == getpid():
            self._close()
            self._release()


def _rebuild(*arguments: Any) -> Any:
    """It takes the arguments of PyTorch's rebuild_cuda_tensor, which some programs edit."""
    kind, shape, strides, first, _, dtype, index, handle, size, offset, *rest = arguments
    requires_grad, *counter, event, must_wait = rest
    device = torch.device("cuda", index)
    if must_wait:
        torch.cuda.Event.from_ipc_handle(device, event).wait(torch.cuda.current_stream(device))
    memory = _Received(index, handle, size, offset, counter)
    whole = torch.as_tensor(memory, device=device)
    if whole.data_ptr() != memory.__cuda_array_interface__["data"][0]:  # type: ignore[index]
        raise UnsupportedError(f"the shared tensor is not on {device}")
    tensor = whole.new_empty(0, dtype=dtype).set_(whole.untyped_storage(), first, shape, strides)
    if kind is torch.nn.Parameter:
        return torch.nn.Parameter(tensor, requires_grad)
    return tensor.requires_grad_(requires_grad)


def _reduce(tensor: Any) -> Any:
    rebuild, arguments = reductions.reduce_tensor(tensor)
    is_ours = len(arguments) == _ARGUMENT_COUNT and _ipc.is_ticket(arguments[_HANDLE_INDEX])
    return _rebuild if is_ours else rebuild, arguments


def register() -> None:
    for kind in (torch.Tensor, torch.nn.Parameter):
        ForkingPickler.register(kind, _reduce)
    _ipc.warn_at_exit()
