"""Request traces: the real one, other arrival rates for it, and made-up ones."""

import array
import heapq
import itertools
import json
import os
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from common import report

Request = list[int]  # its block ids
REQUESTS = 12_000
TOKENS_PER_ID = 512

_ids = itertools.count(1 << 40)


class Trace(NamedTuple):
    path: Path
    lines: list[dict[str, Any]]


def real_trace() -> Trace | None:
    if not (name := os.environ.get("VRAMLET_REQUESTS")):
        report("skipped: the real trace, since VRAMLET_REQUESTS does not name it")
        return None
    return Trace(Path(name), list(map(json.loads, Path(name).read_text().splitlines())))


def tokens_of(line: dict[str, Any], block_tokens: int) -> "array.array[int]":
    """The prompt's full blocks. Each token is the id that covers it."""
    tokens = array.array("i")
    for each in line["hash_ids"]:
        tokens += array.array("i", [each]) * TOKENS_PER_ID
    return tokens[: line["input_length"] // block_tokens * block_tokens]


def fresh(blocks: float) -> Request:
    return list(itertools.islice(_ids, int(blocks) + 1))


def chats(rng: random.Random, pause: float, goes_on: float) -> Iterator[Request]:
    """Conversations that grow. The next turn comes about `pause` requests later."""
    system = [fresh(rng.expovariate(1 / 2)) for _ in range(5)]
    due: list[tuple[float, Request]] = []
    for now in range(REQUESTS):
        history = heapq.heappop(due)[1] if due and due[0][0] <= now else rng.choice(system)
        request = history + fresh(rng.expovariate(1 / (2 if len(history) > 8 else 12)))
        if rng.random() < goes_on and len(request) < 250:
            heapq.heappush(due, (now + pause * rng.lognormvariate(0, 1), request))
        yield request


def documents(rng: random.Random, lasts: int) -> Iterator[Request]:
    """Questions on documents of Zipf popularity, all of which are replaced now and then."""
    weights = list(itertools.accumulate(1 / rank**0.9 for rank in range(1, 3001)))
    for now in range(REQUESTS):
        if now % lasts == 0:
            shelf = [fresh(rng.expovariate(1 / 20)) for _ in weights]
        yield rng.choices(shelf, cum_weights=weights)[0] + fresh(0)


def recency(rng: random.Random) -> Iterator[Request]:
    """The chance of a repeat depends on recency alone, so no policy can beat LRU."""
    stack: list[Request] = []
    for _ in range(REQUESTS):
        depth = int(rng.expovariate(1 / 300))
        is_repeat = depth < len(stack) and rng.random() < 0.7
        stack.append(stack.pop(-1 - depth) if is_repeat else fresh(rng.expovariate(1 / 20)))
        yield stack[-1]


def twice(rng: random.Random) -> Iterator[Request]:
    """Each prompt comes back once, so a block that has been used again is worthless."""
    due: list[tuple[float, Request]] = []
    for now in range(REQUESTS):
        if due and due[0][0] <= now:
            yield heapq.heappop(due)[1]
        else:
            heapq.heappush(due, (now + rng.expovariate(1 / 300), request := fresh(20)))
            yield request


def made_up(seed: int) -> dict[str, list[Request]]:
    rng = random.Random(seed)
    mixes = {
        "chats with short pauses": list(chats(rng, 30, 0.7)),
        "chats with long pauses": list(chats(rng, 600, 0.6)),
        "agents": list(chats(rng, 100, 0.95)),
        "documents": list(documents(rng, REQUESTS)),
        "documents that change": list(documents(rng, 1500)),
        "recency alone": list(recency(rng)),
        "each prompt twice": list(twice(rng)),
    }
    parts = [each[start : start + 3000] for start in (0, 3000) for each in mixes.values()]
    return mixes | {"all of those in turn": list(itertools.chain(*parts))}


def slower(requests: list[Request], times: int) -> list[Request]:
    """Keeps one conversation in so many. They are told apart by their second block."""
    return [each for each in requests if each and hash((each[:2][-1],)) % times == 0]


def faster(requests: list[Request], times: int) -> list[Request]:
    """Several services at once, each with the same trace from another starting point."""
    starts = [copy * len(requests) // times for copy in range(times)]
    return [
        [each * times + copy for each in requests[(start + at) % len(requests)]]
        for at in range(len(requests))
        for copy, start in enumerate(starts)
    ]
