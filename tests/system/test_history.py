"""vramlet history, and its database."""

import os
import resource
import shutil
import signal
import stat
import time

import pytest

from harness import (
    CARDS,
    GIB,
    IS_SANITIZED,
    MIB,
    NO_SIZE,
    NOBODY,
    ROOT,
    needs_root,
    unshared,
    until,
)
from no_size import CONTEXT
from parking import order
from submitting import (
    GATED,
    NEVER_RAN,
    NO_ROOM,
    fields,
    history,
    keeper_of,
    log_of,
    release,
    sql,
    state_folder,
    submit,
    wait,
)
from test_host import with_mounts


def test_with_no_job_it_is_empty_and_makes_nothing(host):
    assert history(host) == {}
    assert "No job of yours" in host.call("history").stdout
    assert wait(host, "--all") == 0
    assert not (host.folder / "state").exists()


def test_a_job_of_run_has_its_peak_its_card_and_its_times(gpu):
    began = time.time()
    job = gpu.client(NO_SIZE, "--name", "fit")
    assert job.ask("take", "alloc", GIB) == 0
    assert history(gpu) == {}
    order(gpu, "park", "fit")
    job.tell("take alloc", 2 * MIB)
    until(lambda: gpu.lease()["paused_ms"] >= 200)
    order(gpu, "wake", "fit")
    assert job.line() == "0"
    job.fail()
    (found,) = history(gpu).values()
    assert fields(found, "task", "state", "exit_code", "signal") == ("fit", "failed", 1, None)
    assert fields(found, "cards", "submitted", "folder") == (CARDS[:1], False, os.getcwd())
    assert found["command"][1:] == ["resolved_resolver"]
    assert 0 <= found["peak_bytes"] - CONTEXT - GIB <= 8 * MIB
    assert 200 <= found["paused_ms"] <= found["running_ms"] <= 1000 * (time.time() - began)
    assert int(began) <= found["submit_time"] <= found["start_time"] <= found["end_time"]


def test_it_says_why_a_job_failed_or_never_started(gpu):
    client = gpu.client("1G")
    assert gpu.run("13G", "--timeout", "200ms").returncode == NO_ROOM
    assert gpu.run("100G").returncode == NEVER_RAN
    assert client.ask("take", "alloc", GIB) != 0
    client.fail()
    late, refused = history(gpu).values()
    assert late["reason"].startswith("no room came in time") and late["waiting_ms"] >= 200
    assert fields(late, "exit_code", "running_ms", "peak_bytes") == (None, None, None)
    assert "budget" in refused["reason"]
    assert list(history(gpu))[-1:] == [int(gpu.call("history", "--last=1").stdout.split()[7])]


@pytest.mark.parametrize(
    ("boot", "cause"),
    [("boot", "its vramlet process was killed"), ("'0'", "machine was restarted")],
)
def test_a_job_that_a_kill_or_a_reboot_cut_off_shows_as_that(host, boot, cause):
    job = host.hold("1G")
    until(lambda: wait(host, "--timeout=0", "sh") == NO_ROOM)
    sql(host, f"UPDATE jobs SET boot = {boot}")
    os.killpg(job.pid, signal.SIGKILL)
    job.wait()
    (found,) = history(host).values()
    assert fields(found, "state", "exit_code", "running_ms") == ("cut_off", None, None)
    assert found["reason"].endswith(cause) and found["start_time"]
    assert "cut off" in host.call("history").stdout
    assert not list((state_folder(host) / "live").iterdir())


def test_hundreds_that_end_at_once_lose_no_row(host):
    """They also race to make the database."""
    count = 40 if IS_SANITIZED else 300
    job = 'sh -c "echo; read line <&3; exit $((n % 5))"'
    script = (
        f'exec 3<&0; for n in $(seq {count}); do "$0" run --vram 1M --name $n {job} & done; wait'
    )
    shell = host.start("sh", "-c", script, host.vramlet)
    for _ in range(count):
        shell.line()
    assert (shell.finish(), shell.said()) == (0, "")
    codes = {int(each["task"]): each["exit_code"] for each in history(host).values()}
    assert codes == {n: n % 5 for n in range(1, count + 1)}


def test_hostile_text_stays_text(host):
    hostile = "\x1b[2J\n\N{RIGHT-TO-LEFT OVERRIDE}\udcff';--"
    job = submit(host, "--name", hostile, "sh", "-c", "exit 1", hostile + "x" * 9000)
    told = host.call("wait", hostile)
    assert told.returncode == 1
    for text in (host.call("history").stdout, told.stderr):
        assert "\\x1b[2J\\x0a\\u202e" in text and text.replace("\n", "").isprintable()
    assert host.call("history", "--json").stdout.rstrip("\n").isprintable()
    found, valid = history(host)[job], hostile.replace("\udcff", "\N{REPLACEMENT CHARACTER}")
    assert (found["task"], found["command"][-1]) == (valid, valid + "x" * 9000)


def test_all_of_it_is_the_owners_alone(host):
    assert wait(host, submit(host, "echo", "private", umask=0)) == 0
    paths = [host.folder / "state", *(host.folder / "state").rglob("*")]
    assert len(paths) > 7 and not [each for each in paths if each.stat().st_mode & 0o077]
    state_folder(host).chmod(0o755)
    history(host)
    assert stat.S_IMODE(state_folder(host).stat().st_mode) == 0o700


@needs_root
def test_root_leaves_another_users_home_alone(host):
    host.open_to_all_users()
    (home := host.folder / "home").mkdir(mode=0o755)
    os.chown(home, NOBODY, NOBODY)
    variables = {"HOME": str(home), "XDG_STATE_HOME": "relative"}
    assert host.run("1G", env=variables).returncode == 0
    assert not list(home.iterdir())
    theirs = {"env": variables, "user": NOBODY, "cwd": home}
    assert wait(host, "--all") == host.run("1G", **theirs).returncode == 0
    assert len(history(host, **theirs)) == 1
    assert "is another user's" in host.call("history", env=variables).stderr
    assert (home / ".local/state/vramlet").is_dir()


def test_each_host_has_its_own(host):
    elsewhere = [*unshared("--uts"), "sh", "-ec", 'hostname other; exec "$@"', "sh"]
    assert host.launch("1G", command=["true"], prefix=elsewhere).wait() == 0
    assert history(host) == {}
    assert (state_folder(host).with_name("other") / "history.sqlite").exists()


@pytest.mark.parametrize("options", ["ro", "size=4k", "size=40k", "nr_inodes=4"])
def test_a_full_disk_or_a_read_only_home_fails_no_job_of_run(host, options):
    (host.folder / "state").mkdir()
    prefix = with_mounts(f"mount -t tmpfs -o {options} none {host.folder}/state")
    job = host.launch("1G", command=("sh", "-c", "sleep 0.05; exit 7"), prefix=prefix)
    assert (job.wait(), job.said()) == (7, "")
    refused = host.start(*prefix, host.vramlet, "submit", "touch", host.folder / "ran")
    assert refused.wait() == 1 and "history" in refused.said()
    assert refused.stdout.read() == b"" and not (host.folder / "ran").exists()


def test_a_submitted_job_outlasts_failed_writes_and_its_log_says_what_was_lost(host):
    """A limit on the keeper's file sizes does to it what a full disk does."""
    script = f"printf before; {GATED[2]}; head -c 1M /dev/zero; exit 5"
    job = submit(host, "sh", "-c", script, host.folder / "go")
    until(lambda: log_of(host, job))
    keeper, unlimited = keeper_of(host, job), resource.RLIM_INFINITY
    resource.prlimit(keeper, resource.RLIMIT_FSIZE, (len("before"), unlimited))
    release(host, "go")
    until(lambda: not host.device()["leases"])
    assert wait(host, "--timeout=200ms", job) == NO_ROOM
    resource.prlimit(keeper, resource.RLIMIT_FSIZE, (unlimited, unlimited))
    assert wait(host, job) == 5
    assert log_of(host, job) == "before\nvramlet: 1 MiB of output was lost here: File too large\n"


@pytest.mark.parametrize(
    ("damage", "message"),
    [("version", "has version 2, and needs a later vramlet"), ("garbage", "move its folder away")],
)
def test_a_database_that_cannot_be_read_is_left_as_it_is(host, damage, message):
    assert host.run("1G").returncode == 0
    sql(host, "PRAGMA user_version = 2")
    path = state_folder(host) / "history.sqlite"
    if damage == "garbage":
        path.write_bytes(b"garbage" * 1000)
    before = path.read_bytes()
    assert host.run("1G").returncode == 0
    for arguments in (["history"], ["submit", "true"], ["wait", "--all"], ["logs", "true"]):
        result = host.call(*arguments)
        assert result.returncode == 1 and message in result.stderr
    assert path.read_bytes() == before


def test_the_oldest_jobs_and_logs_are_pruned(host):
    oldest, followed, large = (submit(host, "--name", n, "echo", n, env={"N": n}) for n in "abc")
    assert wait(host, "--all") == 0
    host.hold("10G")
    submit(host, "--vram", "1G", "--after", followed, "true")
    sql(host, "UPDATE jobs SET end_ns = 1 WHERE id IN (?, ?)", oldest, followed)
    sql(host, "UPDATE jobs SET log_bytes = ? WHERE id = ?", GIB, large)
    sql(
        host,
        "WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 10050)"
        " INSERT INTO jobs (id, state, environment, end_ns) SELECT i, 2, 0, 1 + i FROM n",
    )
    latest = submit(host, "head", "-c", "1M", "/dev/zero", env={"VRAMLET_DEVICE": "host:1G"})
    assert wait(host, latest) == 0
    jobs = history(host)
    assert len(jobs) == 10001 and followed in jobs and oldest not in jobs and 53 in jobs
    assert "was removed: only the latest 1 GiB" in host.call("logs", large).stderr
    assert [each.name for each in (state_folder(host) / "logs").iterdir()] == [str(latest)]
    assert not sql(
        host, "SELECT 1 FROM environments WHERE instr(variables, CAST(? AS BLOB))", "\0N=a\0"
    )


def test_version_1_opens_whole(host):
    """If this fails, mend the reader or add a migration: the fixture never changes."""
    shutil.copytree(ROOT / "tests/fixtures/history-1", state_folder(host))
    jobs = list(history(host).values())
    assert [fields(each, "task", "state", "exit_code", "signal") for each in jobs] == [
        ("fit \N{SNOWMAN}", "succeeded", 0, None),
        ("bad", "failed", 3, None),
        ("next", "dropped", None, None),
        ("killed", "failed", None, signal.SIGTERM),
    ]
    assert jobs[2]["after"] == [jobs[1]["id"]] and jobs[0]["cards"] == ["host:8G"]
    assert (log_of(host, "bad"), wait(host, "bad")) == ("red\n", 3)
    assert jobs[1]["command"] == ["/bin/sh", "-c", "echo $COLOUR; exit 3"]
    assert fields(jobs[1], "folder", "priority", "submitted") == ("/", -1, True)
