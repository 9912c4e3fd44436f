"""A user who is not root, with an empty home. Tests that run as root play it as nobody."""

import os
import shutil
import tempfile
from pathlib import Path

from installed import JOBS, attempt, copy_source, output_of

from harness import NOBODY

IS_ROOT = os.geteuid() == 0
UID = NOBODY if IS_ROOT else os.geteuid()
# For subprocess.
AS_USER = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if IS_ROOT else {}


class User:
    def __init__(self):
        self.home = Path(tempfile.mkdtemp(prefix="vramlet-home-"))
        self.home.chmod(0o755)
        self.give(self.home)
        (self.home / "bin").mkdir()
        shutil.copy(shutil.which("micromamba"), self.home / "bin")
        dropped = ("XDG_", "CONDA_", "MAMBA_", "VRAMLET_", "PYTHON", "MAKE")
        self.env = {name: text for name, text in os.environ.items() if not name.startswith(dropped)}
        self.env |= {"HOME": str(self.home), "PATH": f"{self.home}/bin:/usr/bin:/bin"}
        self.env["CMAKE_BUILD_PARALLEL_LEVEL"] = JOBS

    def give(self, folder):
        if IS_ROOT:
            output_of("chown", "-R", f"{NOBODY}:{NOBODY}", folder)
        return folder

    def attempt(self, *command):
        return attempt(*command, env=self.env, cwd=self.home, **AS_USER)

    def run(self, *command):
        return output_of(*command, env=self.env, cwd=self.home, **AS_USER)

    def copy_source(self, name):
        return self.give(copy_source(self.home / name))

    def make_conda_environment(self, name, *arguments):
        prefix = self.home / name
        self.run("micromamba", "create", "--yes", "--prefix", prefix, *arguments)
        return prefix
