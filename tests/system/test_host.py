"""vramlet doctor, and what happens when the host runs out of RAM."""

import json
import os
import resource
import signal
from pathlib import Path

import pytest

from harness import IS_REAL, MIB, NOBODY, needs_root, unshared

HUGE_PAGES = "/sys/kernel/mm/transparent_hugepage"


def examine(machine, *options, prefix=(), **more):
    doctor = machine.start(*prefix, machine.vramlet, "doctor", "--json", *options, **more)
    report = json.loads(doctor.line() or pytest.fail(doctor.said()))
    report |= {check["name"]: check for check in report["checks"]}
    assert all((each["state"] == "ok") == (each["advice"] is None) for each in report["checks"])
    assert doctor.finish() == any(each["state"] == "fail" for each in report["checks"])
    return report


def with_mounts(script):
    """The mounts are private to the command."""
    return [*unshared("--mount"), "sh", "-ec", f'{script}; exec "$@"', "sh"]


@pytest.mark.real_too
def test_it_checks_a_card_and_measures_under_a_lease(gpu):
    report = examine(gpu, "--measure")
    assert [each["name"] for each in report["checks"]] == [
        *("driver", "virtual_memory", "ledger_folder", "settings", "huge_pages", "swap"),
        *("overcommit", "cgroup_limit", "oom_kills", "lock_limit", "cpus", "swap_disk"),
    ]
    assert (report["schema"], report["driver"]["state"]) == (1, "ok")
    assert "maps in steps of 2 MiB" in report["virtual_memory"]["finding"]
    figures = report["measurements"]
    assert list(figures["bytes_per_second"]) == ["pinned", "pageable", "staged", "unified"]
    assert min(rate for pair in figures["bytes_per_second"].values() for rate in pair.values()) > 0
    assert min(figures["driver_allocation_ns"], figures["heap_allocation_ns"]) > 0
    if IS_REAL:
        print(figures)
    gpu.hold("all")
    report = examine(gpu, "--measure")
    assert (report["measure"]["state"], report["measurements"]) == ("fail", None)


def test_the_table_says_what_to_change_and_keeps_a_path_as_text(host):
    folder = host.folder / "it's\x1b[2J"
    folder.mkdir(0o755)
    result = host.call("doctor", "--measure", env={"VRAMLET_DIR": str(folder)})
    assert result.returncode == 0
    assert "warn  ledger_folder" in result.stdout
    assert (
        f"-> As root: install -d -o root -m 1777 '{host.folder}/it'\\''s\\x1b[2J'" in result.stdout
    )
    assert result.stdout.split("unified")[1].split()[:2] == ["-", "-"]
    assert [host.call("doctor", bad).returncode for bad in ("now", "--gpu=zz", "-x")] == [2, 2, 2]


def test_no_gpu_no_virtual_memory_and_bad_settings_are_named(machine):
    machine.settle("patience = soon\n")
    report = examine(machine, "--measure")
    assert (report["driver"]["state"], report["settings"]["state"]) == ("fail", "fail")
    assert "--gpu host:8G" in report["driver"]["finding"]
    assert "line 1" in report["settings"]["finding"]
    machine.settle("")
    machine.add_cards(16384, no_virtual_memory=1)
    report = examine(machine, "--measure")
    assert report["virtual_memory"]["state"] == "warn"
    assert report["measurements"]["heap_allocation_ns"] is None


@needs_root
def test_each_fault_of_the_ledgers_folder_is_named(host):
    def verdict(**more):
        check = examine(host, **more)["ledger_folder"]
        return f"{check['state']}: {check['finding']}"

    host.open_to_all_users()
    assert verdict(user=NOBODY).startswith(f"warn: {host.ledger} is missing")
    assert not host.ledger.exists()
    assert verdict(env={"VRAMLET_DIR": f"{host.ledger}/a/b"}).startswith("fail")
    assert "Not a directory" in verdict(env={"VRAMLET_DIR": host.env["VRAMLET_CONFIG"]})
    host.ledger.mkdir(0o755)
    assert verdict(user=NOBODY).endswith("cannot be used: Permission denied")
    host.ledger.chmod(0o777)
    assert verdict().endswith("mode 777, so other users can remove keep-free settings")
    host.ledger.chmod(0o1777)
    assert verdict().startswith("ok")
    full = f"mount -t tmpfs -o size=4k none {host.ledger}; echo > {host.ledger}/file"
    assert verdict(prefix=with_mounts(full)).endswith("No space left on device")
    (own := host.folder / "systemd-private-1-x.service").mkdir()
    assert "private to this service" in verdict(prefix=with_mounts(f"mount -B {own} {host.ledger}"))
    os.chown(host.ledger, NOBODY, NOBODY)
    assert f"belongs to user {NOBODY}" in verdict()


@needs_root
@pytest.mark.parametrize(
    ("name", "path", "text", "words"),
    [
        ("huge_pages", f"{HUGE_PAGES}/enabled", "always madvise [never]", "echo madvise"),
        ("overcommit", "/proc/sys/vm/overcommit_memory", "2", "vm.overcommit_memory=0"),
        ("swap", "/proc/meminfo", "SwapTotal: 4096 kB\nSwapFree: 1024 kB", "3 MiB of 4 MiB"),
    ],
)
def test_a_harmful_kernel_setting_is_named(host, name, path, text, words):
    if not Path(path).exists():
        pytest.skip(f"this kernel has no {path}")
    (host.folder / "setting").write_text(text + "\n")
    check = examine(host, prefix=with_mounts(f"mount -B {host.folder}/setting {path}"))[name]
    assert check["state"] == "warn"
    assert words in check["finding"] + check["advice"]


@needs_root
def test_a_low_lock_limit_matters_on_the_host_device_alone(gpu):
    gpu.open_to_all_users()
    lower = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_MEMLOCK, (MIB, MIB))}
    check = examine(gpu, "--gpu", "host:1G", user=NOBODY, **lower)["lock_limit"]
    assert (check["state"], check["finding"][:6]) == ("warn", "1 MiB,")
    assert examine(gpu, user=NOBODY, **lower)["lock_limit"]["state"] == "ok"


PINNER = """
import vramlet
pool, kept = vramlet.PinnedPool(limit="4G", mlock=False), []
try:
    while True:
        kept.append(pool.alloc(SIZE))
except MemoryError as error:
    print(pool.stats().held_bytes >> 20, error)
print(vramlet.PinnedPool().stats().limit_bytes >> 20)
"""


@pytest.mark.parametrize(("size", "least_mib"), [("1G", 0), ("10M", 200)])
def test_pinning_past_the_cgroup_is_an_error_and_no_kill(in_256_mib, host, size, least_mib):
    job = host.python("-c", PINNER.replace("SIZE", repr(size)), prefix=in_256_mib)
    held_mib, message = job.line().split(" ", 1)
    assert "would pass the memory cgroup's limit of 256 MiB, of which" in message
    assert least_mib <= int(held_mib) <= least_mib * 1.2
    assert (job.line(), job.finish()) == ("128", 0)


def test_run_and_doctor_say_that_the_host_killed_a_job(in_256_mib, host):
    def run(script):
        job = host.launch("1G", command=("sh", "-c", script), prefix=in_256_mib)
        return job.finish(), job.said()

    assert run("kill -9 $$") == (-signal.SIGKILL, "")
    assert examine(host, prefix=in_256_mib)["oom_kills"]["state"] == "ok"
    glutton = "dd if=/dev/zero of=/dev/null bs=400M count=1"
    code, said = run(f"exec {glutton}")
    assert code == -signal.SIGKILL
    assert "killed the job for lack of host RAM, not VRAM" in said
    assert "limit is 256 MiB" in said
    code, said = run(f"{glutton}; exit 3")
    assert code == 3
    assert "while the job ran, the kernel killed 1 process in its cgroup" in said
    assert run("exit 3") == (3, "")
    report = examine(host, prefix=in_256_mib)
    assert report["oom_kills"]["finding"].startswith("2 processes were killed")
    assert "of 256 MiB is in use" in report["cgroup_limit"]["finding"]
