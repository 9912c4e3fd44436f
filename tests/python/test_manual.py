"""--help, the man page and the completions, held to what the command accepts."""

import functools
import os
import pty
import re
import select
import shlex
import shutil
import subprocess

import pytest

from harness import BUILD, IS_SANITIZED, PATIENCE_SECONDS, ROOT, output_of

pytestmark = pytest.mark.skipif(IS_SANITIZED, reason="a sanitizer has nothing to find here")
PAGE = (ROOT / "packaging/vramlet.1.scd").read_text()
COMPLETIONS = ROOT / "packaging/completions"
BASH_COMPLETION = "/usr/share/bash-completion/bash_completion"
OPTION = r"--[a-z][a-z-]*"
SUBCOMMANDS = re.findall(r'\{"([a-z-]+)", command_', (ROOT / "cli/main.c").read_text())
TABLES = "".join(path.read_text() for path in (ROOT / "cli").rglob("*.c"))
ALL_OPTIONS = {f"--{name}" for name in re.findall(r'\{"([a-z-]+)", [a-z]+_argument,', TABLES)}


def answer_to(*words):
    return subprocess.run([BUILD / "vramlet", *words], capture_output=True, text=True).stderr


@functools.cache
def options_of(subcommand):
    """Whether each takes a value, as the parser says. No probe lets the subcommand start."""
    found = {}
    abbreviations = {"--all"} if subcommand == "serve" else set()  # of --allow-host
    for option in ALL_OPTIONS - {"--help"} - abbreviations:
        if "is not an option" in answer_to(subcommand, f"{option}=1", "--help"):
            if not answer_to(subcommand, option, "--help"):
                found[option] = False
        elif "needs a value" in answer_to(subcommand, option):
            found[option] = True
    return found


def bash_offers(line, env, cwd):
    setup = f". {BASH_COMPLETION}; . {COMPLETIONS}/vramlet.bash\n"
    # Readline calls this in place of listing, with the words split as a user's would be.
    setup += (
        '_show() { _vramlet "$@"; printf "<%s>" "${COMPREPLY[@]}"; echo "END""ED"; }; '
        "complete -F _show vramlet\n"
    )
    return typed(["bash", "--norc", "-i"], setup, line, env, cwd)


def zsh_offers(line, env, cwd):
    functions = cwd / "functions"
    functions.mkdir(exist_ok=True)
    shutil.copy(COMPLETIONS / "vramlet.zsh", functions / "_vramlet")
    setup = (
        f"fpath=({functions} $fpath); autoload compinit; compinit -u -d {functions}/.dump\n"
        # Each match passes through compadd, except in calls that only filter a list.
        'compadd() { local -a m; if (( ! ${@[(I)-[ODA]]} )); then builtin compadd -O m "$@"; '
        'printf "<%s>" $m; fi; builtin compadd "$@" }\n'
        '_end() { print "END""ED" }; comppostfuncs=(_end)\n'
    )
    return typed(["zsh", "-fi"], setup, line, env, cwd)


def typed(shell, setup, line, env, cwd):
    """Types the line and a tab into the real shell."""
    (cwd / ".setup").write_text(setup)
    ours, theirs = pty.openpty()
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    quiet = env | {"TERM": "dumb", "HOME": str(cwd), "PS1": "$ "}
    with subprocess.Popen(["setsid", "--ctty", *shell], env=quiet, cwd=cwd, **streams) as process:
        try:
            os.write(ours, b'. ./.setup; PS1="REA""DY "\n')
            read_until(ours, "READY")
            os.write(ours, line.encode() + b"\t")
            return set(re.findall(r"<([^<>]+)>", read_until(ours, "ENDED")))
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


def read_until(terminal, mark):
    text = ""
    while mark not in text:
        assert select.select([terminal], [], [], PATIENCE_SECONDS)[0], text
        text += os.read(terminal, 65536).decode(errors="replace")
    return text


def fish_offers(line, env, cwd):
    script = f"source {COMPLETIONS}/vramlet.fish; complete -C {shlex.quote(line)}"
    lines = output_of("fish", "--no-config", "-c", script, env=env | {"HOME": str(cwd)}, cwd=cwd)
    return {each.split("\t")[0] for each in lines.splitlines()}


@pytest.fixture(params=[bash_offers, zsh_offers, fish_offers], ids=["bash", "zsh", "fish"])
def offers(request, host):
    """What a shell offers at the end of a line, in a folder that has one trace."""
    shell = request.param.__name__.partition("_")[0]
    if not (os.path.exists(BASH_COMPLETION) if shell == "bash" else shutil.which(shell)):
        pytest.skip(f"{shell} or its completion is not installed")
    (host.folder / "some.trace").touch()
    env = host.env | {"PATH": f"{BUILD}:{host.env['PATH']}"}
    return lambda line: request.param(line, env, host.folder)


def test_the_probes_find_every_subcommand_and_option():
    listed = re.findall(r"^  ([a-z-]+)  ", output_of(BUILD / "vramlet", "--help"), re.MULTILINE)
    assert sorted(listed) == sorted(SUBCOMMANDS)
    assert {"--help"}.union(*map(options_of, SUBCOMMANDS)) == ALL_OPTIONS


@pytest.mark.parametrize("name", SUBCOMMANDS)
def test_help_has_each_option(name):
    expected = options_of(name).keys() - (options_of("run").keys() if name == "submit" else set())
    assert expected <= set(re.findall(OPTION, output_of(BUILD / "vramlet", name, "--help")))


def test_the_man_page_has_each_subcommand_with_its_options():
    sections = re.findall(r"^## ([a-z-]+)(.*?)(?=^#)", PAGE, re.MULTILINE | re.DOTALL)
    entry = rf"^\*({OPTION})\*( .*)?\n\t"
    listed = {
        name: {option: bool(value) for option, value in re.findall(entry, text, re.MULTILINE)}
        for name, text in sections
    }
    listed["submit"] |= listed["run"]
    assert listed == {name: options_of(name) for name in SUBCOMMANDS}


def test_the_man_page_has_each_setting():
    keys = set(
        re.findall(r'strcasecmp\(key, "(\w+)"', (ROOT / "src/ledger/store/settings.c").read_text())
    )
    assert keys - set(re.findall(r"\*(\w+)\*", PAGE)) == {"version"}


def test_a_shell_offers_the_subcommands(offers):
    assert offers("vramlet ") - {"--help", "--version"} == set(SUBCOMMANDS)
    assert offers("vramlet --") == {"--help", "--version"}


def test_a_shell_offers_each_subcommands_options(offers):
    offered = {name: offers(f"vramlet {name} --") for name in SUBCOMMANDS}
    assert offered == {name: {*options_of(name), "--help"} for name in SUBCOMMANDS}


def test_a_shell_knows_which_of_runs_options_take_a_value(offers):
    for option, takes_value in options_of("run").items():
        assert ("printenv" in offers(f"vramlet run {option} printen")) != takes_value, option


@pytest.mark.parametrize(
    ("line", "word"),
    [
        ("vramlet run --vram a", "all"),
        ("vramlet run --vram 2G printen", "printenv"),
        ("vramlet run --gpu host:8G --vram=2G -- printen", "printenv"),
        ("vramlet run --vram 2G -- cat so", "some.trace"),
        ("vramlet submit --after 1 printen", "printenv"),
        ("vramlet submit --file so", "some.trace"),
        ("vramlet keep-free d", "default"),
        ("vramlet replay h", "heap"),
        ("vramlet replay heap so", "some.trace"),
        ("vramlet replay kv x --policy ", "lru"),
    ],
)
def test_a_shell_completes_arguments(offers, line, word):
    assert word in offers(line)


def test_a_shell_leaves_the_jobs_options_to_the_job(offers):
    assert "--parkable" not in offers("vramlet run --vram 2G cat --")


def test_a_shell_offers_the_ids_of_jobs(offers, host):
    host.hold("1G")
    assert offers("vramlet cancel ") == {str(host.lease()["id"])}
