PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python
PIN := $(BIN)/uv pip compile --quiet --universal --python-version $(PYTHON_VERSION) \
	--no-header --no-annotate $(ARGS)

# Tests start many processes, and each would compile the project anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo run install test pytest programs drill-programs lint drill bench pins

demo: install
	$(BIN)/python manage.py demo

run: install
	$(BIN)/python manage.py serve

install: .venv/requirements.txt

test:
	@$(MAKE) --no-print-directory -j3 lint pytest

pytest: .venv/requirements-dev.txt .venv/generator/requirements.txt programs
	$(BIN)/pytest -n 4 --dist worksteal --durations 10

programs: drill-programs
	.ci/system-packages chromium-headless-shell curl git

drill-programs:
	.ci/system-packages faketime nginx openssl pgbouncer
ifeq ($(shell uname),Linux)
	.ci/system-packages haproxy ip:iproute2 nft:nftables
endif

lint: .venv/requirements-dev.txt
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	BROKER_DATA_DIR=.venv/mypy-data $(BIN)/mypy
	$(BIN)/lint-imports
	cd broker/client && ../../$(BIN)/mypy && ../../$(BIN)/lint-imports

drill: .venv/requirements-dev.txt drill-programs
	$(BIN)/python -m tests.fault_injection $(ARGS)

bench: .venv/requirements-dev.txt .venv/requirements-bench.txt .venv/restate/package.json
	.ci/system-packages git wrk
	$(BIN)/python -m tests.bench $(ARGS)

pins: $(BIN)/uv
	$(PIN) pyproject.toml -o requirements.txt
	$(PIN) pyproject.toml --group dev -c requirements.txt -o requirements-dev.txt
	$(PIN) --group bench -c requirements-dev.txt -o requirements-bench.txt
	$(PIN) --group generator -o requirements-generator.txt

$(BIN)/uv: .python-version
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --disable-pip-version-check uv

# Tests import a small part of the development libraries, so only `install` compiles in advance.
.venv/requirements.txt: INSTALL += --compile-bytecode

# The copy inside .venv records what is installed, so an unchanged list costs nothing.
.venv/%.txt: %.txt $(BIN)/uv
	$(INSTALL) -r $<
	@cp $< $@

# Restate's makers publish its server as an npm package.
.venv/restate/package.json: tests/bench/peers/package.json $(BIN)/uv
	.ci/system-packages npm
	mkdir -p $(@D) && cp $< $@
	npm install --silent --ignore-scripts --no-audit --no-package-lock --prefix $(@D) || ! rm $@

.venv/generator/requirements.txt: requirements-generator.txt $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D)/bin/python -r $<
	@cp $< $@
