"""The task prolog, under a real Slurm, on the test driver."""

import tempfile
from pathlib import Path

import pytest
from slurm_node import SlurmNode

from harness import BUILD, CARDS, GIB, MIB, PROGRAMS, Machine, until
from no_prefix import filling_script
from no_size import CONTEXT

OUT_OF_MEMORY = 2
CLIENT = PROGRAMS / "gpu_client"


@pytest.fixture(scope="module")
def node():
    with tempfile.TemporaryDirectory(prefix="vramlet-") as folder:
        machine = Machine(Path(folder))
        try:
            started = SlurmNode(machine, BUILD / "libvramlet-preload.so")
            started.start()
            yield started
        finally:
            machine.close()


@pytest.fixture
def slurm(node):
    yield node
    node.clear()
    until(lambda: not leases(node))


def leases(slurm):
    devices = slurm.machine.devices()
    return [lease | {"card": each["uuid"]} for each in devices for lease in each["leases"]]


def srun(slurm, *options, tasks=1):
    """Every task hears each line."""
    job = slurm.machine.start("srun", "--unbuffered", f"--ntasks={tasks}", *options, CLIENT)
    assert answers(job, tasks) == [0] * tasks, job.said()
    job.tell("context")
    assert answers(job, tasks) == [0] * tasks, job.said()
    return job


def answers(job, tasks):
    found = []
    while len(found) < tasks:
        line = job.line()
        assert line or job.poll() is None, job.said()
        found += [int(line)] if line.isdigit() else []
    return sorted(found)


def sbatch(slurm, script, *options):
    """Returns its id."""
    return slurm.call("sbatch", "--parsable", "--output=%j.out", *options, "--wrap", script)


def outcome(slurm, job_id):
    def final_state():
        state = slurm.call("squeue", "--noheader", "--states=all", "--format=%T", "-j", job_id)
        return state in ("COMPLETED", "FAILED") and state

    return until(final_state), (slurm.machine.folder / f"{job_id}.out").read_text()


def allocating(*sizes, then="true"):
    """A command that fails if an allocation does. `then` runs while it holds the memory."""
    steps = "".join(f"echo need alloc {size}; " for size in sizes)
    return f"(echo context; {steps}{then}) | {CLIENT} > /dev/null"


def test_the_daemons_listen_on_loopback_alone(slurm):
    sockets = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    listening = {words[1] for words in sockets if words[3] == "0A"}
    assert listening == {f"0100007F:{port:04X}" for port in (6817, 6818)}


def test_ten_shards_are_ten_gib_for_all_of_the_jobs_tasks(slurm):
    job = srun(slurm, "--gres=shard:10", "--job-name=pair", tasks=2)
    (lease,) = leases(slurm)
    assert (lease["budget_bytes"], lease["actual_bytes"]) == (10 * GIB, 2 * 518 * MIB)
    assert lease["task"] == f"slurm {slurm.call('squeue', '--noheader', '--format=%i')} pair"
    job.tell("take alloc", 5 * GIB)
    assert answers(job, 2) == [0, OUT_OF_MEMORY]
    job.tell("take alloc", 1536 * MIB)
    assert answers(job, 2) == [0, 0]
    assert [each["enforced"] for each in leases(slurm)] == [True]


def test_an_overrunning_job_fails_alone_and_its_neighbour_finishes(slurm):
    gate = slurm.machine.folder / "gate"
    wait = f"until [ -e {gate} ]; do sleep 0.05; done; echo need alloc {8 * GIB}"
    neighbour = sbatch(slurm, allocating(GIB, then=wait), "--gres=shard:10")
    until(lambda: [each["actual_bytes"] > GIB for each in leases(slurm)] == [True])
    # The card has this much free, and the neighbour is about to need it.
    greedy = sbatch(
        slurm, f"echo on $CUDA_VISIBLE_DEVICES; {allocating(GIB, 12 * GIB)}", "--gres=shard:3"
    )
    state, said = outcome(slurm, greedy)
    assert state == "FAILED"
    assert f"on {CARDS.index(leases(slurm)[0]['card'])}\n" in said
    assert "asked for 12 GiB" in said and "its budget is 3 GiB" in said
    gate.touch()
    assert outcome(slurm, neighbour) == ("COMPLETED", "")


def test_each_job_is_charged_on_the_card_that_slurm_gave_it(slurm):
    for _ in range(2):
        srun(slurm, "--gres=shard:10")
    assert sorted((each["card"], each["budget_bytes"]) for each in leases(slurm)) == [
        (uuid, 10 * GIB) for uuid in CARDS[:2]
    ]


def test_a_batch_script_and_steps_of_other_sizes_share_the_jobs_lease(slurm):
    hold = f"(echo context; echo need alloc {GIB}; sleep 600) | {CLIENT}"
    steps = [f"srun --exact --ntasks=1 --gres=shard:{count} sh -c '{hold}'" for count in (2, 4)]
    sbatch(slurm, " & ".join([*steps, hold]), "--gres=shard:6", "--ntasks=3")
    until(lambda: sum(each["actual_bytes"] for each in leases(slurm)) == 3 * (GIB + 518 * MIB))
    assert [each["budget_bytes"] for each in leases(slurm)] == [6 * GIB]


def test_a_job_with_a_whole_card_is_left_alone_even_if_a_shard_job_submitted_it(slurm):
    inner = slurm.machine.folder / "inner"
    inner.write_text(f"#!/bin/sh -e\nsrun sh -c '{allocating(15 * GIB)}'\n{allocating(15 * GIB)}\n")
    outer = sbatch(
        slurm, f"sbatch --parsable --output=%j.out --gres=gpu:1 {inner}", "--gres=shard:2"
    )
    assert outcome(slurm, outcome(slurm, outer)[1].strip()) == ("COMPLETED", "")


def test_run_divides_the_jobs_shards(slurm):
    srun(slurm, "--gres=shard:13")  # so that the card is full, and the next job fills the other
    srun(slurm, "--gres=shard:13", slurm.machine.vramlet, "run", "--vram=4G", "--no-wait", "--")
    assert sorted(
        [each["budget_bytes"] for each in lease["nested"]] for lease in leases(slurm)
    ) == [
        [],
        [4 * GIB],
    ]


def test_a_site_chooses_the_size_of_a_shard(slurm):
    slurm.set_prolog("--shard-mib", "512")
    srun(slurm, "--gres=shard:10")
    assert [each["budget_bytes"] for each in leases(slurm)] == [5 * GIB]


def test_a_job_does_not_start_where_its_shards_cannot_be_enforced(slurm):
    slurm.set_prolog("--preload", "/nowhere/libvramlet-preload.so")
    state, said = outcome(slurm, sbatch(slurm, "echo started", "--gres=shard:1"))
    assert state == "FAILED"
    assert "cannot read /nowhere/libvramlet-preload.so" in said and "started" not in said


def test_jobs_with_no_size_that_do_not_fit_all_finish(slurm):
    script = filling_script(slurm.machine.folder, 3)
    slurm.set_prolog("--no-size")
    try:
        on_one_card = f"CUDA_VISIBLE_DEVICES={CARDS[0]} {script}"
        ids = [sbatch(slurm, on_one_card, "--gres=shard:1") for _ in range(3)]
        outcomes = [outcome(slurm, each) for each in ids]
        assert [(state, text.split()[-1]) for state, text in outcomes] == [
            ("COMPLETED", "intact")
        ] * 3
        job = srun(slurm, "--gres=shard:2", tasks=2)
        (lease,) = leases(slurm)
        assert (lease["no_size"], lease["actual_bytes"], job.finish()) == (True, 2 * CONTEXT, 0)
    finally:
        slurm.set_prolog()
