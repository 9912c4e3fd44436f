"""Where the swap file goes, as `vramlet doctor` reports it, and a disk that is really full."""

import shutil
import subprocess

import pytest

from harness import MIB, NOBODY, PROGRAMS, needs_root, output_of
from test_host import examine, with_mounts

IN_RAM = "mount -t tmpfs none /var/tmp"


def verdict(machine, **more):
    check = examine(machine, **more)["swap_disk"]
    return f"{check['state']}: {check['finding']}"


@pytest.fixture
def mount_disk(host):
    """A command that mounts an ext4 disk of 96 MiB on the folder that follows it."""
    image = host.folder / "image"
    if not shutil.which("mkfs.ext4"):
        pytest.skip("it needs mkfs.ext4")
    output_of("mkfs.ext4", "-q", "-b", "4096", "-m", "0", image, "96M")
    (host.folder / "disk").mkdir()
    command = f"mount -o loop {image}"
    if subprocess.run([*with_mounts(f"{command} {host.folder}/disk"), "true"]).returncode != 0:
        pytest.skip("no loop device can be mounted here")
    return command


def test_unit_on_a_small_disk(host, mount_disk):
    disk = host.folder / "disk"
    command = [*with_mounts(f"{mount_disk} {disk}"), PROGRAMS / "unit/swap_file", disk]
    assert "PASSED  ] 3" in output_of(*command, env=host.env)


def test_doctor_shows_the_limit_and_times_the_disk_only_within_it(host):
    host.settle("swap_limit = 300M")
    report = examine(host, "--measure")
    assert report["swap_disk"]["finding"].startswith("jobs may swap 300 MiB to /")
    rates = report["measurements"]["disk_bytes_per_second"]
    assert min(rates["write"], rates["read"]) > MIB // 8
    assert "The swap disk writes" in host.call("doctor", "--measure").stdout
    for limit, words in [("0", "ok: swap_limit is 0"), ("1M", "warn: jobs may swap 1 MiB")]:
        host.settle(f"swap_limit = {limit}")
        assert verdict(host).startswith(words)
    assert examine(host, "--measure")["measurements"]["disk_bytes_per_second"] is None


@needs_root
def test_the_default_folder_is_the_first_on_a_disk(host, mount_disk):
    home = host.folder / "disk"

    def with_home(script):
        return verdict(host, prefix=with_mounts(script), env={"HOME": str(home)})

    assert with_home(f"{mount_disk} /var/tmp").endswith(" to /var/tmp")
    bound = f"{IN_RAM}; mkdir /var/tmp/vramlet; {mount_disk} /var/tmp/vramlet"
    assert with_home(bound).endswith(" to /var/tmp/vramlet")
    linked = f"{IN_RAM}; ln -s {home} /var/tmp/vramlet; {mount_disk} {home}"
    assert with_home(linked).endswith(f" to {home}")

    found = with_home(f"{IN_RAM}; mount -t ramfs none {home}")
    assert found.startswith("warn: cannot swap to disk: /var/tmp is in RAM;")
    assert f"{home} is in RAM; set swap_dir" in found
    assert f"{home} is not on a local disk" in with_home(f"{IN_RAM}; mount -B /proc/sys {home}")
    layers = "lowerdir=/var/tmp/a,upperdir=/var/tmp/b,workdir=/var/tmp/c"
    overlay = f"{IN_RAM}; cd /var/tmp; mkdir a b c; mount -t overlay -o {layers} none {home}"
    assert with_home(overlay).startswith("warn")


@needs_root
def test_a_named_folder_is_used_or_its_fault_is_named(host, mount_disk):
    host.open_to_all_users()
    (folder := host.folder / "disk #2; ä").mkdir()
    host.settle(f'swap_dir = "{folder}"  # the fast one')

    def after(script):
        as_nobody = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
        return verdict(host, prefix=[*with_mounts(script.format(f"'{folder}'")), *as_nobody])

    assert after(mount_disk + " {0}").endswith(f"a file in {folder}: Permission denied")
    assert after(mount_disk + " {0}; chmod 1777 {0}").endswith(f" MiB to {folder}")
    assert after(mount_disk + " {0} -r").endswith("Read-only file system")
    assert after("mount -t tmpfs none {0}") == f"fail: cannot swap to disk: {folder} is in RAM"
