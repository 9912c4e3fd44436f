"""A wheel built from the source archive with the system's libraries, and a build's errors."""

import os
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from installed import JOBS, VERSION, attempt, check_jobs, copy_source, output_of

from harness import ROOT

BUILDING = os.environ | {"CMAKE_BUILD_PARALLEL_LEVEL": JOBS}
HEADERS = {
    "libxxhash-dev": "xxhash.h",
    "libjansson-dev": "jansson.h",
    "libevent-dev": "event2",
    "libncurses-dev": "curses.h",
    "libsqlite3-dev": "sqlite3.h",
}


def pip(environment, *arguments):
    """The environments have no pip of their own, which would take seconds to install."""
    return (sys.executable, "-m", "pip", "--python", environment / "bin/python", *arguments)


def make_environment(folder):
    output_of(sys.executable, "-m", "venv", "--without-pip", folder)
    return folder


def check_environment(gpu, environment):
    check_jobs(gpu, environment / "bin/vramlet", environment / "lib")
    job = (environment / "bin/python", "-I", shutil.copy(ROOT / "examples/buffers.py", gpu.folder))
    done = gpu.run("3G", "--gpu", "host:8G", command=job)
    assert done.returncode == 0, done.stderr
    assert "3 GiB" in done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    top = tmp_path_factory.mktemp("wheel")
    source, tools = copy_source(top / "source"), make_environment(top / "tools")
    output_of(*pip(tools, "install", "build", "pip"))
    output_of(tools / "bin/python", "-m", "build", "--outdir", top, source, env=BUILDING)
    shutil.rmtree(source)
    (built,) = top.glob("*.whl")
    return built


@pytest.fixture(scope="module")
def git_url(tmp_path_factory):
    source = copy_source(tmp_path_factory.mktemp("git"))
    git = ("git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@vramlet.invalid")
    output_of(*git, "init")
    output_of(*git, "add", ".")
    output_of(*git, "commit", "--no-gpg-sign", "--message", "The working tree")
    return f"git+{source.as_uri()}"


def test_the_wheel_installs_with_no_index_runs_jobs_and_leaves_nothing(gpu, wheel):
    environment = make_environment(gpu.folder / "environment")
    output_of(*pip(environment, "install", "--no-index", wheel))
    check_environment(gpu, environment)
    output_of(*pip(environment, "uninstall", "--yes", "vramlet"))
    assert not list(environment.rglob("*vramlet*"))


def test_the_wheel_installs_into_a_prefix(gpu, wheel):
    prefix = gpu.folder / "prefix"
    output_of(sys.executable, "-m", "pip", "install", "--no-index", "--prefix", prefix, wheel)
    (command,) = prefix.rglob("bin/vramlet")  # Debian's Python adds "local"
    check_jobs(gpu, command, command.parents[1] / "lib")


def test_the_wheel_serves_later_pythons_and_needs_only_libc(wheel, tmp_path):
    assert wheel.name.startswith(f"vramlet-{VERSION}-cp310-abi3-linux_")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    binaries = [path for path in files if path.read_bytes().startswith(b"\x7fELF")]
    assert len(binaries) == 7
    for line in output_of("readelf", "--dynamic", *binaries).splitlines():
        if "NEEDED" in line:
            name = line.partition("[")[2].partition(".so")[0]
            assert name in ("libc", "libm", "libdl", "libpthread", "libvramlet") or "ld-" in name
    notices = {path.name for path in tmp_path.glob("*.dist-info/licenses/*")}
    assert notices == {"LICENSE", *(name.replace("-dev", ".copyright") for name in HEADERS)}


def without_headers(folder, *hidden):
    """CMake's options for a machine that has neither those headers nor Python's."""
    (folder / "usr/include").mkdir(parents=True)
    for header in Path("/usr/include").iterdir():
        if header.name not in (*hidden, "ncursesw") and not header.name.startswith("python"):
            (folder / "usr/include" / header.name).symlink_to(header)
    return [f"-DCMAKE_FIND_ROOT_PATH={folder}", "-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY"]


def advice_in(failed):
    assert failed.returncode != 0
    assert "conda env create --file environment.yml" in failed.stdout
    assert "apt-get install " in failed.stdout, failed.stdout
    return failed.stdout.split("apt-get install ")[1].splitlines()[0].split()


def test_pip_names_all_missing_packages_at_once(git_url, tmp_path):
    options = without_headers(tmp_path / "root", *HEADERS.values())
    # pip's back end tells CMake where this Python's headers are.
    options.append(f"-DPython3_INCLUDE_DIR={tmp_path}/root/usr/include/python3")
    install = pip(make_environment(tmp_path / "environment"), "install", git_url)
    failed = attempt(*install, env=BUILDING | {"CMAKE_ARGS": " ".join(options)})
    assert advice_in(failed) == [*HEADERS, "python3-dev"]


@pytest.mark.parametrize("package", HEADERS)
def test_only_the_missing_package_is_named(tmp_path, package):
    options = [*without_headers(tmp_path, HEADERS[package]), "-DVRAMLET_PYTHON=OFF"]
    assert advice_in(attempt("cmake", "-S", ROOT, "-B", tmp_path / "build", *options)) == [package]


@pytest.mark.parametrize("env", [{}, {"CC": "gcc -pthread"}], ids=["by hand", "as under pip"])
def test_a_missing_compiler_is_named(tmp_path, env):
    failed = attempt(shutil.which("cmake"), "-S", ROOT, "-B", tmp_path, env=env | {"PATH": ""})
    assert advice_in(failed) == ["build-essential"]
