"""llama.cpp's server, and a Llama with random weights for it, as a GGUF file of version 3."""

import json
import math
import socket
import struct
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy

from jobs import Job

LAYERS, WIDTH, HEADS, FEED_FORWARD, VOCABULARY = 28, 3072, 24, 8192, 32000
SLOTS = 8  # attention's scratch memory grows with a slot's context, and not with the cache
PROMPT = [1, *range(1000, 1031)]

ALIGNMENT_BYTES = 32
UINT32, FLOAT32, STRING, ARRAY = 4, 6, 8, 9  # of the metadata
F32, F16 = 0, 1  # of the tensors


def packed_text(text: str) -> bytes:
    return struct.pack("<Q", len(text.encode())) + text.encode()


def packed_value(value: int | float | str | list[str]) -> bytes:
    if isinstance(value, list):
        return struct.pack("<IIQ", ARRAY, STRING, len(value)) + b"".join(map(packed_text, value))
    if isinstance(value, str):
        return struct.pack("<I", STRING) + packed_text(value)
    if isinstance(value, float):
        return struct.pack("<If", FLOAT32, value)
    return struct.pack("<II", UINT32, value)


def metadata() -> dict[str, int | float | str | list[str]]:
    words = (f"▁w{index}" for index in range(3, VOCABULARY))
    return {
        "general.architecture": "llama",
        "llama.context_length": 131072,
        "llama.block_count": LAYERS,
        "llama.embedding_length": WIDTH,
        "llama.feed_forward_length": FEED_FORWARD,
        "llama.attention.head_count": HEADS,
        "llama.attention.layer_norm_rms_epsilon": 1e-5,
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": ["<unk>", "<s>", "</s>", *words],
    }


def tensor_shapes() -> Iterator[tuple[str, tuple[int, ...]]]:
    yield from [("token_embd", (WIDTH, VOCABULARY)), ("output", (WIDTH, VOCABULARY))]
    yield "output_norm", (WIDTH,)
    for layer in range(LAYERS):
        yield from ((f"blk.{layer}.{name}_norm", (WIDTH,)) for name in ("attn", "ffn"))
        yield from ((f"blk.{layer}.attn_{name}", (WIDTH, WIDTH)) for name in [*"qkv", "output"])
        yield from ((f"blk.{layer}.ffn_{name}", (WIDTH, FEED_FORWARD)) for name in ("gate", "up"))
        yield f"blk.{layer}.ffn_down", (FEED_FORWARD, WIDTH)


def write_model(path: Path) -> None:
    """Each matrix is a window at a random place in one pool of random numbers, which is quick.
    Every tensor's size is a multiple of the alignment."""
    rng = numpy.random.default_rng(0)
    bits = numpy.frombuffer(rng.bytes(3 * WIDTH * VOCABULARY), numpy.uint16)
    pool = (bits & 0x83FF | 0x2400).view(numpy.float16)  # of either sign, from 1/64 to 1/32
    tensors = dict(tensor_shapes())
    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(metadata()))
    header += b"".join(packed_text(key) + packed_value(value) for key, value in metadata().items())
    contents, offset = [], 0
    for name, shape in tensors.items():
        count, is_matrix = math.prod(shape), len(shape) == 2
        start = rng.integers(len(pool) - count)
        contents.append(pool[start : start + count] if is_matrix else numpy.ones(count, "float32"))
        header += packed_text(f"{name}.weight") + struct.pack("<I", len(shape))
        header += struct.pack(f"<{len(shape)}QIQ", *shape, F16 if is_matrix else F32, offset)
        offset += contents[-1].nbytes
    with path.open("wb") as file:
        file.write(header + bytes(-len(header) % ALIGNMENT_BYTES))
        file.writelines(each.data for each in contents)


def context_tokens(cache_bytes: int) -> int:
    """The most whose keys and values fit in that. A slot's are a multiple of 256."""
    step = 256 * SLOTS
    return cache_bytes // (LAYERS * WIDTH * 2 * 2) // step * step


class LlamaServer:
    def __init__(
        self,
        folder: Path,
        program: str,
        model: Path,
        context: int,
        wrap: Callable[[list[str]], list[str]],
    ) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        options = f"--host 127.0.0.1 --port {self.port} --ctx-size {context} --parallel {SLOTS}"
        options += " --gpu-layers 999 --ubatch-size 64 --flash-attn off --cache-ram 0"
        options += " --fit off --no-warmup"  # for its quickest start
        self.job = Job(folder, wrap([program, "--model", str(model), *options.split()]), {})
        self.opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def complete(self, count: int) -> list[int]:
        """The most likely tokens after the prompt. It waits while the server starts."""
        body = {"prompt": PROMPT, "n_predict": count, "temperature": 0, "ignore_eos": True}
        body |= {"cache_prompt": False, "return_tokens": True, "id_slot": 0}
        url = f"http://127.0.0.1:{self.port}/completion"
        while self.job.process.poll() is None:
            try:
                with self.opener.open(url, json.dumps(body).encode(), timeout=120) as reply:
                    return list(json.load(reply)["tokens"])
            except urllib.error.URLError as error:
                is_loading = isinstance(error, urllib.error.HTTPError) and error.code == 503
                if not is_loading and not isinstance(error.reason, ConnectionRefusedError):
                    raise
            time.sleep(0.005)
        raise ChildProcessError(self.job.log.read_text(errors="replace")[-1500:])
