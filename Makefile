PYTHON ?= python3.15
BIN := .venv/bin

.PHONY: demo test lint install

demo: install
	$(BIN)/sparkvec demo

test: install
	$(BIN)/pytest --numprocesses 2

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed
	@$(BIN)/python -c 'import sys; from sparkvec.backends.spark.jvm import require_java; sys.excepthook = lambda _, error, __: print(error, file=sys.stderr); require_java()'

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[approximate,delta,hdfs]' --group dev
	touch $@
