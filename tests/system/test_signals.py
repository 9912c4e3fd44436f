"""Signals and the terminal reach a job as they would without vramlet."""

import fcntl
import os
import pty
import select
import signal
import sys
import termios
import time

import pytest

from harness import GIB, PATIENCE_SECONDS, PROGRAMS, process_state, until

# Names each signal that it gets. Real-time signals queue, so a double cannot hide by merging.
LISTENER = """
import os, signal
wanted = {1, 2, 3, 10, 15, 28, signal.SIGRTMIN, signal.SIGRTMAX}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("ready", os.getpid(), flush=True)
while True:
    print("got", int(signal.sigwait(wanted)), flush=True)
"""


def assert_nothing_follows(job):
    """The highest signal is delivered after all that were pending, in the wrapper and the job."""
    job.send_signal(signal.SIGRTMAX)
    assert job.line() == f"got {int(signal.SIGRTMAX)}"


def listener(host):
    job = host.launch("1G", command=[sys.executable, "-c", LISTENER])
    job.job_pid = int(job.line().split()[1])
    until(lambda: os.readlink(f"/proc/{job.pid}/fd/0") == os.devnull)  # the wrapper's first tick
    assert_nothing_follows(job)
    return job


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_for_the_wrapper_or_its_group_arrives_exactly_once(host, send):
    job = listener(host)
    for number in [1, 2, 3, 10, 15, 15, signal.SIGRTMIN]:
        send(job.pid, number)
        assert job.line() == f"got {int(number)}"
        assert_nothing_follows(job)


def test_a_signal_for_the_wrapper_arrives_after_one_for_the_group(host):
    job = listener(host)
    for send in [os.killpg, os.kill, os.killpg, os.kill]:
        send(job.pid, signal.SIGTERM)
        assert job.line() == "got 15"
        assert_nothing_follows(job)


def test_a_job_stopped_and_continued_alone_leaves_the_wrapper_running(host):
    job = host.hold("1G")
    os.kill(job.job_pid, signal.SIGSTOP)
    until(lambda: process_state(job.job_pid) == "T")
    time.sleep(0.1)
    os.kill(job.job_pid, signal.SIGCONT)
    assert job.finish() == 0


def test_a_waiter_dies_of_a_signal_and_leaves_the_queue(host):
    host.hold("10G")
    waiter = host.enqueue("1G")
    waiter.send_signal(signal.SIGINT)
    assert waiter.wait() == -signal.SIGINT
    assert host.device()["queue"] == []
    assert len(list(host.ledger.iterdir())) == 1


class Terminal:
    def __init__(self, machine, *command):
        self.fd, inner = pty.openpty()
        self.unread = ""
        self.process = machine.start(
            *command,
            stdin=inner,
            stdout=inner,
            stderr=inner,
            env={"PS1": "prompt> ", "TERM": "dumb"},
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(inner)

    def type(self, text):
        os.write(self.fd, text.encode())

    def expect(self, text):
        """Returns what came before it."""
        while text not in self.unread:
            assert select.select([self.fd], [], [], PATIENCE_SECONDS)[0], self.unread
            self.unread += os.read(self.fd, 4096).decode()
        before, _, self.unread = self.unread.partition(text)
        return before

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self.fd)


def test_ctrl_c_arrives_once_and_a_hang_up_is_passed_on(host):
    script = LISTENER.replace("{1, ", "{")
    command = [host.vramlet, "run", "--vram", "1G", sys.executable, "-c", script]
    with Terminal(host, *command) as terminal:
        terminal.expect("ready")
        terminal.type("\x03")
        terminal.expect("got 2")
        time.sleep(0.2)
        terminal.type("\x1c")
        assert "got" not in terminal.expect("got 3\r\n")
    assert terminal.process.wait(PATIENCE_SECONDS) == -signal.SIGHUP


def test_job_control_works_in_a_shell(host):
    with Terminal(host, "bash", "--norc", "--noediting", "+o", "history", "-i") as terminal:
        terminal.type(f"'{host.vramlet}' run --vram 1G tr a-z A-Z\nfirst\n")
        terminal.expect("FIRST")
        terminal.type("\x1a")
        terminal.expect("Stopped")
        assert process_state(host.lease()["pid"]) == "T"
        terminal.type("fg\nsecond\n")
        terminal.expect("SECOND")
        terminal.type("\x03")
        terminal.expect("peak use")
        terminal.type("echo code $?\n")
        terminal.expect("code 130")


@pytest.mark.real_beside_others
def test_on_a_terminal_it_ends_with_the_peak_however_brief(gpu):
    with Terminal(gpu, gpu.vramlet, "run", "--vram", "8G", PROGRAMS / "gpu_client") as terminal:
        terminal.type(f"context\ntake alloc {4 * GIB}\nfree\ntake alloc {16 * GIB}\n\x04")
        terminal.expect("peak use was ")
        assert 4 < float(terminal.expect(" GiB, of a budget of 8 GiB")) < 5
