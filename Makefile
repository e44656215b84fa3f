PYTHON ?= python3
VENV := .venv
OLDEST := $(VENV)/lm-eval-0.4.12
PYTEST := OMP_NUM_THREADS=1 $(VENV)/bin/pytest -n 2
export PATH := $(abspath $(VENV))/bin:$(PATH)

.PHONY: test test-slow test-oldest test-all test-gpu lint demo

test: $(VENV)/installed
	$(PYTEST) --dist loadfile -m "not slow" $(PYTEST_ARGS)

test-slow: $(VENV)/installed
	$(PYTEST) --dist loadgroup -m "slow and not thorough" $(PYTEST_ARGS)

test-oldest: $(OLDEST)
	PYTHONPATH=$(abspath $(OLDEST)) $(PYTEST) -m "harness and not slow" $(PYTEST_ARGS)

test-all: $(OLDEST)
	$(PYTEST) --dist loadgroup $(PYTEST_ARGS)
	PYTHONPATH=$(abspath $(OLDEST)) $(PYTEST) -m harness $(PYTEST_ARGS)

test-gpu: $(VENV)/installed
	$(VENV)/bin/pytest --gpu tests/test_gpu.py $(PYTEST_ARGS)

lint: $(VENV)/installed
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-cache

demo: $(VENV)/installed
	sh examples/demo/run.sh

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	$(VENV)/bin/pip install --quiet --no-deps lmunit==1.0.1 rewardbench==0.1.4  # oracles for the tests
	touch $@

$(OLDEST): | $(VENV)/installed
	$(VENV)/bin/pip install --quiet --no-deps --target $@ lm-eval==0.4.12
