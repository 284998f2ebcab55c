PYTHON ?= python3
BIN := .venv/bin

QUICK := tests/order tests/masking tests/loader/test_drop_in.py tests/loader/test_placement.py tests/test_released_batches.py \
	tests/sources/test_videos.py
LOWEST := tests/sources/storage/test_deadlines.py tests/sources/storage/test_outages.py tests/sources/content \
	tests/sources/formats/test_mutations.py tests/sources/formats/test_parsers.py tests/cli/test_spelling.py

.PHONY: demo test test-lowest test-pythons lint docs bench clean

demo: .venv/.installed
	$(BIN)/daliload demo

# The tests start many processes, and with PYTHONDONTWRITEBYTECODE each would compile the package anew.
test: .venv/.installed-dev
	$(BIN)/python -m compileall -q daliload benchmarks
	$(BIN)/pytest --numprocesses auto --maxprocesses 4

# And with the lowest version of each dependency that pyproject.toml allows. `hf` comes last, since it raises some of them.
# The tests compare with `datasets`, whose lowest version cannot read a metadata.csv with pandas 3.
test-lowest:
	@set -e; folder=$$(mktemp -d); trap 'rm -rf "$$folder"' EXIT; \
	$(PYTHON) -m venv "$$folder"; \
	"$$folder/bin/python" -m pip install -q uv hypothesis pytest pytest-timeout 'moto[server]'; \
	lowest="$$folder/bin/uv pip install -q --python $$folder/bin/python --cache-dir $$folder/uv --resolution lowest-direct -r pyproject.toml"; \
	export NUMBA_CACHE_DIR="$$folder/kernels"; \
	$$lowest $(addprefix --extra ,video masks s3 gcs jax ray); \
	"$$folder/bin/pytest" -q $(QUICK) $(LOWEST); \
	$$lowest --extra hf pandas==2.3.3; \
	"$$folder/bin/pytest" -q tests/sources/formats/test_tables.py

# A quick part of the tests on each newer Python that is installed. Its environment takes several GB, and is not kept.
test-pythons:
	@set -e; for version in 3.12 3.13; do \
		if ! PYENV_VERSION=$$version python$$version -V 2>/dev/null; then echo "Python $$version is not installed."; continue; fi; \
		folder=$$(mktemp -d); trap 'rm -rf "$$folder"' EXIT; \
		PYENV_VERSION=$$version python$$version -m venv "$$folder"; \
		"$$folder/bin/python" -m pip install -q --no-compile -e '.[video]' hypothesis pytest pytest-timeout; \
		"$$folder/bin/pytest" -q $(QUICK); \
		rm -rf "$$folder"; \
	done

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The package's names load on first use, and pdoc sees only those that have been.
docs: .venv/.installed-dev
	$(BIN)/python -c 'from daliload import *; from pdoc.__main__ import cli; cli()' --docformat google --no-show-source \
		--output-directory build/docs daliload daliload.steps daliload.timm daliload.transformers daliload.jax daliload.recipes.values
	@echo "The API reference is in build/docs/index.html"

bench: .venv/.installed-dev
	$(BIN)/python -m benchmarks

# Also removes the compiled kernels, whose cache notices a change in their own file but not in one that they call.
clean:
	rm -rf build dist
	find daliload -name __pycache__ -prune -exec rm -r {} +

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "daliload needs Python 3.11 or newer: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e '.[dev]'
	touch .venv/.installed $@
