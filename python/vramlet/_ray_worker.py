"""What a Ray worker checks before it takes any task.

The loader only warns of a preload that it cannot load, so the worker would run with no cap.
"""

import ctypes
import json
import os

from ray._private.ray_constants import WORKER_PROCESS_SETUP_HOOK_ENV_VAR
from ray._private.runtime_env.setup_hook import load_and_execute_setup_hook
from ray._private.worker import global_worker

from ._errors import NotFoundError

HOOK_VARIABLE: str = WORKER_PROCESS_SETUP_HOOK_ENV_VAR
NO_SIZE = "auto"


def _why_not_loaded() -> str:
    path = os.environ.get("LD_PRELOAD", "").rpartition(":")[2]
    try:
        ctypes.CDLL(path)
    except OSError as error:
        return str(error)
    return f"{path or 'it'} was not preloaded"


def _hook_of_job() -> str | None:
    job_id = os.environ["RAY_JOB_ID"]
    (job,) = global_worker.gcs_client.get_all_job_info(
        job_or_submission_id=job_id,
        skip_submission_job_info_field=True,
        skip_is_running_tasks_field=True,
    ).values()
    runtime_env = json.loads(job.config.runtime_env_info.serialized_runtime_env or "{}")
    hook: str | None = runtime_env.get("env_vars", {}).get(HOOK_VARIABLE)
    return hook


def check_preload() -> None:
    if os.environ.get("VRAMLET_VRAM") == NO_SIZE:
        # It was promised nothing, so it runs also without the preload. Workers may all be in the
        # process group of their node.
        os.environ["VRAMLET_GROUP"] = os.environ.get("VRAMLET_GROUP") or f"ray.{os.getpid()}"
    elif not hasattr(ctypes.CDLL(None), "vramlet_real_dlsym"):
        raise NotFoundError(
            f"this worker would have no cap, since its node lacks vramlet's preload: "
            f"{_why_not_loaded()}. Install vramlet at the same path on every node"
        )
    # A worker has one setup hook, and this one took the place of the job's.
    hook = _hook_of_job()
    if hook and hook != os.environ[HOOK_VARIABLE] and (error := load_and_execute_setup_hook(hook)):
        raise RuntimeError(error)
