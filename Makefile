PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST_ARGS ?=
BENCH_ARGS ?=
GPU_CHECK_ARGS ?=

.PHONY: run test lint bench gpu-check arm-check

run: $(VENV)/.has-core
	$(BIN)/mlp-accel train wdbc --preset wdbc --output $(VENV)/wdbc.safetensors

test: lint
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal $(PYTEST_ARGS)

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Each run is saved in .benchmarks/ and compared with the previous one.
bench: $(VENV)/.has-bench
	$(BIN)/python -m pytest benchmarks -rs --benchmark-columns=min,median,rounds \
		--benchmark-autosave $(if $(wildcard .benchmarks/*/*.json),--benchmark-compare) $(BENCH_ARGS)

# Runs from the checkout on the installed Python (3.12 or later), so it needs no network.
gpu-check: PYTHON = python3
gpu-check:
	$(PYTHON) -m benchmarks.gpu_check $(GPU_CHECK_ARGS)

# The backend tests as aarch64 code under qemu. It is too slow for CI.
arm-check:
	PYTHON=$(PYTHON) .ci/arm-check $(PYTEST_ARGS)

$(VENV)/.python-$(PYTHON_VERSION):
	@$(PYTHON) -c '' 2>/dev/null || { \
		echo "$(PYTHON) was not found. Install Python $(PYTHON_VERSION), or run make PYTHON=/path/to/python$(PYTHON_VERSION)" >&2; \
		exit 1; }
	rm -f $(BIN)/python $(BIN)/python3  # venv keeps links to an earlier interpreter
	$(PYTHON) -m venv $(VENV)
	touch $@

$(VENV)/.has-core: setup.cfg setup.py $(VENV)/.python-$(PYTHON_VERSION)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.has-%: setup.cfg setup.py $(VENV)/.python-$(PYTHON_VERSION)
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
