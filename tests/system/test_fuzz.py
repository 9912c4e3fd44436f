"""Replays each fuzz target's seeds, and the inputs that once broke it. `make fuzz` seeks more."""

import subprocess

import pytest

from harness import PROGRAMS, ROOT

FUZZ = ROOT / "tests/fuzz"


@pytest.mark.parametrize("target", sorted(path.stem for path in FUZZ.glob("targets/*.c")))
def test_the_corpus_keeps_the_targets_properties(target):
    inputs = sorted((FUZZ / "corpus" / target).iterdir())
    assert inputs
    result = subprocess.run(
        [PROGRAMS / "fuzz" / target, *inputs], capture_output=True, text=True, timeout=60
    )
    assert (result.returncode, result.stdout) == (0, f"{len(inputs)} inputs\n"), result.stderr
