"""Five jobs that want about twice a device in all. They queue, and all finish, while a cache that
had filled the device gives way to them and goes on serving.

Usage: demo.py BUILD_FOLDER
"""

import json
import subprocess
import sys
import time
from pathlib import Path

from demo_job import OUT_OF_MEMORY

JOB = Path(__file__).with_name("demo_job.py")
HOST_DEVICE = "host:1G"
CONTEXT_BYTES = 768 << 20
# Shares of what is available.
JOBS = {"train": 0.55, "finetune": 0.35, "evaluate": 0.5, "embed": 0.3, "sweep": 0.4}


class Demo:
    def __init__(self, vramlet: Path) -> None:
        self.vramlet = vramlet
        found = self.status("--json", "--gpu", "0", check=False)
        self.has_gpu = bool(found)
        device = json.loads(found or self.status("--json", "--gpu", HOST_DEVICE))["devices"][0]
        self.uuid: str = device["uuid"]
        self.name: str = device["name"]
        self.available: int = device["available_bytes"]

    def status(self, *options: str, check: bool = True) -> str:
        command = [str(self.vramlet), "status", *options]
        return subprocess.run(command, capture_output=True, text=True, check=check).stdout

    def start_cache(self) -> subprocess.Popen[bytes]:
        options = [f"--min={max(self.available >> 26, 2)}M", f"--max={self.available >> 20}M"]
        print(f"$ expert_cache {' '.join(options)}", flush=True)
        program = self.vramlet.parent / "examples/expert_cache"
        cache = subprocess.Popen([program, "--gpu", self.uuid, *options])
        while cache.poll() is None and not self.has_borrower():
            time.sleep(0.05)
        return cache

    def has_borrower(self) -> bool:
        leases = json.loads(self.status("--json", "--gpu", self.uuid))["devices"][0]["leases"]
        return any(
            each["elastic"] and each["actual_bytes"] > each["floor_bytes"] for each in leases
        )

    def start(self, name: str, share: float, appetite: float = 0.9) -> subprocess.Popen[bytes]:
        budget = int(self.available * share) >> 20 << 20
        size = int((budget - CONTEXT_BYTES * self.has_gpu) * appetite)
        if size <= 0:
            sys.exit("Too little of the card is available for the demo; see vramlet status.")
        options = ["--vram", f"{budget >> 20}M", "--name", name]
        print(f"$ vramlet run {' '.join(options)} -- python {JOB.name}", flush=True)
        job = [sys.executable, str(JOB), "gpu" if self.has_gpu else "host", name, str(size)]
        return subprocess.Popen([self.vramlet, "run", "--gpu", self.uuid, *options, "--", *job])


def run_jobs(demo: Demo) -> bool:
    jobs = []
    for name, share in JOBS.items():
        jobs.append(demo.start(name, share))
        time.sleep(0.2)
    print("\n$ vramlet status\n" + demo.status("--gpu", demo.uuid), flush=True)
    if any([job.wait() for job in jobs]):  # a list, so that all are waited for
        print("\nA job failed.")
        return False
    print(f"\nAll {len(jobs)} jobs finished, and none ran out of memory.")
    if not demo.has_gpu:
        return True

    print("\nNow a job that takes more than its budget, beside one that does not.\n")
    pair = [demo.start("modest", 0.4), demo.start("greedy", 0.4, appetite=2)]
    if [job.wait() for job in pair] != [0, OUT_OF_MEMORY]:
        print("\nThe cap did not hold.")
        return False
    print("\nThe greedy job failed alone.")
    return True


def main() -> int:
    demo = Demo(Path(sys.argv[1]) / "vramlet")
    if demo.has_gpu:
        print(f"Running on the GPU: {demo.name}.\n")
    else:
        print(f"There is no GPU, so this runs on the host device {HOST_DEVICE}: ordinary RAM.\n")

    cache = demo.start_cache()
    try:
        has_worked = run_jobs(demo)
    finally:
        cache.terminate()
    return 0 if cache.wait() == 0 and has_worked else 1


if __name__ == "__main__":
    sys.exit(main())
