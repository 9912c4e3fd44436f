"""The wheel of `make wheel`, built and installed by a user who is not root."""

import re
import shutil
import zipfile
from pathlib import Path

import pytest
from installed import VERSION, output_of
from sharing import check_sharing

from viewers import top

TAG = "manylinux_2_28_x86_64"


def build_for_old_glibc(user, source):
    """That glibc, with the test driver and its client built for it."""
    tools, old = source / "build-wheel/tools", user.home / "old"
    user.run("cp", "-RL", tools / "x86_64-conda-linux-gnu/sysroot/lib64", old)
    compiler = [tools / "bin/x86_64-conda-linux-gnu-gcc", "-D_GNU_SOURCE", "-pthread"]
    compiler += [f"-I{source}/src", f"-I{source}/tests"]
    driver = {path.name: path for path in (source / "tests/driver").glob("*.c")}
    nvml = [driver.pop("nvml.c"), driver["hardware.c"]]
    user.run("mkdir", old / "programs")
    for name, sources in ("libcuda.so.1", driver.values()), ("libnvidia-ml.so.1", nvml):
        shared = ("-shared", "-fPIC", f"-Wl,-Bsymbolic,-z,nodelete,-soname,{name}")
        user.run(*compiler, *shared, "-o", old / "programs" / name, *sources)
    client = (source / "tests/programs").glob("gpu_*.c")
    user.run(*compiler, "-o", old / "programs/gpu_client", *client, "-ldl")


@pytest.fixture(scope="module")
def wheel(user):
    source = user.copy_source("wheel-source")
    user.run("make", "-C", source, "wheel")
    (built,) = (source / "dist").iterdir()
    built = built.rename(user.home / built.name)
    build_for_old_glibc(user, source)
    shutil.rmtree(source)
    return built


@pytest.fixture(scope="module")
def tools(user):
    """Its Python is newer than the one that built the wheel."""
    packages = ("python=3.13", "pip", "pipx", "uv", "auditwheel", "patchelf")
    return user.make_conda_environment("tools", "--channel", "conda-forge", *packages) / "bin"


def install_in_venv(user, tools, wheel, name):
    user.run(tools / "python", "-m", "venv", user.home / name)
    user.run(user.home / name / "bin/pip", "install", "--no-index", wheel)
    return user.home / name


def preload_found_by(user, *python):
    code = "from vramlet._preload import find_preload; print(find_preload())"
    return Path(user.run(*python, "-c", code).strip())


def test_auditwheel_agrees_with_its_tag(user, tools, wheel):
    assert wheel.name == f"vramlet-{VERSION}-cp310-abi3-{TAG}.whl"
    said = " ".join(user.run(tools / "auditwheel", "show", wheel).split())
    assert f'is consistent with the following platform tag: "{TAG}"' in said


def test_it_has_its_notices_and_nothing_of_the_builders_folders(user, wheel, tmp_path):
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path)
    notices = {path.name for path in tmp_path.glob("*.dist-info/licenses/*")}
    libraries = ("event", "jansson", "ncurses", "xxhash")
    assert notices == {"LICENSE", *(f"lib{name}.copyright" for name in libraries)}
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [path for path in files if bytes(user.home) in path.read_bytes()] == []
    binaries = [path for path in files if path.read_bytes().startswith(b"\x7fELF")]
    run_paths = re.findall(r"PATH\).*\[(.*)\]", output_of("readelf", "--dynamic", *binaries))
    assert run_paths
    assert all(folder.startswith("$ORIGIN") for each in run_paths for folder in each.split(":"))


def test_pip_installs_it_and_removes_all_of_it(gpu, user, tools, wheel):
    venv = install_in_venv(user, tools, wheel, "venv")
    assert preload_found_by(user, venv / "bin/python") == venv / "lib/libvramlet-preload.so"
    check_sharing(gpu, venv / "bin/vramlet", venv / "lib")
    user.run(venv / "bin/pip", "uninstall", "--yes", "vramlet")
    assert not list(venv.rglob("*vramlet*"))


@pytest.mark.parametrize("installer", ["pipx install", "uv tool install"])
def test_it_installs_as_a_tool(gpu, user, tools, wheel, installer):
    name, *words = installer.split()
    folder = user.home / f"bin-of-{name}"
    variables = (f"PIPX_BIN_DIR={folder}", f"UV_TOOL_BIN_DIR={folder}")
    user.run("env", *variables, tools / name, *words, "--python", tools / "python", wheel)
    command = folder / "vramlet"
    check_sharing(gpu, command, command.resolve().parents[1] / "lib")


def test_pip_installs_it_into_a_target(gpu, user, tools, wheel):
    target = user.home / "target"
    user.run(tools / "pip", "install", "--no-index", "--target", target, wheel)
    found = preload_found_by(user, "env", f"PYTHONPATH={target}", tools / "python")
    assert found == target / "libexec/libvramlet-preload.so"
    check_sharing(gpu, target / "bin/vramlet", target / "libexec")


@pytest.mark.parametrize("terminal", ["xterm-256color", "screen", "linux"])
def test_top_finds_the_systems_terminfo(host, user, tools, wheel, terminal):
    target = user.home / f"for-{terminal}"
    user.run(tools / "pip", "install", "--no-index", "--target", target, wheel)
    host.vramlet = target / "bin/vramlet"
    shown = top(host, prefix=("env", "-u", "TERMINFO", "-u", "TERMINFO_DIRS", f"TERM={terminal}"))
    shown.press("q")
    assert shown.exit_code() == 0


def test_it_shares_a_card_on_glibc_2_28(gpu, user, tools, wheel):
    venv, old = install_in_venv(user, tools, wheel, "old-venv"), user.home / "old"
    for program in venv / "bin/vramlet", old / "programs/gpu_client":
        user.run(tools / "patchelf", "--set-interpreter", old / "ld-2.28.so", program)
        user.run(tools / "patchelf", "--force-rpath", "--add-rpath", old, program)

    def has_only_old_libraries(pid):
        mapped = re.findall(r"/\S+\.so\S*", Path(f"/proc/{pid}/maps").read_text())
        assert str(old / "libc.so.6") in mapped
        assert [path for path in mapped if not path.startswith(str(user.home))] == []

    check_sharing(gpu, venv / "bin/vramlet", venv / "lib", old / "programs", has_only_old_libraries)
