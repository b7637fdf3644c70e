PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)

is_supported = $(shell "$(1)" -c 'import sys; sys.version_info >= (3, 15) and print("yes")' 2>/dev/null)
WRONG_PYTHON = nmtflow needs Python 3.15 or later, but `$(PYTHON) -V` gives "$(shell "$(PYTHON)" -V 2>&1 | head -1)". \
	Use `make PYTHON=/path/to/python3.15`

.PHONY: run test test-slow test-system lint bench

run: .venv/installed-dev
	@test -e .git || git init --quiet
	$(if $(PRESET),"$(BIN)/nmtflow" preset $(PRESET))
	"$(BIN)/dvc" repro
	@"$(BIN)/nmtflow" report

test: .venv/installed-dev
	"$(BIN)/pytest" -n 2 --dist worksteal --ignore tests/system -m "not slow"

test-slow: .venv/installed-dev
	"$(BIN)/pytest" -n 2 --dist worksteal --ignore tests/system -m slow

# Needs chromium and SeaweedFS's weed on PATH.
test-system: .venv/installed-system
	"$(BIN)/pytest" -n 2 --dist worksteal tests/system

# mypy and import-linter find modules by path, so they check a copy with stages/ and pipelines/ inside the package.
lint: .venv/installed-dev
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	rm -rf build/lint/nmtflow && mkdir -p build/lint
	cp -Rp nmtflow build/lint/ && cp -Rp stages pipelines build/lint/nmtflow/
	cd build/lint && "$(BIN)/lint-imports" --no-cache --no-logo ../../.importlinter
	cd build/lint && "$(BIN)/mypy" --config-file ../../pyproject.toml nmtflow

# For example: make bench DATA=path/to/corpora ONLY="throughput translate"
bench: .venv/installed-dev
	"$(BIN)/python" -m benchmarks $(if $(DATA),--data "$(DATA)") $(if $(PEER_PYTHON),--peer-python "$(PEER_PYTHON)") $(ONLY)

# An environment that an older Python made is replaced: venv would keep its interpreter.
.venv/installed-%: pyproject.toml constraints.txt
	@$(if $(call is_supported,$(BIN)/python)$(call is_supported,$(PYTHON)),,$(error $(WRONG_PYTHON)))
	@echo "Installing nmtflow and its libraries into .venv. This takes a few minutes, once."
	$(if $(call is_supported,$(BIN)/python),,$(PYTHON) -m venv --clear .venv)
	"$(BIN)/pip" install --quiet --prefer-binary --constraint constraints.txt --editable ".[$*]"
	@touch $@ .venv/installed-dev
