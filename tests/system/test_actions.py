"""Parking, waking and cancelling through the server and `top`."""

import signal

from harness import DAEMON, NOBODY, needs_root, until
from parking import await_state, entry, loaded
from viewers import Server, top

VERBS = ("park", "wake", "cancel")


def test_a_request_that_is_refused_leaves_the_job_alone(gpu):
    job = loaded(gpu)
    gpu.hold("1G", "--gpu", "host:8G")
    server, target = Server(gpu, "--gpu", 0), {"id": entry(gpu)["id"]}
    unshown = {"id": gpu.device("host:8G")["leases"][0]["id"]}
    bad_bodies = ({}, [], {"id": "job"}, {"id": -1}, {"id": 1.5}, target | {"all": True})
    for verb in VERBS:
        assert server.act(verb, target, "wrong").refusal == (401, "unauthorized")
        assert server.act(verb, target, Origin="null").refusal == (403, "foreign_origin")
        assert server.act(verb, target, Host="x.example").refusal == (403, "foreign_host")
        assert server.act(verb, "{").refusal == (400, "bad_json")
        for body in *bad_bodies, target | {"timeout_seconds": 61}:
            assert server.act(verb, body).refusal == (400, "bad_request")
        assert server.act(verb, unshown).refusal == (404, "unknown_job")
    assert (entry(gpu)["state"], job.poll()) == ("running", None)


def test_wakes_that_wait_hold_up_no_reader_and_outlive_the_server(gpu):
    loaded(gpu, "8G")
    server, target = Server(gpu), {"id": entry(gpu)["id"]}
    parked = server.act("park", target)
    assert (parked.code, "in host RAM" in parked.json["message"]) == (200, True)
    blocker = gpu.hold("10G")
    answers = [server.act("wake", target | {"timeout_seconds": 0}) for _ in range(17)]
    assert [(each.code, each.json["done"]) for each in answers[:16]] == [(202, False)] * 16
    assert answers[16].refusal == (429, "busy")
    until(lambda: server.device()["queue"])
    server.stop()
    blocker.finish()
    await_state(gpu, "running")


@needs_root
def test_the_server_acts_only_as_its_own_user(host):
    host.open_to_all_users()
    host.device()
    job = host.hold("1G", user=DAEMON)
    answer = Server(host, user=NOBODY).act("cancel", {"id": host.lease()["id"]})
    assert answer.refusal == (409, "refused")
    assert "belongs to daemon" in answer.text
    assert job.finish() == 0


def test_cancel_answers_when_the_job_has_ended(host):
    job = host.hold("1G")
    assert Server(host).act("cancel", {"id": host.lease()["id"]}).json["done"]
    assert (host.device()["leases"], job.wait()) == ([], -signal.SIGTERM)


def test_top_parks_and_wakes_the_chosen_job(gpu):
    loaded(gpu, "8G")
    terminal = top(gpu)
    terminal.press("p")
    terminal.showing(r"^A  job .* parked [\s\S]*^\d+ parked")
    blocker = gpu.hold("10G", "--name", "blocker")
    terminal.showing("blocker")
    terminal.press("Down", "p")
    terminal.showing("Only a job with no size, or one run with --parkable, can be parked")
    terminal.press("Up", "w")
    terminal.showing(r"^waiting: 8 GiB was asked")
    blocker.finish()
    terminal.showing(r"^A  job .* running [\s\S]*^\d+ woke")
