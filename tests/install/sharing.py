"""The main job, which each way to install must do for a user who is not root."""

import shutil
from pathlib import Path

from installed import OUT_OF_MEMORY, our_libraries_in
from user import AS_USER, UID

from harness import GIB, PROGRAMS, until
from no_prefix import FILL
from no_size import QUICK


def copy_programs(folder):
    """The build may be in a folder that other users cannot enter."""
    copy = Path(shutil.copytree(PROGRAMS / "driver", folder / "programs"))
    shutil.copy(PROGRAMS / "gpu_client", copy)
    return copy


def start(gpu, prefix, programs):
    job = gpu.start(*prefix, programs / "gpu_client", cwd="/", **AS_USER)
    assert job.line() == "0", job.said()
    return job


def check_turns(gpu, prefixes, programs, preload_folder):
    """Returns the two jobs, which both have their memory and do not fit together."""
    jobs = [start(gpu, prefix, programs) for prefix in prefixes]
    for job in jobs:
        for order in FILL:
            assert job.ask(order) == 0, job.said()
    leases = gpu.device()["leases"]
    assert [(each["no_size"], each["uid"]) for each in leases] == [(True, UID)] * 2
    assert any(each["swapped_bytes"] for each in leases)
    for each in leases:
        assert our_libraries_in(each["pid"]) == {preload_folder / "libvramlet-park.so"}
    return jobs


def check_ends(gpu, jobs):
    for job in jobs:
        assert job.ask("check") == 0, job.said()
        assert job.finish() == 0, job.said()
    until(lambda: not gpu.device()["leases"])


def check_sharing(gpu, command, preload_folder, programs=None, inspect=lambda pid: None):
    """A cap, then turns under `run`, then turns with no prefix. `inspect` is given each process of
    the last."""
    programs = programs or copy_programs(gpu.folder)
    gpu.settle(QUICK)
    gpu.open_to_all_users()
    gpu.vramlet = command
    gpu.env["LD_LIBRARY_PATH"] = str(programs)

    capped = start(gpu, (command, "run", "--vram", "2G", "--"), programs)
    assert capped.ask("context") == 0
    assert [capped.ask("take", "alloc", GIB) for _ in range(2)] == [0, OUT_OF_MEMORY]
    assert capped.finish() == 0

    check_ends(gpu, check_turns(gpu, [(command, "run", "--")] * 2, programs, preload_folder))

    # The second job's preload is not told where its command is.
    scripts = [f'eval "$("$0" env)"; {more} exec "$@"' for more in ("", "unset VRAMLET_COMMAND;")]
    shells = [("sh", "-ec", script, command) for script in scripts]
    jobs = check_turns(gpu, shells, programs, preload_folder)
    supervisors = gpu.supervisors()
    assert {Path(f"/proc/{pid}/exe").resolve() for pid in supervisors} == {command.resolve()}
    for pid in [job.pid for job in jobs] + supervisors:
        inspect(pid)
    check_ends(gpu, jobs)
