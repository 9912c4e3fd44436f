"""The package finds the preload that came with it."""

import shutil
import subprocess
import sys

import pytest

from harness import BUILD, import_package

NAME = "libvramlet-preload.so"
SITE = "lib/python3/site-packages"
find_preload = import_package("vramlet._preload").find_preload


def ask_a_copy(prefix):
    """As pip lays out a wheel."""
    shutil.copytree(BUILD / "python/vramlet", prefix / SITE / "vramlet")
    about = prefix / SITE / "vramlet-1.dist-info"
    about.mkdir()
    (about / "METADATA").write_text("Name: vramlet\n")
    (about / "RECORD").write_text(f"../../{NAME},,\n")
    script = "from vramlet._preload import find_preload; print(find_preload())"
    env = {"PYTHONPATH": str(prefix / SITE)}
    return subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)


def test_in_a_build_folder():
    assert find_preload() == str(BUILD / NAME)


@pytest.mark.parametrize("folder", ["lib", f"{SITE}/lib"], ids=["a prefix", "--target"])
def test_where_pip_puts_it(tmp_path, folder):
    (tmp_path / folder).mkdir(parents=True)
    (tmp_path / folder / NAME).touch()
    assert ask_a_copy(tmp_path).stdout == f"{tmp_path / folder / NAME}\n"


def test_one_that_is_missing_or_that_the_loader_would_ignore_is_an_error(tmp_path):
    assert f"{NAME} is missing" in ask_a_copy(tmp_path / "bare").stderr
    (tmp_path / "a b/lib").mkdir(parents=True)
    (tmp_path / "a b/lib" / NAME).touch()
    assert "its path has a space" in ask_a_copy(tmp_path / "a b").stderr
