"""The dashboard, in Chromium, beside real jobs."""

import re
import signal

import pytest

from harness import GIB, MIB, until
from no_size import LARGE, await_entry, start, start_busy
from parking import entry, loaded, order
from viewers import ODD_NAME, ODD_NAME_SHOWN, TOKEN, Browser, Server, top


@pytest.fixture
def browser(machine):
    own = Browser(machine)
    yield own
    own.value("0")  # which also takes in the last events
    faults = own.faults()
    own.close()
    assert faults == []


def rows(browser, table):
    cells = "[...each.cells].map(cell => cell.innerText.split('\\n')[0].replace('\\xa0', ' '))"
    return browser.each(f".{table} tbody tr", cells)


def luminance(colour):
    parts = [int(part) / 255 for part in re.findall(r"\d+", colour)]
    linear = [
        part / 12.92 if part <= 0.04045 else ((part + 0.055) / 1.055) ** 2.4 for part in parts
    ]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


def test_the_empty_states_give_a_command_that_works(machine, browser):
    browser.open(Server(machine).url)
    browser.showing("No GPU was found")
    job = machine.start(machine.vramlet, *browser.text("code").split()[1:])
    browser.showing("sleep", ".leases")
    assert "No GPU was found" not in browser.text()
    job.terminate()
    browser.showing("No GPU was found")

    browser.open(Server(machine, "--gpu", "host:2G").url)
    browser.showing("Nobody holds a lease")
    machine.start(machine.vramlet, *browser.text("code").split()[1:])
    assert "Nobody holds" not in browser.showing(r"sleep[\s\S]*435 MiB")


def test_it_shows_leases_the_queue_and_a_stacked_timeline(gpu, browser):
    busy = gpu.client("8G", "--name", "busy")
    assert busy.ask("take", "alloc", 3 * GIB + GIB // 2) == 0
    gpu.hold("2G", "--name", "idle")
    gpu.client()
    gpu.enqueue("6G", "--name", "late")
    server = Server(gpu)
    browser.open(server.url)
    browser.showing(r"Reserved\s+10 GiB[\s\S]*Waiting\s+1\s+for 6 GiB")
    assert [(each[0], *each[2:4]) for each in rows(browser, "leases")] == [
        ("busy", "running", "8 GiB"),
        ("idle", "running", "2 GiB"),
        ("gpu_client", "no lease", "\N{EN DASH}"),
    ]
    assert rows(browser, "queue")[0][2:5] == ["waiting", "1", "6 GiB"]

    box = "(({y, height}) => [y, height])(each.getBBox())"
    _, _, promised, held, above, _ = browser.each("svg g path", box)
    assert held[1] / promised[1] == pytest.approx(0.5, abs=0.03)
    assert above[1] / promised[1] == pytest.approx(0.25, abs=0.03)
    assert sum(above) == promised[0]

    busy.finish()
    until(lambda: [each[0] for each in rows(browser, "leases")[:2]] == ["idle", "late"])
    assert "busy" not in browser.showing("late", ".legend")
    browser.tab_to("svg")
    browser.press("Home")
    browser.showing(r"At [\s\S]*busy\s+[\d.]+ GiB of 8 GiB", ".legend")
    urls = [each["request"]["url"] for each in browser.events_of("Network.requestWillBeSent")]
    assert {url.removeprefix(server.url).partition("?")[0] for url in urls} == {
        *("", "v1/status", "v1/history")
    }


def test_a_parked_job_reads_the_same_in_every_view(gpu, browser):
    loaded(gpu)
    order(gpu, "park")
    lease, server = entry(gpu), Server(gpu)
    note = lease["notes"][0]
    assert "in host RAM" in note
    browser.open(server.url)
    assert (browser.text(".state"), note in browser.text(".task")) == ("parked", True)
    assert note in top(gpu).showing("^A  job .* parked ")
    metrics = server.ask("/metrics").text
    assert 'state="parked"} 1\n' in metrics
    assert re.search(rf"^vramlet_task_parked_bytes\S+ {lease['parked_bytes']}$", metrics, re.M)


def test_turns_read_the_same_in_every_view(gpu, browser):
    gpu.settle("turn = 10m\nidle_time = 10m")
    start_busy(gpu, "first", LARGE)
    start(gpu, "second").tell("take", "alloc", LARGE)
    await_entry(gpu, "second", obstacle="turn")
    browser.open(Server(gpu).url)
    assert (browser.text(".waiting"), browser.text(".asked")) == ("1", "1 paused")
    for text in browser.text(), top(gpu).showing("2 leases, 0 waiting, 1 paused  sorted"):
        assert "has the turn" in text and "paused: for its turn, after first" in text
    browser.showing(r"first\s+has the turn\s+second\s+paused", ".lanes")
    ends = browser.each(".lanes rect:last-of-type", "[each.dataset.turn, each.getBBox().height]")
    assert ends == [["turn", 10], ["paused", 2]]


def test_the_token_brings_buttons_that_park_wake_and_cancel(gpu, browser):
    bystander, job = gpu.hold("1G", "--name", "plain"), loaded(gpu)
    browser.open(Server(gpu).url)
    browser.unlock("not-the-token")
    browser.showing("the token is wrong", "#access")
    assert browser.each(".actions button") == []
    browser.unlock()
    browser.showing("^Cancel\nPark\nCancel$", ".actions button")
    for verb, said, state in ("Park", "Parked job", "parked"), ("Wake", "Woke job", "running"):
        browser.click(f"[aria-label='{verb} job']")
        browser.showing(said, "#outcome")
        assert entry(gpu)["state"] == state

    browser.click("[aria-label='Cancel plain']")
    browser.showing(r"Cancel plain\?", "dialog")
    browser.press("Enter")  # which keeps it
    browser.click("[aria-label='Cancel job']")
    browser.click("dialog .danger")
    browser.showing("Cancelled job", "#outcome")
    assert (job.wait(), bystander.poll()) == (-signal.SIGTERM, None)
    browser.showing(r"job[\s\S]*cancelled", ".recent")
    browser.click("#access button")
    until(lambda: not browser.each(".actions button, .recent, .task code"))


def test_keep_free_works_by_keyboard_alone(small, browser):
    small.start_cache()
    browser.open(Server(small).url)
    browser.showing(r"cache: 256 MiB, \d+% hits")
    browser.tab_to("[name=size]")
    for text, words in (("1,5", "must be a number of GiB"), ("0.375", "a change needs")):
        browser.value("document.activeElement.select()")
        browser.type(text)
        browser.press("Enter")
        browser.showing(words, "output")
    assert small.device()["keep_free_bytes"] == 0
    browser.type(TOKEN)  # the refusal has moved the focus there
    browser.press("Enter")
    browser.showing(r"Freed 128 MiB in \d+ ms; 384 MiB is free", "output")
    browser.showing(r"cache: 128 MiB[\s\S]*384 MiB is kept free")
    assert small.device()["keep_free_bytes"] == 384 * MIB
    browser.tab_to(".restore")
    browser.press("Enter")
    browser.showing("The default is restored", "output")
    assert small.device()["keep_free_bytes"] == 0


def test_names_stay_text_and_nothing_overflows_a_phone(host, browser):
    host.hold("1G", "--name", ODD_NAME)
    host.hold("1G", "--name", "W" * 255)
    host.enqueue("9G", "--name", ODD_NAME)
    browser.open(Server(host).url)
    assert browser.text().count(ODD_NAME_SHOWN) == 3
    assert browser.value("[document.images.length, document.title]") == [0, "vramlet"]
    for width in (320, 375, 800):
        browser.pose(width)
        until(lambda w=width: browser.value(f"document.documentElement.scrollWidth <= {w}"))
        assert (
            max(browser.each("td, input, button, li", "each.getBoundingClientRect().right")) < width
        )


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_is_readable_in_both_schemes_and_controls_have_names(host, browser, scheme):
    host.hold("2G"), host.enqueue("9G")
    browser.pose(scheme=scheme)
    browser.open(Server(host).url)
    (ground,) = map(luminance, browser.each(".device", "getComputedStyle(each).backgroundColor"))
    assert (ground > 0.5) == (scheme == "light")
    for colour in set(browser.each("h2, th, td, small, .state", "getComputedStyle(each).color")):
        darker, lighter = sorted((ground, luminance(colour)))
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5, colour
    nodes = browser.call("Accessibility.getFullAXTree")["nodes"]
    roles = ("button", "textbox", "combobox", "image", "link")
    names = [each["name"]["value"] for each in nodes if each["role"]["value"] in roles]
    assert (len(names), all(names)) == (10, True)


def test_it_says_when_the_server_is_gone_and_recovers(host, browser):
    host.hold("1G", "--name", "steady")
    server = Server(host)
    browser.open(server.url)
    server.process.kill()
    assert "steady" in browser.showing("Out of date: the server does not answer")
    host.hold("1G", "--name", "newcomer")
    Server(host, port=server.port)
    browser.showing("newcomer", ".legend")
    browser.showing("^Live$", "#connection")


def test_it_shows_a_deficit_the_owner_of_keep_free_and_a_lost_card(machine, browser):
    machine.add_cards(16384, faults=machine.folder / "faults")
    machine.hold("8G")
    machine.call("keep-free", "1G")
    assert machine.client().ask("take alloc", 12 * GIB) == 0
    browser.open(Server(machine).url)
    browser.showing("of its budget is taken by gpu_client", ".leases .trouble")
    browser.showing(f"is kept free by {machine.device()['keep_free_user']}", ".kept")
    (machine.folder / "faults").write_text("0")
    browser.showing("numbers 0 does not answer", "#faults")
    browser.showing("No answer", ".available")
