import gc

import pytest
import torch

import vramlet
import vramlet.cupy
import vramlet.torch

vramlet.torch.install()
vramlet.cupy.install()


@pytest.fixture
def heap():
    shared = vramlet.shared_heap()
    torch.cuda.init()
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    yield shared
    torch.cuda.synchronize()
    shared.set_limit(None)
