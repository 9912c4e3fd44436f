"""What the views say of several cards, and the table of `vramlet status`."""

import json
import re
import unicodedata

import pytest

from harness import CARDS, GIB, until
from viewers import ODD_NAME, ODD_NAME_SHOWN, Server, series, top


@pytest.fixture
def cards(machine):
    """Their capacities are 13.6, 13.6 and 6.8 GiB."""
    machine.add_cards(16384, 16384, 8192, faults=machine.folder / "faults")
    return machine


def devices(machine, *options, **more):
    return json.loads(machine.call("status", "--json", *options, **more).stdout)["devices"]


def places(machine, task, *options):
    """The waiter's entries, by the index of the card that lists each."""
    listed = [(card, each) for card in devices(machine, *options) for each in card["queue"]]
    return {card["index"]: each for card, each in listed if each["task"] == task}


def columns(line):
    return sum(1 + (unicodedata.east_asian_width(each) in "WF") for each in line)


def squeezed(text):
    return "".join(text.split())


@pytest.mark.parametrize(
    "env",
    [
        {},
        {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"},
        {"CUDA_VISIBLE_DEVICES": "2,0"},
        {"CUDA_VISIBLE_DEVICES": CARDS[1]},
    ],
)
def test_a_cards_index_is_the_one_that_gpu_takes(cards, env):
    cards.hold("1G", "--gpu", "host:8G")
    shown = {each["index"]: each["uuid"] for each in devices(cards, env=env)}
    assert shown.pop(None) == "host:8G"
    assert len(shown) == len(env.get("CUDA_VISIBLE_DEVICES", "0,1,2").split(","))
    for index, uuid in shown.items():
        (alone,) = devices(cards, "--gpu", index, env=env)
        assert (alone["index"], alone["uuid"]) == (index, uuid)
    headings = re.findall(r"^#(\d) +(\S+)", cards.call("status", env=env).stdout, re.M)
    assert headings == [(str(index), shown[index]) for index in range(len(shown))]


def test_top_numbers_cards_as_gpu_does_and_names_hidden_ones(cards):
    for index in range(3):
        cards.hold("1G", "--gpu", index, "--name", f"on{index}")
    screen = top(cards, env={"CUDA_VISIBLE_DEVICES": "2,0"}).showing("3 leases")
    assert re.findall(r"^.  (on\d) +(\S+)", screen, re.M) == [
        *(("on2", "#0"), ("on0", "#1"), ("on1", CARDS[1][:9]))
    ]
    assert re.search(rf"^#0 .*{CARDS[2][:6]}", screen, re.M)


def test_a_waiter_for_any_card_is_counted_once_where_it_can_start(cards):
    cards.hold("4G", "--gpu", 0, "--service")
    cards.hold("12G", "--gpu", 1)
    cards.enqueue("10G", "--name", "anywhere")
    # Card 0 is less short, but for good.
    ((index, waiter),) = places(cards, "anywhere").items()
    assert (index, waiter["obstacle"], waiter["cards_needed"]) == (1, "leases", 1)
    assert waiter["notes"] == ["for jobs to end", "takes any of 3 cards"]
    assert sorted(waiter["cards"]) == CARDS[:3]
    reasons = [places(cards, "anywhere", "--gpu", each)[each]["obstacle"] for each in range(3)]
    assert reasons == ["services", "leases", "capacity"]

    assert cards.call("status").stdout.count("anywhere") == 1
    assert top(cards).showing("2 leases, 1 waiting").count("anywhere") == 1
    server = Server(cards)
    claims = series(server, "gpu_claims").items()
    assert sum(count for labels, count in claims if "waiting" in labels) == 1
    assert sum(series(server, "gpu_waiting_bytes").values()) == 10 * GIB


def test_a_waiter_for_several_cards_is_under_as_many_as_it_needs(cards):
    cards.hold("12G", "--gpu", 1)
    cards.enqueue("10G", "--gpu", "0,1", "--name", "both")
    cards.enqueue("10G", "--gpus", 2, "--name", "two")
    for task, need in ("both", "needs 2 cards at once"), ("two", "needs any 2 of 3 cards at once"):
        shown = {
            index: (each["obstacle"], each["obstacle_elsewhere"], each["notes"])
            for index, each in places(cards, task).items()
        }
        assert shown == {
            0: ("leases", True, ["it fits here, and waits for another card", need]),
            1: ("leases", False, ["for jobs to end", need]),
        }
    top(cards).showing("1 lease, 2 waiting")


def test_a_waiter_inside_a_job_on_two_cards_is_counted_once(cards):
    inside = cards.environment_of(cards.hold("4G", "--gpu", "0,1"))
    cards.hold("3G", "--gpus", 2, env=inside)
    cards.enqueue("3G", "--name", "inner", env=inside)
    assert cards.call("status").stdout.count("inner") == 1


def test_the_table_fits_80_columns_and_loses_nothing(cards):
    names = ["模型" * 40, "W" * 255, ODD_NAME, "a long name with many words " * 9 + "."]
    inside = {}
    for depth, name in enumerate(names):
        options = ("--name", name, "--service", "--priority", -1000, "--gpu", 0)
        job = cards.hold(f"{12345 - depth}M", *options, env=inside)
        inside = cards.environment_of(job)
    cards.enqueue("13G", "--gpu", 0, "--parkable", "--service", "--priority", 1000)
    cards.call("keep-free", "1G", "--gpu", 0)
    assert cards.client().ask("take alloc", 12 * GIB) == 0

    def notes_of(entries):
        return [note for each in entries for note in each["notes"] + notes_of(each["nested"])]

    def check_table():
        card = cards.device(CARDS[0])
        notes = notes_of(card["leases"] + card["queue"])
        table = cards.call("status").stdout
        assert max(map(columns, table.splitlines())) <= 80
        assert table.replace("\n", "").isprintable()
        for text in *names[:2], ODD_NAME_SHOWN, names[3], *(f"[{note}]" for note in notes):
            assert squeezed(text) in squeezed(table)
        return notes, table

    notes, _ = check_table()
    assert max(map(len, notes)) > 70
    (cards.folder / "faults").write_text("0")
    # The waiter's note changes at its next look.
    until(lambda: cards.device(CARDS[0])["queue"][0]["obstacle"] == "driver")
    _, table = check_table()
    assert "Fault" in table
    assert cards.call("status", env={"LC_ALL": "C"}).stdout.count("模") == table.count("模")
