"""What people watch vramlet through: its server, a terminal, a browser and Prometheus."""

import base64
import contextlib
import http.client
import json
import os
import re
import shlex
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from harness import PATIENCE_SECONDS, ROOT, until

TOKEN = "a-token-for-the-tests"

# A name that is markup, a format, a label's end and a terminal's command all at once.
ODD_NAME = '<img src=x onerror="document.title=1">%s\\"}\n\x1b[2J\u202e'
ODD_NAME_SHOWN = '<img src=x onerror="document.title=1">%s\\"}\\x0a\\x1b[2J\\u202e'


def tool(name):
    path = shutil.which(name) or shutil.which(name, path=ROOT / "build-viewers/usr/bin")
    if not path:
        assert "VRAMLET_NEED_VIEWERS" not in os.environ, f"{name} is missing"
        pytest.skip(f"it needs {name}; see scripts/setup viewers")
    return path


class Answer:
    def __init__(self, response):
        self.code = response.status
        self.headers = response.headers
        self.text = response.read().decode()

    @property
    def json(self):
        assert self.headers["Content-Type"] == "application/json"
        return json.loads(self.text)

    @property
    def refusal(self):
        return self.code, self.json["error"]["code"]


def request(port, path, method="GET", body=None, headers=None):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_SECONDS)
    try:
        connection.request(method, path, body, headers or {})
        return Answer(connection.getresponse())
    finally:
        connection.close()


class Server:
    """`vramlet serve` on a free port of loopback."""

    def __init__(self, machine, *options, port=0, env=None, **more):
        command = (machine.vramlet, "serve", "--listen", f"127.0.0.1:{port}", *options)
        env = {"VRAMLET_TOKEN": TOKEN} if env is None else env
        self.process = machine.start(*command, env=env, **more)
        said = until(lambda: re.search(r"serving on (http://.*:(\d+)/)\n", self.process.said()))
        self.url, self.port = said[1], int(said[2])

    def ask(self, path, method="GET", body=None, **headers):
        return request(self.port, path, method, body, headers)

    def act(self, verb, body, token=TOKEN, **headers):
        text = body if isinstance(body, str | bytes) else json.dumps(body)
        return self.ask(f"/v1/{verb}", "POST", text, Authorization=f"Bearer {token}", **headers)

    def change(self, body, token=TOKEN, **headers):
        return self.act("vram", body, token, **headers)

    def jobs(self):
        return self.ask("/v1/jobs", Authorization=f"Bearer {TOKEN}")

    def device(self):
        return self.ask("/v1/status").json["devices"][0]

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), PATIENCE_SECONDS)

    def stop(self):
        self.process.terminate()
        assert self.process.wait(PATIENCE_SECONDS) == 0, self.process.said()


def series(server, name):
    found = re.findall(rf"^vramlet_{name}\{{(.*)\}} (\d+)$", server.ask("/metrics").text, re.M)
    return {labels: int(value) for labels, value in found}


class Pane(contextlib.ExitStack):
    """tmux's child, for the machine to kill with its own processes. A `top` that outlived them
    would make the ledger anew while the test's folder is removed."""

    def __init__(self, pid):
        super().__init__()
        self.pid = pid

    def said(self):
        return ""


class Terminal:
    """A command in a tmux of its own. The screen stays when the command has ended."""

    def __init__(self, machine, *command, size=(80, 24), env=None):
        self.tmux = [tool("tmux"), "-u", "-S", machine.folder / f"tmux{len(machine.processes)}"]
        self.ending = Path(f"{self.tmux[-1]}.ending")
        env = {"LC_ALL": "C.UTF-8", "NO_COLOR": "", "TMUX": "", "SHELL": "/bin/sh"} | (env or {})
        self.process = machine.start(*self.tmux, "-f", os.devnull, "-D", env=env)
        until(self.tmux[-1].exists)
        line = f"{shlex.join(map(str, command))}; echo $? >{self.ending}; exec cat"
        pid = self.call("new-session", "-dPF", "#{pane_pid}", "-x", size[0], "-y", size[1], line)
        machine.processes.insert(0, Pane(int(pid)))

    def call(self, *words):
        return subprocess.check_output([*self.tmux, *map(str, words)], encoding="utf-8")

    def screen(self, *options):
        return self.call("capture-pane", "-p", *options)

    def showing(self, pattern):
        """Waits for the pattern, and gives the whole screen."""
        try:
            return until(lambda: re.search(pattern, self.screen(), re.M)).string
        except AssertionError:
            pytest.fail(f"{pattern} never came; the screen is:\n{self.screen()}")

    def press(self, *keys):
        self.call("send-keys", *keys)

    def resize(self, columns, lines):
        self.call("resize-window", "-x", columns, "-y", lines)

    def exit_code(self):
        return int(until(lambda: self.ending.exists() and self.ending.read_text()))


def top(machine, prefix=(), **more):
    terminal = Terminal(machine, *prefix, machine.vramlet, "top", "--interval", "100ms", **more)
    terminal.showing(r"vramlet top[\s\S]*^ q  quit")  # a frame arrives in pieces, and this one last
    return terminal


# It can reach nothing but loopback, and is driven through a pipe, so it listens nowhere.
CHROMIUM_OPTIONS = [
    *("--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--disable-breakpad", "--disable-extensions", "--no-pings", "--no-proxy-server"),
    *("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--remote-debugging-pipe"),
]
KEY_CODES = {"Tab": 9, "Enter": 13, "Escape": 27, "Home": 36, "ArrowLeft": 37}


class Browser:
    """One tab of Chromium, by the DevTools protocol."""

    def __init__(self, machine):
        self.process = machine.start(
            *("sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh", tool("chromium")),
            *(*CHROMIUM_OPTIONS, f"--user-data-dir={machine.folder}/chromium", "about:blank"),
            env={"HOME": str(machine.folder), "LD_LIBRARY_PATH": ""},
        )
        self.unread = b""
        self.events = []
        self.session = {}
        tab = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", **tab, flatten=True)
        for domain in ("Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def call(self, method, **parameters):
        message = {"id": 1, "method": method, "params": parameters, **self.session}
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        while "id" not in (answer := self.receive()):
            self.events.append(answer)
        assert "error" not in answer, answer
        return answer["result"]

    def receive(self):
        while b"\0" not in self.unread:
            more = self.process.has_spoken(PATIENCE_SECONDS) and self.process.stdout.read(1 << 20)
            assert more, self.process.said()
            self.unread += more
        text, _, self.unread = self.unread.partition(b"\0")
        return json.loads(text)

    def pose(self, width=1100, height=900, scheme="light", scale=1):
        shape = {"width": width, "height": height, "deviceScaleFactor": scale}
        self.call("Emulation.setDeviceMetricsOverride", **shape, mobile=width < 500)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.call("Emulation.setEmulatedMedia", features=features)

    def open(self, url):
        self.call("Page.navigate", url=url)
        self.showing("Live")

    def value(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def each(self, selector, expression="each.innerText"):
        """The expression's value for each visible element."""
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.value(f"{found}.filter(e => e.checkVisibility()).map(each => {expression})")

    def text(self, selector="body"):
        return "\n".join(self.each(selector)).replace("\xa0", " ")

    def showing(self, pattern, selector="body"):
        try:
            return until(lambda: re.search(pattern, self.text(selector))).string
        except AssertionError:
            pytest.fail(f"{pattern} never came; the page is:\n{self.text()}\n{self.faults()}")

    def press(self, key):
        event = {"key": key, "windowsVirtualKeyCode": KEY_CODES[key]}
        self.call("Input.dispatchKeyEvent", type="keyDown", text="\r" * (key == "Enter"), **event)
        self.call("Input.dispatchKeyEvent", type="keyUp", **event)

    def tab_to(self, selector):
        for _ in range(20):
            self.press("Tab")
            if self.value(f"document.activeElement.matches({json.dumps(selector)})"):
                return
        pytest.fail(f"the Tab key never reaches {selector}")

    def click(self, selector):
        """With the mouse, once it is there and nothing covers it."""
        middle = "(({x, y, width, height}) => [x + width / 2, y + height / 2])"
        place = (
            f"(each.scrollIntoView({{block: 'center'}}), {middle}(each.getBoundingClientRect()))"
        )
        ((x, y),) = until(lambda: self.each(selector, place))
        for kind in "mousePressed", "mouseReleased":
            self.call("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)

    def unlock(self, token=TOKEN):
        self.click("[name=token]")
        self.value("document.activeElement.select()")
        self.type(token)
        self.press("Enter")

    def type(self, text):
        self.call("Input.insertText", text=text)

    def events_of(self, method):
        return [each["params"] for each in self.events if each["method"] == method]

    def faults(self):
        """Exceptions, and what the page's own policy refused."""
        logged = [each["entry"] for each in self.events_of("Log.entryAdded")]
        refused = [each for each in logged if each["source"] == "security"]
        return self.events_of("Runtime.exceptionThrown") + refused

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])

    def close(self):
        self.session = {}
        self.call("Browser.close")
        self.process.wait(PATIENCE_SECONDS)


class Prometheus:
    """It scrapes one server, and nothing else."""

    def __init__(self, machine, server):
        job = {"job_name": "vramlet", "static_configs": [{"targets": [f"127.0.0.1:{server.port}"]}]}
        settings = machine.folder / "prometheus.yml"
        settings.write_text(
            json.dumps({"global": {"scrape_interval": "500ms"}, "scrape_configs": [job]})
        )
        self.process = machine.start(
            *(tool("prometheus"), f"--config.file={settings}", "--web.listen-address=127.0.0.1:0"),
            f"--storage.tsdb.path={machine.folder}/prometheus",
        )
        until(lambda: "ready to receive web requests" in self.process.said())
        self.port = int(re.search(r'"Listening on" address=[\d.]+:(\d+)', self.process.said())[1])

    def query(self, expression):
        form = {"Content-Type": "application/x-www-form-urlencoded"}
        answer = request(self.port, "/api/v1/query", "POST", f"query={expression}", form)
        return [(each["metric"], float(each["value"][1])) for each in answer.json["data"]["result"]]
