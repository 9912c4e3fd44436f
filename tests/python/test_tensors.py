"""Moving PyTorch's tensors: on the host device, and on the real card when scripts/gpu-check runs
these."""

import copy

import pytest

from harness import IS_REAL, MIB, import_package

vramlet = import_package()
torch = pytest.importorskip("torch")
np = pytest.importorskip("numpy")

pytestmark = pytest.mark.usefixtures("anywhere")
on_a_card = pytest.mark.skipif(not IS_REAL, reason="it needs a real card")


def kind_of(tensor):
    return vramlet.pointer_kind(tensor.data_ptr())


def as_bytes(tensor):
    return tensor.cpu().resolve_conj().resolve_neg().contiguous().flatten().view(torch.uint8)


def round_trip(tree):
    there = vramlet.torch.to_device(tree)
    return there, vramlet.torch.to_host(there)


def test_every_dtype_keeps_its_bits():
    names = "bool uint8 int16 uint32 int64 float16 bfloat16 float64 complex128 float8_e4m3fn"
    for dtype in (getattr(torch, name) for name in names.split()):
        top = 2 if dtype == torch.bool else 256
        source = torch.randint(top, (3, 3 * MIB + 16), dtype=torch.uint8).view(dtype)
        there, back = round_trip(source)
        assert (kind_of(there), kind_of(back)) == ("device", "pageable")
        assert (back.dtype, back.shape) == (dtype, source.shape)
        assert torch.equal(as_bytes(there), as_bytes(source))
        assert torch.equal(as_bytes(back), as_bytes(source))


LAYOUTS = {
    "transposed": lambda: torch.randn(900, 1100).t(),
    "channels last": lambda: torch.randn(4, 8, 200, 200).to(memory_format=torch.channels_last),
    "sliced": lambda: torch.randn(2000, 2000)[3:, ::3],
    "expanded": lambda: torch.randn(1000, 1).expand(1000, 700),
    "windows": lambda: torch.randn(9000).unfold(0, 100, 1),
    "conjugate": lambda: torch.randn(600, 600, dtype=torch.complex64).conj(),
    "negated": lambda: torch.randn(600, 600, dtype=torch.complex128).conj().imag,
    "misaligned": lambda: torch.frombuffer(
        bytearray(range(99)), dtype=torch.int32, count=9, offset=1
    ),
    "scalar": lambda: torch.tensor(2.5),
    "empty": lambda: torch.empty(0, 3),
    "sparse": lambda: torch.eye(5).to_sparse(),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_layout_comes_out_as_with_pytorch(name):
    source = LAYOUTS[name]()
    ([there], [back]) = round_trip([source])
    for result in (there.cpu(), back):
        assert torch.equal(result.to_dense(), source.to_dense())
    if name != "sparse":
        assert there.stride() == back.stride() == source.clone().stride()
    if there.dim() == 2 and name != "sparse":
        [part] = vramlet.torch.to_host([there[::2, 1::2]])
        assert torch.equal(part, source[::2, 1::2])
        assert kind_of(part) == "pageable"


def test_tensors_that_share_memory_still_do():
    whole = torch.arange(4096, dtype=torch.int32)
    apart = torch.arange(1000.0)
    tree = {
        "bytes": whole.view(torch.uint8)[3:99],
        "middle": whole[8:2056].view(32, 64).t(),
        "same": whole[8:2056].view(32, 64).t(),
        "step": 3,
        "halves": (apart[:500], apart[500:]),
    }
    for moved in round_trip(tree):
        for name in ("bytes", "middle", "same"):
            assert torch.equal(moved[name].cpu(), tree[name])
        assert moved["halves"][1].untyped_storage().nbytes() == 2000
        moved["middle"][0, 0] = 77
        assert (moved["same"][0, 0], moved["bytes"][32 - 3], moved["step"]) == (77, 77, 3)
    assert whole[8] == 8


class Tied(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = torch.nn.Embedding(3000, 256)
        self.norm = torch.nn.BatchNorm1d(256)
        self.memory = torch.nn.LSTM(256, 256)
        self.head = torch.nn.Linear(256, 3000, bias=False)
        self.head.weight = self.embedding.weight

    def forward(self, tokens):
        return self.head(self.memory(self.norm(self.embedding(tokens)))[0])


def test_a_module_moves_in_place_with_its_ties_gradients_and_optimizer():
    model, tokens = Tied(), torch.arange(16)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    model(tokens).sum().backward()
    gradient = model.head.weight.grad.clone()
    reference = copy.deepcopy(model)

    assert vramlet.torch.to_device(model) is model
    assert model.head.weight is model.embedding.weight
    everything = [*model.state_dict().values(), *(each.grad for each in model.parameters())]
    assert {kind_of(each) for each in everything} == {"device"}
    assert torch.equal(model.head.weight.grad.cpu(), gradient)
    seen = model(vramlet.torch.to_device(tokens)).cpu()
    assert torch.allclose(seen, reference(tokens), atol=2e-2)
    optimizer.step()
    del everything

    state = vramlet.torch.to_host(model.state_dict())
    assert state["head.weight"].data_ptr() == state["embedding.weight"].data_ptr()
    assert state._metadata == model.state_dict()._metadata
    assert torch.allclose(state["head.weight"], reference.head.weight - 0.1 * gradient, atol=1e-5)
    vramlet.torch.to_host(model)
    assert {kind_of(each) for each in model.state_dict().values()} == {"pageable"}
    assert torch.equal(model.head.weight, state["head.weight"])


def test_gradients_flow_back_across_a_move():
    source = torch.randn(2 * MIB, requires_grad=True)
    there = vramlet.torch.to_device(source)
    vramlet.torch.to_host(there.mul_(3)).sum().backward()
    assert torch.equal(source.grad, torch.full([2 * MIB], 3.0))
    with torch.no_grad():
        assert not vramlet.torch.to_device(source).requires_grad


def test_what_has_arrived_stays_and_what_cannot_move_is_named():
    source = torch.ones(MIB)
    there = vramlet.torch.to_device(source)
    assert vramlet.torch.to_device(there) is there
    assert vramlet.torch.to_host(source) is source
    frozen = np.arange(6, dtype=">f4")[::-1]
    frozen.flags.writeable = False
    assert vramlet.torch.to_device({"a": frozen})["a"].tolist() == [5, 4, 3, 2, 1, 0]
    with pytest.raises(TypeError):
        vramlet.torch.to_device("text")
    with pytest.raises(vramlet.InvalidError):
        vramlet.torch.to_device(source, torch.device("cpu"))


def test_pinned_tensors_are_pinned_and_waste_little():
    pool = vramlet.shared_pinned_pool()
    pool.trim()
    tensor = vramlet.torch.pinned_empty((5, 256 << 10), dtype=torch.float32).fill_(3)
    assert (kind_of(tensor), pool.stats().held_bytes) == ("pinned", 6 * MIB)
    assert tensor.is_pinned() or not IS_REAL
    there = vramlet.torch.to_device(tensor)
    del tensor
    back = vramlet.torch.to_host(there, pinned=True)
    assert (kind_of(back), back.sum().item()) == ("pinned", 15 << 18)
    assert vramlet.torch.pinned_empty(7, dtype=torch.bfloat16).shape == (7,)
    assert vramlet.torch.pinned_empty((0, 2)).dtype == torch.float32


def keep_busy():
    torch.cuda._sleep(400_000_000)  # about 0.2 s


@on_a_card
@pytest.mark.parametrize("non_blocking", [False, True])
def test_copies_follow_a_slow_kernel_on_the_current_stream(non_blocking):
    source = torch.randint(1 << 30, (40 * MIB + 3,), dtype=torch.int32)
    wanted = source * 2 + 1
    for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
        with torch.cuda.stream(stream):
            vramlet.torch.to_host(vramlet.torch.to_device(source).mul_(2).add_(1))  # loads kernels
            keep_busy()
            there = vramlet.torch.to_device(source.clone(), non_blocking=non_blocking)
            keep_busy()
            back = vramlet.torch.to_host(there.mul_(2).add_(1), non_blocking=non_blocking)
            assert stream.query() != non_blocking
            stream.synchronize()
            assert torch.equal(back, wanted)


@on_a_card
def test_a_pinned_tensor_is_not_reused_under_pytorchs_own_copy():
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = vramlet.torch.pinned_empty(MIB).fill_(1)
        keep_busy()
        there = tensor.cuda(non_blocking=True)
    del tensor
    others = [vramlet.torch.pinned_empty(MIB).fill_(2) for _ in range(4)]
    torch.cuda.synchronize()
    assert (there.sum().item(), others[0][0]) == (MIB, 2)


@on_a_card
def test_cupy_arrays_and_unified_buffers_reach_kernels_and_numpy():
    cupy = pytest.importorskip("cupy")
    source = np.arange(6 * MIB, dtype="float32").reshape(2048, -1)
    there = cupy.asarray(vramlet.numpy.to_device(source)) * 2
    assert np.array_equal(vramlet.numpy.to_host(there[::-3, 1:].T), 2 * source[::-3, 1:].T)
    both = vramlet.UnifiedBuffer(MIB, "float32")
    both.write(np.ones(MIB, "float32"))
    torch.from_dlpack(both).mul_(4)
    torch.cuda.synchronize()
    assert np.asarray(both).sum() == 4 * MIB == np.frombuffer(both.read(), "float32").sum()
