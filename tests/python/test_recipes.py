"""The recipes for sharing with no prefix, with their variables taken from the page."""

import re
import shlex
import subprocess
import sys

import pytest

from harness import BUILD, GIB, IS_SANITIZED, ROOT, needs_root, unshared
from no_prefix import CLIENT
from no_size import LARGE, start
from parking import entry

PAGE = (ROOT / "docs/no-prefix.md").read_text()
pytestmark = pytest.mark.skipif(IS_SANITIZED, reason="a shell cannot load a sanitized library")


def blocks(heading):
    section = PAGE.partition(f"## {heading}\n")[2].partition("\n## ")[0]
    return re.findall(r"```\w+\n(.*?)```", section, re.S)


def run(machine, *command):
    env = machine.env | {"PATH": f"{BUILD}:{machine.env['PATH']}"}
    return subprocess.check_output(command, env=env, cwd=machine.folder, text=True)


def write_file(machine, line):
    """Runs a line that ends in `> FILE`, but in the test's folder."""
    run(machine, "sh", "-c", re.sub(r"> \S+$", "> written", line[2:].strip()))
    return machine.folder / "written"


def check_that_it_shares(machine, *prefix):
    """Returns the job's entry, once it has been swapped for another."""
    job = machine.start(*prefix, CLIENT)
    assert (job.line(), job.ask("context"), job.ask("keep", "alloc", 1 << 21)) == ("0", 0, 0)
    assert [job.ask("take", "alloc", GIB) for _ in range(7)] == [0] * 7
    name = machine.lease()["task"]
    start(machine, "other", LARGE)
    found = entry(machine, name)
    assert (found["no_size"], found["swapped_bytes"] > 0, job.ask("check")) == (True, True, 0)
    return found


def test_all_logins(gpu):
    (line,) = blocks("All logins on a machine")
    login = f'PATH={BUILD}:$PATH; . {write_file(gpu, line)}; exec "$@"'
    check_that_it_shares(gpu, "sh", "-c", login, "sh")


def test_jupyterhub(gpu):
    (code,) = blocks("Jupyter and JupyterHub")
    config = "from types import SimpleNamespace as N; c = N(Spawner=N())\n"
    shown = "print(*(f'{name}={text}' for name, text in c.Spawner.environment.items()))"
    check_that_it_shares(gpu, "env", *run(gpu, sys.executable, "-c", config + code + shown).split())


def test_systemd(gpu):
    line, unit = blocks("A service under systemd")
    assert f"EnvironmentFile={line.split()[-1]}\n" in unit
    own = shlex.split(re.search(r"^Environment=(.*)", unit, re.M)[1])
    found = check_that_it_shares(gpu, "env", *write_file(gpu, line).read_text().split(), *own)
    assert (found["task"], found["priority"], found["service"]) == ("ollama", 1, True)


@needs_root
def test_a_container(gpu):
    (lines,) = blocks("A container")
    variables = write_file(gpu, lines.splitlines()[0]).read_text().split()
    container = unshared("--pid", "--net", "--ipc", "--uts", "--mount-proc")
    check_that_it_shares(gpu, *container, "env", *variables, "sh", "-c", '"$@"; exit', "init")
