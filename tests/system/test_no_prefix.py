"""Jobs with no size that come from VRAMLET_VRAM=auto."""

import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

from harness import (
    BUILD,
    CARDS,
    GIB,
    IS_SANITIZED,
    MIB,
    NO_SIZE,
    PROGRAMS,
    is_gone,
    until,
)
from no_prefix import AUTO, CLIENT, Terminal, client, filling_script
from no_size import CONTEXT, LARGE, OUT_OF_MEMORY, QUICK, await_entry, await_progress, start_busy
from parking import SWAP_BYTES, order
from submitting import history

RUNS_WITHOUT = "vramlet: this program runs without sharing the card: "
in_any_program = pytest.mark.skipif(
    IS_SANITIZED, reason="the system's programs cannot load a sanitized library"
)


def ended(machine, count=1):
    until(lambda: not machine.supervisors())
    jobs = list(history(machine).values())
    assert len(jobs) == count
    return jobs[0] if count == 1 else jobs


def tasks(machine, uuid=None):
    return sorted(each["task"] for each in machine.device(uuid)["leases"])


@in_any_program
def test_three_that_do_not_fit_finish_from_one_interactive_shell(gpu):
    gpu.settle(QUICK)
    script = filling_script(gpu.folder, 3)
    with Terminal(gpu, "bash", "--norc", "-i") as shell:
        shell.type(f'eval "$(vramlet env)"\n{script} & {script} & {script} & wait\n')
        for _ in range(3):
            shell.read("intact")
    jobs = ended(gpu, 3)
    assert [(each["state"], each["peak_bytes"] > LARGE) for each in jobs] == [
        ("succeeded", True)
    ] * 3


@pytest.mark.real_too
@pytest.mark.parametrize("way", ["linked", "dlsym", "resolved_resolver"])
def test_it_is_a_job_from_its_first_context_to_its_end(gpu, way):
    job = client(gpu, way=way, context=False)
    assert (gpu.device()["leases"], gpu.supervisors()) == ([], [])
    assert (job.ask("context"), job.ask("keep", "alloc", 64 * MIB)) == (0, 0)
    shown = until(lambda: (found := gpu.lease())["command"] and found)
    assert (shown["no_size"], shown["pid"], shown["command"][1]) == (True, job.pid, way)
    assert gpu.device()["outside"] == []
    order(gpu, "park", shown["task"])
    assert gpu.lease()["swapped_bytes"] == 64 * MIB
    order(gpu, "wake", shown["task"])
    assert job.ask("check") == 0
    job.tell("exit 3")
    row = ended(gpu)
    assert (row["id"], row["state"], row["exit_code"]) == (shown["id"], "failed", 3)
    assert (job.wait(), job.said(), gpu.device()["leases"]) == (3, "", [])


@pytest.mark.parametrize("route", ["mapped", "async", "managed"])
def test_each_kind_of_memory_is_charged(gpu, route):
    job = client(gpu)
    assert job.ask("take", route, GIB) == 0
    assert gpu.lease()["actual_bytes"] > GIB


FIRST_USE = """
import sys
from ctypes import *
cuda, out, size = CDLL("libcuda.so.1"), c_void_p(), c_size_t(1 << 30)
def unseen_context():
    lookup = CFUNCTYPE(c_void_p, c_void_p, c_char_p)(("vramlet_real_dlsym", CDLL(None)))
    retain = CFUNCTYPE(c_int, c_void_p, c_int)(lookup(cuda._handle, b"cuDevicePrimaryCtxRetain"))
    return retain(byref(out), 1) or cuda.cuCtxSetCurrent(out) or allocate()
def allocate():
    return cuda.cuMemAlloc_v2(byref(out), size)
print(cuda.cuInit(0) or eval(sys.argv[1]), flush=True)
input()
"""


@in_any_program
@pytest.mark.parametrize(
    "use",
    [
        "unseen_context()",
        "cuda.cuCtxCreate_v2(byref(out), 0, 1) or allocate()",
        "cuda.cuCtxCreate_v3(byref(out), None, 0, 0, 1) or allocate()",
        "cuda.cuCtxCreate_v4(byref(out), None, 0, 1) or allocate()",
        "cuda.cuMemCreate(byref(out), size, (c_int * 8)(1, 0, 1, 1), c_uint64())",
    ],
)
def test_it_joins_on_the_card_that_it_comes_to_by_any_way(machine, use):
    machine.add_cards(16384, 16384)
    job = machine.start(sys.executable, "-c", FIRST_USE, use, env=AUTO)
    assert job.line() == "0", job.said()
    (shown,) = machine.device(CARDS[1])["leases"]
    assert (shown["actual_bytes"] >= GIB, shown["cards"]) == (True, CARDS[1:2])


@in_any_program
def test_a_forked_child_joins_for_itself(gpu):
    code = """
import ctypes, os, vramlet
vramlet.Ledger()
reading, writing = os.pipe()
if os.fork():
    os._exit(0)
os.close(writing), os.read(reading, 1), os.setsid()
cuda = ctypes.CDLL("libcuda.so.1")
context = ctypes.byref(ctypes.c_void_p())
print(cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(context, 0), flush=True)
os._exit(int(input()))
"""
    job = gpu.start(sys.executable, "-c", code, env=AUTO | {"PYTHONPATH": str(BUILD / "python")})
    assert job.line() == "0", job.said()
    until(lambda: [each["actual_bytes"] for each in gpu.device()["leases"]] == [CONTEXT])
    job.tell(5)
    assert sorted(each["exit_code"] for each in ended(gpu, 2)) == [0, 5]


def test_busy_jobs_take_turns_with_one_of_run_and_say_for_whom_they_wait(gpu):
    gpu.settle("turn = 4s\n")
    first = start_busy(gpu, "first" * 10, LARGE)
    second = client(gpu, "second", LARGE)
    assert second.ask("spin") == 0
    for job in (first, second):
        await_progress(job)
    until(lambda: "vramlet: the job is paused: " in second.said())
    assert second.said().endswith(") has the turn\n")
    assert [(job.ask("halt"), job.ask("check")) for job in (first, second)] == [(0, 0)] * 2


@pytest.mark.parametrize(("last_words", "exit_code"), [("_exit 0", 0), ("exit 0", 0), (None, None)])
def test_the_history_has_its_end(gpu, last_words, exit_code):
    job = client(gpu, size_bytes=GIB)
    job.tell(last_words) if last_words else job.kill()
    row = ended(gpu)
    assert (row["exit_code"], row["signal"], row["cards"]) == (exit_code, None, CARDS[:1])
    assert row["state"] == ("succeeded" if last_words else "failed")
    assert ("a signal" in (row["reason"] or "")) == (not last_words)
    assert row["peak_bytes"] >= GIB + CONTEXT


def test_it_says_why_it_ran_out_of_memory(gpu):
    job = client(gpu)
    assert job.ask("take", "alloc", 17 * GIB) == OUT_OF_MEMORY
    assert job.fail().count("the card has only 16 GiB") == 1
    assert "the card has only" in ended(gpu)["reason"]


def test_the_supervisor_has_nothing_of_the_job_and_is_not_its_child(gpu):
    reading, writing = os.pipe()
    job = client(gpu, pass_fds=[writing])
    os.close(writing)
    own = {os.readlink(f"/proc/{job.pid}/fd/{fd}") for fd in (0, 1, 2, writing)}
    helpers = gpu.supervisors()
    assert len(helpers) == 2
    for pid in helpers:
        links = {
            os.path.realpath(fd).rpartition("/fd/")[2] for fd in Path(f"/proc/{pid}/fd").iterdir()
        }
        assert not own & links
    assert {each.read_text() for each in Path(f"/proc/{job.pid}/task").glob("*/children")} == {""}
    assert job.finish() == 0
    assert os.read(reading, 1) == b""
    os.close(reading)
    ended(gpu)


@in_any_program
def test_the_program_gets_no_sigchld_and_has_nothing_to_wait_for(gpu):
    code = """
import ctypes, os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD})
cuda = ctypes.CDLL("libcuda.so.1")
print(cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0))
try:
    os.wait()
except ChildProcessError:
    print(len(signal.sigpending()))
"""
    job = gpu.start(sys.executable, "-c", code, env=AUTO)
    assert (job.line(), job.line(), job.wait()) == ("0", "0", 0)
    assert ended(gpu)["state"] == "succeeded"


def test_a_program_that_closes_our_descriptors_stays_in_its_job(gpu):
    job = client(gpu, "job", GIB)
    before = gpu.lease()["id"]
    assert (job.ask("close_descriptors"), job.ask("take", "alloc", GIB)) == (0, 0)
    until(lambda: gpu.call("park", "job").returncode == 0)
    order(gpu, "wake")
    assert (job.ask("check"), gpu.lease()["id"], job.finish()) == (0, before, 0)
    ended(gpu)


def test_it_goes_on_when_its_supervisor_is_killed(gpu):
    job = client(gpu, "job", GIB)
    order(gpu, "park")
    for pid in gpu.supervisors():
        os.kill(pid, signal.SIGKILL)
    assert (job.ask("check"), job.ask("take", "alloc", GIB), job.finish()) == (0, 0, 0)


# Each starts clients in one way, and prints a line once they have their contexts.
LAUNCHER = f"""
import os, subprocess, sys
options = eval(sys.argv[1])
def start():
    return subprocess.Popen(["{CLIENT}"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options)
children = [start() for _ in range(3)]
for child in children:
    child.stdin.write(b"context\\n")
    child.stdin.flush()
print(*(int(each.stdout.readline()) + int(each.stdout.readline()) for each in children), flush=True)
input()
"""


@in_any_program
@pytest.mark.parametrize(
    ("options", "job_count"),
    [
        ("{}", 1),
        ("dict(start_new_session=True)", 3),
        ("dict(start_new_session=True, env=os.environ | {'WORLD_SIZE': '3'})", 1),
        ("dict(start_new_session=True, env=os.environ | {'WORLD_SIZE': '1'})", 3),
        ("dict(start_new_session=True, env=os.environ | {'OMPI_COMM_WORLD_SIZE': '3'})", 1),
        ("dict(start_new_session=True, env=os.environ | {'PMI_SIZE': '3'})", 1),
        ("dict(start_new_session=True, env=os.environ | {'VRAMLET_GROUP': 'mine'})", 1),
    ],
)
def test_which_processes_are_one_job(gpu, options, job_count):
    for count in (job_count, job_count * (1 if "GROUP" in options else 2)):
        launcher = gpu.start(sys.executable, "-c", LAUNCHER, options, env=AUTO)
        assert launcher.line() == "0 0 0", launcher.said()
        assert len(gpu.device()["leases"]) == count
    assert sum(each["actual_bytes"] for each in gpu.device()["leases"]) == 6 * CONTEXT


@in_any_program
def test_programs_that_follow_each_other_in_a_script_are_each_a_job(gpu):
    script = f"for code in 0 1 2 3 4; do printf 'context\\nexit %s\\n' $code | {CLIENT}; done"
    assert gpu.start("sh", "-c", script, env=AUTO).wait() == 4
    assert sorted(each["exit_code"] for each in ended(gpu, 5)) == [0, 1, 2, 3, 4]


@in_any_program
def test_cancel_ends_the_program_and_its_workers_but_not_its_shell(gpu):
    inner = f"sleep 600 & echo $!; setsid sleep 600 & echo $!; exec {CLIENT}"
    shell = gpu.start("sh", "-c", f"sh -c '{inner}'; echo $?", env=AUTO)
    worker, other_job = int(shell.line()), int(shell.line())
    try:
        assert (shell.line(), shell.ask("context")) == ("0", 0)
        assert gpu.call("cancel", "gpu_client").returncode == 0
        assert (shell.line(), is_gone(other_job)) == (str(128 + signal.SIGTERM), False)
        until(lambda: is_gone(worker))
        assert ended(gpu)["state"] == "cancelled"
    finally:
        os.kill(other_job, signal.SIGKILL)


HELD = """
import ctypes, os
cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
cuda.cuCtxSetCurrent(context)
print("pid", os.getpid(), flush=True)
cuda.cuMemAlloc_v2(ctypes.byref(context), ctypes.c_size_t(7 << 30))
"""


@in_any_program
def test_ctrl_c_ends_a_paused_job_but_a_programs_sigint_does_not(gpu):
    gpu.hold("10G")
    (gpu.folder / "held.py").write_text(HELD)
    with Terminal(gpu, "bash", "--norc", "-i") as shell:
        shell.type(f'eval "$(vramlet env)"\n{sys.executable} {gpu.folder}/held.py\n')
        pid = int(shell.read(r"pid (\d+)\s")[1])
        await_entry(gpu, f"{Path(sys.executable).name} held.py", paused=True)
        for helper in gpu.supervisors():
            assert Path(f"/proc/{helper}/stat").read_text().split()[6] == "0"  # its terminal
        os.killpg(pid, signal.SIGINT)
        shell.read("the job is paused: ")  # after 3 s
        shell.type("\x03")
        shell.read("cannot act on Ctrl-C")
        until(lambda: is_gone(pid))


def test_variables_give_it_the_options_of_run(gpu):
    client(gpu, "mine", env={"VRAMLET_PRIORITY": "3", "VRAMLET_SERVICE": "1"})
    assert [gpu.lease()[each] for each in ("task", "priority", "service")] == ["mine", 3, True]
    gpu.hold("10G", "--priority", 3)
    late = client(gpu, "late", env={"VRAMLET_TIMEOUT": "100ms"})
    late.tell("take", "alloc", LARGE)
    assert late.wait() == -signal.SIGTERM
    assert "no room came in time" in late.said()


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"VRAMLET_DIR": "/proc/vramlet"}, "/proc/vramlet"),
        ({"VRAMLET_COMMAND": "/removed/vramlet"}, "cannot start /removed/vramlet: No such file"),
        ({"VRAMLET_PRIORITY": "high"}, "VRAMLET_PRIORITY: "),
        ({"VRAMLET_SERVICE": "yes"}, "VRAMLET_SERVICE: it is 0 or 1"),
        ({"VRAMLET_CONFIG": "/"}, "/"),
        ({"LD_PRELOAD": str(BUILD / "libvramlet-preload.so")}, "needs libvramlet-park.so"),
        pytest.param({"VRAMLET_COMMAND": "/bin/true"}, "without an answer", marks=in_any_program),
    ],
)
def test_where_vramlet_cannot_work_it_says_so_once_and_runs(gpu, variables, cause):
    job = client(gpu, size_bytes=15 * GIB, env=variables)
    assert (job.ask("check"), job.finish()) == (0, 0)
    (line,) = job.said().splitlines()
    assert line.startswith(RUNS_WITHOUT)
    assert cause in line
    until(lambda: not gpu.supervisors())


def test_a_preload_whose_command_is_gone_says_so(gpu):
    job = client(gpu, env={"LD_PRELOAD": shutil.copy(AUTO["LD_PRELOAD"], gpu.folder)})
    assert job.said().startswith(RUNS_WITHOUT + "the vramlet command is not at")


def test_a_size_still_fails_where_vramlet_cannot_work(gpu):
    variables = {"VRAMLET_DIR": "/proc/vramlet", "VRAMLET_VRAM": "2G"}
    assert client(gpu, env=variables, context=False).ask("context") == OUT_OF_MEMORY


def test_a_size_and_run_work_as_anywhere_else(gpu):
    jobs = [
        gpu.client("2G", "--name", "run", env=AUTO),
        client(gpu, "variable", env={"VRAMLET_VRAM": "2G"}),
        client(gpu, "limit", env={"CUDA_DEVICE_MEMORY_LIMIT": "2g"}),
    ]
    assert [job.ask("take", "alloc", 2 * GIB) for job in jobs] == [OUT_OF_MEMORY] * 3
    gpu.client(NO_SIZE, "--name", "no size", env=AUTO)
    assert gpu.call("doctor", "--measure", env=AUTO).stderr == ""
    (device,) = gpu.devices(env=AUTO)
    sizes = {each["task"]: each["no_size"] or each["budget_bytes"] for each in device["leases"]}
    assert sizes == {"run": 2 * GIB, "variable": 2 * GIB, "limit": 2 * GIB, "no size": True}
    assert gpu.supervisors() == []


def test_a_lease_of_the_library_divides_the_job(gpu):
    library = gpu.library(env=AUTO)
    assert library.ask("wait", 3 * GIB) == 0
    (inner,) = gpu.lease()["nested"]
    assert (inner["budget_bytes"], gpu.lease()["no_size"]) == (3 * GIB, True)


def test_a_job_is_only_on_the_cards_that_it_uses(machine):
    machine.add_cards(16384, 16384, 16384)
    machine.hold("all", "--gpu", 0, "--name", "whole")
    job = client(machine, "job", LARGE, env={"CUDA_VISIBLE_DEVICES": CARDS[2]})
    assert job.ask("spin") == 0
    assert machine.run("100%", "--gpu", 1, "--no-wait").returncode == 0
    assert machine.call("keep-free", "100%", "--gpu", 1, "--timeout=0").returncode == 1
    await_progress(job)
    assert [tasks(machine, each) for each in CARDS[:3]] == [["whole"], [], ["job"]]
    (shown,) = machine.device(CARDS[2])["leases"]
    assert (shown["cards"], shown["cards_needed"], shown["switches"]) == ([CARDS[2]], 1, 0)
    assert machine.device(CARDS[1])["reserved_bytes"] == 0


def test_ranks_on_several_cards_are_swapped_as_one_job(machine):
    machine.add_cards(16384, 16384, 16384)
    machine.settle(QUICK)
    group = {"VRAMLET_GROUP": "ranks"}
    first = client(machine, "job", LARGE, env=group | {"CUDA_VISIBLE_DEVICES": CARDS[0]})
    sized = machine.hold("10G", "--gpu", CARDS[1], "--name", "sized")
    second = client(machine, "job", GIB, env=group | {"CUDA_VISIBLE_DEVICES": CARDS[1]})
    second.tell("take", "alloc", LARGE)
    until(lambda: any(each["paused"] for each in machine.device(CARDS[1])["leases"]))
    assert not second.has_spoken()
    assert (sized.finish(), second.line()) == (0, "0")
    other = client(machine, "other", LARGE, env={"CUDA_VISIBLE_DEVICES": CARDS[1]})
    assert [each["state"] for each in machine.device(CARDS[0])["leases"]] == ["parked"]
    assert [each.ask("check") for each in (first, second, other)] == [0] * 3
    assert [each.finish() for each in (first, second, other)] == [0] * 3
    cards = {each["task"]: each["cards"] for each in ended(machine, 3)}
    assert cards == {"job": CARDS[:2], "other": CARDS[1:2], "sized": CARDS[1:2]}


def test_busy_jobs_that_came_to_two_cards_in_opposite_orders_each_get_turns(machine):
    machine.add_cards(16384, 16384, 16384)
    machine.settle(QUICK)
    ranks = []
    for name, card in [("a", 0), ("b", 1), ("a", 1), ("b", 0), ("c", 2)]:
        place = {"VRAMLET_GROUP": name, "CUDA_VISIBLE_DEVICES": CARDS[card]}
        ranks.append(client(machine, name, LARGE, env=place))
        assert ranks[-1].ask("spin") == 0
    for each in ranks * 2:
        await_progress(each)
        for card in machine.devices():
            assert card["reserved_bytes"] <= card["capacity_bytes"] + SWAP_BYTES
    assert [each["switches"] for each in machine.device(CARDS[2])["leases"]] == [0]
    assert [(each.ask("halt"), each.ask("check")) for each in ranks] == [(0, 0)] * 5


def test_on_unified_memory_it_is_charged_as_a_range(machine):
    machine.add_cards(16384, unified=1)
    job = client(machine, size_bytes=GIB)
    assert (machine.lease()["actual_bytes"] > GIB, job.said()) == (True, "")


@in_any_program
def test_programs_that_never_touch_cuda_are_as_without_it(gpu):
    if not all(map(shutil.which, ("git", "make", "cc"))):
        pytest.skip("it needs git, make and cc")
    script = f"""set -e; rm -rf work; mkdir work; cd work
echo 'int main(void) {{ return 7; }}' > a.c; printf 'a: a.c\\n\\tcc -o a a.c\\n' > Makefile
MAKEFLAGS= MAKELEVEL= make; ./a || echo $?
git init -q -b main; git add a.c; git status --short
{sys.executable} -c 'import os, subprocess
print(os.listdir("/proc/self/task") == [str(os.getpid())], sorted(os.listdir("/proc/self/fd")))
print(subprocess.check_output(["env"], env={{}}))'
env | grep -v '^LD_PRELOAD\\|^VRAMLET_VRAM' | sort; grep '^Sig[BIC]' /proc/self/status
{PROGRAMS / "bystander"}"""
    runs = []
    for env in ({}, AUTO):
        shell = gpu.start("bash", "-c", script, env=env, cwd=gpu.folder)
        runs.append((shell.stdout.read(), shell.wait(), shell.said()))
    assert runs[0] == runs[1]
    assert (runs[0][1:], gpu.ledger.exists()) == ((0, ""), False)
