"""vramlet.ray, on a real Ray cluster of two nodes, on the test driver."""

import contextlib
import ctypes
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from ray_nodes import ray, two_nodes

from harness import BUILD, GIB, MIB, PROGRAMS, ROOT, budgets, import_package, until

vramlet = import_package()
options = import_package("vramlet.ray").options
ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])

CONTEXT = 518 * MIB
PATIENCE_SECONDS = 120  # each worker is a new Python


@pytest.fixture(scope="module")
def cluster():
    with tempfile.TemporaryDirectory(prefix="vrl-") as folder, two_nodes(Path(folder)) as machines:
        yield machines


@pytest.fixture
def nodes(cluster):
    yield cluster
    until(lambda: not any(budgets(machine) for machine in cluster.values()))


def get(references):
    return ray.get(references, timeout=PATIENCE_SECONDS)


def take(size_bytes):
    """As a framework would. Returns the size of the card, as this process sees it."""
    cuda = ctypes.CDLL("libcuda.so.1")
    context, pointer, total = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_size_t()
    result = (
        cuda.cuInit(0)
        or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        or cuda.cuCtxSetCurrent(context)
        or cuda.cuMemAlloc_v2(ctypes.byref(pointer), ctypes.c_size_t(size_bytes))
        or cuda.cuDeviceTotalMem_v2(ctypes.byref(total), 0)
    )
    if result:
        raise RuntimeError(f"CUDA error {result}")
    return total.value


class Holder:
    def take(self, size_bytes):
        return take(size_bytes)

    def take_in_child(self, size_bytes):
        orders = f"context\ntake alloc {size_bytes}\n"
        return subprocess.check_output(PROGRAMS / "gpu_client", input=orders, text=True).split()[-1]

    def variables(self):
        return dict(os.environ)


def holder(size, node, **more):
    return ray.remote(Holder).options(**options(size, resources={node: 1}, **more)).remote()


def test_without_a_cluster_it_needs_the_capacity_and_starts_none():
    with pytest.raises(vramlet.InvalidError, match=r"call ray\.init\(\) first"):
        options("2G")
    assert options("2G", capacity="8G", name="x")["num_gpus"] == 0.25
    assert not ray.is_initialized()


def test_a_fraction_is_never_less_than_its_size_by_rays_own_arithmetic():
    for mib in range(1, 8193):
        steps = int(options(mib * MIB, capacity="8G")["num_gpus"] * 10_000)
        assert (steps - 1) * 8192 < mib * 10_000 <= steps * 8192


@pytest.mark.parametrize(
    ("size", "more", "words"),
    [
        ("10", {}, "it has no unit"),
        (0, {}, "the budget is zero"),
        ("9G", {}, "9 GiB is more than a card's capacity of 8 GiB"),
        ("1G", {"num_gpus": 1}, "num_gpus follows from the size"),
        ("1G", {"timeout": "soon"}, "is not a duration"),
        ("1G", {"runtime_env": {"env_vars": {"VRAMLET_VRAM": "2G"}}}, "sets VRAMLET_VRAM itself"),
    ],
)
def test_a_bad_request_is_refused_at_once(size, more, words):
    with pytest.raises(vramlet.InvalidError, match=words):
        options(size, capacity="8G", **more)


def command_lines():
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # it ended meanwhile
            yield Path("/proc", pid, "cmdline").read_bytes()


def test_ray_runs_on_loopback_and_without_its_dashboard(nodes):
    commands = list(command_lines())
    assert sum(b"raylet/raylet" in command.split(b"\0")[0] for command in commands) == 2
    assert not any(b"dashboard/dashboard.py" in command for command in commands)
    listening = subprocess.check_output(["ss", "-Hltn"], text=True).splitlines()
    addresses = {line.split()[3].rpartition(":")[0] for line in listening}
    assert addresses and addresses <= {"127.0.0.1", "[::ffff:127.0.0.1]"}


def test_a_size_is_a_fraction_of_the_smallest_card_of_any_node(nodes):
    assert options("2G")["num_gpus"] == 0.25
    assert options("50%")["runtime_env"]["env_vars"]["VRAMLET_VRAM"] == f"{4 * GIB}B"
    assert [budgets(machine) for machine in nodes.values()] == [[], []]


def test_an_overrunning_task_fails_alone_and_its_neighbour_finishes(nodes):
    gate = nodes["small"].folder / "gate"

    @ray.remote(**options("6G", resources={"small": 1}))
    def steady():
        take(GIB)
        while not gate.exists():
            time.sleep(0.05)
        return take(4 * GIB)

    neighbour = steady.remote()
    until(lambda: budgets(nodes["small"]) == [6 * GIB], PATIENCE_SECONDS)
    # The card has this much free, and the neighbour is about to need it.
    greedy = ray.remote(**options("2G", resources={"small": 1}))(take).remote(12 * GIB)
    with pytest.raises(RuntimeError, match="CUDA error 2"):
        get(greedy)
    gate.touch()
    assert get(neighbour) == 6 * GIB


def test_ray_places_actors_by_size_and_each_node_keeps_its_own_ledger(nodes):
    actor = ray.remote(**options("5G"))(Holder)
    first, second = actor.remote(), actor.remote()
    assert get([each.take.remote(4 * GIB) for each in (first, second)]) == [5 * GIB] * 2
    assert [budgets(machine) for machine in nodes.values()] == [[5 * GIB], [5 * GIB]]
    assert nodes["large"].lease()["task"].startswith("ray::Holder")
    third = actor.remote()
    queued = third.take.remote(4 * GIB)
    assert ray.wait([queued], timeout=2)[0] == []
    ray.kill(first)
    assert get(queued) == 5 * GIB
    for each in (second, third):
        ray.kill(each)


def test_each_task_has_a_lease_of_its_own_which_ends_with_it(nodes):
    task = ray.remote(max_calls=1)(take).options(**options("4G", resources={"small": 1}))
    assert get([task.remote(3 * GIB) for _ in range(4)]) == [4 * GIB] * 4


def test_an_actors_children_share_its_lease_and_its_own_variables_stay(nodes):
    interposer = str(PROGRAMS / "driver/libnvidia-ml.so.1")  # any library will do
    variables = {"COLOUR": "blue", "LD_PRELOAD": interposer}
    actor = holder("3G", "large", runtime_env={"env_vars": variables})
    assert get(actor.take.remote(GIB)) == 3 * GIB
    assert get([actor.take_in_child.remote(size) for size in (GIB, 512 * MIB)]) == ["2", "0"]
    found = get(actor.variables.remote())
    assert found["COLOUR"] == "blue"
    assert found["LD_PRELOAD"] == f"{interposer}:{BUILD}/libvramlet-preload.so"
    assert nodes["large"].lease()["actual_bytes"] == GIB + CONTEXT
    ray.kill(actor)


def test_a_worker_whose_node_lacks_the_preload_fails_with_the_reason(nodes, monkeypatch, capfd):
    monkeypatch.setattr(vramlet.ray, "find_preload", lambda: "/missing/libvramlet-preload.so")
    reason = r"no cap.*/missing/.*No such file"
    task = ray.remote(**options("2G", capacity="8G", max_retries=0))(take)
    with pytest.raises(ray.exceptions.WorkerCrashedError):
        get(task.remote(MIB))
    until(lambda: re.search(reason, capfd.readouterr().out))  # Ray prints it for a task
    actor = ray.remote(**options("2G", capacity="8G"))(Holder).remote()
    with pytest.raises(ray.exceptions.RayActorError, match=reason):
        get(actor.take.remote(MIB))


JOB_WITH_A_HOOK = """
import os, ray, vramlet.ray

@ray.remote(**vramlet.ray.options("2G", capacity="8G"))
def colour():
    return os.environ["COLOUR"]

ray.init(runtime_env={"worker_process_setup_hook": lambda: os.environ.update(COLOUR="blue")})
print(ray.get(colour.remote()))
"""


def output_of_job(code):
    env = os.environ | {"RAY_ADDRESS": ray.get_runtime_context().gcs_address}
    command = [sys.executable, "-c", code]
    return subprocess.check_output(command, env=env, text=True, timeout=PATIENCE_SECONDS)


def test_the_jobs_own_setup_hook_still_runs(nodes):
    assert "blue\n" in output_of_job(JOB_WITH_A_HOOK)


def test_a_worker_heeds_leases_that_ray_does_not_know(nodes):
    local_job = nodes["small"].hold("7G")
    actor = holder("2G", "small", timeout=0)
    with pytest.raises(RuntimeError, match="CUDA error 2"):
        get(actor.take.remote(MIB))
    assert local_job.finish() == 0
    assert get(actor.take.remote(MIB)) == 2 * GIB
    ray.kill(actor)


def test_the_manuals_example_runs(nodes):
    _, code = re.findall(r"```python\n(.*?)```", (ROOT / "docs/no-prefix.md").read_text(), re.S)
    assert f"{[6 * GIB, 2 * GIB]}\n" in output_of_job(code)


def test_a_task_that_has_a_budget_still_measures_the_cards(nodes):
    @ray.remote(**options("2G"))
    def plan():
        return options("4G")["num_gpus"]

    assert get(plan.remote()) == 0.5


def test_a_node_that_runs_under_a_budget_hands_out_only_that(nodes):
    preload = str(BUILD / "libvramlet-preload.so")
    node = nodes.add("shard", 16384, LD_PRELOAD=preload, VRAMLET_VRAM="4G", VRAMLET_GROUP="job")
    try:
        assert options("2G")["num_gpus"] == 0.5
        actors = [holder("2G", "shard") for _ in range(2)]
        assert get([actor.take.remote(GIB) for actor in actors]) == [2 * GIB] * 2
        assert budgets(nodes["shard"]) == [2 * GIB] * 2
        for actor in actors:
            ray.kill(actor)
    finally:
        nodes.cluster.remove_node(node)


class Marked:
    def fill(self, gib, mark):
        from cuda_by_hand import Memory

        self.held = Memory(gib, mark)

    def mark(self):
        return self.held.mark()


def start_with_no_size(count, **more):
    path = {"PYTHONPATH": f"{BUILD / 'python'}:{ROOT / 'tests/programs'}"}
    given = options(resources={"small": 1}, runtime_env={"env_vars": path}, **more)
    return [ray.remote(**given)(Marked).remote() for _ in range(count)]


def test_workers_with_no_size_that_do_not_fit_all_finish(nodes):
    actors = start_with_no_size(3)
    get([each.fill.remote(5, mark) for mark, each in enumerate(actors, 1)])
    assert get([each.mark.remote() for each in actors]) == [1, 2, 3]
    jobs = nodes["small"].device()["leases"]
    assert [each["no_size"] for each in jobs] == [True] * 3
    assert sum(each["swapped_bytes"] > 0 for each in jobs) >= 2
    for each in actors:
        ray.kill(each)


def test_workers_with_no_size_in_one_group_are_one_job(nodes):
    actors = start_with_no_size(2, group="ranks")
    get([each.fill.remote(1, 0) for each in actors])
    assert nodes["small"].lease()["actual_bytes"] == 2 * (GIB + CONTEXT)
    for each in actors:
        ray.kill(each)
