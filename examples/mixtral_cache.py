"""A Mixtral whose experts live in an elastic cache.

It has random weights and a skewed router. It answers the same few requests until it is stopped,
follows its lease's target between tokens, and checks each answer against the first. On a card its
experts take 12 GiB, and on the host device (VRAMLET_DEVICE=host:1G) 96 MiB.
"""

import argparse
import contextlib
import itertools
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers

import vramlet
import vramlet.torch

LAYERS, EXPERTS = 8, 32
TOKENS = 20


def make_model(device: vramlet.Device) -> Any:
    width = 256 if device.is_host else 2048
    config = transformers.MixtralConfig(
        vocab_size=4096,
        hidden_size=width,
        intermediate_size=width if device.is_host else 2 * width,
        num_hidden_layers=LAYERS,
        num_attention_heads=16,
        num_key_value_heads=4,
        num_local_experts=EXPERTS,
    )
    torch.manual_seed(0)
    with torch.device("cpu" if device.is_host else f"cuda:{device.cuda_index}"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        model.requires_grad_(False)
        for layer in model.model.layers:  # an expert with a longer row wins more often
            layer.mlp.gate.weight *= (1 + torch.randperm(EXPERTS))[:, None] ** -0.4
    return model.eval()


class CachedExperts(torch.nn.Module):  # type: ignore[misc]
    """One layer's experts. Each has its two matrices side by side in pinned memory."""

    def __init__(self, original: Any, layer: int, device: vramlet.Device) -> None:
        super().__init__()
        self.layer = layer
        self.activation = original.act_fn
        self.shapes = [original.gate_up_proj.shape[1:], original.down_proj.shape[1:]]
        weights = torch.cat([original.gate_up_proj.flatten(1), original.down_proj.flatten(1)], 1)
        self.on_host = vramlet.torch.pinned_empty(weights.shape, dtype=weights.dtype, device=device)
        self.on_host.copy_(weights)
        self.cache: Any = None
        self.on_miss = "load"
        self.views: dict[int, list[Any]] = {}  # a slot's address never changes

    def matrices_in(self, buffer: vramlet.Buffer) -> list[Any]:
        if buffer.address not in self.views:
            flat = torch.from_dlpack(buffer).view(self.on_host.dtype)
            parts = flat.split([shape.numel() for shape in self.shapes])
            self.views[buffer.address] = list(map(torch.Tensor.view, parts, self.shapes))
        return self.views[buffer.address]

    def apply_expert(self, expert: int, states: Any) -> Any:
        with self.cache.lookup(self.layer, expert, self.on_miss) as buffer:
            if buffer is None:  # the same kernels on a passing copy, so the same answer
                buffer = self.cache.scratch()
                self.cache.copier.to_device(buffer, self.on_host[expert], blocking=False)
            gate_up, down = self.matrices_in(buffer)
            gate, up = torch.nn.functional.linear(states, gate_up).chunk(2, dim=-1)
            return torch.nn.functional.linear(self.activation(gate) * up, down)

    def forward(self, states: Any, chosen: Any, weights: Any) -> Any:
        """Only one expert adds to a token at a time, so the sums have a fixed order."""
        result = torch.zeros_like(states)
        experts, order = chosen.flatten().sort(stable=True)
        tokens, weights = order // chosen.shape[1], weights.flatten()[order, None]
        start = 0
        for expert, group in itertools.groupby(experts.tolist()):
            part = slice(start, start := start + len(list(group)))
            output = self.apply_expert(expert, states[tokens[part]]) * weights[part]
            result.index_add_(0, tokens[part], output.to(result.dtype))
        return result


class Server:
    def __init__(self, device: vramlet.Device) -> None:
        self.device = device
        self.model = make_model(device)
        self.layers: list[CachedExperts] = []
        self.expert_bytes = 0
        self.segment_bytes = (2 if device.is_host else 512) << 20

    def move_experts_to_host(self) -> None:
        for index, layer in enumerate(self.model.model.layers):
            layer.mlp.experts = CachedExperts(layer.mlp.experts, index, self.device)
            self.layers.append(layer.mlp.experts)
        self.expert_bytes = self.layers[0].on_host[0].nbytes
        torch.cuda.empty_cache()

    def open_cache(self, *, elastic: bool, lease: vramlet.Lease | None = None) -> vramlet.Cache:
        """It has a slot for each expert and one for scratch, and starts with all that fit."""
        for each in self.layers:
            each.cache, each.views = None, {}
        slots = vramlet.Slots(
            self.expert_bytes,
            LAYERS * EXPERTS + 1,
            gpu=self.device,
            elastic=elastic,
            empty=lease is not None,
            segment=self.segment_bytes,
            lease=lease,
        )
        cache = vramlet.Cache(slots, LAYERS, EXPERTS)
        if lease:
            cache.follow()
        cache.borrow(1)
        for each, expert in itertools.product(self.layers, range(EXPERTS)):
            each.cache = cache
            cache.set_source(each.layer, expert, each.on_host[expert])
            with cache.lookup(each.layer, expert, "load_if_hotter"):
                pass
        return cache

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def warm_up(self) -> None:
        """Other users' prompts, from which the cache learns what is hot."""
        prompts = torch.randint(4096, (32, 1, 2), generator=torch.Generator().manual_seed(99))
        for prompt in prompts:
            self.model(prompt.to(self.model.device))

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def answer(self, request: int, between_tokens: Callable[[int], object] = int) -> list[int]:
        """It samples, so that the slightest change in a weight is likely to show."""
        sampler = torch.Generator().manual_seed(request)
        tokens = torch.randint(4096, (1, 8), generator=sampler)
        past = transformers.DynamicCache()
        answer: list[int] = []
        for step in range(TOKENS):
            between_tokens(step)
            logits = self.model(tokens.to(self.model.device), past_key_values=past).logits[:, -1]
            tokens = torch.multinomial(logits.float().softmax(-1).cpu(), 1, generator=sampler)
            answer.append(int(tokens))
        return answer


def take_lease(server: Server) -> vramlet.Lease:
    """The rest of the model and the context are in the floor, with two segments of the cache."""
    rest_bytes = 0
    with contextlib.suppress(vramlet.UnsupportedError):
        rest_bytes = server.device.own_bytes()
    full_bytes = (LAYERS * EXPERTS + 1) * server.expert_bytes
    lease = vramlet.lease(
        rest_bytes + 2 * server.segment_bytes,
        ceiling=rest_bytes + full_bytes + server.segment_bytes,
        step=server.segment_bytes,
        gpu=server.device,
    )
    lease.report_use(rest_bytes)
    return lease


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=sys.maxsize, help="stop after so many")
    count = parser.parse_args().requests
    server = Server(vramlet.Device())
    server.move_experts_to_host()
    first_answers: dict[int, list[int]] = {}
    with take_lease(server) as lease, contextlib.suppress(KeyboardInterrupt):
        cache = server.open_cache(elastic=True, lease=lease)
        for number in range(count):
            began = time.perf_counter()
            answer = server.answer(number % 3, lambda step: cache.follow())
            if answer != first_answers.setdefault(number % 3, answer):
                sys.exit("a wrong answer")
            rate = TOKENS / (time.perf_counter() - began)
            print(f"{cache.stats().entries} experts cached, {rate:.0f} tokens/s", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
