"""A full disk, and checks that the tests of faults keep up with the library."""

import re

import pytest

from harness import BUILD, IS_SANITIZED, PROGRAMS, ROOT, output_of, unshared

ALLOCATORS = {"malloc", "calloc", "realloc", "reallocarray", "strdup", "strndup", "asprintf"}
ALLOCATORS |= {"aligned_alloc", "posix_memalign", "realpath", "getline", "opendir", "tsearch"}

# With sound arguments these cannot fail, or have had their effect even if they do.
INFALLIBLE = {"clock_gettime", "close", "geteuid", "getpid", "getppid", "getuid", "gettid", "time"}
INFALLIBLE |= {"inotify_rm_watch", "sched_yield", "timerfd_settime"}


def test_unit_on_a_full_or_read_only_disk(machine):
    prefix = unshared("--mount", "--map-root-user")
    assert "PASSED" in output_of(*prefix, PROGRAMS / "unit/disk", env=machine.env)


@pytest.mark.skipif(IS_SANITIZED, reason="a sanitizer adds calls of its own")
def test_every_call_of_the_library_that_can_fail_is_made_to():
    macros = output_of("cc", "-E", "-dM", "-x", "c", "-", input="#include <sys/syscall.h>")
    fallible = {*re.findall(r"#define SYS_(\w+)", macros), *ALLOCATORS} - INFALLIBLE
    imports = output_of("nm", "--dynamic", "--undefined-only", BUILD / "libvramlet.so")
    used = fallible.intersection(re.findall(r" U (\w+)", imports))
    wrappers = (ROOT / "tests/unit/faults/calls.c").read_text()
    assert {"openat", "calloc"} <= used
    assert used - set(re.findall(r"^(?:FAILS|WRAPPER)\((\w+)", wrappers, re.M)) == set()


def test_every_public_call_that_can_fail_is_a_step_of_a_sweep():
    headers = "".join(path.read_text() for path in (ROOT / "include/vramlet").glob("*.h"))
    public = set(re.findall(r"^VRL_API [^(]*?vrl_status (\w+)\(", headers, re.M))
    sweeps = "".join(path.read_text() for path in (ROOT / "tests/unit").glob("*_sweep.c"))
    steps = set(re.findall(r"(?:STEP\w*\(|return |status = |\? )(vrl_\w+)\(", sweeps))
    # The parsers call nothing, and tests/unit/first_use.c has the shared heap.
    assert public - steps == {"vrl_size_parse", "vrl_duration_parse", "vrl_heap_shared"}
