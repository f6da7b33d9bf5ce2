PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
MODEL ?= nomic-ai/modernbert-embed-base

.PHONY: demo test test-full lint

demo: $(VENV)/.runtime
	$(BIN)/latechunk export $(MODEL) -o build/demo-bundle
	$(BIN)/python examples/demo.py build/demo-bundle

test: lint
	$(BIN)/pytest -q

test-full: lint
	$(BIN)/pytest -q -m "not gpu"

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runtime: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[cpu,jit,export,corpus]"
	touch $@

# PyTorch is pinned so that the reference, and the figures measured against it, stay the same.
$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q torch==2.13.0
	$(BIN)/python -m pip install -q -e ".[cpu,jit,openvino,tensorrt-rtx,bench,dev]"
	touch $@
