import pickle
import subprocess
import sys

import pytest
import torch

import vramlet

MIB = 1 << 20
LONG_CYCLES = 400_000_000  # about 0.2 s


def filled(mib, value=0):
    return torch.full((mib * MIB,), value, dtype=torch.uint8, device="cuda")


def test_the_figures_follow_the_tensors(heap):
    assert torch.cuda.get_allocator_backend() == "vramlet"
    allocated, reserved = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
    large, small = filled(300), torch.empty(1, device="cuda")
    assert torch.cuda.memory_allocated() == allocated + 300 * MIB + 512
    assert torch.cuda.memory_reserved() == heap.stats().held_bytes
    assert large.data_ptr() in [each["address"] for each in torch.cuda.memory_snapshot()]
    del large, small
    assert torch.cuda.memory_allocated() == allocated
    assert torch.cuda.max_memory_allocated() == allocated + 300 * MIB + 512
    assert torch.cuda.memory_stats()["requested_bytes.large_pool.peak"] >= 300 * MIB
    assert torch.accelerator.memory_allocated() == allocated
    assert "Allocated memory" in torch.cuda.memory_summary()
    held = vramlet.Device().own_bytes()  # the card's free bytes move with the other tests
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == reserved
    assert torch.cuda.max_memory_reserved() >= reserved + 290 * MIB
    assert vramlet.Device().own_bytes() <= held - 290 * MIB


def test_running_out_raises_pytorchs_error_and_the_program_goes_on(heap):
    failures = torch.cuda.memory_stats()["num_ooms"]
    torch.cuda.set_per_process_memory_fraction(0.02)
    with pytest.raises(torch.OutOfMemoryError, match=r"CUDA out of memory.*asked for 4 GiB"):
        filled(4096)
    torch.cuda.set_per_process_memory_fraction(1.0)
    assert filled(4096, 3)[-1].item() == 3
    assert torch.cuda.memory_stats()["num_ooms"] == failures + 1


def test_kernels_see_one_block_across_scattered_holes_behind_pending_work(heap):
    blocks = [filled(96, index) for index in range(16)]
    sums = torch.zeros(8, dtype=torch.uint8, device="cuda")
    heap.set_limit(heap.stats().held_bytes)
    torch.cuda._sleep(LONG_CYCLES)
    for index in range(8):
        sums[index] = blocks[2 * index].max()
    del blocks[::2]
    joined = filled(700, 99)
    assert sums.tolist() == list(range(0, 16, 2))
    assert joined.min().item() == joined.max().item() == 99
    assert joined.cpu().min().item() == 99
    assert [each.max().item() for each in blocks] == list(range(1, 16, 2))


@pytest.mark.parametrize("is_tight", [False, True])
def test_record_stream_keeps_a_block_for_the_other_stream(heap, is_tight):
    side = torch.cuda.Stream()
    source = filled(256, 1)
    with torch.cuda.stream(side):
        source.max()  # so that the one below needs no new memory
    torch.cuda.synchronize()
    heap.set_limit(heap.stats().held_bytes if is_tight else None)
    with torch.cuda.stream(side):
        torch.cuda._sleep(LONG_CYCLES)
        seen = source.max()
    source.record_stream(side)
    waits = heap.stats().stream_waits
    del source
    later = filled(256, 2)
    torch.cuda.synchronize()
    assert (seen.item(), later.min().item()) == (1, 2)
    assert (heap.stats().stream_waits > waits) == is_tight


def test_cudnn_benchmarks_within_a_limit(heap):
    convolution = torch.nn.Conv2d(32, 64, 3).cuda()
    heap.set_limit(heap.stats().held_bytes + 1024 * MIB)
    for side in (64, 96):
        images = torch.randn(16, 32, side, side, device="cuda")
        with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
            result = convolution(images)
            result.sum().backward()
        expected = torch.conv2d(images.cpu(), convolution.weight.cpu(), convolution.bias.cpu())
        assert torch.allclose(result.cpu(), expected, atol=1e-2)


def test_graphs_replay_after_trims_and_a_refusal_in_a_later_capture(heap):
    source = filled(64, 1)
    older, newer = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(older):
        result = ((source + 1) * 3).max()
    heap.set_limit(heap.stats().held_bytes + 256 * MIB)
    with torch.cuda.graph(newer):
        with pytest.raises(torch.OutOfMemoryError):
            filled(1024)
        other = (source * 7).max()
    heap.set_limit(None)
    torch.cuda.empty_cache()
    bystander = filled(512, 9)
    source.fill_(2)
    older.replay()
    newer.replay()
    assert (result.item(), other.item(), bystander.min().item()) == (9, 14, 9)
    assert heap.stats().pool_bytes >= 192 * MIB
    del older, newer, result, other
    torch.cuda.empty_cache()
    assert heap.stats().pool_bytes == 0


def test_a_graphed_module_trains_like_the_plain_one(heap):
    torch.manual_seed(0)
    plain = torch.nn.Sequential(
        torch.nn.Linear(256, 512), torch.nn.GELU(), torch.nn.Linear(512, 8)
    ).cuda()
    sample = torch.randn(32, 256, device="cuda")
    graphed = torch.cuda.make_graphed_callables(pickle.loads(pickle.dumps(plain)), (sample,))
    batch = torch.randn_like(sample)
    for model in (plain, graphed):
        model(batch).square().sum().backward()
    assert torch.allclose(plain[0].weight.grad, graphed[0].weight.grad, atol=1e-4)


def test_reduce_overhead_replays_and_branches(heap):
    from torch._inductor import config, cudagraph_trees

    def branching(values):
        first = values.sin() * 2
        second = values.cos()
        if first.sum() > 0:
            return (first @ second).relu() + 1
        return (second @ first).tanh() - first

    compiled = torch.compile(branching, mode="reduce-overhead")
    with config.patch({"triton.slow_path_cudagraph_asserts": True}):
        for sign in [1, 1, 1, -1, -1, -1, 1, -1, 1]:
            torch.compiler.cudagraph_mark_step_begin()
            values = (sign * torch.rand(1024, 1024, device="cuda")).requires_grad_()
            result = compiled(values)
            expected = branching(values)
            assert torch.allclose(result, expected, rtol=1e-3, atol=1e-3)
            gradients = [torch.autograd.grad(each.sum(), values)[0] for each in (result, expected)]
            assert torch.allclose(*gradients, rtol=1e-2, atol=1e-1)
            del result, gradients
            torch.cuda.empty_cache()
    manager = cudagraph_trees.get_manager(0, create_if_none_exists=False)
    assert manager.debug_checkpointing_counter > 0
    assert heap.stats().pool_bytes > 0


def test_a_mem_pool_is_private(heap):
    before = heap.stats().pool_bytes
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        inside = filled(40, 4)
    assert heap.stats().pool_bytes == before + 40 * MIB
    assert [each["address"] for each in pool.snapshot()] == [inside.data_ptr()]
    del inside, pool
    assert heap.stats().pool_bytes == before


def test_the_profiler_sees_memory(heap):
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
        filled(5)
    assert max(each.device_memory_usage for each in profile.key_averages()) == 5 * MIB


def test_forked_loader_workers_do_no_harm(heap):
    kept = filled(8, 5)
    loader = torch.utils.data.DataLoader(range(64), 8, num_workers=2, pin_memory=True)
    assert sum(batch.cuda(non_blocking=True).sum().item() for batch in loader) == 2016
    assert kept.min().item() == 5


def test_what_does_not_work_names_the_way_out(heap):
    with pytest.raises(NotImplementedError, match="--trace"):
        torch.cuda.memory._record_memory_history()
    with pytest.raises(NotImplementedError, match="use_on_oom"):
        torch.cuda.MemPool(use_on_oom=True)
    with pytest.raises(RuntimeError, match="freed already"):
        torch.cuda.caching_allocator_delete(4096)


def test_a_tensor_from_a_process_without_vramlet_is_received(heap):
    script = """
import torch.multiprocessing
from multiprocessing.reduction import ForkingPickler
tensor = torch.full((1000,), 6, device="cuda")
print(ForkingPickler.dumps(tensor).hex(), flush=True)
input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as sender:
        assert pickle.loads(bytes.fromhex(sender.stdout.readline())).sum().item() == 6000
        sender.communicate("\n")


def test_buffers_are_tensors_without_a_copy_and_in_stream_order(heap):
    side = torch.cuda.Stream()
    with heap.empty((512, 256), torch.bfloat16, stream=side) as buffer:
        with torch.cuda.stream(side):
            torch.cuda._sleep(LONG_CYCLES)
            torch.from_dlpack(buffer).fill_(2)
        tensor = torch.from_dlpack(buffer)
        assert tensor.data_ptr() == buffer.address
    assert tensor.float().sum().item() == 2 * 512 * 256
    whole = heap.empty(4, "int32")
    torch.as_tensor(whole, device="cuda").fill_(1)
    assert whole.read() == b"\1\0\0\0" * 4


def test_a_lease_holds_the_heap(heap, tmp_path):
    ledger = vramlet.Ledger(0, folder=tmp_path)
    with ledger.lease(heap.stats().held_bytes + 100 * MIB) as lease:
        vramlet.torch.install(lease=lease)
        with pytest.raises(torch.OutOfMemoryError, match="the lease of"):
            filled(300)
        assert ledger.status().leases[0].actual_bytes == heap.stats().held_bytes
        heap.set_lease(None)
