"""`vramlet serve`: its API, its guards and its limits."""

import contextlib
import json
import re
import resource
import signal
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import CARDS, GIB, MIB, until
from viewers import ODD_NAME, TOKEN, Server

POST = f"POST /v1/vram HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n"


def kept_mib(machine, uuid=None):
    return machine.device(uuid)["keep_free_bytes"] // MIB


def rest_of(connection):
    """All that comes until the server closes it."""
    received = b""
    with connection, contextlib.suppress(ConnectionResetError):
        while more := connection.recv(1 << 16):
            received += more
    return received


def test_the_status_is_the_commands(gpu):
    gpu.client("2G", "--name", ODD_NAME)
    gpu.enqueue("13G")
    server = Server(gpu)

    def without_the_history():
        def keep_public(fields):
            return {name: each for name, each in fields if name not in ("command", "submitted")}

        return json.loads(gpu.call("status", "--json").stdout, object_pairs_hook=keep_public)

    until(lambda: server.ask("/v1/status").json == without_the_history())
    assert server.device()["leases"][0]["task"] == ODD_NAME
    head = server.ask("/v1/status", "HEAD")
    assert (head.code, head.text, int(head.headers["Content-Length"]) > 1000) == (200, "", True)
    assert server.ask("/healthz").json == {"status": "ok"}
    server.stop()


def test_a_change_shrinks_a_cache_and_null_lets_it_regrow(small):
    cache = small.start_cache()
    server = Server(small)
    assert server.device()["leases"][0]["cache_bytes"] == 256 * MIB
    answer = server.change({"reserve_mib": 400})
    assert (answer.code, answer.json["took_ms"] > 0) == (200, True)
    assert answer.json | {"took_ms": 0} == {
        **{"gpu": "host:512M", "reserve_mib": 400, "took_ms": 0, "unanswered": []},
        **{"keep_free_bytes": 400 * MIB, "free_bytes": 400 * MIB},
        **{"freed_bytes": 144 * MIB, "missing_bytes": 0},
        "keep_free_user": small.device()["leases"][0]["user"],
    }
    until(lambda: server.device()["leases"][0]["cache_bytes"] == 112 * MIB)
    assert server.change({"reserve_mib": 512}).json["missing_bytes"] == 16 * MIB
    assert server.change({"reserve_mib": None}).json["keep_free_bytes"] == 0
    until(lambda: server.device()["leases"][0]["cache_bytes"] == 256 * MIB)
    small.stop_cache(cache)


def test_a_change_outlives_the_server_binds_a_later_holder_and_can_end(small):
    server = Server(small)
    assert server.change({"reserve_mib": 400}).json["freed_bytes"] == 0
    server.stop()
    small.start_cache()
    assert small.lease()["held_bytes"] == 112 * MIB
    answer = Server(small).change({"reserve_mib": 300, "for_seconds": 2})
    assert answer.json["keep_free_bytes"] == 300 * MIB
    until(lambda: kept_mib(small) == 0)


def test_gpu_picks_the_card(machine):
    machine.add_cards(8192, 8192, 8192)
    server = Server(machine)
    for gpu, mib, card in ((1, 100, 1), ("2", 200, 2), (CARDS[0][:7], 300, 0)):
        assert server.change({"reserve_mib": mib, "gpu": gpu}).json["gpu"] == CARDS[card]
    assert [kept_mib(machine, card) for card in CARDS[:3]] == [300, 100, 200]
    for gpu in (3, "GPU-b", "GPU-a", "0,1", "host:8G", "../x"):
        assert server.change({"reserve_mib": 1, "gpu": gpu}).refusal == (404, "unknown_gpu")
    only_one = Server(machine, "--gpu", "2")
    assert only_one.change({"reserve_mib": 1, "gpu": 0}).refusal == (404, "unknown_gpu")
    assert only_one.change({"reserve_mib": None}).json["gpu"] == CARDS[2]
    assert [kept_mib(machine, card) for card in CARDS[:3]] == [300, 100, 0]


def test_a_slow_holder_blocks_no_other_request(small):
    cache = small.start_cache()
    cache.send_signal(signal.SIGSTOP)
    server = Server(small)
    late = server.change({"reserve_mib": 300, "timeout_seconds": 0.1})
    assert (late.code, late.json["freed_bytes"], late.json["missing_bytes"]) == (202, 0, 44 * MIB)
    assert [each["task"] for each in late.json["unanswered"]] == ["expert_cache"]

    with ThreadPoolExecutor(17) as pool:
        body = {"reserve_mib": 400, "timeout_seconds": 60}
        changes = [pool.submit(server.change, body) for _ in range(17)]
        (refused,) = until(lambda: [each for each in changes if each.done()])
        assert refused.result().refusal == (429, "busy")
        assert server.device()["keep_free_bytes"] == 400 * MIB
        assert server.ask("/metrics").code == 200
        assert sum(each.done() for each in changes) == 1
        cache.send_signal(signal.SIGCONT)
        freed = [each.result().json["freed_bytes"] for each in changes if each is not refused]
    assert freed == [144 * MIB] * 16


def test_a_waiting_change_survives_its_client_and_is_answered_at_the_servers_end(small):
    small.start_cache().send_signal(signal.SIGSTOP)
    server = Server(small)
    for seconds, mib in ((0.2, 300), (60, 350)):
        body = json.dumps({"reserve_mib": mib, "timeout_seconds": seconds})
        with server.connect() as gone:
            gone.sendall(f"{POST}Content-Length: {len(body)}\r\n\r\n{body}".encode())
            until(lambda mib=mib: kept_mib(small) == mib)
    assert server.change({"reserve_mib": 360, "timeout_seconds": 0.4}).code == 202
    with ThreadPoolExecutor() as pool:
        change = pool.submit(server.change, {"reserve_mib": 400, "timeout_seconds": 60})
        until(lambda: kept_mib(small) == 400)
        server.stop()
        assert change.result().code == 202


BAD_CHANGES = [
    ("", 400, "not JSON"),
    ('{"reserve_mib": 1', 400, "not JSON"),
    ('{"reserve_mib": 1} x', 400, "not JSON"),
    ('{"reserve_mib": 1, "reserve_mib": 2}', 400, "duplicate"),
    ('{"reserve_mib": NaN}', 400, "not JSON"),
    ('{"reserve_mib": 1e999}', 400, "overflow"),
    (b'{"gpu": "\xff"}', 400, "not JSON"),
    ('{"reserve_mib": 1, "gpu": "0\\u0000"}', 400, "not JSON"),
    ("[" * 4000, 400, "not JSON"),
    ("reserve_mib=1", 400, "not JSON"),
    ([1], 400, "must be an object, not an array"),
    ({}, 400, "reserve_mib is missing"),
    ({"reserve_mib": "8"}, 400, "must be a number, not a string"),
    ({"reserve_mib": True}, 400, "must be a number, not true"),
    ({"reserve_mib": -1}, 400, "negative"),
    ({"reserve_mib": 1.5}, 400, "whole number"),
    ({"reserve_mib": 1 << 64}, 400, "must be from 0 to"),
    ({"reserve_mib": 513}, 422, "a device that has 512 MiB"),
    ({"reserve_mib": 1, "reserve_gib": 1}, 400, '"reserve_gib" is none of'),
    ({"reserve_mib": 1, "gpu": []}, 400, "gpu must be a string or an index"),
    ({"reserve_mib": 1, "gpu": ""}, 400, "gpu must be 1 to 63 bytes"),
    ({"reserve_mib": None, "gpu": 0}, 404, "no GPU was found"),
    ({"reserve_mib": 1, "gpu": "host:1G"}, 404, "not a device of this server"),
    ({"reserve_mib": 1, "for_seconds": 0}, 400, "for_seconds must be from 1"),
    ({"reserve_mib": 1, "timeout_seconds": 61}, 400, "timeout_seconds must be from 0 to 60"),
]


def test_a_bad_change_is_named_and_changes_nothing(small):
    server = Server(small)
    assert server.change({"reserve_mib": 300}).code == 200
    settings = list(small.ledger.iterdir())
    for body, code, words in BAD_CHANGES:
        answer = server.change(body)
        assert (answer.code, words in answer.json["error"]["message"]) == (code, True), answer.text
        assert list(small.ledger.iterdir()) == settings, body
    server.stop()


def test_a_change_needs_the_whole_token(small):
    server = Server(small)
    for token in ("", "wrong", TOKEN[:-1], TOKEN + "s", TOKEN.upper(), TOKEN + "s" * 999):
        assert server.change({"reserve_mib": 1}, token).refusal == (401, "unauthorized")
    answer = server.ask(f"/v1/vram?token={TOKEN}", "POST", '{"reserve_mib": 1}')
    assert (answer.code, answer.headers["WWW-Authenticate"]) == (401, 'Bearer realm="vramlet"')
    assert (kept_mib(small), TOKEN in answer.text + server.process.said()) == (0, False)


@pytest.mark.parametrize("variable", ["XDG_RUNTIME_DIR", "TMPDIR"])
def test_a_made_token_is_in_a_file_for_its_owner_alone(small, variable):
    server = Server(small, env={"XDG_RUNTIME_DIR": "", variable: str(small.folder)})
    file = Path(re.search("token for changes is in (.*)", server.process.said())[1])
    token = file.read_text().strip()
    assert (file.parent, stat.S_IMODE(file.stat().st_mode), len(token)) == (small.folder, 0o600, 32)
    assert (file.name == f"vramlet-{server.port}.token") == (variable == "XDG_RUNTIME_DIR")
    assert token not in server.ask("/").text + server.process.said()
    assert str(file) in server.change({"reserve_mib": 1}).json["error"]["message"]
    assert server.change({"reserve_mib": 1}, token).code == 200
    server.stop()
    assert not file.exists()


def test_a_foreign_host_or_origin_is_refused(small):
    server = Server(small, "--allow-host", "gpu.example")
    ours = f"127.0.0.1:{server.port}"
    for host in (ours, "localhost:9", "LOCALHOST", "[::1]:9", "gpu.example:443"):
        assert server.ask("/healthz", Host=host, Origin=f"http://{host}").code == 200
    malformed = ("[", "", "::ffff:127.0.0.1:9")
    foreign = ("other.example", "localhost.example", "127.0.0.1.example", "192.0.2.1")
    for host in foreign + malformed:
        for path in ("/", "/v1/status", "/metrics"):
            assert server.ask(path, Host=host).refusal == (403, "foreign_host")
        assert server.change({"reserve_mib": 1}, Host=host).refusal == (403, "foreign_host")
    for origin in ("null", "http://other.example", "http://127.0.0.1:9", f"http://{ours}.example"):
        assert server.change({"reserve_mib": 1}, Origin=origin).refusal == (403, "foreign_origin")
    assert kept_mib(small) == 0


def test_other_paths_methods_and_queries_are_named(small):
    server = Server(small)
    assert server.ask("/v2/status").refusal == (404, "not_found")
    assert server.ask("/v1/vram").refusal == (405, "bad_method")
    assert server.ask("/v1/status", "DELETE").headers["Allow"] == "GET, HEAD"
    for query in ("last=0", "last=601", "last=x", "last", "last=1%00x"):
        assert server.ask(f"/v1/history?{query}").refusal == (400, "bad_request")


def test_the_history_names_the_eight_largest_holders(host):
    for size in range(1, 11):
        host.hold(f"{size}M", "--name", f"job{size}")
    server = Server(host)
    until(lambda: len(server.ask("/v1/history").json["samples"]) >= 2)
    (sample,) = server.ask("/v1/history?last=1").json["samples"]
    (device,) = sample["devices"]
    assert [each["task"] for each in device["holders"]] == [f"job{size}" for size in range(3, 11)]
    assert device["others"]["reserved_bytes"] == 3 * MIB
    assert abs(sample["time_ms"] / 1000 - time.time()) < 60


def test_a_body_or_headers_past_the_limit_are_refused_unread(small):
    server = Server(small)
    assert server.change('{"reserve_mib": 7}'.ljust(4096)).code == 200
    for rest, code in (
        ("Content-Length: 4097\r\n\r\n", b"413"),
        (f"Content-Length: {GIB}\r\n\r\n", b"413"),
        ("Transfer-Encoding: chunked\r\n\r\n1001\r\n", b"413"),
        ("Padding: " + "x" * 17000, b"400"),
    ):
        connection = server.connect()
        connection.sendall((POST + rest).encode())
        assert rest_of(connection).split()[1] == code
    assert kept_mib(small) == 7


def test_an_idle_or_dribbling_connection_is_closed_but_a_busy_one_is_not(small):
    server = Server(small, "--idle-timeout", "2s")
    idle, dribbling, busy = server.connect(), server.connect(), server.connect()
    dribbling.sendall(b"GET / HTTP/1.1\r\nPadding: ")

    def is_cut():
        busy.sendall(b"HEAD /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert busy.recv(999).startswith(b"HTTP/1.1 200")
        try:
            dribbling.sendall(b"x")
        except ConnectionError:
            return True

    until(is_cut)
    assert is_cut()
    assert (rest_of(idle), rest_of(dribbling), rest_of(busy)) == (b"", b"", b"")


def test_too_many_connections_close_the_longest_idle(small):
    server = Server(small, "--idle-timeout", "1h")
    connections = [server.connect() for _ in range(256)]
    until(lambda: len(list(Path(f"/proc/{server.process.pid}/fd").iterdir())) > 256)
    assert server.ask("/healthz").code == 200
    assert rest_of(connections[0]) == b""
    connections[-1].sendall(b"GET /healthz HTTP/1.0\r\nHost: localhost\r\n\r\n")
    assert b'"ok"' in rest_of(connections[-1])
    server.stop()
    for each in connections:
        each.close()


def test_it_recovers_from_running_out_of_descriptors(small):
    server = Server(small)
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (32, 32))
    connections = [server.connect() for _ in range(40)]
    until(lambda: len(list(Path(f"/proc/{server.process.pid}/fd").iterdir())) == 32)
    for each in connections:
        each.close()
    until(lambda: server.ask("/healthz").code == 200)
    assert len(server.process.said().splitlines()) == 2


def test_a_ledger_that_cannot_be_read_is_a_503_until_it_can(small):
    server = Server(small)
    small.settle("reserve_factor = most\n")
    until(lambda: server.ask("/healthz").code == 503)
    for answer in (server.ask("/v1/status"), server.change({"reserve_mib": 1})):
        assert answer.refusal == (503, "unavailable")
        assert "line 1" in answer.json["error"]["message"]
    small.settle("")
    assert server.device()["keep_free_bytes"] == 0


def test_killing_the_server_disturbs_no_job(small):
    cache, job = small.start_cache(), small.hold("200M")
    waiter = small.enqueue("100M")
    server = Server(small)
    assert server.change({"reserve_mib": 280}).code == 200
    before = [each["id"] for each in server.device()["leases"]]
    server.process.kill()
    server.process.wait()
    assert [each["id"] for each in small.device()["leases"]] == before
    assert job.finish() == 0
    waiter.line()
    assert Server(small, port=server.port).device()["keep_free_bytes"] == 280 * MIB
    assert waiter.finish() == 0
    small.stop_cache(cache)


@pytest.mark.parametrize(
    ("arguments", "env", "code", "words"),
    [
        (("--listen", "gpu.example:80"), {}, 2, "not an address and a port"),
        (("--listen", "127.0.0.1"), {}, 2, "not an address and a port"),
        (("--listen", "127.0.0.1:65536"), {}, 2, "not an address and a port"),
        (("--allow-host", "*"), {}, 2, "not a host's name"),
        (("--idle-timeout", "0"), {}, 2, "from 1s to 1h"),
        (("now",), {}, 2, "takes no argument"),
        (("--gpu", "card"), {}, 1, "not a device"),
        ((), {"VRAMLET_TOKEN": "two words"}, 1, "no blank"),
        (
            (),
            {"XDG_RUNTIME_DIR": "", "TMPDIR": "/proc/none"},
            1,
            "cannot make a file for the token",
        ),
    ],
)
def test_a_bad_start_is_named(small, arguments, env, code, words):
    result = small.call("serve", "--listen", "0", *arguments, env=env)
    assert (result.returncode, words in result.stderr) == (code, True), result.stderr


def test_a_port_alone_is_on_loopback_and_a_taken_one_is_named(small):
    port = Server(small).port
    result = small.call("serve", "--listen", port)
    assert result.returncode == 1
    assert f"cannot listen on 127.0.0.1:{port}: Address already in use" in result.stderr
