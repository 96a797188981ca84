PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint benchmark

demo: .venv/installed
	$(BIN)/exposure demo

test: .venv/installed-dev
	$(BIN)/pytest -q

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: .venv/installed-dev
	$(BIN)/python benchmarks/recording.py
	$(BIN)/python benchmarks/auditing.py
	$(BIN)/pip install --quiet tokengrams==0.3.3
	$(BIN)/python benchmarks/accuracy.py
	$(BIN)/python benchmarks/corpus.py
	$(BIN)/python benchmarks/large_corpus.py

.venv/installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements.txt -e .
	touch $@

.venv/installed-dev: requirements-dev.txt .venv/installed
	$(BIN)/pip install --quiet -r requirements-dev.txt
	touch $@
