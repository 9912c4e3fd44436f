"""The manual's examples run, its links lead somewhere, and its references are complete."""

import re
import shutil
import subprocess
import sys

import pytest

from harness import BUILD, IS_REAL, PATIENCE_SECONDS, ROOT, import_package, unshared

import_package()
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
OTHER_PAGES = [ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md"]
SYNOPSIS = re.compile(r"\[--|\[OPTIONS|\bID\b")
# These install or build, need a terminal, or need another system. Other checks run them.
NOT_RUN = re.compile(
    r"(sudo|make|pip|conda|cmake|torchrun) |.*vramlet top|.*-m (venv|vramlet\.torch)"
)
# The test driver's memory is RAM, and a server must not hold up the next line.
FOR_THE_TEST = {"--max 64G": "--max 1G", "vramlet serve  ": "vramlet serve & "}

WITH_A_MODEL = """
import torch, transformers, vramlet.torch
config = transformers.LlamaConfig(vocab_size=64, hidden_size=64, num_hidden_layers=1)
model = transformers.LlamaForCausalLM(config).to("cuda" if torch.cuda.is_available() else "cpu")
input_ids = torch.arange(3, 40, device=model.device)[None]
"""


def examples(language):
    return [
        pytest.param(code, id=f"{page.stem}-{index}")
        for page in PAGES
        if page.stem != "getting-started"  # it has a test of its own
        for index, code in enumerate(
            re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)
        )
    ]


@pytest.fixture
def card(machine):
    if not IS_REAL:
        machine.add_cards(81920)
    return machine


def succeed(machine, *command, env=None):
    process = machine.start(*command, cwd=machine.folder, env=env)
    assert process.wait(4 * PATIENCE_SECONDS) == 0, process.said()
    return process


@pytest.mark.parametrize("code", examples("c"))
def test_a_c_example_runs(card, code):
    (card.folder / "example.c").write_text(code)
    flags = ("-std=c11", "-Wall", "-Wextra", "-Werror", f"-I{ROOT}/include", f"-Wl,-rpath,{BUILD}")
    succeed(card, "cc", *flags, "example.c", f"-L{BUILD}", "-lvramlet", "-o", "example")
    assert b"iB" in succeed(card, "./example").stdout.read()


# test_recipes.py has JupyterHub's.
@pytest.mark.parametrize(
    "code", [each for each in examples("python") if "c.Spawner" not in each.values[0]]
)
def test_a_python_example_runs(machine, code):
    if "ray" in re.findall(r"import (\w+)", code):
        pytest.skip("it needs a cluster; tests/cluster runs it")
    if re.search(r"\bmodel\b|torch\.cuda", code):
        pytest.importorskip("transformers")
        code = WITH_A_MODEL + code
    if re.search(r"torch\.(cuda\.memory|to_device)", code) and not IS_REAL:
        pytest.skip("it needs a real card")
    device = {"VRAMLET_DEVICE": "0" if IS_REAL else "host:64G"}
    succeed(machine, sys.executable, "-c", code, env=device | {"PYTHONPATH": str(BUILD / "python")})


def runnable(code):
    lines = code.replace("\\\n", "").splitlines()
    if any(line.startswith("python -m vramlet.snapshot") for line in lines):
        return []
    return [
        each for each in lines if each and not SYNOPSIS.search(each) and not NOT_RUN.match(each)
    ]


@pytest.mark.parametrize("code", [each for each in examples("sh") if runnable(*each.values)])
def test_a_shell_example_runs(card, code):
    """In a network and a process tree of its own, which end with it."""
    if not all(map(shutil.which, ("ip", "curl", "openssl"))):
        pytest.skip("it needs ip, curl and openssl; see scripts/setup viewers")
    for name in ("include", "examples", "bench"):
        (card.folder / name).symlink_to(ROOT / name)
    (card.folder / "build").symlink_to(BUILD)
    for name in ("my-server", "ollama", "python"):
        (card.folder / name).symlink_to("/bin/true")
    script = "\n".join(runnable(code))
    for old, new in FOR_THE_TEST.items():
        script = script.replace(old, new)
    script = "ip link set lo up\n" + re.sub(r"( & *(#.*)?)$", r"\1\nsleep 2", script, flags=re.M)
    env = {"PATH": f"{card.folder}:{BUILD}:{card.env['PATH']}", "no_proxy": "*"}
    prefix = unshared("--net", "--pid", "--mount-proc")
    output = succeed(card, *prefix, "bash", "-eo", "pipefail", "-c", script, env=env).stdout.read()
    assert b'"error"' not in output


def test_the_manual_names_every_option_and_no_other(machine):
    manual = "".join(page.read_text() for page in PAGES)
    for command in re.findall(r"^  ([a-z-]+)  ", machine.call("--help").stdout, re.M):
        known = set(re.findall(r"--[a-z-]+", machine.call(command, "--help").stdout))
        if command == "submit":
            known |= set(re.findall(r"--[a-z-]+", machine.call("run", "--help").stdout))
        assert f"vramlet {command}" in manual
        assert {each for each in known if each not in manual} == set()
        for line in re.findall(rf"vramlet {command} ([^`#|\n]*)", manual):
            assert set(re.findall(r"--[a-z-]+", line.partition(" -- ")[0])) <= known, line


def anchors(page):
    headings = re.findall(r"^#+ (.*)", re.sub("```.*?```", "", page.read_text(), flags=re.S), re.M)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", [*PAGES, *OTHER_PAGES], ids=lambda page: page.stem)
def test_its_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), (path, anchor)
    assert page == PAGES[0] or f"({page.relative_to(ROOT)})" in PAGES[0].read_text()


def test_the_references_are_complete():
    headers = "".join(path.read_text() for path in (ROOT / "include/vramlet").glob("*.h"))
    functions = set(re.findall(r"^VRL_API [^(]*?(\w+)\(", headers, re.M))
    assert set(re.findall(r"`(vrl_\w+)`", (ROOT / "docs/library.md").read_text())) == functions
    made = subprocess.check_output([sys.executable, ROOT / "scripts/python-reference"], text=True)
    assert made == (ROOT / "docs/reference-python.md").read_text()
