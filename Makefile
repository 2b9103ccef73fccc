PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable
# Two processes of one thread each: most of a small run uses one core.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

.PHONY: demo test test-unit lint encoder

demo: .venv/installed
	$(BIN)/softabsa demo

test: .venv/installed-dev
	$(PYTEST)

test-unit: .venv/installed-dev
	$(PYTEST) tests/unit

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/sqlfluff lint sql
	$(BIN)/lint-imports

# Trains the bundled encoder. It needs REVIEWS=FILE: see docs/model.md.
encoder: .venv/installed-dev
	$(BIN)/python -m training.train_encoder $(REVIEWS)

.venv/pyvenv.cfg: .python-version
	@if $(PYTHON) -c '' 2>/dev/null; then $(PYTHON) -m venv --clear .venv; \
	elif command -v uv >/dev/null; then uv venv --quiet --clear --seed --python $(PYTHON_VERSION) .venv; \
	else echo "$(PYTHON) was not found: install Python $(PYTHON_VERSION), or uv (https://docs.astral.sh/uv/), which downloads it, and run make again." >&2; exit 1; fi

.venv/installed: .venv/pyvenv.cfg pyproject.toml constraints.txt
	$(INSTALL) .
	touch $@

# The models are downloaded here because the tests connect to loopback only.
.venv/installed-dev: .venv/pyvenv.cfg pyproject.toml constraints.txt
	$(INSTALL) '.[dev]'
	$(BIN)/softabsa fetch
	touch .venv/installed $@
