"""Serves the real trace with vLLM 0.10.2's KV manager, by the rules of `vramlet replay kv`.

Usage: kv_vllm.py BLOCKS. Only its hashing and its manager's calls are timed. It hashes with its
default, SHA-256.
"""

import json
import sys
import time

import torch
from vllm.sampling_params import SamplingParams
from vllm.utils import sha256
from vllm.v1.core.kv_cache_manager import KVCacheManager
from vllm.v1.core.kv_cache_utils import get_request_block_hasher, init_none_hash
from vllm.v1.kv_cache_interface import FullAttentionSpec, KVCacheConfig, KVCacheGroupSpec
from vllm.v1.request import Request

from request_mixes import real_trace, tokens_of

BLOCK_TOKENS = 16


def main() -> None:
    blocks, trace = int(sys.argv[1]), real_trace()
    assert trace
    spec = FullAttentionSpec(BLOCK_TOKENS, 1, 1, torch.float16, use_mla=False)
    config = KVCacheConfig(blocks + 1, [], [KVCacheGroupSpec(["layer"], spec)])
    manager = KVCacheManager(config, max_model_len=1 << 20, enable_caching=True)
    init_none_hash(sha256)
    hasher, sampling = get_request_block_hasher(BLOCK_TOKENS, sha256), SamplingParams(max_tokens=1)
    busy_ns = served_tokens = hit_tokens = 0
    for number, line in enumerate(trace.lines):
        tokens = tokens_of(line, BLOCK_TOKENS)[: blocks * BLOCK_TOKENS].tolist()
        request = Request(str(number), tokens, sampling, None, None)
        began_ns = time.perf_counter_ns()
        request.block_hashes = hasher(request)
        found, hit = manager.get_computed_blocks(request)
        taken = manager.allocate_slots(request, len(tokens) - hit, hit, found)
        manager.free(request)
        busy_ns += time.perf_counter_ns() - began_ns
        assert taken is not None
        served_tokens, hit_tokens = served_tokens + len(tokens), hit_tokens + hit
    hit_rate = hit_tokens / sum(line["input_length"] for line in trace.lines)
    print(
        json.dumps({"ns_per_block": busy_ns * BLOCK_TOKENS / served_tokens, "hit_rate": hit_rate})
    )


main()
