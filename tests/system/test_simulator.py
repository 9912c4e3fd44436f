"""The real policy in random histories. tests/simulator/main.c takes any seed and count."""

import os
import subprocess

from harness import HANG_SECONDS, IS_SANITIZED, PROGRAMS, output_of

COUNT = int(os.environ.get("SIMULATOR_HISTORIES", 500 if IS_SANITIZED else 3000))


def test_no_history_overcommits_starves_or_keeps_moving():
    histories, _, swaps, _, fills, _, violations, _ = output_of(
        PROGRAMS / "simulator", "1", str(COUNT)
    ).split()
    assert (int(histories), int(violations)) == (COUNT, 0)
    assert min(int(swaps), int(fills)) > COUNT


def test_it_finds_the_livelock_when_the_rule_against_it_is_taken_out():
    command = [PROGRAMS / "simulator", "2000", "500", "--old-waking"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=HANG_SECONDS)
    assert result.returncode == 1
    assert "swaps again and again" in result.stdout
