"""What a parkable job pays for cuMemAllocAsync and cuMemFreeAsync, beside the driver's own pool."""

import statistics
import subprocess
from pathlib import Path

from common import BUILD, parse_samples, report, run_parts, spread, under_run


def measure(command: list[str]) -> dict[str, list[float]]:
    lines = subprocess.check_output(command, text=True).splitlines()
    return {name: parse_samples(samples) for name, samples in map(str.split, lines)}


def pool_pairs(_: Path) -> None:
    program = BUILD / "bench/pool_pair"
    drivers = measure([str(program)])
    for name, ours in measure(under_run("4G", program, options=("--parkable",))).items():
        is_warm = name.startswith("warm")
        form = (".0f", "ns", 1e9) if is_warm else (".0f", "us", 1e6)
        report(
            f"{name.replace('_', ' ')}: {spread(ours, *form)}; "
            f"the driver {spread(drivers[name], *form)}",
            "at most 1.5 x the driver" if is_warm else "",
            statistics.median(ours) <= 1.5 * statistics.median(drivers[name]),
        )


if __name__ == "__main__":
    run_parts(pool_pairs)
