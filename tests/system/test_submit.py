"""vramlet submit, logs, wait and rerun."""

import codecs
import os
import pty
import signal
import subprocess

import pytest

from harness import IS_SANITIZED, MIB, is_gone, until
from submitting import (
    GATED,
    NEVER_RAN,
    NO_ROOM,
    fields,
    history,
    keeper_of,
    log_of,
    release,
    running,
    state_folder,
    submit,
    submit_gated,
    wait,
)


@pytest.mark.real_too
def test_a_job_has_its_folder_its_environment_and_a_log(gpu):
    script = 'pwd; echo "$COLOUR $VRAMLET_LEASE_ID" >&2; cat; exit 3'
    job = submit(gpu, "sh", "-c", script, env={"COLOUR": "red"}, cwd=gpu.folder, input="typed")
    assert wait(gpu, job) == 3
    assert log_of(gpu, job) == log_of(gpu, "sh") == f"{gpu.folder}\nred {job}\n"
    assert wait(gpu, job) == 3
    assert not list((state_folder(gpu) / "live").iterdir())


def test_a_sweep_outlives_the_shell_that_submitted_it(gpu):
    """Job N follows job N/2, and one in seven fails. All wait until the shell is dead."""
    count = 40 if IS_SANITIZED else 200
    script = f"""
        ids[0]=$("$0" submit -- sh -c '{GATED[2]}' {gpu.folder}/go)
        for ((n = 1; n <= {count}; n++)); do
            ((n % 3)) && size= || size='--vram 5G'
            ids[n]=$("$0" submit $size --after ${{ids[n / 2]}} -- \\
                sh -c "echo out $n; echo err $n >&2; exit $((n % 7 == 6 ? n % 100 + 1 : 0))")
        done
        echo "${{ids[@]}}"; exec cat"""
    shell = gpu.start("bash", "-ec", script, gpu.vramlet)
    ids = [int(each) for each in shell.line().split()]
    os.killpg(shell.pid, signal.SIGKILL)
    shell.wait()
    release(gpu, "go")
    assert wait(gpu, "--all") == 7

    jobs, states = history(gpu), ["succeeded"]
    assert len(jobs) == len(ids) == count + 1
    for n in range(1, count + 1):
        job, before = jobs[ids[n]], ids[n // 2]
        if states[n // 2] == "succeeded":
            code = n % 100 + 1 if n % 7 == 6 else 0
            expected = ("failed" if code else "succeeded", code, None, f"out {n}\nerr {n}\n")
        else:
            cause = "failed" if states[n // 2] == "failed" else "was dropped"
            expected = ("dropped", None, f"it was to follow {before}, which {cause}", "")
        assert (*fields(job, "state", "exit_code", "reason"), log_of(gpu, ids[n])) == expected
        assert wait(gpu, ids[n]) == (NEVER_RAN if expected[1] is None else expected[1])
        assert job["after"] == [before]
        states.append(job["state"])
    assert {"succeeded", "failed", "dropped"} == set(states)
    assert wait(gpu, "--all") == 0


def test_a_job_holds_nothing_of_its_terminal_or_the_callers_pipes(host):
    leader, follower = pty.openpty()
    reading, writing = os.pipe()
    probe = f"grep SigIgn /proc/self/status; {GATED[2]}; tty"
    command = ("submit", "--name", "job", "sh", "-c", probe, host.folder / "go")
    streams = {"stdin": follower, "stdout": follower, "stderr": follower, "pass_fds": [writing]}
    ignoring = ("setsid", "--ctty", "--wait", "sh", "-c", 'trap "" INT HUP; exec "$@"', "sh")
    assert host.start(*ignoring, host.vramlet, *command, **streams).wait() == 0
    for fd in (writing, follower, leader):
        os.close(fd)
    assert os.read(reading, 1) == b""
    os.close(reading)
    release(host, "go")
    assert wait(host, "job") == 1
    _, ignored, answer = log_of(host, "job").split(maxsplit=2)
    # glibc keeps signals 32 and 33 for itself, and lets no program reset them.
    assert (int(ignored, 16) % 2**31, answer) == (0, "not a tty\n")


def test_it_is_dropped_as_soon_as_any_that_it_follows_fails(host):
    slow = submit_gated(host, "slow", "--vram", "1G")
    submit(
        host, "--name", "bad", "--vram", "1G", "sh", "-c", f"{GATED[2]}; false", host.folder / "go"
    )
    job = submit(host, "--after", f"{slow}, bad", "./made-by-those")
    release(host, "go")
    result = host.call("wait", job)
    assert (result.returncode, running(host)) == (NEVER_RAN, ["slow"])
    assert "was dropped: it was to follow" in result.stderr
    assert "never ran: it was to follow" in host.call("logs", job).stderr


def test_it_can_follow_a_job_of_run_and_all_of_a_file(host):
    holder = host.hold("1G")
    first = host.lease()["id"]
    until(lambda: wait(host, "--timeout", "0", first) == NO_ROOM)
    lines = "echo a >> order\necho b >> order\n"
    options = ("--vram", "10G", "--after", first, "--file", "-")
    ids = host.call("submit", *options, input=lines, cwd=host.folder).stdout
    last = submit(host, "--after", ids, "cat", "order", cwd=host.folder)
    assert holder.finish() == 0
    assert (wait(host, last), log_of(host, last)) == (0, "a\nb\n")


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ([], 2, "needs a command"),
        (["--file", "-", "true"], 2, "not both"),
        (["--after", "", "true"], 2, "--after: it is empty"),
        (["--after", "123", "true"], 1, 'no job of yours has the id or name "123"'),
        (["--vram", "11G", "true"], 1, "the capacity is only 10 GiB"),
        (["--gpu", "7", "true"], 1, "vramlet: "),
        (["--name", "n" * 256, "true"], 1, "the limit is 255"),
        (["no-such-command"], 127, "command not found"),
        (["--file", "/no/such/file"], 1, "No such file"),
        (["--file", "/"], 1, "Is a directory"),
        (["--aftre", "1", "true"], 2, "did you mean --after?"),
    ],
)
def test_a_mistake_is_refused_at_once_and_leaves_no_job(host, arguments, code, message):
    result = host.call("submit", *arguments)
    assert (result.returncode, result.stdout) == (code, "")
    assert message in result.stderr
    assert wait(host, "--all") == 0 and not history(host)


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        (["sumbit"], "did you mean submit?"),
        (["log"], "did you mean logs?"),
        (["kill"], "did you mean cancel?"),
        (["--verison"], "did you mean --version?"),
        (["frobnicate"], "see vramlet --help"),
        (["x" * 5000], "see vramlet --help"),
        (["logs", "-f", "1"], "did you mean --follow?"),
        (["status", "--jsno"], "did you mean --json?"),
        (["cancel", "--garce=1s", "1"], "did you mean --grace?"),
        (["history", "--colour"], "see vramlet history --help"),
    ],
)
def test_a_mistyped_word_gets_a_suggestion(machine, typed, advice):
    result = machine.call(*typed)
    assert result.returncode == 2 and result.stderr.endswith(f"{advice}\n")


CLEAN = "# a sweep\necho 'é 1'\n\necho two \\\n  words\necho \\\\\n"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode(),
        CLEAN.rstrip("\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace("\n", " \t\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
        CLEAN.replace(" ", "\N{NO-BREAK SPACE}").encode(),
    ],
)
def test_a_file_gives_the_same_jobs_however_it_was_saved(host, saved):
    (host.folder / "jobs.txt").write_bytes(saved)
    ids = submit(host, "--file", host.folder / "jobs.txt")
    assert wait(host, *ids) == 0
    assert [log_of(host, each) for each in ids] == ["é 1\n", "two words\n", "\\\n"]
    assert [history(host)[each]["task"] for each in ids] == [f"jobs.txt:{n}" for n in (2, 4, 6)]


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (b"# nothing\n\n", "it has no command"),
        (b"true\ntrue \\\n", "line 2: the command ends with a backslash"),
        (b"true\nPK\x03\x04\0", "line 2: it is not text"),
        (b"\x1f\x8b\x08", "line 1: it is compressed"),
        (b"{\\rtf1\\ansi true}", "line 1: it is rich text"),
        (b"true\n" + b"x" * 65537, "line 2: it is longer than 65536 bytes"),
        (b"x \\\n" * 40000, "the command is longer than 65536 bytes"),
        (b"true\n" * 10001, "line 10001: a file has at most 10000 jobs"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_bad_file_names_its_fault_and_submits_nothing(host, saved, message):
    (host.folder / "jobs").write_bytes(saved)
    result = host.call("submit", "--file", host.folder / "jobs")
    assert (result.returncode, result.stdout) == (1, "") and message in result.stderr
    assert wait(host, "--all") == 0 and not history(host)


def test_only_the_first_of_a_queue_is_in_the_ledger_and_the_rest_sleep(host):
    holder = host.hold("10G")
    lines = "".join(f"echo {n} >> order\n" for n in range(20))
    ids = submit(host, "--vram", "6G", "--file", "-", input=lines, cwd=host.folder)
    ids.append(submit(host, "--vram", "6G", "sh", "-c", "echo 20 >> order", cwd=host.folder))
    assert [each["id"] for each in until(lambda: host.device()["queue"])] == ids[:1]
    for job in ids[1], ids[-1]:
        path = f"/proc/{keeper_of(host, job)}/task/{keeper_of(host, job)}/children"
        with open(path) as children:
            assert children.read() == ""
    assert holder.finish() == wait(host, "--all") == 0
    assert (host.folder / "order").read_text().split() == [str(n) for n in range(21)]


@pytest.mark.parametrize("option", ["--no-wait", "--timeout=200ms"])
def test_a_timeout_holds_also_behind_an_earlier_job(host, option):
    host.hold("10G")
    submit(host, "--vram", "1G", "true")
    job = submit(host, "--vram", "1G", option, "true")
    assert wait(host, job) == NO_ROOM
    assert fields(history(host)[job], "state", "exit_code", "start_time") == ("failed", None, None)
    assert "10 GiB is reserved" in history(host)[job]["reason"]


def test_wait_gives_the_first_failure_a_signal_and_its_own_timeout(host):
    jobs = [submit(host, "sh", "-c", each) for each in ("true", "kill -9 0", "kill $$", "exit 4")]
    assert [wait(host, each) for each in jobs] == [0, NEVER_RAN, 128 + signal.SIGTERM, 4]
    assert wait(host, jobs[0], jobs[3], jobs[2]) == 4
    assert fields(history(host)[jobs[2]], "exit_code", "signal") == (None, signal.SIGTERM)
    submit_gated(host, "slow")
    assert wait(host, "slow", "--timeout", "50ms") == wait(host, "--timeout=0", "--all") == NO_ROOM
    assert [wait(host, *each) for each in (["nobody"], [], ["--all", "slow"])] == [1, 2, 2]


@pytest.mark.real_too
def test_jobs_submitted_inside_a_job_are_no_part_of_it(gpu):
    script = (
        f""""$0" submit --vram 8G --name inner sh -c '{GATED[2]}' {gpu.folder}/inner; exec cat"""
    )
    outer = gpu.launch("1G", "--name", "outer", command=("sh", "-c", script, gpu.vramlet))
    inner = int(outer.line())
    until(lambda: running(gpu) == ["outer", "inner"])
    assert gpu.call("cancel", "outer").returncode == 0
    release(gpu, "inner")
    assert wait(gpu, inner) == 0


def test_wait_for_all_covers_what_jobs_submit_but_not_the_caller(host):
    script = '"$0" submit false; "$0" wait --all; echo "$?"; "$0" submit sh -c "sleep 0.2; exit 9"'
    job = submit(host, "sh", "-c", script, host.vramlet)
    until(lambda: "1" in log_of(host, job).splitlines())  # or we would report that failure too
    assert wait(host, "--all") == 9
    assert "\n1\n" in log_of(host, job)


def test_follow_prints_from_before_the_start_to_the_end(host):
    holder = host.hold("10G")
    script = f"echo one; {GATED[2]}; printf two"
    job = submit(host, "--vram", "1G", "sh", "-c", script, host.folder / "go")
    assert "has not started yet" in host.call("logs", job).stderr
    follower = host.start(host.vramlet, "logs", job, "--follow")
    holder.finish()
    assert follower.line() == "one"
    release(host, "go")
    assert (follower.stdout.read(), follower.wait(), follower.said()) == (b"two", 0, "")


def test_what_a_job_leaves_behind_delays_no_wait_and_is_still_logged(host):
    script = f"({GATED[2]}; echo late) & echo early"
    job = submit(host, "sh", "-c", script, host.folder / "go")
    assert (wait(host, job), log_of(host, job)) == (0, "early\n")
    release(host, "go")
    until(lambda: log_of(host, job) == "early\nlate\n")


def test_a_long_log_keeps_its_start_and_its_end(host):
    job = submit(host, "sh", "-c", "echo first; head -c 90M /dev/zero; echo last")
    assert wait(host, job) == 0
    result = subprocess.run([host.vramlet, "logs", str(job)], env=host.env, capture_output=True)
    assert result.stdout == b"first\n" + bytes(58 * MIB) + b"last\n"
    assert b"32 MiB of output is left out here" in result.stderr


def test_output_is_text_on_a_terminal_and_unchanged_in_a_pipe(host):
    hostile = "\x1b]0;title\x07\x1b[2J\0\N{RIGHT-TO-LEFT OVERRIDE}\x9b\r50%\t\n".encode() + b"\xff"
    output = hostile + "\N{SNOWMAN}".encode() * 12000 + b"\xe2\x98"
    (host.folder / "output").write_bytes(output)
    job = submit(host, "cat", host.folder / "output")
    assert wait(host, job) == 0
    piped = subprocess.run([host.vramlet, "logs", str(job)], env=host.env, capture_output=True)
    assert piped.stdout == output

    leader, follower = pty.openpty()
    host.start(host.vramlet, "logs", job, stdout=follower)
    os.close(follower)
    shown = b""
    while not shown.endswith(b"\\x98"):
        shown += os.read(leader, 65536)
    os.close(leader)
    spelt = "\\x1b]0;title\\x07\\x1b[2J\\x00\\u202e\\u009b\r50%\t\r\n\\xff"
    assert shown.decode() == spelt + "\N{SNOWMAN}" * 12000 + "\\xe2\\x98"


def test_a_killed_keeper_shows_as_cut_off_and_holds_nobody_up(host):
    holder = host.hold("10G")
    first, killed, last = submit(host, "--vram", "6G", "--file", "-", input="true\n" * 3)
    follower = submit(host, "--after", killed, "true")
    os.kill(keeper := keeper_of(host, killed), signal.SIGKILL)
    until(lambda: is_gone(keeper))
    assert wait(host, follower) == wait(host, killed) == NEVER_RAN
    assert history(host)[follower]["reason"].endswith("which was cut off")
    assert fields(history(host)[killed], "state", "end_time") == ("cut_off", None)
    assert holder.finish() == wait(host, first, last) == 0


def test_rerun_has_the_options_folder_and_environment_but_stores_no_secret(host):
    (host.folder / "work").mkdir()
    script = 'echo "$PWD $RATE $HF_TOKEN $TOKENIZERS_PARALLELISM ${NEW-unset} $1"'
    command = ("sh", "-c", script, "sh", "it's --odd")
    variables = {"RATE": "0.1", "HF_TOKEN": "hf_old", "TOKENIZERS_PARALLELISM": "no"}
    options = ("--priority=-2", "--name", "fit")
    where = {"cwd": host.folder / "work", "env": variables}
    assert host.run("2G", *options, command=command, **where).returncode == 0
    assert "which keeps no log" in host.call("logs", "fit").stderr
    for _ in range(2):
        again = host.call("rerun", "fit", env={"RATE": "9", "HF_TOKEN": "hf_new", "NEW": "1"})
        assert wait(host, job := int(again.stdout)) == 0
        assert log_of(host, job) == f"{host.folder}/work 0.1 hf_new no unset it's --odd\n"
        assert fields(history(host)[job], "task", "priority", "command") == ("fit", -2, [*command])
    stored = b"".join(each.read_bytes() for each in state_folder(host).glob("history*"))
    assert b"RATE=0.1" in stored and b"hf_old" not in stored and b"hf_new" not in stored
    (host.folder / "work").rmdir()
    assert "cannot enter the job's folder" in host.call("rerun", "fit").stderr
