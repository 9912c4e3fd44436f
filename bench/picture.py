"""Draws the README's picture from a real run. Usage: picture.py draw

A server of priority 1 gets two requests while a training runs. It needs what no_size.py does, and
writes the file that VRAMLET_PICTURE names, or docs/turns.svg.
"""

import os
import threading
import time
from pathlib import Path

from common import GIB, report, run_parts
from jobs import ask, card_status, end_all
from no_size import LARGE_GIB, await_steps, follow_steps, request, start

SECONDS = 24
REQUEST_TIMES = (4, 15)
WIDTH, HEIGHT, LEFT, TOP, BOTTOM = 720, 230, 56, 46, 28
SERVER, TRAINING = "#e08a1e", "#3b7dd8"

# The time, and what the server and the training have on the card.
Sample = tuple[float, int, int]


def render(samples: list[Sample], steps: list[float], asked: list[float], capacity: int) -> str:
    def x(seconds: float) -> float:
        return round(LEFT + min(seconds / SECONDS, 1) * (WIDTH - LEFT - 14), 1)

    def y(size: float) -> float:
        return round(HEIGHT - BOTTOM - size / capacity * (HEIGHT - TOP - BOTTOM), 1)

    def area(colour: str, edge: list[tuple[float, int]], base: int) -> str:
        points = [(edge[0][0], base), *edge, (edge[-1][0], base)]
        return (
            f'<polygon fill="{colour}" points="{" ".join(f"{x(a)},{y(b)}" for a, b in points)}"/>'
        )

    def text(at: float, height: float, words: str, more: str = "") -> str:
        return f'<text x="{at}" y="{height}" {more}>{words}</text>'

    ticks = "".join(f"M{x(each)} {y(0)}v-8" for each in steps)
    parts = [
        f'<rect width="{WIDTH}" height="{HEIGHT}" fill="#fff"/>',
        area(TRAINING, [(at, training) for at, _, training in samples], 0),
        area(SERVER, [(at, capacity - server) for at, server, _ in samples], capacity),
        f'<path stroke="#fff" d="{ticks}"/>',
        text(LEFT, 16, "■ a model server", f'fill="{SERVER}"'),
        text(LEFT + 130, 16, "■ a training job, with a tick for each step", f'fill="{TRAINING}"'),
        text(LEFT - 6, y(capacity) + 9, f"{capacity / GIB:.0f} GiB", 'text-anchor="end"'),
        text(LEFT - 6, y(0), "0", 'text-anchor="end"'),
        *(text(x(each) - 4, TOP - 5, "↓ a request") for each in asked),
        *(
            text(x(each), HEIGHT - 10, f"{each} s", 'text-anchor="middle"')
            for each in range(0, SECONDS + 1, 4)
        ),
    ]
    style = 'font-family="sans-serif" font-size="12" fill="#333"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" {style}>'
    return "\n".join([opening, *parts, "</svg>\n"])


def draw(folder: Path) -> None:
    server = start(folder, "serve.py", LARGE_GIB, "--name=server", "--priority=1", "--service")
    training = start(folder, "learn.py", LARGE_GIB, "--name=training")
    checksum = ask(server, "sum")
    steps = follow_steps(training)
    await_steps(training, steps, 10)
    began = time.monotonic()
    waits: list[float] = []

    def send_requests() -> None:
        for offset in REQUEST_TIMES:
            time.sleep(max(0, began + offset - time.monotonic()))
            waits.append(request(server, 2, checksum))

    threading.Thread(target=send_requests, daemon=True).start()
    samples: list[Sample] = []
    while time.monotonic() < began + SECONDS:
        card = card_status()
        used = {each["task"]: each["actual_bytes"] for each in card["leases"]}
        samples.append((time.monotonic() - began, used["server"], used["training"]))
        time.sleep(0.05)
    done = [each - began for each in steps if began < each < began + SECONDS]
    end_all([server, training])
    path = Path(os.environ.get("VRAMLET_PICTURE", Path(__file__).parents[1] / "docs/turns.svg"))
    path.write_text(render(samples, done, [*map(float, REQUEST_TIMES)], card["capacity_bytes"]))
    report(f"{path} is from {card['name']}; answers began after {[round(w, 2) for w in waits]} s")


if __name__ == "__main__":
    os.environ.setdefault("VRAMLET_DEVICE", "0")
    run_parts(draw)
