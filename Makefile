PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

export ORT_DISABLE_TELEMETRY := 1

.PHONY: serve test lint bench

serve: $(VENV)/.runtime
	$(BIN)/jitserve serve --example

test: $(VENV)/.dev
	$(BIN)/pytest -q -ra -n 2 --dist loadfile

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
