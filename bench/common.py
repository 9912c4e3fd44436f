"""What the benchmarks share: where the build is, a ledger of their own, and their reports.

With --check a benchmark judges only what it passes to require(), and may repeat less.
"""

import gc
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

BUILD = Path(os.environ.get("VRAMLET_BUILD", Path(__file__).parents[1] / "build")).resolve()
VRAMLET = str(BUILD / "vramlet")
MIB = 1 << 20
GIB = 1 << 30
NO_SIZE = "no size"

IS_CHECK = "--check" in sys.argv

missed: list[str] = []


def require(figure: str, target: str, is_met: bool) -> None:
    """For an answer or a size, which no timing may affect."""
    print(f"{figure}  [{'met' if is_met else 'MISSED'}: {target}]", flush=True)
    if not is_met:
        missed.append(figure)


def report(figure: str, target: str = "", is_met: bool = True) -> None:
    if IS_CHECK:
        return
    if target:
        require(figure, target, is_met)
    else:
        print(figure, flush=True)


def spread(samples: Iterable[float], form: str, unit: str = "", scale: float = 1) -> str:
    """The median, then the 10th and 90th percentiles and the number of samples."""
    ordered = sorted(scale * each for each in samples)
    tenth = len(ordered) // 10
    median = f"{statistics.median(ordered):{form}} {unit}".rstrip()
    extent = f"{ordered[tenth]:{form}} to {ordered[-1 - tenth]:{form}}, " * (len(ordered) > 1)
    return f"{median} ({extent}n={len(ordered)})"


def ratios(times: Iterable[float], baselines: Iterable[float]) -> list[float]:
    """Of times taken in the same round, so that a drift in the clocks cancels."""
    return [each / base for each, base in zip(times, baselines, strict=True)]


def changes(times: Iterable[float], baselines: Iterable[float]) -> list[float]:
    return [ratio - 1 for ratio in ratios(times, baselines)]


def parse_samples(text: str) -> list[float]:
    """As the benchmarks in C print them."""
    return [*map(float, text.split(","))]


def under_run(
    size: str, *command: str | Path, options: tuple[str, ...] = (), build: Path = BUILD
) -> list[str]:
    budget = () if size == NO_SIZE else ("--vram", size)
    return [str(build / "vramlet"), "run", *budget, *options, "--", *map(str, command)]


def await_card() -> None:
    """scripts/gpu-check starts a part early, to load its frameworks, and later makes this file."""
    if name := os.environ.get("VRAMLET_BENCH_TURN"):
        turn = Path(name)
        while not turn.exists():
            if not turn.parent.exists():
                sys.exit("its turn never came")
            time.sleep(0.1)


def run_parts(*parts: Callable[[Path], None]) -> None:
    """Runs those that the command line names, or all. It fails if a target is missed."""
    by_name = {part.__name__: part for part in parts}
    names = [each for each in sys.argv[1:] if each != "--check"]
    if unknown := set(names) - set(by_name):
        sys.exit(f"there is no part {', '.join(unknown)}; there are {', '.join(by_name)}")
    for name in names or by_name:
        print(f"\n== {name}", flush=True)
        # On the file system where the real ledger is.
        with tempfile.TemporaryDirectory(dir="/var/tmp", prefix="vramlet-bench-") as folder:
            settings = os.environ.get("VRAMLET_BENCH_CONFIG", os.devnull)
            os.environ |= {"VRAMLET_DIR": f"{folder}/ledger", "VRAMLET_CONFIG": settings}
            os.environ["XDG_STATE_HOME"] = f"{folder}/state"
            by_name[name](Path(folder))
    gc.freeze()  # or the exit spends seconds on the frameworks' objects
    sys.exit(f"\n{len(missed)} target(s) missed" if missed else 0)
