"""Compiling the adapter. PyTorch's allocator class changes between releases, so none is shipped."""

from __future__ import annotations

import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from types import ModuleType

from .._errors import SystemCallError, UnsupportedError

_PACKAGE = Path(__file__).resolve().parents[1]
_SOURCE = _PACKAGE / "torch/allocator.cpp"
_OLDEST_TORCH = (2, 11)


def _cuda_header_folders(torch_folder: Path) -> list[Path]:
    """pip's runtime has all but the crt folder, which Triton or a toolkit then supplies."""
    roots = [torch_folder.parent, *map(Path, filter(None, sys.path))]
    places = ["nvidia/cu*/include", "triton/backends/nvidia/include"]
    folders = [each for place in places for root in roots for each in sorted(root.glob(place))]
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    folders += [Path(home, "include") for home in homes if home]
    folders += [*Path(sys.prefix).glob("targets/*/include"), Path("/usr/include")]
    found = []
    for header in ("cuda_runtime_api.h", "cuda.h", "crt/host_defines.h"):
        folder = next((each for each in folders if (each / header).exists()), None)
        if folder is None:
            raise UnsupportedError(
                f"PyTorch's adapter needs CUDA's {header}. Set CUDA_HOME to a CUDA toolkit, or "
                "install nvidia-cuda-runtime and nvidia-cuda-crt with pip"
            )
        found.append(folder)
    return [each for each in dict.fromkeys(found) if each != Path("/usr/include")]


def compile_command(torch_folder: Path) -> list[str]:
    """Without what to link, and where to put it."""
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    if not compiler or not shutil.which(compiler[0]):
        raise UnsupportedError(
            "PyTorch's adapter is compiled on first use, and that needs a C++ compiler: install "
            "g++, or name one in CXX"
        )
    command = [*compiler, "-std=c++20", "-O2", "-fPIC", "-fvisibility=hidden"]
    for folder in [torch_folder / "include", *_cuda_header_folders(torch_folder)]:
        command += ["-isystem", str(folder)]
    return [*command, "-I", str(_PACKAGE / "include"), str(_SOURCE)]


def _libraries(torch_folder: Path) -> list[str]:
    """All are loaded before the adapter is, so it needs no search path, and can be moved."""
    maps = Path("/proc/self/maps").read_text(errors="surrogateescape")
    runtime = re.findall(r" (/.*/libcudart[^/]*\.so[.\d]*)$", maps, re.MULTILINE)[:1]
    ours = _PACKAGE / "lib/libvramlet.so.0"
    return [
        *map(str, [ours, torch_folder / "lib/libc10.so", torch_folder / "lib/libc10_cuda.so"]),
        *runtime,
    ]


def _cache_folder() -> Path:
    if chosen := os.environ.get("VRAMLET_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "vramlet")


def _cached_name(torch: ModuleType) -> str:
    sources = [_SOURCE, Path(__file__), *sorted((_PACKAGE / "include/vramlet").glob("*.h"))]
    versions = (
        str(torch.__version__),
        torch.version.git_version,
        torch.version.cuda,
        os.uname().machine,
    )
    digest = hashlib.sha256(repr(versions).encode() + b"".join(map(Path.read_bytes, sources)))
    return f"torch-{digest.hexdigest()[:24]}.so"


def build_adapter(torch: ModuleType) -> Path:
    """Ranks that start together each compile it, and put the same file in place at once."""
    if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < _OLDEST_TORCH:
        raise UnsupportedError(f"vramlet needs PyTorch 2.11 or later, not {torch.__version__}")
    path = _cache_folder().absolute() / _cached_name(torch)
    if path.exists():
        return path
    torch_folder = Path(torch.__path__[0])
    command = compile_command(torch_folder)
    command += [f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}", "-shared"]
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, path.name)
            command += [*_libraries(torch_folder), "-o", str(draft)]
            result = subprocess.run(command, capture_output=True, text=True, errors="replace")
            if result.returncode == 0:
                return draft.replace(path)
    except OSError as error:
        raise SystemCallError(
            f"cannot build PyTorch's adapter in {path.parent}: {error.strerror}. "
            "Set VRAMLET_CACHE to a folder that you can write"
        ) from error
    raise UnsupportedError(
        f"the adapter does not compile against PyTorch {torch.__version__}:\n"
        f"{shlex.join(command)}\n{result.stderr[:4000]}"
    )
