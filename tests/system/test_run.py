"""vramlet run: its arguments, its exit codes, and what the job inherits."""

import os
import shutil
import signal
import subprocess
import time

import pytest

from harness import BUILD, GIB, MIB, PROGRAMS, is_gone, until


@pytest.mark.parametrize("code", [0, 1, 42, 124, 255])
def test_it_exits_as_the_job_does(host, code):
    result = host.run("1G", command=["sh", "-c", f"exit {code}"])
    assert (result.returncode, result.stdout, result.stderr) == (code, "", "")
    assert list(host.ledger.iterdir()) == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL, signal.SIGPIPE, signal.SIGQUIT])
def test_it_dies_of_the_signal_that_the_job_did(host, number):
    result = host.run("1G", command=["sh", "-c", f"ulimit -c 0; kill -{int(number)} $$"])
    assert result.returncode == -number
    assert list(host.ledger.iterdir()) == []


@pytest.mark.parametrize("is_full", [False, True])
def test_a_command_that_cannot_run_fails_as_in_a_shell_and_without_a_wait(host, is_full):
    if is_full:
        host.hold("10G")
    (host.folder / "plain").write_text("true\n")
    path = {"PATH": f"/missing:{host.folder}"}
    for program, code in [
        ("absent", 127),
        ("./absent", 127),
        ("", 127),
        ("plain", 126),
        ("/", 126),
    ]:
        result = host.run("1G", command=[program], env=path)
        assert result.returncode == code
        assert f"vramlet: {program}: " in result.stderr


def test_a_script_with_no_first_line_runs_as_in_a_shell(host):
    script = host.folder / "script"
    script.write_text("echo $1\n")
    script.chmod(0o755)
    assert host.call("run", "--vram=1G", script, "--name").stdout == "--name\n"


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        ("10G", 10 * GIB),
        ("2 gb", 2 * GIB),
        ("1.5GiB", 1536 * MIB),
        ("50%", 5 * GIB),
        ("all", 10 * GIB),
    ],
)
def test_sizes(host, size, expected):
    host.hold(size)
    assert host.lease()["budget_bytes"] == expected


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--vram 10 true", "no unit"),
        ("--vram 1,5G true", "comma"),
        ("--vram -1G true", "negative"),
        ("--vram 99999999999999999999G true", "too large"),
        ("--vram 0G true", "zero"),
        ("--vram 101% true", "more than 100%"),
        ("--vram 1G", "needs a command"),
        ("--vram", "needs a value"),
        ("--vram 1G --fast true", "--fast is not an option"),
        ("--vram 1G --timeout soon true", "--timeout"),
        ("--vram 1G --timeout 1s --no-wait true", "contradict"),
        ("--vram 1G --priority high true", "whole number"),
        ("--vram 1G --gpus 0 true", "--gpus"),
        ("--vram 1G --gpus 2 true", "only 1"),
        ("--vram 1G --gpu tpu true", "not a device"),
        (f"--vram 1G --name {'x' * 256} true", "255 bytes"),
    ],
)
def test_bad_arguments_name_their_cause(host, arguments, cause):
    result = host.call("run", *arguments.split())
    assert result.returncode == 125
    assert cause in result.stderr


def test_a_request_above_capacity_is_refused_at_once_with_the_ways_out(host):
    result = host.run(f"{10 * GIB + 1}B")
    assert result.returncode == 125
    assert "--vram all" in result.stderr
    assert "reserve_factor" in result.stderr


@pytest.mark.parametrize("command", [["run", "--vram", "1G", "true"], ["status"]])
def test_with_no_gpu_it_says_so_and_names_the_host_device(machine, command):
    result = machine.call(*command)
    assert result.returncode == (125 if command[0] == "run" else 1)
    assert "no GPU" in result.stderr
    assert "--gpu host:8G" in result.stderr


def test_bad_settings_are_named(host):
    host.settle("# ours\npatience = ages\n")
    assert "settings: line 2: patience" in host.run("1G").stderr
    assert "No such file" in host.run("1G", env={"VRAMLET_CONFIG": "/missing"}).stderr
    assert "64 KiB" in host.run("1G", env={"VRAMLET_CONFIG": "/dev/zero"}).stderr


def test_standard_input_is_the_jobs_also_after_a_wait(host):
    holder = host.hold("10G")
    job = host.enqueue("1G")
    job.tell("typed early")
    holder.finish()
    job.line()
    assert job.line() == "typed early"


def test_a_job_that_closes_its_output_is_heard_to(host):
    job = host.launch("1G", command=["sh", "-c", "exec >&-; read line"])
    assert job.line() == ""
    assert job.poll() is None


def test_it_works_with_its_standard_streams_closed(host):
    script = f"'{host.vramlet}' run --vram 1G sh -c 'sleep 0.1; exit 3' <&- >&- 2>&-"
    assert subprocess.run(["sh", "-c", script], env=host.env).returncode == 3


def test_the_job_inherits_what_is_ignored_and_blocked(host):
    def prepare():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])

    show = ["grep", "-E", "Sig(Blk|Ign)", "/proc/self/status"]
    plain = subprocess.run(show, preexec_fn=prepare, capture_output=True, text=True)
    wrapped = host.run("1G", command=show, preexec_fn=prepare)
    assert (wrapped.returncode, wrapped.stdout) == (0, plain.stdout)


def test_the_job_is_listed_under_its_own_pid_from_its_first_step(host):
    job = host.hold("1G", env={"LD_PRELOAD": str(PROGRAMS / "libslow_parent.so")})
    job.kill()  # what it has not recorded by now, it never will
    job.wait()
    assert job.said() == ""
    assert host.lease()["pid"] == job.job_pid


def test_the_lease_lasts_as_long_as_the_job_when_the_wrapper_is_killed(host):
    job = host.hold("6G")
    job.kill()
    job.wait()
    assert host.device()["reserved_bytes"] == 6 * GIB
    waiter = host.enqueue("6G")
    os.kill(job.job_pid, signal.SIGKILL)
    assert waiter.line()


def test_a_stray_background_process_does_not_keep_the_lease(host):
    job = host.launch("6G", command=["sh", "-c", "sleep 60 & echo $!"])
    stray = int(job.line())
    assert job.wait() == 0
    assert host.device()["leases"] == []
    assert not is_gone(stray)


def test_it_renews_the_lease_and_wins_it_back_after_a_stop(host):
    job = host.hold("6G", "--lease-length", "1s")
    time.sleep(1.5)
    assert host.run("6G", "--no-wait").returncode == 124
    job.send_signal(signal.SIGSTOP)
    successor = host.hold("6G")
    job.send_signal(signal.SIGCONT)
    until(lambda: "cannot keep up the lease" in job.said())
    assert [each["state"] for each in host.device()["leases"]] == ["expired", "running"]
    successor.finish()
    until(lambda: host.lease()["state"] == "running")


@pytest.mark.parametrize("harm", ["truncate", "garble", "delete", "remove the folder"])
def test_a_harmed_record_lets_nobody_in_and_comes_back(host, harm):
    job = host.hold("6G", "--name", "victim")
    waiter = host.enqueue("6G") if harm != "remove the folder" else None
    for record in host.ledger.iterdir():
        if harm == "truncate" and record.is_file():
            os.truncate(record, 0)
        elif harm == "garble" and record.is_file():
            record.write_bytes(os.urandom(5000))
        elif harm == "delete":
            record.unlink()
    if waiter:
        assert host.run("6G", "--no-wait").returncode == 124
        until(lambda: [each["damaged"] for each in host.device()["queue"]] == [False])
        assert not waiter.has_spoken()
    else:
        host.ledger.rename(host.folder / "old")
    until(lambda: [each["task"] for each in host.device()["leases"]] == ["victim"])
    assert job.finish() == 0
    assert not waiter or waiter.line()


def test_a_nested_run_draws_on_the_same_lease(host):
    outer = host.hold("6G")
    inside = {"env": host.environment_of(outer)}
    first = host.hold("4G", **inside)
    second = host.enqueue("4G", **inside)
    assert host.device()["reserved_bytes"] == 6 * GIB
    assert [each["state"] for each in host.lease()["nested"]] == ["running", "waiting"]
    refused = host.run("7G", **inside)
    assert refused.returncode == 125
    assert "enclosing job's budget is only 6 GiB" in refused.stderr
    first.finish()
    assert second.line()
    outer.finish()
    assert host.run("7G", **inside).returncode == 0


def test_a_job_that_links_the_library_draws_on_the_same_lease(host):
    job = host.launch("10G", command=[PROGRAMS / "ledger_client"])
    assert job.line() == "0"
    assert job.ask("try", 10 * GIB) == 0
    assert job.ask("try", 1) != 0
    assert job.ask("usage")[:2] == [10 * GIB, 10 * GIB]
    assert host.device()["reserved_bytes"] == 10 * GIB


def test_it_finds_its_preload_in_a_folder_with_a_space_or_says_that_it_is_missing(gpu):
    folder = gpu.folder / "my tools"
    folder.mkdir()
    gpu.vramlet = shutil.copy(gpu.vramlet, folder)
    missing = gpu.run("1G")
    assert missing.returncode == 125
    assert "libvramlet-preload.so" in missing.stderr
    shutil.copy(BUILD / "libvramlet-preload.so", folder)
    assert gpu.client("2G").ask("info")[2] == 2 * GIB
