PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
MODEL ?= nomic-ai/modernbert-embed-base

BENCH ?= --install-peers --interfaces
, := ,
GPU_VENV ?= .venv-gpu

.PHONY: demo test test-full lint bench gpu-wheels test-gpu bench-gpu

demo: $(VENV)/.runtime
	$(BIN)/latechunk export $(MODEL) -o build/demo-bundle
	$(BIN)/python examples/demo.py build/demo-bundle

test: lint
	$(BIN)/pytest -q

test-full: lint
	$(BIN)/python -m pip install -q -e ".[ray]"
	$(BIN)/pytest -q -m "not gpu"

# CORPUS names your documents; without it, built-in text is used.
bench: $(VENV)/.dev
	$(BIN)/latechunk bench $(MODEL) $(CORPUS) $(BENCH) -o build/bench.json
	$(BIN)/latechunk report build/bench.json -o build/bench.html

test-gpu: $(GPU_VENV)/.ready
	$(GPU_VENV)/bin/python -m pytest -q -rs -m gpu tests/test_on_gpu.py

bench-gpu: $(GPU_VENV)/.ready
	for config in $(or $(CONFIGS),pplx-v2-0.6b modernbert-base); do \
	  $(GPU_VENV)/bin/latechunk bench benchmarks/configs/$$config.json --random-weights --rounds 2 \
	    --engines $(or $(ENGINES),cuda:bf16$(,)pytorch-cuda:bf16) --shapes 128,512x32,4096,8192 \
	    -o build/gpu-$$config.json || exit 1; \
	done

# For a GPU host with no network that has Python 3.12, PyTorch, transformers, Triton and cuda-bindings.
# Run this where there is a network, and take build/wheels along.
gpu-wheels: | $(BIN)/python
	$(BIN)/python -m pip download -q --no-deps --only-binary :all: --python-version 3.12 -d build/wheels \
	  onnx onnx-ir protobuf ml-dtypes platformdirs markdown-it-py mdurl nvmath-python cuda-pathfinder nvidia-ml-py \
	  pytest pluggy iniconfig pygments hypothesis sortedcontainers
	$(BIN)/python -m pip wheel -q --no-deps -w build/wheels .

$(GPU_VENV)/.ready: pyproject.toml $(wildcard build/wheels/*.whl)
	$(PYTHON) -m venv --system-site-packages $(GPU_VENV)
	$(GPU_VENV)/bin/python -m pip install -q $(if $(wildcard build/wheels/*.whl),\
	  --no-index --no-deps --force-reinstall build/wheels/*.whl,-e ".[cuda,gpu,tensorrt,bench]" pytest hypothesis)
	touch $@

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
	$(BIN)/python -m pip install -q -e ".[cpu,jit,openvino,tensorrt-rtx,cuda,langchain,llama-index,bench,dev]"
	touch $@
