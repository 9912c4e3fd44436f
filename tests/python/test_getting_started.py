"""Every command of Getting started, typed in order into one interactive shell."""

import re
import sys

import pytest

from harness import IS_REAL, IS_SANITIZED, ROOT
from no_prefix import Terminal
from submitting import history

PAGE = (ROOT / "docs/getting-started.md").read_text()


def enter(shell, line):
    """Returns what it has printed."""
    shell.type(line + "\n")
    if line == "vramlet top":
        shell.read("quit")
        shell.type("q")
    said, code = shell.read(r"(?s)(.*?)<code (\d+)>").groups()
    assert code == "0", (line, said)
    return said


@pytest.mark.skipif(IS_SANITIZED, reason="a shell cannot load a sanitized library")
def test_it_goes_as_the_page_says(machine):
    (program,) = re.findall(r"```python\n(.*?)```", PAGE, re.S)
    (machine.folder / "train.py").write_text(program)
    (machine.folder / "bin").mkdir()
    (machine.folder / "bin/python").write_text(f'#!/bin/sh\nexec {sys.executable} "$@"\n')
    (machine.folder / "bin/python").chmod(0o755)
    if not IS_REAL:
        machine.add_cards(8192)
        machine.env["PYTHONPATH"] = str(ROOT / "tests/programs/small_torch")
    blocks = re.findall(r"```sh\n(.*?)```", PAGE, re.S)
    with Terminal(machine, "bash", "--norc", "-i") as shell:
        enter(shell, "cd; PATH=~/bin:$PATH TERM=xterm; stty rows 24 cols 80; PS1='<code $?>'")
        said = ["".join(enter(shell, line) for line in block.splitlines()) for block in blocks]
    _, with_run, with_no_prefix, submitted, sized, _ = said
    assert [each.count("step 3") for each in (with_run, with_no_prefix, submitted)] == [2, 2, 1]
    assert re.search(rf"\b{machine.device()['capacity_bytes'] // 4}\b", sized)
    jobs = list(history(machine).values())
    assert [each["state"] for each in jobs] == ["succeeded"] * 6, (jobs, said)
