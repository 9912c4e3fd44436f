"""python -m vramlet.torch: runs a program with the heap as PyTorch's allocator."""

import argparse
import contextlib
import os
import runpy
import sys

from .._errors import Error
from .._heap import shared_heap
from . import install


def _read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m vramlet.torch",
        usage="%(prog)s [OPTIONS] (SCRIPT | -m MODULE) [ARGUMENTS]",
        description="Runs a program with vramlet's heap as PyTorch's allocator.",
        allow_abbrev=False,
    )
    parser.add_argument("--limit", metavar="SIZE", help="the most to hold on each card")
    parser.add_argument("--trace", metavar="FILE", help="write the first card's allocations there")
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module")
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.command[:1] == ["--"]:
        del arguments.command[0]
    if not arguments.command:
        parser.error("name a script, or a module with -m")
    if not arguments.is_module and not os.path.exists(arguments.command[0]):
        parser.error(f"there is no script {arguments.command[0]!r}")
    return arguments


def main() -> None:
    arguments = _read_arguments()
    program = arguments.command[0]
    sys.argv[:] = arguments.command
    with contextlib.ExitStack() as stack:
        try:
            install(limit=arguments.limit)
            if arguments.trace:
                stack.enter_context(shared_heap().tracing(arguments.trace))
        except (Error, ImportError) as error:
            sys.exit(f"vramlet: {error}")
        if arguments.is_module:
            runpy.run_module(program, run_name="__main__", alter_sys=True)
            return
        if not getattr(sys.flags, "safe_path", False):
            sys.path[0] = os.path.dirname(os.path.realpath(program))
        runpy.run_path(program, run_name="__main__")


if __name__ == "__main__":
    main()
