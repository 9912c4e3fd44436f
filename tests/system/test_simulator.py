"""The real policy in random histories. tests/simulator/main.c takes any seed and count."""

import os
import subprocess

import pytest

from harness import HANG_SECONDS, IS_SANITIZED, PROGRAMS, output_of

COUNT = int(os.environ.get("SIMULATOR_HISTORIES", 500 if IS_SANITIZED else 3000))


def play(count, *options):
    words = output_of(PROGRAMS / "simulator", "1", str(count), *options).replace(",", "").split()
    counts = dict(zip(words[1::2], map(int, words[::2]), strict=True))
    assert (counts["histories"], counts["violations"]) == (count, 0)
    assert min(counts["swaps"], counts["fills"]) > count
    return counts


def test_no_history_overcommits_starves_or_keeps_moving():
    play(COUNT)


def test_nor_does_one_with_jobs_of_no_size_and_a_small_host():
    counts = play(COUNT // 2, "--no-size")
    assert counts["refusals"] and counts["full_disks"]


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param("7918", id="a wake keeps the room for its allocation"),
        pytest.param("42930", id="contexts lie in the margin beside a job that cannot swap"),
        pytest.param("24599", id="a service counts the same before and after its wake"),
    ],
)
def test_a_rare_history_on_a_small_host_ends(seed):
    assert (
        output_of(PROGRAMS / "simulator", seed, "1", "--no-size").strip().endswith(" 0 violations")
    )


def test_each_rule_has_a_history_that_goes_badly_without_it():
    lines = output_of(PROGRAMS / "simulator", "--rules").splitlines()
    assert len(lines) == 17 and all(each.endswith("well with it, badly without") for each in lines)


def test_it_finds_the_livelock_when_the_rule_against_it_is_taken_out():
    command = [PROGRAMS / "simulator", "2000", "500", "--old-waking"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=HANG_SECONDS)
    assert result.returncode == 1
    assert "swaps again and again" in result.stdout
