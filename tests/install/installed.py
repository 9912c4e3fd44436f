"""What every installation must do, wherever it is."""

import os
import shutil
import subprocess
from pathlib import Path

from harness import GIB, MIB, ROOT
from parking import entry, loaded, order

OUT_OF_MEMORY = 2
JOBS = str(os.cpu_count())
VERSION = (ROOT / "include/vramlet/base.h").read_text().split('VRL_VERSION "')[1].split('"')[0]


def attempt(*command, **options):
    """Its standard error is part of `stdout`."""
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run([str(word) for word in command], text=True, **streams, **options)


def output_of(*command, **options):
    result = attempt(*command, **options)
    assert result.returncode == 0, result.stdout[-6000:]
    return result.stdout


def copy_source(folder):
    """Once the copy is deleted, whatever was installed from it must stand alone."""
    folder.mkdir(exist_ok=True)
    for path in ROOT.iterdir():
        if path.is_file() and path.name != ".git":
            shutil.copy(path, folder)
        elif not path.name.startswith((".", "build", "dist")):
            shutil.copytree(path, folder / path.name)
    return folder


def our_libraries_in(pid):
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    return {Path(line.split(maxsplit=5)[5]) for line in lines if "/libvramlet" in line}


def check_jobs(gpu, command, preload_folder):
    """A capped job and a parkable one, each under the preload of this very installation."""
    gpu.vramlet = command
    capped = gpu.client("2G", "--name", "job", cwd="/")
    assert our_libraries_in(entry(gpu)["pid"]) == {preload_folder / "libvramlet-preload.so"}
    assert capped.ask("take", "alloc", GIB) == 0
    assert capped.ask("take", "alloc", GIB) == OUT_OF_MEMORY
    assert capped.finish() == 0

    parkable = loaded(gpu, cwd="/")
    assert our_libraries_in(entry(gpu)["pid"]) == {preload_folder / "libvramlet-park.so"}
    order(gpu, "park")
    assert entry(gpu)["parked_bytes"] > 10 * MIB
    order(gpu, "wake")
    assert parkable.ask("check") == 0
    assert parkable.ask("take", "alloc", 2 * GIB) == OUT_OF_MEMORY
    assert parkable.finish() == 0


CONSUMERS = {"c": "2 GiB reserved, 8 GiB available", "cxx": f"vramlet {VERSION} holds 1 MiB"}


def copy_consumer(host, language):
    project = Path(
        shutil.copytree(ROOT / f"tests/install/consumer_{language}", host.folder / "own")
    )
    if language == "c":
        shutil.copy(ROOT / "examples/reserve.c", project / "main.c")
    return project


def check_cmake_project(host, language, *options):
    """Returns the folder in which CMake found the package."""
    project = copy_consumer(host, language)
    output_of("cmake", "-S", project, "-B", project / "build", *options)
    output_of("cmake", "--build", project / "build")
    assert CONSUMERS[language] in output_of(project / "build/consumer", env=host.env)
    cache = (project / "build/CMakeCache.txt").read_text()
    return Path(cache.split("vramlet_DIR:PATH=")[1].splitlines()[0])


def check_pkg_config_project(host, language, **variables):
    project = copy_consumer(host, language)
    env = host.env | variables
    assert output_of("pkgconf", "--modversion", "vramlet", env=env).strip() == VERSION
    output_of("make", "-C", project, env=env)
    assert CONSUMERS[language] in output_of(project / "consumer", env=host.env)
