PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test installations lint benchmark

demo: .venv/has-core
	$(BIN)/python examples/enzyme.py

test: .venv/has-test
	$(BIN)/python -m pytest -q -n auto

installations:
	$(PYTHON) -m tests.installations

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

benchmark: .venv/has-benchmark
	for name in corners speed objective export drop_in scipy_tests odes likelihood mixtures inference small_samples batch lanes choosing kernel linear levels nist textbook waiting memory; do \
		$(BIN)/python -m benchmarks.$$name || exit; \
	done

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-core: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	touch $@

.venv/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[$*]"
	touch $@
