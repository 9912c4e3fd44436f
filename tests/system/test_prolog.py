"""What Slurm's task prolog prints. tests/cluster runs it under Slurm itself."""

import shutil
import subprocess

import pytest

from harness import ROOT

JOB = {"SLURM_JOB_ID": "7", "SLURM_CLUSTER_NAME": "c", "SLURM_SHARDS_ON_NODE": "4"}


@pytest.fixture
def prolog(tmp_path):
    """Runs an installed copy. `resources` is what the controller says that the job asked for."""
    installed = shutil.copy(ROOT / "packaging/slurm/slurm-task-prolog", tmp_path)
    (tmp_path / "libvramlet-preload.so").touch()
    (tmp_path / "libvramlet-park.so").touch()
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/link").symlink_to(installed)

    def run(*options, resources=None, **variables):
        squeue = tmp_path / "bin/squeue"
        squeue.write_text(f"#!/bin/sh\necho '{resources}'\n" if resources else "#!/bin/sh\nexit 1")
        squeue.chmod(0o755)
        env = JOB | {"PATH": str(tmp_path / "bin")} | variables
        result = subprocess.run([tmp_path / "bin/link", *options], env=env, capture_output=True)
        assert result.stderr == b"" or "LD_PRELOAD" in variables  # those libraries are made up
        return result.returncode, result.stdout.decode().splitlines()

    return run


@pytest.mark.parametrize(
    ("resources", "gib"),
    [
        (None, 4),
        ("gres:shard:10   N/A  N/A  N/A", 10),
        ("gres/nic:2,gres/shard:h100:10   N/A  N/A  N/A", 10),
        ("gres/shard=10   N/A  N/A  N/A", 10),
        ("N/A   gres/shard:40  N/A  N/A", 4),  # over all of the job's nodes
    ],
)
def test_the_budget_is_the_jobs_shards_on_the_node_or_else_the_steps(prolog, resources, gib):
    code, lines = prolog(resources=resources)
    assert code == 0
    assert {f"export VRAMLET_VRAM={gib * 1024}M", "export VRAMLET_GROUP=slurm.c.7"} <= set(lines)


def test_it_adds_the_preload_beside_it_once_and_last(prolog, tmp_path):
    _, lines = prolog(LD_PRELOAD="/old/libvramlet-preload.so /lib/*.so:b.so")
    assert f"export LD_PRELOAD=/lib/*.so:b.so:{tmp_path}/libvramlet-preload.so" in lines


def test_a_job_without_shards_keeps_its_own_variables(prolog):
    assert prolog(SLURM_SHARDS_ON_NODE="", VRAMLET_VRAM="2G", VRAMLET_GROUP="mine") == (0, [])


@pytest.mark.parametrize(
    ("options", "variables"),
    [
        (["--no-size"], {}),
        (["--no-size"], {"SLURM_SHARDS_ON_NODE": ""}),
        ([], {"SLURM_SHARDS_ON_NODE": "", "VRAMLET_VRAM": "auto", "VRAMLET_GROUP": "slurm.c.6"}),
    ],
)
def test_a_job_with_no_size_is_one_group_with_the_nodes_preload(
    prolog, tmp_path, options, variables
):
    code, lines = prolog(*options, **variables)
    exported = dict(each[7:].split("=", 1) for each in lines if each.startswith("export "))
    assert (code, exported["VRAMLET_VRAM"], exported["VRAMLET_GROUP"]) == (0, "auto", "slurm.c.7")
    assert exported["LD_PRELOAD"] == f"{tmp_path}/libvramlet-park.so"
    (tmp_path / "libvramlet-park.so").unlink()
    code, (line,) = prolog(*options, **variables)
    assert (code, line.startswith("print vramlet: this job runs without sharing")) == (0, True)


def test_shards_are_a_size_also_for_a_job_from_a_sharing_shell(prolog):
    assert "export VRAMLET_VRAM=4096M" in prolog(VRAMLET_VRAM="auto")[1]


def test_a_jobs_name_stays_on_its_line_and_within_the_limit(prolog):
    _, lines = prolog(SLURM_JOB_NAME="%s a\nunset B" + "x" * 300)
    (name,) = [line.partition("=")[2] for line in lines if "VRAMLET_NAME" in line]
    assert name.startswith("slurm 7 %s aunset Bxx") and len(name) <= 255


@pytest.mark.parametrize(
    ("options", "variables", "words"),
    [
        (["--shard-mib", "1G"], {}, '--shard-mib is "1G"'),
        (["--shard-mib"], {}, "--shard-mib needs a value"),
        (["--size", "1"], {}, "no option --size"),
        (["--preload", "here.so"], {}, "must be absolute"),
        (["--preload", "/"], {}, "cannot read /"),
        ([], {"SLURM_SHARDS_ON_NODE": "many"}, "not a number of shards"),
        ([], {"SLURM_JOB_ID": ""}, "SLURM_JOB_ID is not set"),
    ],
)
def test_a_fault_stops_the_task_and_sets_nothing(prolog, options, variables, words):
    code, (line,) = prolog(*options, **variables)
    assert code == 1
    assert line.startswith("print vramlet: ") and words in line
