"""For the tests of VRAMLET_VRAM=auto."""

import os
import pty
import re
import select
import shlex

from harness import BUILD, GIB, MIB, PATIENCE_SECONDS, PROGRAMS

AUTO = {"LD_PRELOAD": str(BUILD / "libvramlet-park.so"), "VRAMLET_VRAM": "auto"}
CLIENT = PROGRAMS / "gpu_client"
# For a card of 16 GiB, on which only one such job fits.
FILL = ("context", f"keep alloc {3 * MIB} 2", *[f"take alloc {GIB}"] * 7)


def client(machine, name=None, size_bytes=0, env=None, **more):
    """In a process group of its own."""
    variables = AUTO | ({"VRAMLET_NAME": name} if name else {}) | (env or {})
    started = machine.client(env=variables, **more)
    if size_bytes:
        assert started.ask("keep", "alloc", 3 * MIB, 2) == 0, started.said()
    for _ in range(size_bytes // GIB):
        assert started.ask("take", "alloc", GIB) == 0, started.said()
    return started


def filling_script(folder, count):
    """Each run of it fills the card, waits until `count` have, and checks its memory. So they can
    finish only by taking turns. It prints "intact" then."""
    (folder / "filled").mkdir()
    script = folder / "fill"
    orders = " ".join(map(shlex.quote, FILL))
    script.write_text(f"""#!/bin/bash
coproc {CLIENT}
read -r _ <&"${{COPROC[0]}}"
ask() {{ echo "$1" >&"${{COPROC[1]}}"; read -r said <&"${{COPROC[0]}}"; [ "$said" = 0 ] || exit; }}
for order in {orders}; do ask "$order"; done
touch {folder}/filled/$$
until [ "$(ls {folder}/filled | wc -l)" = {count} ]; do sleep 0.05; done
ask check
echo "exit 0" >&"${{COPROC[1]}}"
wait
echo "in""tact"
""")
    script.chmod(0o755)
    return script


class Terminal:
    """An interactive shell, with job control."""

    def __init__(self, machine, *shell):
        self.fd, theirs = pty.openpty()
        streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
        env = {"TERM": "dumb", "HOME": str(machine.folder), "PATH": f"{BUILD}:{os.environ['PATH']}"}
        self.process = machine.start("setsid", "--ctty", "--wait", *shell, env=env, **streams)
        os.close(theirs)
        self.text = ""

    def type(self, text):
        os.write(self.fd, text.encode())

    def read(self, pattern):
        """Up to the next match, which it returns."""
        while not (found := re.search(pattern, self.text)):
            assert select.select([self.fd], [], [], PATIENCE_SECONDS)[0], self.text
            self.text += os.read(self.fd, 65536).decode(errors="replace")
        self.text = self.text[found.end() :]
        return found

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self.fd)
