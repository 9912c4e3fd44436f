"""The tests that are written in C, and checks on what the build exports."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from harness import BUILD, IS_SANITIZED, PROGRAMS, ROOT, output_of

UNITS = sorted({path.stem for path in (ROOT / "tests/unit").glob("*.c")} - {"support", "rig"})
UNITS.remove("disk")  # test_faults.py gives it the right to mount
HEADER_FOLDERS = [
    Path(folder)
    for folder in [
        *os.environ.get("VRAMLET_NVIDIA_HEADERS", "").split(":"),
        os.environ.get("CUDA_HOME", "/usr/local/cuda") + "/include",
        "/usr/include",
    ]
    if folder
]


@pytest.mark.parametrize("name", UNITS)
def test_unit(gpu, name):
    output = output_of(PROGRAMS / "unit" / name, env=gpu.env)
    assert "PASSED" in output
    assert "SKIPPED" not in output


def test_torture_finds_no_overcommit_stall_or_starvation(machine):
    machine.settle("patience = 20ms\n")
    grants = os.environ.get("TORTURE_GRANTS", "8000")
    result = json.loads(output_of(PROGRAMS / "torture", grants, "1", env=machine.env))
    assert result["grants"] >= int(grants)
    assert result["fullest_mib"] >= 990
    assert min(result["large_grants"], result["kills"], result["stops"]) >= 10


def exports(library):
    lines = output_of("nm", "--dynamic", "--defined-only", BUILD / library).splitlines()
    return {line.split()[2].split("@")[0] for line in lines if line.split()[1] != "A"}


def test_the_library_exports_its_headers_and_nothing_else():
    headers = "".join(path.read_text() for path in (ROOT / "include/vramlet").glob("*.h"))
    assert exports("libvramlet.so") == set(re.findall(r"^VRL_API [^(]*?(\w+)\(", headers, re.M))


@pytest.mark.parametrize("source", ["sequence.c", "pages.c"])
def test_the_compiler_keeps_the_kv_caches_prefetches(source):
    compiled = next(BUILD.glob(f"CMakeFiles/*/src/kv/{source}.o"))
    assert re.search(r"\t(prefetcht0|prfm)\s", output_of("objdump", "--disassemble", compiled))


def test_the_preload_exports_only_what_it_replaces():
    tables = "".join(path.read_text() for path in (ROOT / "src/device/cuda").glob("*api.h"))
    hooked = "".join(re.findall(r"_HOOKED_CALLS\(X\) \\\n(.*?)\n\n", tables, re.S))
    lists = [
        f"nvmlDeviceGet{kind}RunningProcesses{version}"
        for kind in re.findall(r"NVML_PROCESS_LISTS\(X, (\w+)", hooked)
        for version in ("", "_v2", "_v3")
    ]
    others = """dlsym dlopen execl execle execlp execv execve execveat execvp execvpe fexecve
        posix_spawn posix_spawnp system popen wordexp _exit _Exit abort __asan_default_options
        vramlet_real_dlsym vramlet_ipc_calls vramlet_auto_job
        vramlet_auto_job_decline""".split()  # noqa: SIM905
    assert exports("libvramlet-preload.so") == {*re.findall(r"X\((\w+),", hooked), *lists, *others}


def test_a_linked_program_finds_a_gate_for_each_launch_copy_and_fill():
    headers = [folder / "cuda.h" for folder in HEADER_FOLDERS if (folder / "cuda.h").exists()]
    if not headers:
        pytest.skip("it needs cuda.h; see VRAMLET_NVIDIA_HEADERS")
    gated = exports("libvramlet-park.so")
    assert gated > exports("libvramlet-preload.so")
    work = r"CUresult +(cu(?:Launch|Memcpy|Memset|GraphLaunch|Stream\w*(?:Value|MemOp|Begin))\w*)"
    for defines in ((), ("-DCUDA_API_PER_THREAD_DEFAULT_STREAM",)):
        text = output_of("cc", "-E", "-P", "-DCUDA_ENABLE_DEPRECATED", *defines, headers[0])
        declared = set(re.findall(work, text))
        assert len(declared) > 50
        assert declared - gated == set()


@pytest.mark.skipif(IS_SANITIZED, reason="a sanitizer links its own runtime")
@pytest.mark.parametrize(
    "library", ["libvramlet.so", "libvramlet-preload.so", "libvramlet-park.so"]
)
def test_the_libraries_need_only_libc(library):
    needed = set(re.findall(r"NEEDED.*\[(.*?)\.so", output_of("readelf", "-d", BUILD / library)))
    assert "libc" in needed
    assert all(name in ("libc", "libdl", "libpthread") or "ld-linux" in name for name in needed)


@pytest.mark.real_beside_others
@pytest.mark.parametrize("header", ["cuda.h", "nvml.h"])
def test_our_declarations_match_nvidias(header):
    folders = [folder for folder in HEADER_FOLDERS if (folder / header).exists()]
    if not folders or not shutil.which("c++"):
        pytest.skip(f"it needs {header} and a C++ compiler; see VRAMLET_NVIDIA_HEADERS")
    check = "-DCHECK_" + header[:4].upper()
    source = ROOT / "tests/abi_check.cpp"
    includes = [f"-I{folder}" for folder in (folders[0], ROOT / "src", ROOT / "tests")]
    assert output_of("c++", "-std=c++17", "-fsyntax-only", "-w", check, *includes, source) == ""


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("reserve", "2 GiB reserved, 8 GiB available"),
        ("allocate", "(peak 300 MiB)"),
    ],
)
def test_the_manuals_c_example_runs(host, name, words):
    source = (ROOT / f"examples/{name}.c").read_text()
    assert source.partition("*/\n")[2] in (ROOT / "docs/library.md").read_text()
    assert words in output_of(BUILD / "examples" / name, env=host.env)


def test_only_the_contiguous_pool_is_stopped_by_fragments(host):
    lines = output_of(BUILD / "examples/fragmentation", env=host.env).splitlines()
    outcomes = [re.findall("succeeds|fails", line) for line in lines]
    assert outcomes == [["fails", "fails"], ["succeeds", "fails"], ["succeeds", "fails"]]
