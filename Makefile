PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
MODEL ?= nomic-ai/modernbert-embed-base

BENCH ?= --install-peers --interfaces
, := ,

# With build/wheels, the GPU targets use the host's own Python and need no network.
WHEELS := $(wildcard build/wheels/*.whl)
GPU_READY := $(if $(WHEELS),build/gpu-site,.venv-gpu)/.ready
GPU_PYTHON := $(if $(WHEELS),PYTHONPATH=$(CURDIR)/runtime:$(CURDIR)/export:$(CURDIR)/benchmarks:$(CURDIR)/build/gpu-site python3,.venv-gpu/bin/python)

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

test-gpu: $(GPU_READY)
	$(GPU_PYTHON) -m pytest -q -rs -m gpu tests/test_on_gpu.py

bench-gpu: $(GPU_READY)
	$(GPU_PYTHON) -m latechunk_bench.speed.encoder_only benchmarks/configs/*.json > build/gpu-encoder-only.txt
	for config in $(or $(CONFIGS),pplx-v2-0.6b modernbert-base); do \
	  $(GPU_PYTHON) -m latechunk bench benchmarks/configs/$$config.json --random-weights --rounds 2 \
	    --engines $(or $(ENGINES),cuda:fp16$(,)pytorch-cuda:bf16$(,)pytorch-cuda-compiled:bf16) --shapes 128,512x64,8192 \
	    -o build/gpu-$$config.json || exit 1; \
	done

# For a GPU host with no network that has PyTorch, transformers, Triton and cuda-bindings.
# Run this where there is a network, and take build/wheels along.
gpu-wheels: | $(BIN)/python
	$(BIN)/python -m pip download -q --no-deps --only-binary :all: --python-version $(or $(HOST_PYTHON),3.12) -d build/wheels \
	  onnx onnx-ir protobuf ml-dtypes platformdirs markdown-it-py mdurl nvmath-python cuda-pathfinder nvidia-ml-py \
	  pytest pluggy iniconfig pygments hypothesis sortedcontainers flash-linear-attention fla-core einops
	$(BIN)/python -m pip wheel -q --no-deps -w build/wheels .

build/gpu-site/.ready: $(WHEELS)
	python3 -m pip install -q --no-index --no-deps --ignore-requires-python --upgrade --target build/gpu-site $(WHEELS)
	touch $@

.venv-gpu/.ready: pyproject.toml
	$(PYTHON) -m venv .venv-gpu
	.venv-gpu/bin/python -m pip install -q -e ".[cuda,gpu,tensorrt,bench]" pytest hypothesis flash-linear-attention
	mkdir -p build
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
	$(BIN)/python -m pip install -q torch==2.16.0
	$(BIN)/python -m pip install -q -e ".[cpu,jit,openvino,tensorrt-rtx,cuda,langchain,llama-index,bench,dev]"
	touch $@
