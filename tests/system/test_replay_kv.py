"""vramlet replay kv."""

import json
import random
import xml.etree.ElementTree as ElementTree
from collections import OrderedDict

import pytest


def conversations(count=2500):
    """Most end after one turn, and a few go on and on."""
    rng, talks, requests = random.Random(5), [], []
    for turn in range(count):
        is_regular = len(talks) > 40 and rng.random() < 0.4
        ids = [*rng.choice(talks[-40:])] if is_regular else [0]
        ids += range(turn * 100 + 1, turn * 100 + rng.randint(3, 4 if is_regular else 20))
        if not is_regular and rng.random() < 0.1:
            talks.append(ids[:-1])
        length = 512 * len(ids) - rng.randrange(512)
        requests.append({"timestamp": turn, "input_length": length, "hash_ids": ids})
    return requests


REQUESTS = conversations()
TEXT = "".join(json.dumps(each) + "\n" for each in REQUESTS)


def replay(machine, data, *options):
    path = machine.folder / "<requests> & more.jsonl"
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return machine.call("replay", "kv", path, "--block-tokens", "512", *options)


def report_of(result):
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def plain_lru(room):
    cache, hits = OrderedDict(), 0
    for request in REQUESTS:
        ids = request["hash_ids"][: request["input_length"] // 512][:room]
        hits += sum(each in cache for each in ids)
        for each in reversed(ids):
            cache[each] = cache.pop(each, None)
        while len(cache) > room:
            cache.popitem(last=False)
    return 512 * hits / sum(each["input_length"] for each in REQUESTS)


def test_lru_is_exactly_a_plain_simulation_and_the_default_beats_it(machine):
    sizes = [5, 300, 600, 100000]
    blocks = f"--blocks={','.join(map(str, sizes))}"
    lru, default = (
        [
            each["hit_rate"]
            for each in report_of(replay(machine, TEXT, blocks, "--json", *policy))["sizes"]
        ]
        for policy in (["--policy", "lru"], [])
    )
    assert lru == pytest.approx([plain_lru(size) for size in sizes], abs=1e-6)
    assert min(default[1] - lru[1], default[2] - lru[2]) > 0.03
    assert default[3] == lru[3]


def test_a_file_as_people_save_it_gives_the_same_result(machine):
    def rewritten(change):
        return "\n".join(json.dumps(change(each)) for each in REQUESTS)

    variants = [
        "\ufeff" + TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        "\n" + TEXT.replace("\n", " \t\n\n").rstrip(),
        TEXT.encode("utf-16"),
        f"```json\n# exported\n// by hand\n{TEXT.rstrip()},\n```",
        rewritten(lambda each: each | {"input_length": str(each["input_length"])}),
        rewritten(lambda each: dict(reversed(each.items())) | {"note": "é"}),
        rewritten(lambda each: each | {"input_length": float(each["input_length"])}),
        rewritten(lambda each: each | {"hash_ids": [f"h{n}" for n in each["hash_ids"]]}),
        rewritten(lambda each: each | {"hash_ids": [n << 32 for n in each["hash_ids"]]}),
        rewritten(lambda each: each | {"hash_ids": [2**64 - 1 - n for n in each["hash_ids"]]}),
    ]
    options = ("--blocks", "300", "--json")
    piped = report_of(machine.call("replay", "kv", "-", "--block-tokens=512", *options, input=TEXT))
    assert piped["ns_per_block"] > 0
    for variant in variants:
        assert report_of(replay(machine, variant, *options))["hit_rate"] == piped["hit_rate"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('{"input_length": 600, "hash_ids": [1, 2', "one JSON object a line"),
        ("[1]", "this is a list"),
        ('{"hash_ids": [1]}', "input_length"),
        ('{"input_length": -1, "hash_ids": []}', "input_length"),
        ('{"input_length": 1e30, "hash_ids": []}', "input_length"),
        ('{"input_length": 600}', "hash_ids"),
        ('{"input_length": 600, "hash_ids": [1, null]}', "whole numbers"),
        ('{"input_length": 6000, "hash_ids": [1]}', "do not fit"),
        ("\x1b[2J", "JSON"),
        pytest.param(" " * (5 << 20), "long", id="endless"),
    ],
)
def test_a_bad_line_is_named(machine, line, words):
    result = replay(machine, f"{json.dumps(REQUESTS[0])}\n\n{line}\n", "--blocks=9")
    assert (result.returncode, result.stdout) == (1, "")
    assert "line 3: " in result.stderr
    assert words in result.stderr
    assert "\x1b" not in result.stderr


@pytest.mark.parametrize(
    "options",
    [
        "",
        "--blocks=0",
        "--blocks=1,000",
        "--blocks=1,",
        "--blocks=99999999999",
        "--blocks=9 --policy=arc",
        "--blocks=9 --block-tokens=0",
    ],
)
def test_a_bad_option_is_refused(machine, options):
    result = replay(machine, TEXT, *options.split())
    assert (result.returncode, result.stdout) == (2, "")
    assert "--" in result.stderr


def test_the_curve_has_a_point_for_each_size(machine):
    picture = machine.folder / "curve.svg"
    result = replay(machine, TEXT, "--blocks=900,100,300", "--svg", picture)
    assert [line.split()[0] for line in result.stdout.splitlines()[-3:]] == ["900", "100", "300"]
    root = ElementTree.parse(picture).getroot()
    assert len(root.findall(".//{*}circle")) == 3
    assert "<requests> & more" in "".join(root.itertext())
