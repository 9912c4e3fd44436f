"""The logic of scripts/gpu-check and gpu-bench, with mocks for every program that they start."""

import ast
import os
import re
import subprocess
import sys

import pytest

from harness import HANG_SECONDS, ROOT

MOCK = """#!/bin/sh
call="$(basename "$0") $*"
echo "$call" >>"$VRAMLET_BUILD/calls"
case $call in *"$FAILING"*) exit 1 ;; esac
"""
UNITS = (ROOT / "tests/unit").glob("*.c")
MOCKED = ["python3", "nvidia-smi", *(f"tests/unit/{path.stem}" for path in UNITS)]


@pytest.fixture
def run(tmp_path):
    """Gives the exit code, each part's outcome, and the calls that were made."""
    build = tmp_path / "build"
    (build / "tests/unit").mkdir(parents=True)
    for name in MOCKED:
        (build / name).write_text(MOCK)
        (build / name).chmod(0o755)
    (build / "calls").touch()

    def run_script(script, *parts, failing="no call has this", **more):
        env = {
            "PATH": f"{build}:{os.environ['PATH']}",
            "VRAMLET_BUILD": "build",
            "FAILING": failing,
        }
        result = subprocess.run(
            [ROOT / "scripts" / script, *parts],
            cwd=tmp_path,
            env=env | more,
            stdout=subprocess.PIPE,
            text=True,
            timeout=HANG_SECONDS,
        )
        outcomes = dict(re.findall(r"^(\w+) (passed|skipped|FAILED) in", result.stdout, re.M))
        return result.returncode, outcomes, (build / "calls").read_text().splitlines()

    return run_script


def reached_from(name, functions):
    return {name}.union(*(reached_from(each, functions) for each in functions.get(name, ())))


def parts_that_call(name):
    """Each benchmark's parts that reach a call of that function, as command lines."""
    for path in (ROOT / "bench").glob("*.py"):
        functions = {
            node.name: {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
            for node in ast.parse(path.read_text()).body
            if isinstance(node, ast.FunctionDef)
        }
        for parts in re.findall(r"^    run_parts\(([^)]*)\)", path.read_text(), re.M):
            for part in re.findall(r"\w+", parts):
                if name in reached_from(part, functions):
                    yield f"python3 bench/{path.name} {part}"


def test_the_check_runs_every_benchmark_that_requires_something_and_no_other(run):
    code, outcomes, calls = run("gpu-check")
    assert (code, set(outcomes.values())) == (0, {"passed"})
    benchmarks = sorted(call for call in calls if call.startswith("python3 bench/"))
    assert benchmarks == sorted(f"{call} --check" for call in parts_that_call("require"))
    assert "conformance " in calls


@pytest.mark.parametrize(
    ("failing", "part"),
    [
        ("kv_model", "units"),
        ("real_too", "cap"),
        ("tight_budget", "programs"),
        ("copies", "programs"),
        ("tests/gpu/test_swapping.py", "programs"),
        ("mixtral --check", "mixtral"),
        ("torch_switch", "torch_switch"),
    ],
)
def test_a_failure_fails_its_part_and_the_rest_still_run(run, failing, part):
    code, outcomes, _ = run("gpu-check", failing=failing)
    assert (code, outcomes.pop(part), set(outcomes.values())) == (1, "FAILED", {"passed"})
    assert "soak" in outcomes


def test_the_benchmarks_all_exist_and_are_judged(run):
    inputs = {"VRAMLET_BASELINE": "build", "VRAMLET_LLAMA_SERVER": "build/python3"}
    code, outcomes, calls = run("gpu-bench", VRAMLET_REQUESTS="trace", **inputs)
    assert (code, set(outcomes.values())) == (0, {"passed"})
    benchmarks = {call for call in calls if call.startswith("python3 bench/")}
    assert len(benchmarks) == len(outcomes)
    assert benchmarks <= {*parts_that_call("report"), *parts_that_call("require")}


def test_a_benchmark_runs_by_name_and_says_when_it_lacks_its_input(run):
    lacking = ["sequences", "start", "first_switch", "llama_switch"]
    code, outcomes, _ = run("gpu-bench", "swap", *lacking, failing="swap")
    assert (code, outcomes) == (1, {"swap": "FAILED", **dict.fromkeys(lacking, "skipped")})


@pytest.mark.parametrize(("script", "known"), [("gpu-check", "cap"), ("gpu-bench", "pairs")])
def test_nothing_runs_with_an_unknown_part_or_no_card(run, script, known):
    assert run(script, known, "unknown") == (2, {}, [])
    assert run(script, known, failing="nvidia-smi")[:2] == (1, {})


@pytest.mark.parametrize(
    ("function", "options", "code"),
    [("report", [], 1), ("report", ["--check"], 0), ("require", ["--check"], 1)],
)
def test_a_check_is_failed_by_a_requirement_and_not_by_a_timing(function, options, code):
    program = f"import common; common.run_parts(lambda _: common.{function}('1', '2', False))"
    command = [sys.executable, "-B", "-c", program, *options]
    result = subprocess.run(command, cwd=ROOT / "bench", capture_output=True, text=True)
    assert (result.returncode, "[MISSED: 2]" in result.stdout) == (code, bool(code))
