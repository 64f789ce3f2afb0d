PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
BIN := .venv/bin
KERNEL_TESTS ?= tests/learners/batch/test_exactness.py tests/learners/batch/test_sorting.py

.PHONY: setup demo test test-fast coverage lint benchmarks

setup: .venv/.installed

demo: setup
	$(BIN)/python examples/demo.py

test: setup
	$(BIN)/pytest -q -n 2 --dist loadgroup

test-fast: setup
	HYPOTHESIS_PROFILE=fast $(BIN)/pytest -q -n 2 --dist loadgroup -m 'not slow'

# Compiled kernels cannot be traced, so KERNEL_TESTS and a small workload run again as plain Python.
coverage: export HYPOTHESIS_PROFILE = fast
coverage: setup
	$(BIN)/pytest -q -n 2 --dist loadgroup -m 'not slow' --cov --cov-report=
	NUMBA_DISABLE_JIT=1 $(BIN)/pytest -q -n 2 -m 'not slow' --cov --cov-append --cov-report= $(KERNEL_TESTS)
	NUMBA_DISABLE_JIT=1 $(BIN)/coverage run --append tests/kernel_workload.py >/dev/null
	$(BIN)/coverage html --quiet --directory build/coverage
	$(BIN)/coverage report

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# With DATA=directory, as docs/datasets.md describes it, the benchmarks on public datasets run too.
benchmarks: setup
	$(BIN)/pip install -q -e '.[benchmarks]'
	$(BIN)/pip install -q --no-deps capymoa # Only MOA's jar is needed.
	$(BIN)/python -m compileall -q src # As an installation does, since start-up is timed.
	for name in trees start_up reading memory everything monitoring explaining features scale sources; do \
		$(BIN)/python benchmarks/$$name.py || exit; \
	done
	for name in algorithms streams tries papers $(if $(DATA),accuracy small_trees); do \
		$(BIN)/python benchmarks/$$name.py $(DATA) || exit; \
	done

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q --disable-pip-version-check -e '.[dev]'
	touch $@
