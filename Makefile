PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test bench lint

demo: $(VENV)/.has-library
	$(BIN)/python -m bench.demo
	mkdir -p build
	$(BIN)/fastml fit data/synthetic_deals.csv --target price \
		--columns-of data/synthetic_jobs.csv --tune -o build/price.fastml --report build/price.html
	$(BIN)/fastml predict build/price.fastml data/synthetic_jobs.csv -o build/quotes.xlsx

test: $(VENV)/.has-test
	$(BIN)/python -m pytest

bench: $(VENV)/.has-test
	$(BIN)/python -m pytest bench --benchmark-columns=median,min,max,rounds

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/.has-library: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.has-%: $(VENV)/.has-library
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
