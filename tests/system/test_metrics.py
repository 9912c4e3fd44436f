"""GET /metrics, read by Prometheus's own tools."""

import re
import subprocess

from harness import GIB, MIB, ROOT, until
from viewers import ODD_NAME, ODD_NAME_SHOWN, Prometheus, Server, series, tool


def check_with_promtool(text):
    command = [tool("promtool"), "check", "metrics"]
    result = subprocess.run(command, input=text, capture_output=True, encoding="utf-8")
    assert (result.returncode, result.stdout + result.stderr) == (0, "")


def test_promtool_passes_them_empty_and_with_odd_names(machine):
    server = Server(machine)
    check_with_promtool(server.ask("/metrics").text)
    machine.env["VRAMLET_DEVICE"] = "host:512M"
    machine.start_cache(high="32M")
    # The last two are the same once they are cut to a label's length.
    for name in (ODD_NAME, "\\", "a\udcffb", "é" * 127, "é" * 126 + "x"):
        machine.hold("1M", "--name", name)
    until(lambda: sorted(series(server, "task_leases").values()) == [1, 1, 1, 1, 2])
    check_with_promtool(server.ask("/metrics").text)


def test_prometheus_scrapes_the_figures_of_real_jobs(host):
    host.start_cache(high="64M")
    host.hold("2G", "--name", ODD_NAME)
    host.enqueue("9G")
    prometheus = Prometheus(host, Server(host))

    def by(label, expression):
        return {labels.get(label): value for labels, value in prometheus.query(expression)}

    until(lambda: by("job", "up") == {"vramlet": 1})
    budgets = {"expert_cache": 64 * MIB, ODD_NAME_SHOWN: 2 * GIB}
    assert by("task", "vramlet_task_budget_bytes") == budgets
    assert by("task", "vramlet_task_cache_bytes") == {"expert_cache": 64 * MIB}
    assert by("state", "vramlet_gpu_claims>0") == {"running": 2, "waiting": 1}
    assert by("gpu", "vramlet_gpu_waiting_bytes") == {"host:20G": 9 * GIB}
    until(lambda: by("task", "rate(vramlet_task_cache_hits_total[1m])>0"))


def test_labels_are_bounded_however_many_names_come_and_go(host):
    server = Server(host)
    jobs = [host.hold("1M", "--name", f"job{number}") for number in range(103)]
    until(lambda: sum(series(server, "task_leases").values()) == 103)
    first = series(server, "task_budget_bytes")
    others = 'gpu="host:20G",user="(others)",task="(others)"'
    assert (len(first), first[others]) == (101, 3 * MIB)
    for job in jobs:
        job.finish()
    host.hold("5M", "--name", "newcomer"), host.hold("2M", "--name", "job7")
    until(lambda: sorted(series(server, "task_budget_bytes").values()) == [2 * MIB, 5 * MIB])
    assert set(series(server, "task_budget_bytes")) < set(first)


def test_the_manual_names_every_metric(host):
    served = re.findall(r"^# TYPE (\w+)", Server(host).ask("/metrics").text, re.M)
    assert set(served) == set(
        re.findall(r"`(vramlet_\w+)`", (ROOT / "docs/watching.md").read_text())
    )
