"""What the views add from the user's history, and whom they show it to."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import NOBODY, needs_root, until
from submitting import locked_history, sql, state_folder, submit
from viewers import ODD_NAME, ODD_NAME_SHOWN, Browser, Server, top

SECRET = "--password=hunter2"
PUBLIC_ROUTES = ("/", "/v1/status", "/v1/history", "/metrics", "/healthz", "/openapi.json")


def status(machine, *options, **more):
    return json.loads(machine.call("status", "--json", *options, **more).stdout)


def start_with_secret(machine):
    job = machine.launch("1G", "--name", "job", command=("sh", "-c", "echo; exec cat", SECRET))
    job.line()
    until(lambda: machine.lease()["command"])
    return job


@needs_root
def test_only_the_owner_and_the_token_see_a_command_line(host):
    host.open_to_all_users()
    start_with_secret(host)
    line = f"sh -c 'echo; exec cat' {SECRET}"
    assert f"$ {line}\n" in host.call("status").stdout
    top(host).showing(re.escape(line))
    for options in (), ("--json",):
        text = host.call("status", *options, user=NOBODY).stdout
        assert ("job" in text, SECRET in text) == (True, False)

    server = Server(host)
    assert [job["command_line"] for job in server.jobs().json["listed"]] == [line]
    for path in PUBLIC_ROUTES:
        assert SECRET not in server.ask(path).text
    assert server.ask("/v1/jobs").refusal == (401, "unauthorized")
    assert Server(host, user=NOBODY).jobs().json["listed"] == []


def test_a_locked_history_holds_up_no_other_request_and_a_damaged_one_no_view(host):
    start_with_secret(host)
    server = Server(host)
    with ThreadPoolExecutor() as pool:
        with locked_history(host):
            asked = [pool.submit(server.jobs) for _ in range(2)]
            tasks = Path(f"/proc/{server.process.pid}/task")
            until(lambda: "history\n" in [each.read_text() for each in tasks.glob("*/comm")])
            assert (server.ask("/healthz").code, asked[0].done()) == (200, False)
        assert [len(each.result().json["listed"]) for each in asked] == [1, 1]

    for each in state_folder(host).glob("history.sqlite*"):
        each.write_text("damaged" * 1000)
    assert (host.lease()["command"], status(host)["submitted"]) == (None, [])
    assert server.jobs().json["listed"] == []


def test_a_submitted_job_in_another_devices_queue_is_not_listed_twice(host):
    host.hold("9G")
    submit(host, "--vram", "9G", "--", "true")
    until(lambda: host.device()["queue"])
    assert status(host)["submitted"] == status(host, "--gpu", "host:2G")["submitted"] == []


def test_every_view_lists_the_first_submitted_jobs_as_text_and_cancels_them(host):
    odd = ("--name", ODD_NAME, "--", "true", ODD_NAME + "\udcff")
    shown = f"true '{ODD_NAME_SHOWN}\ufffd'"
    assert host.call("run", "--vram", "1G", *odd).returncode == 0
    first = submit(host, "--vram", "1G", "--name", "first", "--", "sleep", 600)
    ids = [submit(host, "--vram", "1G", "--after", first, *odd)]
    (host.folder / "sweep").write_text("".join(f"echo {number}\n" for number in range(11)))
    ids += submit(host, "--vram", "1G", "--after", first, "--file", host.folder / "sweep")
    until(lambda: host.device()["leases"])
    sql(host, "UPDATE jobs SET reason = ? WHERE task = ?", "why" + ODD_NAME, ODD_NAME)
    reason = "why" + ODD_NAME_SHOWN

    def waiting():
        return [job["id"] for job in status(host)["submitted"]]

    assert waiting() == ids
    table = host.call("status").stdout
    assert [str(each) in table for each in ids] == [True] * 5 + [False] * 7
    assert f"$ {shown}\n" in table and f"[{reason}]" in table and "and 7 more" in table
    assert table.replace("\n", "").isprintable()

    terminal = top(host, size=(240, 30))
    screen = terminal.showing(r"1 lease, 0 waiting, 12 submitted[\s\S]*and 7 more")
    assert f"{reason}; $ {shown}" in screen and f"until {first} has succeeded; $" in screen
    terminal.press("Down", "Down", "c", "y")
    terminal.showing(f"Cancelled {ids.pop(1)}")

    browser = Browser(host)
    browser.open(Server(host).url)
    assert "echo" not in browser.text()
    browser.unlock()
    browser.showing(r"11 waiting[\s\S]*6 more", ".submitted")
    for text in browser.text(".submitted"), browser.text(".recent"):
        assert shown in text and reason in text
    assert browser.value("[document.images.length, document.title]") == [0, "vramlet"]
    browser.click(f"[data-id='{ids.pop(0)}']")
    assert ODD_NAME_SHOWN in browser.text("dialog")
    browser.click("dialog .danger")
    browser.showing("10 waiting", ".submitted")
    assert waiting() == ids
    browser.pose(320)
    until(lambda: browser.value("document.documentElement.scrollWidth <= 320"))
    assert browser.faults() == []
    browser.close()
