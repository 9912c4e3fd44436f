"""vramlet env."""

import shutil
import subprocess

import pytest

from harness import BUILD, IS_SANITIZED
from no_prefix import AUTO

JAX = "XLA_PYTHON_CLIENT_PREALLOCATE"
pytestmark = pytest.mark.skipif(IS_SANITIZED, reason="a shell cannot load a sanitized library")


@pytest.fixture(params=["sh", "bash", "zsh", "fish"])
def after(request, machine):
    """The environment that a real shell has after `vramlet env` with each of those options."""
    shell = request.param
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    form = "$V env {} --shell fish | source" if shell == "fish" else 'eval "$("$V" env {})"'

    def run(*steps, command=machine.vramlet, **given):
        script = "; ".join([*(form.format(each) for each in steps), "env -0"])
        env = {"PATH": machine.env["PATH"], "HOME": str(machine.folder), "V": str(command)} | given
        result = subprocess.run([shell, "-c", script], env=env, capture_output=True, text=True)
        assert (result.returncode, result.stderr) == (0, "")
        return dict(each.split("=", 1) for each in result.stdout.split("\0") if each)

    return run


def test_it_turns_sharing_on_once_and_off_again(after):
    on = after("")
    assert (AUTO | {JAX: "false"}).items() <= on.items()
    assert after("", "") == on
    assert after("", "", "--off") == after("--off") == after()


def test_the_users_own_values_stay(after):
    own = {"LD_PRELOAD": "libm.so.6", JAX: "false"}
    assert after("", **own)["LD_PRELOAD"] == f"libm.so.6:{AUTO['LD_PRELOAD']}"
    assert after("", "--off", **own) == after(**own)
    assert after("", **{JAX: "true"})[JAX] == "true"


def test_a_size_stays_in_force(after):
    sized = {"LD_PRELOAD": str(BUILD / "libvramlet-preload.so"), "VRAMLET_VRAM": "2G"}
    for found in (after("", **sized), after("", "--off", **sized)):
        assert (found["VRAMLET_VRAM"], found["LD_PRELOAD"]) == ("2G", AUTO["LD_PRELOAD"])


def test_a_path_stays_text(after, machine):
    folder = machine.folder / "it's\\`false`\"*"
    folder.mkdir()
    preload = shutil.copy(AUTO["LD_PRELOAD"], folder)
    command = shutil.copy(machine.vramlet, folder)
    found = after("", command=command)
    assert (found["LD_PRELOAD"], found["VRAMLET_COMMAND"]) == (preload, command)


def test_a_file_has_all_that_is_needed_whatever_the_environment(machine):
    own = {"VRAMLET_VRAM": "2G", JAX: "true", "LD_PRELOAD": "libm.so.6"}
    lines = machine.call("env", "--shell", "none", env=own).stdout.splitlines()
    assert dict(each.split("=") for each in lines) == AUTO | {
        JAX: "false",
        "VRAMLET_COMMAND": str(machine.vramlet),
    }


@pytest.mark.parametrize("words", [("--shell", "csh"), ("--off", "--shell", "none"), ("on",)])
def test_bad_usage_prints_nothing_to_evaluate(machine, words):
    result = machine.call("env", *words)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
