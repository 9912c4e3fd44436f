"""The conda package, and environment.yml, for a user who is not root."""

import shutil

import pytest
from installed import VERSION
from sharing import check_sharing


@pytest.fixture(scope="module")
def source(user):
    folder = user.copy_source("git-source")
    git = ("git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@vramlet.invalid")
    user.run(*git, "init")
    user.run(*git, "add", ".")
    user.run(*git, "commit", "--no-gpg-sign", "--message", "The working tree")
    return folder


@pytest.fixture(scope="module")
def environment(user, source):
    return user.make_conda_environment("development", "--file", source / "environment.yml")


def test_the_package_builds_installs_and_shares_a_card(gpu, user):
    source = user.copy_source("conda-source")
    user.run("make", "-C", source, "conda")
    channels = ("--channel", source / "dist/conda", "--channel", "conda-forge")
    prefix = user.make_conda_environment("packaged", *channels, "vramlet", "python=3.13")
    shutil.rmtree(source)
    code = "import vramlet._preload as it; print(it.find_preload())"
    assert user.run(prefix / "bin/python", "-c", code) == f"{prefix}/lib/libvramlet-preload.so\n"
    assert VERSION in user.run(prefix / "bin/vramlet", "--version")
    check_sharing(gpu, prefix / "bin/vramlet", prefix / "lib")


def test_pip_installs_from_a_git_url_in_the_environment(gpu, user, source, environment):
    user.run("micromamba", "run", "--prefix", environment, "pip", "install", f"git+file://{source}")
    check_sharing(gpu, environment / "bin/vramlet", environment / "lib")


def test_make_demo_works_in_the_environment_and_builds_in_one_line(user, source, environment):
    said = user.run("micromamba", "run", "--prefix", environment, "make", "-sC", source, "demo")
    first, second, *_, last = said.splitlines()
    assert first == "Building vramlet... "
    assert "runs on" in second
    assert last.startswith("Both programs finished")
    assert not (source / "build/tests/simulator").exists()


def test_with_a_package_missing_and_no_root_make_gives_both_ways_out(user, source):
    failed = user.attempt("env", "CC=false", "make", "-C", source, "demo")
    assert failed.returncode != 0
    assert "conda env create --file environment.yml" in failed.stdout
    assert "sudo apt-get install build-essential libxxhash-dev" in failed.stdout
