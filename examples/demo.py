"""Two programs that do not fit on the card together are given no size, take turns, and finish.

Usage: demo.py BUILD_FOLDER
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from demo_card import Card, open_card

JOB = Path(__file__).with_name("demo_job.py")
WORK_SECONDS = {"train": 9, "evaluate": 3}
# On so small a card, vramlet starts no job until the others have stopped growing for 5 seconds.
HEAD_START_SECONDS = 6
JOB_MIB = 1536
POLL_SECONDS = 0.1

Jobs = list[subprocess.Popen[bytes]]


def say(text: str) -> None:
    sys.stdout.write(text + "\n")
    sys.stdout.flush()


def start(card: Card, name: str, is_shared: bool) -> subprocess.Popen[bytes]:
    prefix = ["vramlet", "run", "--name", name, "--"] if is_shared else []
    arguments = [name, str(JOB_MIB), str(WORK_SECONDS[name])]
    say(" ".join(["$", *prefix, "python", JOB.name, *arguments, "&"]))
    program = card.vramlet if is_shared else None
    command = [*prefix, sys.executable, str(JOB), *arguments]
    return subprocess.Popen(command, executable=program, env=card.env)


def show_failure(card: Card) -> None:
    say("\nWithout vramlet, two programs that do not fit together:\n")
    jobs = [start(card, name, is_shared=False) for name in WORK_SECONDS]
    while all(job.poll() is None for job in jobs):
        time.sleep(POLL_SECONDS)
    for job in jobs:
        job.terminate()
        job.wait()


def watch_turns(card: Card, jobs: Jobs) -> int:
    """Returns how many turns it saw."""
    turns, last, is_shown = 0, None, False
    while any(job.poll() is None for job in jobs):
        time.sleep(POLL_SECONDS)
        leases = json.loads(card.status("--json", "--gpu", "0"))["devices"][0]["leases"]
        running = [each["task"] for each in leases if each["has_turn"]]
        swapped = [each for each in leases if each["paused"] and each["swapped_bytes"]]
        if running and swapped and running != last:
            turns, last = turns + 1, running
            say(
                f"Now {running[0]} has the turn, and "
                f"{swapped[0]['task']} is paused, with {swapped[0]['swapped_bytes'] >> 20} MiB "
                "moved to the host"
            )
        # It is asked apart, and may come just as a turn ends.
        if turns and not is_shown and "has the turn" in (table := card.status("--gpu", "0")):
            say("\n$ vramlet status\n" + table)
            is_shown = True
    return turns


def show_turns(card: Card) -> bool:
    say("\nUnder vramlet, with no size given. A turn is cut to 2 seconds here.\n")
    jobs = [start(card, "train", is_shared=True)]
    try:
        time.sleep(HEAD_START_SECONDS)
        jobs.append(start(card, "evaluate", is_shared=True))
        turns = watch_turns(card, jobs)
    finally:
        for job in jobs:
            job.terminate()
            job.wait()
    if any(job.returncode for job in jobs) or not turns:
        say("\nThe demo failed: " + ("a job did not finish." if turns else "it saw no turns."))
        return False
    say("\nBoth programs finished. They did not fit together, so they took turns.")
    return True


def main() -> int:
    build = Path(sys.argv[1]).resolve()
    with (
        tempfile.TemporaryDirectory(prefix="vramlet-demo-") as folder,
        open_card(build, Path(folder)) as card,
    ):
        say(card.description)
        if not card.is_real:  # filling a real card could end other people's programs
            show_failure(card)
        return 0 if show_turns(card) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
