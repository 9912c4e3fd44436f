"""Everything at once, with random kills. SOAK_SECONDS and SOAK_SEED change the run."""

import collections
import contextlib
import os
import random
import signal
import sys
import threading
import time
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

from harness import GIB, IS_REAL, MIB, NO_SIZE, ROOT, until
from parking import loaded
from test_cap import card_use

SECONDS = float(os.environ.get("SOAK_SECONDS", 15 if IS_REAL else 12))
SEED = int(os.environ.get("SOAK_SEED", 0))
OUT_OF_MEMORY = 2
# The test driver's memory costs RAM once it is parked or cached.
PARKED_BYTES = 2 * GIB if IS_REAL else 8 * MIB
CACHE = ("1G", "64G", "512M") if IS_REAL else ("16M", "512M", "8M")


class Soak:
    def __init__(self, gpu):
        self.gpu = gpu
        self.capacity = gpu.device()["capacity_bytes"]
        self.over = threading.Event()
        self.counts = collections.Counter()

    def size(self, share):
        return f"{int(share * self.capacity) // MIB}M"

    def rounds(self, name, longest_pause):
        rng = random.Random(f"{SEED} {name}")
        while not self.over.wait(rng.random() * longest_pause):
            yield rng

    def submit_jobs(self, name):
        """Each must get all of its budget from the driver, and no more from the cap."""
        for rng in self.rounds(name, 0.5):
            budget = int(rng.uniform(0.1, 0.45) * self.capacity)
            job = self.gpu.client(f"{budget}B", "--priority", rng.choice([0, 0, 1]))
            assert job.ask("keep", "twice", 2 * MIB) == 0
            assert job.ask("take", "alloc", job.ask("info")[1]) == 0, job.said()
            assert job.ask("take", "alloc", GIB) == OUT_OF_MEMORY
            fate = rng.choice(["ended", "ended", "were killed", "lost their run"])
            if fate == "were killed":
                os.killpg(job.pid, signal.SIGKILL)
            else:
                if fate == "lost their run":
                    job.kill()
                assert job.ask("check") == 0
            job.finish()
            self.counts[f"jobs that {fate}"] += 1

    def serve(self, name, size):
        server = None
        for rng in self.rounds(name, 1.5):
            if not server:
                server = loaded(self.gpu, size, "--park-when-idle", "200ms", name=name)
                assert server.ask("take", "alloc", PARKED_BYTES) == 0
            assert server.ask("check") == 0
            self.counts["requests"] += 1
            if rng.random() < 0.15:
                self.gpu.start(self.gpu.vramlet, "park", name)
                time.sleep(rng.random() * 0.1)
                os.killpg(server.pid, signal.SIGKILL)
                self.counts["servers killed as they parked"] += 1
                server = None
        assert not server or (server.ask("check"), server.finish()) == (0, 0)

    def run_with_no_size(self, name):
        """It must get all that it asks for, however long that takes."""
        for rng in self.rounds(name, 0.5):
            job = self.gpu.client(NO_SIZE, "--priority", rng.choice([0, 0, 1]))
            assert job.ask("keep", "twice", 2 * MIB) == 0
            for _ in range(rng.randint(1, 4)):
                size = int(rng.uniform(0.05, 0.13) * self.capacity)
                assert job.ask("take", "alloc", size) == 0, job.said()
            fate = rng.choice(["ended", "ended", "were killed", "lost their run"])
            if fate == "lost their run":
                job.kill()
            job.tell("check")
            time.sleep(rng.random() * 0.4)
            if fate == "were killed":
                os.killpg(job.pid, signal.SIGKILL)
            else:
                assert (job.line(), job.ask("check")) == ("0", 0)
            job.finish()
            self.counts[f"jobs with no size that {fate}"] += 1

    @contextlib.contextmanager
    def training(self):
        """A busy job of the lowest priority, which yields to all."""
        if not IS_REAL:
            trainer = loaded(self.gpu, self.size(0.3), "--priority", -1)
            assert trainer.ask("spin") == 0
            yield
            assert (trainer.ask("halt"), trainer.finish()) == (0, 0)
            return
        command = (sys.executable, ROOT / "tests/gpu/parked_program.py", "graph")
        trainer = self.gpu.launch(self.size(0.3), "--parkable", "--priority", -1, command=command)
        witness = self.gpu.launch("2G", command=(*command, "check"), stdin=trainer.stdout)
        trainer.tell("go")
        assert witness.line() == "same", trainer.said() + witness.said()
        yield
        until(lambda: self.gpu.device()["queue"] == [])
        time.sleep(1)
        assert trainer.poll() is None, trainer.said()
        trainer.terminate()
        assert witness.wait(30) == 0, witness.said()
        self.counts["training steps"] = int(witness.line().split()[0])

    def watch(self):
        parked = set()
        for _ in self.rounds("watch", 0.1):
            device = self.gpu.device()
            now = {each["id"] for each in device["leases"] if each["state"] == "parked"}
            self.counts["parks seen"] += len(now - parked)
            self.counts["looks with a queue"] += bool(device["queue"])
            parked = now


def test_every_survivor_is_right_and_the_card_ends_empty(gpu):
    gpu.settle("idle_time = 200ms\nturn = 1s\n")
    use, soak = card_use(gpu), Soak(gpu)
    cache = gpu.start_cache(*CACHE)
    with soak.training(), ThreadPoolExecutor(8) as pool:
        parts = [
            *(pool.submit(soak.submit_jobs, name) for name in "ab"),
            *(pool.submit(soak.run_with_no_size, name) for name in "cd"),
            pool.submit(soak.serve, "fixed", soak.size(0.4)),
            pool.submit(soak.serve, "ranged", f"{soak.size(0.3)}..{soak.size(0.6)}"),
            pool.submit(soak.watch),
        ]
        wait(parts, SECONDS, FIRST_EXCEPTION)
        soak.over.set()
        for each in parts:
            each.result()
    soak.counts["resizes of the cache"] = len(gpu.stop_cache(cache))
    print(dict(soak.counts))
    assert all(soak.counts[each] for each in ("requests", "parks seen", "looks with a queue"))
    assert any("no size" in each for each in soak.counts)
    until(lambda: not gpu.device()["leases"] and use() <= 0)
    assert (gpu.device()["queue"], list(gpu.ledger.iterdir())) == ([], [])
