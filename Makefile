PYTHON ?= python3
BIN := .venv/bin
INSTALL := UV_COMPILE_BYTECODE=1 $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt

.PHONY: demo docs test lint lint-platforms test-cluster bench

demo: configs/bars/.written
	$(BIN)/wfo run configs/quickstart.toml --out out/quickstart

# Writes docs/reference from the code, and the manual as a site in build/site.
docs: .venv/.test
	$(BIN)/python tools/reference.py
	$(BIN)/zensical build --clean --strict

test: lint configs/bars/.written
	$(BIN)/pytest -q -n 2 --dist loadfile

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lint-platforms: .venv/.test
	printf '%s\n' darwin win32 | xargs -P 2 -I @ $(BIN)/mypy --platform @ --cache-dir .mypy_cache/@

# Needs root, for network namespaces.
test-cluster: .venv/.test
	bash tests/cluster/install.sh
	$(BIN)/pytest -q -m cluster tests/cluster

bench: .venv/.test configs/bars/.written
	$(BIN)/python -m benchmarks $(PARTS)

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv

.venv/.demo: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable . --group demo
	$(BIN)/python -m compileall -q wfo_dist
	touch $@

.venv/.test: .venv/.demo
	$(INSTALL) --editable '.[models]' --group test --group peers
	touch $@

configs/bars/.written: configs/demo_bars.py .venv/.demo
	$(BIN)/python configs/demo_bars.py
	touch $@
