"""A Slurm cluster of one node, from the packages that `scripts/setup slurm` unpacks."""

import os
import stat
import subprocess

from harness import PATIENCE_SECONDS, ROOT, until

UNPACKED = ROOT / "build-slurm/usr"
PROLOG = ROOT / "packaging/slurm/slurm-task-prolog"
CARD_COUNT = 2
SHARDS_PER_CARD = 13  # whole GiB in the capacity of a card of 16 GiB

# By default the daemons listen on every address, and put jobs in the machine's cgroups.
SETTINGS = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={folder}/munge
SlurmUser=root
PluginDir={plugins}
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
GresTypes=gpu,shard
TaskProlog={folder}/task-prolog
NodeName=node1 NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=16 Gres=gpu:{cards},shard:{shards}
PartitionName=all Nodes=ALL Default=YES State=UP
"""
RESOURCES = """
AutoDetect=off
Name=gpu File={folder}/card[0-{last}]
Name=shard Count={shards}
"""


class SlurmNode:
    def __init__(self, machine, preload):
        self.machine = machine
        self.preload = preload
        folder = machine.folder
        folder.chmod(0o755)  # munge insists that clients can reach its socket
        (plugins,) = UNPACKED.glob("lib/*/slurm-wlm")
        machine.add_cards(*[16384] * CARD_COUNT)
        machine.env = {k: v for k, v in machine.env.items() if not k.startswith("SLURM")}
        machine.env["SLURM_CONF"] = str(folder / "slurm.conf")
        machine.env["PATH"] = f"{UNPACKED}/bin:{UNPACKED}/sbin:{machine.env['PATH']}"
        machine.env["LD_LIBRARY_PATH"] += f":{plugins}"

        figures = {"cards": CARD_COUNT, "shards": CARD_COUNT * SHARDS_PER_CARD, "folder": folder}
        (folder / "slurm.conf").write_text(SETTINGS.format(plugins=plugins, **figures))
        (folder / "gres.conf").write_text(RESOURCES.format(last=CARD_COUNT - 1, **figures))
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # v2 would call systemd
        for index in range(CARD_COUNT):  # Slurm only looks at them
            os.mknod(folder / f"card{index}", stat.S_IFCHR | 0o600, os.stat(os.devnull).st_rdev)
        for name in ("slurmctld", "slurmd", "slurmstepd"):  # they behave by their names
            (folder / name).symlink_to(UNPACKED / f"sbin/{name}-wlm")
        (folder / "spool").mkdir()
        self.set_prolog()

    def set_prolog(self, *options):
        prolog = self.machine.folder / "task-prolog"
        words = " ".join(f"'{word}'" for word in (PROLOG, "--preload", self.preload, *options))
        prolog.write_text(f"#!/bin/sh\nexec {words}\n")
        prolog.chmod(0o755)

    def start(self):
        folder = self.machine.folder
        self.call("mungekey", "--create", f"--keyfile={folder}/key")
        files = [f"--{kind}-file={folder}/{kind}" for kind in ("key", "pid", "seed")]
        daemons = [self.machine.start("munged", "--foreground", f"--socket={folder}/munge", *files)]

        def wait_for(condition):
            until(lambda: any(each.poll() is not None for each in daemons) or condition())
            for daemon in daemons:
                assert daemon.poll() is None, daemon.said()

        wait_for((folder / "munge").exists)
        daemons.append(self.machine.start(folder / "slurmctld", "-D"))
        daemons.append(self.machine.start(folder / "slurmd", "-D", "-d", folder / "slurmstepd"))
        wait_for(lambda: self.call("sinfo", "--noheader", "--format=%T") == "idle")

    def call(self, *command):
        result = subprocess.run(
            list(map(str, command)),
            env=self.machine.env,
            cwd=self.machine.folder,
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout.strip()

    def clear(self):
        self.call("scancel", "--partition=all")
        until(lambda: self.call("squeue", "--noheader") == "")
        self.set_prolog()
