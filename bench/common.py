"""What the benchmarks share: where the build is, a ledger of their own, and the verdicts."""

import gc
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

BUILD = Path(os.environ.get("VRAMLET_BUILD", Path(__file__).parents[1] / "build")).resolve()
VRAMLET = str(BUILD / "vramlet")
MIB = 1 << 20
GIB = 1 << 30

missed: list[str] = []


def report(figure: str, target: str = "", is_met: bool = True) -> None:
    print(
        f"{figure}  [{'met' if is_met else 'MISSED'}: {target}]" if target else figure, flush=True
    )
    if not is_met:
        missed.append(figure)


def median_ratio(times: list[float], baselines: list[float]) -> float:
    """Of times taken in the same round, so that a drift in the clocks cancels."""
    return statistics.median(each / base for each, base in zip(times, baselines, strict=True))


def under_run(size: str, *command: str | Path, options: tuple[str, ...] = ()) -> list[str]:
    return [VRAMLET, "run", "--vram", size, *options, "--", *map(str, command)]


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
    if unknown := set(sys.argv[1:]) - set(by_name):
        sys.exit(f"there is no part {', '.join(unknown)}; there are {', '.join(by_name)}")
    for name in sys.argv[1:] or by_name:
        print(f"\n== {name}", flush=True)
        # On the file system where the real ledger is.
        with tempfile.TemporaryDirectory(dir="/var/tmp", prefix="vramlet-bench-") as folder:
            os.environ |= {"VRAMLET_DIR": f"{folder}/ledger", "VRAMLET_CONFIG": os.devnull}
            by_name[name](Path(folder))
    gc.freeze()  # or the exit spends seconds on the frameworks' objects
    sys.exit(f"\n{len(missed)} target(s) missed" if missed else 0)
