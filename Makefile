PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin

.PHONY: demo test lint mysql faults benchmarks

demo: $(VENV)/.base
	@$(BIN)/timv demo

# With DATA=folder, the roles of the benchmarks' tables are tested too.
test: $(VENV)/.test
	TIMV_DATA=$(DATA) $(BIN)/pytest -n 2 --dist worksteal

# A cut connection or a crash at every statement of a run, where `test` tries a sample.
faults: $(VENV)/.test
	TIMV_EVERY_FAULT=1 $(BIN)/pytest -n 2 -rP --show-capture=stdout tests/flows/test_every_statement.py

# The MySQL servers that the tests use, from conda-forge.
mysql: build/mysql/8.4 build/mysql/9

build/mysql/%:
	micromamba create --quiet --yes --prefix $(abspath $@) --override-channels --channel conda-forge "mysql-server=$*.*"

# dbt pins older libraries than timv's, so it gets an environment of its own. Its parser is taken
# as a wheel, since its source package downloads a program from GitHub.
build/dbt:
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet --only-binary dbt-core-experimental-parser "dbt-core>=1.12" dbt-duckdb

# mypy and import-linter cannot see through the editable install, so they get the installed layout.
lint: $(VENV)/.test $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/lint/timv build/lint/timv_core && mkdir -p build/lint/timv
	touch build/lint/timv/__init__.py
	cp -r flows tasks schemas build/lint/timv && cp -r timv_core build/lint
	cd build/lint && $(BIN)/mypy --config-file ../../pyproject.toml
	cd build/lint && $(BIN)/lint-imports ../../pyproject.toml

# make benchmarks DATA=folder [ONLY="fill.speed knn"]
benchmarks: $(VENV)/.benchmarks build/banff
	$(BIN)/python -m benchmarks $(DATA) $(ONLY)

# Banff, a peer of `rules.banff`, needs older libraries, so it gets an environment of its own.
build/banff:
	micromamba create --quiet --yes --prefix $(abspath $@) --override-channels --channel conda-forge python=3.11 pip
	$@/bin/pip install --quiet banff

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	@touch $@

$(VENV)/.%: $(VENV)/.base
	$(BIN)/pip install --quiet --editable ".[$*]"
	@touch $@
