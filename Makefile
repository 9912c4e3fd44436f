# CMake does the building. Each target first installs the Debian or Ubuntu packages that it lacks.
BUILD ?= build
CMAKE_FLAGS ?=
JOBS ?= $(shell nproc)
C_FILES = $(shell find include src preload cli python tests bench examples -name '*.[ch]' -o -name '*.cpp')
# Debian's pytest is for Debian's Python, which need not be the first on the path.
PYTHON ?= $(shell python3 -c 'import pytest' 2>/dev/null && echo python3 || echo /usr/bin/python3)
PYTEST = VRAMLET_BUILD=$(BUILD) PYTHONDONTWRITEBYTECODE=1 $(PYTHON) -m pytest -q
MAKEFLAGS += --no-print-directory

.PHONY: all deb demo test test-frameworks test-cluster bench lint format sanitize fuzz clean setup

all: setup
	@cmake -S . -B $(BUILD) $(CMAKE_FLAGS) --log-level=WARNING
	@cmake --build $(BUILD) --parallel $(JOBS) -- --silent

setup:
	@scripts/setup

deb:
	@scripts/build-deb

demo: all
	@python3 -B examples/demo.py $(BUILD)

test: all
	$(PYTEST) $(TESTS)

# Apart from .venv, since PyTorch wants other releases of NVIDIA's packages.
build-frameworks/ready: scripts/frameworks.txt
	@scripts/setup lint
	python3 -m venv build-frameworks
	build-frameworks/bin/pip install --quiet --no-compile --requirement $<
	@touch $@

test-frameworks: build-frameworks/ready
	$(MAKE) test PYTHON=build-frameworks/bin/python TESTS="$$(grep -l 'importorskip("t' tests/python/*.py | xargs)"

build-ray/ready: scripts/ray.txt
	@scripts/setup lint
	python3 -m venv build-ray
	build-ray/bin/pip install --quiet --requirement $<
	@touch $@

test-cluster: all build-ray/ready
	@scripts/setup slurm
	VRAMLET_BUILD=$(BUILD) scripts/isolated build-ray/bin/python -B -m pytest -q $(or $(TESTS),tests/cluster)

bench: all
	VRAMLET_BUILD=$(BUILD) python3 -B bench/ledger.py
	VRAMLET_BUILD=$(BUILD) python3 -B bench/heap.py traces variants crowded
	VRAMLET_BUILD=$(BUILD) python3 -B bench/transfer.py huge_pages
	@scripts/setup bench
	VRAMLET_BUILD=$(BUILD) python3 -B bench/watching.py
	VRAMLET_BUILD=$(BUILD) python3 -B bench/kv.py

# The preload also enters programs that are not instrumented, hence the link order.
sanitize:
	VRAMLET_SANITIZED=1 ASAN_OPTIONS=verify_asan_link_order=0 UBSAN_OPTIONS=print_stacktrace=1 \
	    $(MAKE) test BUILD=build-address CMAKE_FLAGS=-DVRAMLET_SANITIZE=address,undefined
	VRAMLET_SANITIZED=1 TSAN_OPTIONS=halt_on_error=1 \
	    $(MAKE) test BUILD=build-thread CMAKE_FLAGS=-DVRAMLET_SANITIZE=thread \
	    TESTS="-k 'test_unit or test_threads or 10000_rounds or random_moments or take_turns'"

FUZZ_SECONDS ?= 5
fuzz: setup
	@scripts/setup fuzz
	@cmake -S . -B build-fuzz --log-level=WARNING -DCMAKE_C_COMPILER=clang -DVRAMLET_TESTS=OFF \
	    -DVRAMLET_PYTHON=OFF -DVRAMLET_SANITIZE=address,undefined,fuzzer-no-link
	@cmake --build build-fuzz --target fuzzers --parallel $(JOBS) -- --silent
	tests/fuzz/run build-fuzz $(FUZZ_SECONDS) $(FUZZ_TARGETS)

.venv/ready: scripts/requirements.txt
	@scripts/setup lint
	python3 -m venv .venv
	.venv/bin/pip install --quiet --requirement $<
	@touch $@

lint: all .venv/ready
	.venv/bin/clang-format --dry-run --Werror $(C_FILES)
	printf '%s\n' $(filter %.c,$(C_FILES)) | xargs -P $(JOBS) -n 4 .venv/bin/clang-tidy -p $(BUILD) --quiet
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

format: .venv/ready
	.venv/bin/clang-format -i $(C_FILES)
	.venv/bin/ruff format .

clean:
	rm -rf build build-*/ .venv
