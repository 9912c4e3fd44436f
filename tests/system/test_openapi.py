"""The OpenAPI description, against what the server really takes and gives."""

import re
import signal

import pytest

from harness import ROOT, until
from no_size import start
from parking import entry
from viewers import TOKEN, Server

TYPES = {
    **{dict: {"object"}, list: {"array"}, str: {"string"}, bool: {"boolean"}},
    **{int: {"integer", "number"}, float: {"number"}, type(None): {"null"}},
}


class Description:
    """It wants every field described, and remembers which schemas it has met."""

    def __init__(self, server):
        self.document = server.ask("/openapi.json").json
        self.schemas = self.document["components"]["schemas"]
        self.met = set()

    def resolve(self, node):
        if "$ref" not in node:
            return node
        _, _, section, name = node["$ref"].split("/")
        self.met.add(name)
        return self.document["components"][section][name]

    def check(self, value, schema):
        schema = self.resolve(schema)
        allowed = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
        assert TYPES[type(value)] & set(allowed), (value, schema)
        assert value is None or value in schema.get("examples", [value])
        if "properties" in schema:
            assert set(schema["required"]) <= set(value) <= set(schema["properties"])
            for name, member in value.items():
                self.check(member, schema["properties"][name])
        for item in value if "items" in schema else ():
            self.check(item, schema["items"])

    def check_answer(self, path, method, answer):
        response = self.resolve(self.document["paths"][path][method]["responses"][str(answer.code)])
        for kind, content in response.get("content", {}).items():
            assert answer.headers["Content-Type"].partition(";")[0] == kind
            self.check(answer.json if "json" in kind else answer.text, content["schema"])
        return str(answer.code)


@pytest.fixture
def served(gpu):
    gpu.env["FAKE_GPU_FAULTS"] = str(gpu.folder / "faults")
    server = Server(gpu)
    return server, Description(server)


def test_it_has_the_servers_routes_and_no_others(served, gpu):
    server, description = served
    paths = description.document["paths"]
    routed = re.findall(r'^    \{"(/[^"]*)",', (ROOT / "cli/serve/routes.c").read_text(), re.M)
    assert sorted(paths) == sorted(routed)
    for path, operations in paths.items():
        for method in ("get", "post", "put", "patch", "delete"):
            code = server.ask(path, method.upper()).code
            operation = operations.get(method)
            assert code == (405 if not operation else 401 if "security" in operation else 200)
    assert description.document["info"]["version"] == gpu.call("--version").stdout.split()[1]


def test_every_answer_is_as_described_and_every_schema_is_met(served, gpu):
    server, description = served
    paths = description.document["paths"]
    cache = gpu.start_cache(high="64M")
    gpu.hold("1G", "--name", "plain"), gpu.client(), start(gpu, "job"), gpu.enqueue("13G")
    until(lambda: "expert_cache" in server.ask("/v1/history").text)
    until(lambda: server.device()["queue"] and server.device()["leases"][0]["cache_hit_rate"])
    until(lambda: server.jobs().json["listed"])
    for path in (path for path in paths if "get" in paths[path]):
        answer = server.ask(path, Authorization=f"Bearer {TOKEN}")
        assert description.check_answer(path, "get", answer) == "200"
        assert description.check_answer(path, "get", server.ask(path, Host="x.example")) == "403"
    assert description.check_answer("/v1/history", "get", server.ask("/v1/history?last=0")) == "400"

    request = paths["/v1/vram"]["post"]["requestBody"]["content"]["application/json"]
    whole = {"reserve_mib": 15000, "gpu": 0, "for_seconds": 60, "timeout_seconds": 0}
    assert set(whole) == set(description.schemas["Change"]["properties"])
    for body in (request["example"], whole, dict.fromkeys(whole)):
        description.check(body, request["schema"])
    answers = [server.change(request["example"]), server.change(dict.fromkeys(whole))]
    until(lambda: server.device()["leases"][0]["held_bytes"] > 64 << 20)
    cache.send_signal(signal.SIGSTOP)
    answers += [server.change(body) for body in (whole, {}, " " * 4097, {"reserve_mib": 1 << 20})]
    answers += [server.change(whole | {"gpu": 7}), server.change({}, "x")]
    answers += [server.change({}, Origin="null")]
    gpu.settle("nonsense\n")
    answers += [server.change(whole)]
    codes = {description.check_answer("/v1/vram", "post", each) for each in answers}
    assert codes == set(paths["/v1/vram"]["post"]["responses"]) - {"429"}
    gpu.settle("")
    job = {"id": entry(gpu)["id"], "timeout_seconds": None}
    description.check(job, {"$ref": "#/components/schemas/Target"})
    for verb, body, code in (
        *(("park", job, "200"), ("wake", job | {"timeout_seconds": 0}, "202")),
        *(("wake", {"id": 1}, "404"), ("park", {"id": entry(gpu, "plain")["id"]}, "409")),
        ("cancel", {}, "400"),
    ):
        assert description.check_answer(f"/v1/{verb}", "post", server.act(verb, body)) == code
    (gpu.folder / "faults").write_text("0")
    until(lambda: server.ask("/v1/status").json.get("faults"))
    assert description.check_answer("/v1/status", "get", server.ask("/v1/status")) == "200"
    assert set(description.schemas) <= description.met


def test_it_lists_every_state_and_every_error(served):
    server, description = served
    states = re.findall(r'state="(\w+)"', server.ask("/metrics").text)
    assert states == description.schemas["Entry"]["properties"]["state"]["examples"]
    source = "".join(path.read_text() for path in (ROOT / "cli/serve").glob("*.c"))
    error = description.schemas["Error"]["properties"]["error"]["properties"]
    assert set(re.findall(r'HTTP_\w+,\s+"([a-z_]+)"', source)) == set(error["code"]["examples"])
