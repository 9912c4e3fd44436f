"""Ray tasks and actors that are placed by their VRAM, and held to it.

    @ray.remote(**vramlet.ray.options("10G"))
    def train(): ...

Ray places the worker by a fraction of a card. The preload in that worker takes the lease. With no
size, workers that do not fit together take turns.
"""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ._errors import InvalidError
from ._ledger import Ledger
from ._preload import find_preload, with_gate
from ._ray_worker import HOOK_VARIABLE, NO_SIZE, check_preload
from ._units import Duration, Size, format_size, nanoseconds, parse_size

__all__ = ["options"]

_STEPS_PER_CARD = 10_000  # Ray counts resources in these
_SURVEY_SECONDS = 120
_SHARE_WITH_NO_SIZE = 0.25
_LONGEST_TIMEOUT_MS = 100 * 365 * 86_400_000

_HOOK = f"{check_preload.__module__}.{check_preload.__name__}"
_JAX_VARIABLE = "XLA_PYTHON_CLIENT_PREALLOCATE"


class _Cards(NamedTuple):
    capacity_bytes: int  # of the smallest
    preload: str


def _survey_node(card_count: int) -> _Cards:
    # A job with no size is no budget, and asking would begin one.
    whole_card = os.environ.get("VRAMLET_VRAM") == NO_SIZE
    capacities = (
        Ledger(index, whole_card=whole_card).status().capacity_bytes for index in range(card_count)
    )
    return _Cards(min(capacities), find_preload())


@functools.lru_cache(maxsize=1)
def _survey(nodes: tuple[tuple[str, int], ...]) -> _Cards:
    # It asks for nothing, so that a busy node answers too. Ray would then hide the cards from it.
    variables = {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}
    # The node's own, and not those that it would inherit from a calling task.
    for name in ("VRAMLET_VRAM", "VRAMLET_GROUP", "VRAMLET_ALLOTMENT"):
        variables[name] = f"${{{name}}}"
    task = ray.remote(num_cpus=0, max_calls=1, runtime_env={"env_vars": variables})(_survey_node)
    answers = [
        task.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node_id, soft=False)
        ).remote(card_count)
        for node_id, card_count in nodes
    ]
    found: list[_Cards] = ray.get(answers, timeout=_SURVEY_SECONDS)
    preloads = sorted({cards.preload for cards in found})
    if len(preloads) > 1:
        raise InvalidError(f"install vramlet in one place on all nodes, not as {preloads}")
    return min(found)


def _survey_cluster() -> _Cards:
    # Asking would start a cluster.
    if not ray.is_initialized():
        raise InvalidError("call ray.init() first, or give the cards' `capacity`")
    counts = {node["NodeID"]: node["Resources"].get("GPU") for node in ray.nodes() if node["Alive"]}
    nodes = tuple(sorted((node_id, int(count)) for node_id, count in counts.items() if count))
    if not nodes:
        raise InvalidError("no node of the cluster has a GPU yet, so give the cards' `capacity`")
    return _survey(nodes)


def _fraction(budget_bytes: int, capacity_bytes: int) -> float:
    """Rounded up, so that what Ray puts on one card always fits there."""
    steps = -(-budget_bytes * _STEPS_PER_CARD // capacity_bytes)
    fraction = steps / _STEPS_PER_CARD
    # Ray multiplies and truncates, which loses a step where the quotient was rounded down.
    return fraction if int(fraction * _STEPS_PER_CARD) == steps else math.nextafter(fraction, 1)


def _with_variables(runtime_env: Mapping[str, Any], ours: dict[str, str]) -> dict[str, Any]:
    theirs = dict(runtime_env.get("env_vars") or {})
    # Ray fills this in on the node. Ours goes last, so that other interposers still see the calls.
    earlier = theirs.pop("LD_PRELOAD", "${LD_PRELOAD}")
    if clashes := sorted(theirs.keys() & ours.keys()):
        raise InvalidError(f"vramlet sets {', '.join(clashes)} itself")
    preloads = {"LD_PRELOAD": f"{earlier}:{ours['LD_PRELOAD']}"}
    return {**runtime_env, "env_vars": theirs | ours | preloads}


def _with_no_size(group: str | None, ray_options: dict[str, Any]) -> dict[str, Any]:
    runtime_env = ray_options.get("runtime_env") or {}
    variables = {
        "LD_PRELOAD": with_gate(find_preload()),
        "VRAMLET_VRAM": NO_SIZE,
        "VRAMLET_GROUP": group or "",
        "VRAMLET_COMMAND": "",
        HOOK_VARIABLE: _HOOK,
    }
    if _JAX_VARIABLE not in (runtime_env.get("env_vars") or {}):
        variables[_JAX_VARIABLE] = "false"
    defaults = {"num_gpus": _SHARE_WITH_NO_SIZE}
    return defaults | ray_options | {"runtime_env": _with_variables(runtime_env, variables)}


def options(
    vram: Size | None = None,
    *,
    capacity: Size | None = None,
    timeout: Duration = 60,
    group: str | None = None,
    **ray_options: Any,
) -> dict[str, Any]:
    """The arguments for `ray.remote()` or `.options()` that give one worker `vram` of one card.

    `vram` includes the worker's context, and "25%" is a share of the capacity. `capacity` is that
    of the smallest card; by default each node with a GPU is asked. `timeout` is how long the worker
    waits for room. The rest are Ray's own options, and are passed on.

    With no `vram` the worker is a job with no size, and `num_gpus` only says how many share a card:
    0.25 by default. Workers that wait for each other need the same `group`, to take turns as one.

    A lease lasts as long as its worker. So a function that gets these through `.options()` must be
    declared with `max_calls=1`, which Ray assumes when `ray.remote()` gets them.
    """
    if vram is None:
        return _with_no_size(group, ray_options)
    if group:
        raise InvalidError("a group is for workers with no size")
    if "num_gpus" in ray_options:
        raise InvalidError("num_gpus follows from the size, so leave it out")
    timeout_ms = min(-(-nanoseconds(timeout) // 10**6), _LONGEST_TIMEOUT_MS)
    cards = _survey_cluster() if capacity is None else _Cards(parse_size(capacity), find_preload())
    budget_bytes = parse_size(vram, cards.capacity_bytes)
    if budget_bytes == 0:
        raise InvalidError("the budget is zero")
    if budget_bytes > cards.capacity_bytes:
        raise InvalidError(
            f"{format_size(budget_bytes)} is more than a card's capacity of "
            f"{format_size(cards.capacity_bytes)}"
        )
    variables = {
        "LD_PRELOAD": cards.preload,
        "VRAMLET_VRAM": f"{budget_bytes}B",
        "VRAMLET_TIMEOUT": f"{timeout_ms}ms",
        # Each worker is a job of its own, whatever job the node was started in.
        "VRAMLET_GROUP": "",
        "VRAMLET_ALLOTMENT": "",
        HOOK_VARIABLE: _HOOK,
    }
    return ray_options | {
        "num_gpus": _fraction(budget_bytes, cards.capacity_bytes),
        "runtime_env": _with_variables(ray_options.get("runtime_env") or {}, variables),
    }
