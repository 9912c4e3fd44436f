"""The Debian packages. As root they are installed on this machine, and purged again."""

import configparser
import contextlib
import os
import pwd
import re
import shutil
import sys
from pathlib import Path

import pytest
from installed import (
    CONSUMERS,
    VERSION,
    attempt,
    check_cmake_project,
    check_jobs,
    check_pkg_config_project,
    output_of,
)
from sharing import check_sharing

from harness import NOBODY, PROGRAMS, ROOT, unshared, until

PACKAGES = ("vramlet", "libvramlet0", "libvramlet-dev")
LIBRARIES = Path("/usr/lib", output_of("cc", "-dumpmachine").strip())
COMMAND = Path("/usr/bin/vramlet")
LEDGER = Path("/var/tmp/vramlet")
UNIT = Path("/lib/systemd/system/vramlet-serve.service")
SERVICE_USER = "_vramlet"


@pytest.fixture(scope="module")
def debs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deb")
    output_of(ROOT / "scripts/build-deb", folder)
    found = sorted(folder.iterdir())
    assert {tuple(path.name.split("_")[:2]) for path in found} == {(p, VERSION) for p in PACKAGES}
    return found


@contextlib.contextmanager
def installation(debs):
    if os.geteuid() != 0:
        pytest.skip("it takes root to install a package")
    if "vramlet" in output_of("dpkg", "--get-selections"):
        pytest.skip("vramlet is installed on this machine, and the test would remove it")
    had_user = attempt("id", SERVICE_USER).returncode == 0
    try:
        # A container's dpkg may be set to leave out man pages.
        output_of("dpkg", "--path-include=*", "--install", *debs)
        yield
    finally:
        output_of("dpkg", "--purge", *PACKAGES)
        if not had_user:
            attempt("userdel", SERVICE_USER)


def test_lintian_has_nothing_to_say(debs):
    assert output_of("lintian", "--allow-root", "--pedantic", "--display-info", *debs) == ""


def test_removing_them_stops_the_server(debs):
    (command,) = (path for path in debs if path.name.startswith("vramlet_"))
    script = output_of("dpkg-deb", "--info", command, "prerm")
    assert re.search(f"deb-systemd-invoke stop '?{UNIT.name}", script)


@pytest.mark.parametrize("has_lease", [False, True])
def test_purging_leaves_only_a_ledger_that_is_in_use(debs, host, has_lease):
    if LEDGER.exists():
        pytest.skip(f"this machine has a {LEDGER} of its own")
    del host.env["VRAMLET_DIR"]
    host.vramlet = COMMAND
    with installation(debs):
        listed = output_of("dpkg", "--listfiles", *PACKAGES).splitlines()
        files = [Path(name) for name in listed if "vramlet" in name]
        assert COMMAND in files
        job = host.hold("1G") if has_lease else None
    assert [path for path in files if os.path.lexists(path)] == []
    assert LEDGER.exists() == has_lease
    if job:
        assert job.finish() == 0
        LEDGER.rmdir()


class TestInstalled:
    @pytest.fixture(scope="class", autouse=True)
    @staticmethod
    def installed(debs):
        with installation(debs):
            yield

    def test_it_runs_jobs(self, gpu):
        check_jobs(gpu, COMMAND, LIBRARIES / "vramlet")

    def test_it_shares_a_card(self, gpu):
        check_sharing(gpu, COMMAND, LIBRARIES / "vramlet")

    def test_the_ledgers_folder_is_roots_and_serves_any_user(self, host):
        about = LEDGER.stat()
        assert (about.st_uid, about.st_mode & 0o7777) == (0, 0o1777)
        host.open_to_all_users()
        host.vramlet = COMMAND
        del host.env["VRAMLET_DIR"]
        done = host.run("1G", command=("ls", LEDGER), user=NOBODY, cwd="/")
        assert "lease." in done.stdout, done.stderr

    def test_ageing_var_tmp_spares_the_ledger(self, tmp_path):
        (tmp_path / "ageing.conf").write_text("d /var/tmp 1777 root root 0\n")
        files = [tmp_path / f"root/var/tmp/{folder}/file" for folder in ("vramlet", "other")]
        for path in files:
            path.parent.mkdir(parents=True)
            path.touch()
        rules = (tmp_path / "ageing.conf", "/usr/lib/tmpfiles.d/vramlet.conf")
        output_of("systemd-tmpfiles", f"--root={tmp_path}/root", "--clean", *rules)
        assert [path.exists() for path in files] == [True, False]

    @pytest.mark.parametrize("language", CONSUMERS)
    def test_cmake_finds_it_unaided(self, host, language):
        assert check_cmake_project(host, language) == LIBRARIES / "cmake/vramlet"

    @pytest.mark.parametrize("language", CONSUMERS)
    def test_pkg_config_finds_it_unaided(self, host, language):
        check_pkg_config_project(host, language)

    def test_man_and_the_shells_find_their_files(self):
        assert "--park-when-idle" in output_of("man", "vramlet", env=os.environ | {"LC_ALL": "C"})
        bash = ". /usr/share/bash-completion/bash_completion; __load_completion vramlet; complete"
        assert "-F _vramlet vramlet" in output_of("bash", "-c", bash)
        zsh = "autoload compinit; compinit -D -u; print $_comps[vramlet]"
        assert output_of("zsh", "-fc", zsh) == "_vramlet\n"
        assert "keep-free" in output_of("fish", "-c", "complete -C 'vramlet k'")

    def test_the_unit_is_sound_and_not_enabled(self):
        assert UNIT.name not in output_of("systemd-analyze", "verify", UNIT)
        assert attempt("systemctl", "is-enabled", UNIT.name).stdout == "disabled\n"

    def test_the_units_command_serves_as_its_user(self, gpu):
        """Started by hand, in a network of its own: a container has no systemd to do it."""
        unit = configparser.ConfigParser(interpolation=None)
        unit.read(UNIT)
        service, user = unit["Service"], pwd.getpwnam(unit["Service"]["User"])
        assert service["ReadWritePaths"] == str(LEDGER)
        assert service["Environment"] == f"XDG_RUNTIME_DIR=/run/{service['RuntimeDirectory']}"

        gpu.open_to_all_users()
        runtime = gpu.folder / "runtime"
        runtime.mkdir(0o700)
        os.chown(runtime, user.pw_uid, user.pw_gid)
        driver = shutil.copytree(PROGRAMS / "driver", gpu.folder / "driver")
        env = {"XDG_RUNTIME_DIR": str(runtime), "LD_LIBRARY_PATH": str(driver), "PATH": "/usr/bin"}
        become = (
            f"setpriv --reuid {user.pw_uid} --regid {user.pw_gid} --clear-groups --no-new-privs"
        )
        script = f"/sbin/ip link set lo up; exec {become} {service['ExecStart']}"
        server = gpu.start(*unshared("--net"), "sh", "-ec", script, env=env)
        until(lambda: "serving on" in server.said() or server.poll() is not None)
        assert "serving on http://127.0.0.1:8726/" in server.said()
        assert (runtime / "vramlet-8726.token").stat().st_uid == user.pw_uid

        fetch = (
            "from http.client import HTTPConnection; server = HTTPConnection('127.0.0.1', 8726);"
            "server.request('GET', '/metrics'); print(server.getresponse().read().decode())"
        )
        inside = ("nsenter", f"--net=/proc/{server.pid}/ns/net", sys.executable, "-c", fetch)
        assert "vramlet_gpu_total_bytes{" in output_of(*inside)
