"""Where the demo runs: on a reserved part of a real card, or on the test driver.

Either way its jobs have a ledger, settings and a history of their own. So they pause nobody else's
job, and leave nothing in the user's history.
"""

import contextlib
import json
import os
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MIB = 1 << 20
TEST_CARD_MIB = 4096
CAPACITY_MIB = 3072
# A paused job keeps its context on the card, beyond the capacity.
RESERVED_MIB = CAPACITY_MIB + 1024
SHORT_TURNS = "turn = 2s\n"


@dataclass
class Card:
    vramlet: Path
    env: dict[str, str]
    is_real: bool
    description: str

    def status(self, *options: str) -> str:
        return subprocess.check_output([self.vramlet, "status", *options], env=self.env, text=True)


def environment_for(folder: Path, settings: str) -> dict[str, str]:
    """Without what `vramlet env`, or a job around the demo, has set."""
    (folder / "settings").write_text(settings)
    dropped = ("VRAMLET_", "LD_PRELOAD", "CUDA_DEVICE_MEMORY_")
    env = {name: text for name, text in os.environ.items() if not name.startswith(dropped)}
    return env | {
        "VRAMLET_DIR": str(folder / "ledger"),
        "VRAMLET_CONFIG": str(folder / "settings"),
        "XDG_STATE_HOME": str(folder / "state"),
    }


def on_test_driver(build: Path, folder: Path, reason: str) -> Card:
    env = environment_for(folder, SHORT_TURNS) | {
        "LD_LIBRARY_PATH": str(build / "tests/driver"),
        "FAKE_GPU_BOOKS": str(folder / "card"),
        "FAKE_GPU_CARDS": str(TEST_CARD_MIB),
        "CUDA_VISIBLE_DEVICES": "0",
    }
    description = (
        f"{reason}, so this runs on vramlet's test driver: a stand-in for NVIDIA's,\n"
        f"whose card of {TEST_CARD_MIB >> 10} GiB is ordinary RAM. Everything else is real."
    )
    return Card(build / "vramlet", env, False, description)


def on_real_card(build: Path, folder: Path, device: dict[str, Any]) -> Card:
    factor = CAPACITY_MIB * MIB / device["total_bytes"]
    env = environment_for(folder, f"{SHORT_TURNS}reserve_factor = {factor:.4f}\n")
    description = (
        f"This runs on the GPU: {device['name']}. To leave the rest to others, it has\n"
        f"reserved {RESERVED_MIB >> 10} GiB, and lets its jobs share {CAPACITY_MIB >> 10} GiB "
        "as if that were the card."
    )
    return Card(
        build / "vramlet", env | {"CUDA_VISIBLE_DEVICES": device["uuid"]}, True, description
    )


@contextlib.contextmanager
def reservation(vramlet: Path, folder: Path, uuid: str) -> Iterator[bool]:
    """Holds room in the machine's own ledger, so that no other job is promised it meanwhile."""
    options = ["--gpu", uuid, "--vram", f"{RESERVED_MIB}M", "--no-wait", "--name", "vramlet-demo"]
    with subprocess.Popen(
        [vramlet, "run", *options, "--", "sh", "-c", "echo held; exec cat"],
        env=os.environ | {"XDG_STATE_HOME": str(folder / "reservation")},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as holder:
        assert holder.stdout
        yield holder.stdout.readline() == b"held\n"


def has_room(device: dict[str, Any]) -> bool:
    """That ledger counts the demo twice: as its reservation, and as programs with no lease."""
    return not device["queue"] and device["available_bytes"] >= 2 * RESERVED_MIB * MIB


@contextlib.contextmanager
def open_card(build: Path, folder: Path) -> Iterator[Card]:
    vramlet = build / "vramlet"
    status = subprocess.run([vramlet, "status", "--json", "--gpu", "0"], capture_output=True)
    device = json.loads(status.stdout)["devices"][0] if status.returncode == 0 else None
    if device is None:
        reason = "There is no GPU"
    elif device["unified"]:
        reason = "Jobs cannot take turns in unified memory"
    else:
        reason = f"The GPU has less than {2 * RESERVED_MIB >> 10} GiB to spare"
        if has_room(device):
            with reservation(vramlet, folder, device["uuid"]) as is_held:
                if is_held:
                    yield on_real_card(build, folder, device)
                    return
    yield on_test_driver(build, folder, reason)
