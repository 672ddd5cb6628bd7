PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
READY := .venv/.ready
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable
FRAMEWORKS := .venv/.frameworks
STUBS_INTO ?= .
# Stubs need a protobuf at least as new as their generator's, so it stays at the floor in
# pyproject.toml. It has wheels for Python 3.11 and 3.12.
GENERATOR_VERSION := 1.62.3
GENERATOR := .venv/grpcio-tools-$(GENERATOR_VERSION)

.PHONY: run test protection repair slurm training conformance lint stubs manifests docs lock

run: $(INSTALLED)
	$(BIN)/clusterd demo

test: $(READY)
	$(BIN)/pytest -q -n 3 --dist loadfile --no-loadscope-reorder

protection: $(READY)
	$(BIN)/pytest -q --timeout 600 -m protection tests/protection

repair: $(READY)
	$(BIN)/pytest -q -m repair tests/repair

slurm: $(READY)
	$(BIN)/pytest -q -n 3 -m slurm tests/slurm

training: $(FRAMEWORKS)
	$(BIN)/pytest -q -n 2 -m training tests/training --ignore tests/training/test_slow.py
	$(BIN)/pytest -q -m training tests/training/test_slow.py  # alone: a busy machine slows ranks too

conformance: $(READY)
	$(BIN)/python -m tests.conformance
	$(BIN)/python -m tests.conformance --scenarios tests/conformance/scenarios/slow

lint: $(FRAMEWORKS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

stubs: $(READY) | $(GENERATOR)
	PATH="$(CURDIR)/$(BIN):$$PATH" PYTHONPATH=$(GENERATOR) \
	$(BIN)/python -m grpc_tools.protoc -I protos \
		--python_out=$(STUBS_INTO) --grpc_python_out=$(STUBS_INTO) \
		--mypy_out=quiet:$(STUBS_INTO) --mypy_grpc_out=quiet:$(STUBS_INTO) \
		$$(find protos -name '*.proto' | sort)

manifests: $(READY)
	$(BIN)/python -m deploy.render

docs: $(READY)
	$(BIN)/python -m scripts.write_reference
	$(BIN)/python -m scripts.snapshots

lock:
	$(BIN)/pip freeze --exclude-editable | grep '==' | sed 's/+.*//' > constraints.txt

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(INSTALL) .
	touch $@

$(GENERATOR): | $(INSTALLED)
	$(BIN)/pip install --quiet --no-deps --target $@ grpcio-tools==$(GENERATOR_VERSION)

# Apart from the above, since the tests need PyTorch and the demo does not.
$(READY): $(INSTALLED)
	$(INSTALL) '.[dev]'
	touch $@

$(FRAMEWORKS): $(READY)
	$(INSTALL) '.[frameworks]'
	touch $@
