PYTHON ?= $(shell command -v python3.11 || echo python3)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable
COMPILE := $(BIN)/python -m compileall -q proto shared services
# With it, each pytest process would rewrite the assertions of every test file again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test soak bench bench-scale pins simulate chaos mcp-conformance schemas

demo: .venv/installed
	$(BIN)/retinue demo $(ARGS)

test: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --num-workers 2
	$(BIN)/lint-imports
	$(COMPILE)
	$(BIN)/pytest -n 4 --dist loadgroup -m "not slow" $(ARGS)

soak: .venv/installed-dev
	$(COMPILE)
	$(BIN)/pytest -n 4 --dist loadgroup -m slow $(ARGS)

bench: .venv/installed-dev
	$(COMPILE)
	$(BIN)/python benchmarks/run.py $(ARGS)

bench-scale: .venv/installed-dev
	$(COMPILE)
	$(BIN)/python benchmarks/scale.py $(ARGS)

pins: .venv/installed-dev
	PYTHONPATH=tests $(BIN)/python -m release.pins

simulate: .venv/installed-dev
	PYTHONPATH=tests $(BIN)/python -m simulation $(ARGS)

chaos: .venv/installed-dev
	PYTHONPATH=tests $(BIN)/python -m chaos $(ARGS)

mcp-conformance: .venv/installed-dev
	PYTHONPATH=tests $(BIN)/python -m mcp_server.conformance $(ARGS)

schemas: .venv/installed-dev
	$(BIN)/python -m retinue_core.generators

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev]' --no-compile
	@# pip compiles on one core.
	$(BIN)/python -m compileall -qq -j 0 .venv/lib || true
	@touch $@ .venv/installed
