"""Lets a workload be started early, and leave the card alone until it is spoken to."""

import select
import sys


def await_first_line() -> None:
    select.select([sys.stdin], [], [])
