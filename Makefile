# CMake does the building. Each target first installs the Debian or Ubuntu packages that it lacks.
BUILD ?= build
CMAKE_FLAGS ?=
JOBS ?= $(shell nproc)
# The commit of the last release.
RELEASE = 128d3c4
RELEASE_BUILD = build-$(RELEASE)
C_FILES = $(shell find include src preload cli python tests bench examples -name '*.[ch]' -o -name '*.cpp')
# The tests get an environment of their own, unless PYTHON names another.
ifndef PYTHON
PYTHON = build-test/bin/python
TEST_TOOLS = build-test/ready viewers
export VRAMLET_NVIDIA_HEADERS ?= $(shell echo $(CURDIR)/build-test/lib/python*/site-packages/nvidia/cu13/include)
endif
BYTECODE = PYTHONDONTWRITEBYTECODE=1
PYTEST = VRAMLET_BUILD=$(BUILD) $(BYTECODE) $(PYTHON) -m pytest -q
# Most tests wait more than they compute. With loadgroup a worker takes one test at a time.
WORKERS ?= $(shell echo $$((3 * $(JOBS))))
PARALLEL = --numprocesses $(WORKERS) --maxprocesses 12 --dist loadgroup
MAKEFLAGS += --no-print-directory

.PHONY: all configure setup viewers deb wheel conda demo test test-frameworks test-cluster test-release \
    release-check bench bench-release sanitize sanitize-address sanitize-thread fuzz lint format clean

all: configure
	@cmake --build $(BUILD) --parallel $(JOBS) -- --silent

configure: setup
	@cmake -S . -B $(BUILD) $(CMAKE_FLAGS) --log-level=WARNING

setup:
	@scripts/setup

deb:
	@scripts/build-deb

wheel:
	@scripts/build-wheel

conda:
	@scripts/build-conda

demo: setup
	@cmake -S . -B $(BUILD) $(CMAKE_FLAGS) --log-level=WARNING >/dev/null
	@scripts/build-quietly $(BUILD) demo-parts $(JOBS)
	@python3 -B examples/demo.py $(BUILD)

build-test/ready: scripts/test.txt
	@scripts/setup venv
	python3 -m venv build-test
	build-test/bin/pip install --quiet --requirement $<
	@touch $@

viewers:
	@scripts/setup viewers || echo "The tests that need them will be skipped."

test: all $(TEST_TOOLS)
	$(PYTEST) $(PARALLEL) $(TESTS)

# Apart from .venv, since PyTorch wants other releases of NVIDIA's packages.
build-frameworks/ready: scripts/frameworks.txt
	@scripts/setup venv
	python3 -m venv build-frameworks
	build-frameworks/bin/pip install --quiet --no-compile --requirement $<
	@touch $@

# These compute more than they wait, so one worker and one thread a core are enough. With the
# bytecode kept, only the first process compiles the parts of PyTorch that the tests use.
test-frameworks: build-frameworks/ready
	OMP_NUM_THREADS=1 $(MAKE) test WORKERS=$(JOBS) PYTHON=build-frameworks/bin/python \
	    BYTECODE="PYTHONDONTWRITEBYTECODE= PYTHONPYCACHEPREFIX=$(CURDIR)/build-frameworks/bytecode" \
	    TESTS="$$(grep -l 'importorskip("t' tests/python/*.py | xargs)"

build-ray/ready: scripts/ray.txt
	@scripts/setup venv
	python3 -m venv build-ray
	build-ray/bin/pip install --quiet --requirement $<
	@touch $@

test-cluster: all build-ray/ready
	@scripts/setup slurm
	VRAMLET_BUILD=$(BUILD) scripts/isolated build-ray/bin/python -B -m pytest -q $(or $(TESTS),tests/cluster)

$(RELEASE_BUILD)/ready:
	@scripts/setup
	mkdir -p $(@D)/source
	git archive --output=$(@D)/source.tar $(RELEASE)
	tar --extract --file=$(@D)/source.tar --directory=$(@D)/source
	cmake -S $(@D)/source -B $(@D) --log-level=WARNING
	cmake --build $(@D) --parallel $(JOBS) -- --silent
	@touch $@

test-release: $(RELEASE_BUILD)/ready
	VRAMLET_BASELINE=$(RELEASE_BUILD) $(MAKE) test TESTS=tests/release

release-check: all .venv/ready
	$(MAKE) test-release
	$(MAKE) test-cluster
	scripts/check-package
	scripts/check-install
	[ "$$(uname -m)" != x86_64 ] || scripts/check-aarch64

bench: all
	VRAMLET_BUILD=$(BUILD) python3 -B bench/ledger.py
	VRAMLET_BUILD=$(BUILD) python3 -B bench/no_prefix.py plain_start
	VRAMLET_BUILD=$(BUILD) python3 -B bench/heap.py traces variants crowded
	VRAMLET_BUILD=$(BUILD) python3 -B bench/transfer.py huge_pages
	@scripts/setup bench
	VRAMLET_BUILD=$(BUILD) python3 -B bench/submit.py
	VRAMLET_BUILD=$(BUILD) python3 -B bench/watching.py
	VRAMLET_BUILD=$(BUILD) python3 -B bench/kv.py

bench-release: all $(RELEASE_BUILD)/ready
	VRAMLET_BUILD=$(BUILD) VRAMLET_BASELINE=$(RELEASE_BUILD) \
	    python3 -B bench/baseline.py start to_waiter from_cache

# A sanitizer's report needs only line numbers, and full debug information slows the build.
SANITIZED = -DCMAKE_C_FLAGS_RELWITHDEBINFO='-O2 -g1' -DVRAMLET_SANITIZE
sanitize: sanitize-address sanitize-thread

# The preload also enters programs that are not instrumented, hence the link order.
sanitize-address:
	VRAMLET_SANITIZED=1 ASAN_OPTIONS=verify_asan_link_order=0 UBSAN_OPTIONS=print_stacktrace=1 \
	    $(MAKE) test BUILD=build-address CMAKE_FLAGS="$(SANITIZED)=address,undefined"

# It takes the clone that starts a supervisor for a fork, and from then on misses that thread's locks.
sanitize-thread:
	VRAMLET_SANITIZED=1 TSAN_OPTIONS=halt_on_error=1 \
	    $(MAKE) test BUILD=build-thread CMAKE_FLAGS="$(SANITIZED)=thread" \
	    TESTS="-k '(test_unit or test_threads or 10000_rounds or random_moments or take_turns) and not no_prefix'"

FUZZ_SECONDS ?= 5
fuzz: setup
	@scripts/setup fuzz
	@cmake -S . -B build-fuzz --log-level=WARNING -DCMAKE_C_COMPILER=clang -DVRAMLET_TESTS=OFF \
	    -DVRAMLET_PYTHON=OFF -DVRAMLET_SANITIZE=address,undefined,fuzzer-no-link
	@cmake --build build-fuzz --target fuzzers --parallel $(JOBS) -- --silent
	tests/fuzz/run build-fuzz $(FUZZ_SECONDS) $(FUZZ_TARGETS)

.venv/ready: scripts/requirements.txt
	@scripts/setup venv
	python3 -m venv .venv
	.venv/bin/pip install --quiet --requirement $<
	@touch $@

# The quickest come first.
lint: configure .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/clang-format --dry-run --Werror $(C_FILES) packaging/wheel/*.c
	.venv/bin/mypy
	scripts/check-layers
	printf '%s\n' $(filter %.c,$(C_FILES)) | xargs -P $(JOBS) -n 4 .venv/bin/clang-tidy -p $(BUILD) --quiet

format: .venv/ready
	.venv/bin/clang-format -i $(C_FILES) packaging/wheel/*.c
	.venv/bin/ruff format .

clean:
	rm -rf build build-*/ dist .venv
