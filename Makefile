PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
ARM := build/aarch64
ARM_TESTS := ops/test_blas $(addprefix backends/llvm/test_,convolutions elementary heads integers loops masks padding reductions)

export ORT_DISABLE_TELEMETRY := 1

.PHONY: serve test test-aarch64 lint bench

serve: $(VENV)/.runtime
	$(BIN)/jitserve serve --example

# Three workers keep two cores busy, since the tests of servers often wait.
test: $(VENV)/.dev
	$(BIN)/pytest -q -ra -n 3 --dist loadgroup --no-loadscope-reorder

# The compiler's own tests, which need no torch, on an emulated arm64.
test-aarch64: $(ARM)/.ready
	PYTHONPATH=build/typing:$(ARM)/packages qemu-aarch64 -L $(ARM)/aarch64-conda-linux-gnu/sysroot \
		$(ARM)/bin/python -m pytest -q $(ARM_TESTS:%=tests/engine/%.py)

$(ARM)/.ready: pyproject.toml | $(BIN)/pip
	micromamba create -q -y -p $(abspath $(ARM)) --platform linux-aarch64 -c conda-forge \
		python=3.12 sysroot_linux-aarch64 libstdcxx
	$(BIN)/pip install -q --target $(ARM)/packages --python-version 3.12 --only-binary :all: \
		--platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
		blake3 filelock llvmlite ml-dtypes msgspec numpy pytest pytest-asyncio threadpoolctl
	mkdir -p build/typing && ln -sfn ../.. build/typing/jitserve
	touch $@

# mypy needs the package's real name, which the link gives it.
lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/typing && ln -sfn ../.. build/typing/jitserve
	MYPYPATH=build/typing $(BIN)/mypy -p jitserve.engine -p jitserve.service -p jitserve.api

bench: $(VENV)/.dev
	$(BIN)/pip install -q --no-deps openvino silero-vad
	$(BIN)/python -m benchmarks

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runtime: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e '.[dev]'
	touch $@ $(VENV)/.runtime
