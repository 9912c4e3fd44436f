"""Building PyTorch's adapter, with stand-ins for PyTorch and the compiler.

scripts/check-package compiles it against the real headers, and tests/gpu runs it.
"""

from types import SimpleNamespace

import pytest

from harness import import_package

vramlet = import_package()
build_adapter = import_package("vramlet.torch._build").build_adapter

COMPILER = """#!/bin/sh
echo >> "$0.calls"
for last; do :; done
echo half > "$last"
[ -z "$BREAK" ] || { echo "allocator.cpp:1: error: $BREAK" >&2; exit 1; }
"""


@pytest.fixture
def torch(tmp_path, monkeypatch):
    for header in ("cuda.h", "cuda_runtime_api.h", "crt/host_defines.h"):
        (tmp_path / "cuda/include" / header).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "cuda/include" / header).touch()
    (tmp_path / "c++").write_text(COMPILER)
    (tmp_path / "c++").chmod(0o755)
    for name, place in {"CXX": "c++", "CUDA_HOME": "cuda", "VRAMLET_CACHE": "a cache"}.items():
        monkeypatch.setenv(name, str(tmp_path / place))
    return SimpleNamespace(
        __version__="2.11.0+cu130",
        __path__=[str(tmp_path / "torch")],
        version=SimpleNamespace(git_version="abc", cuda="13.0"),
        compiled_with_cxx11_abi=lambda: True,
    )


def test_it_is_built_once_for_each_pytorch(torch, tmp_path):
    first = build_adapter(torch)
    assert build_adapter(torch) == first
    torch.version.git_version = "def"
    second = build_adapter(torch)
    assert sorted((tmp_path / "a cache").iterdir()) == sorted([first, second])
    assert (tmp_path / "c++.calls").read_text() == "\n\n"


def test_a_failed_build_says_why_and_leaves_nothing(torch, tmp_path, monkeypatch):
    monkeypatch.setenv("BREAK", "no such class")
    with pytest.raises(vramlet.UnsupportedError, match=r"(?s)PyTorch 2\.11\.0.*no such class"):
        build_adapter(torch)
    assert not list((tmp_path / "a cache").iterdir())


def test_what_is_missing_is_named(torch, tmp_path, monkeypatch):
    monkeypatch.setenv("VRAMLET_CACHE", str(tmp_path / "c++/cache"))
    with pytest.raises(vramlet.SystemCallError, match="Set VRAMLET_CACHE"):
        build_adapter(torch)
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(vramlet.UnsupportedError, match=r"install g\+\+"):
        build_adapter(torch)
    torch.__version__ = "2.9.1"
    with pytest.raises(vramlet.UnsupportedError, match=r"2\.11 or later"):
        build_adapter(torch)


def test_the_adapter_is_there_after_a_plain_import_and_loads_no_pytorch_yet(machine):
    script = "import sys, vramlet; print(vramlet.torch.is_installed(), 'torch' in sys.modules)"
    assert machine.python("-c", script).line() == "False False"
