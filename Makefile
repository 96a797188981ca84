PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint benchmark

demo: .venv/installed
	$(BIN)/exposure demo

test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: .venv/installed-dev
	$(BIN)/python benchmarks/recording.py
	$(BIN)/python benchmarks/auditing.py
	$(BIN)/python benchmarks/healthy.py
	$(BIN)/python benchmarks/lookups.py
	$(BIN)/python benchmarks/report.py
	$(BIN)/python benchmarks/preflight.py
	$(BIN)/pip install --quiet --target build/peers chinchilla==0.2.0
	$(BIN)/python benchmarks/fitting.py --peers build/peers
	$(BIN)/python benchmarks/forecasting.py
	$(BIN)/python benchmarks/planning.py
	$(BIN)/pip install --quiet rensa==0.5.0 tokengrams==0.3.3
	$(BIN)/python benchmarks/accuracy.py
	$(BIN)/python benchmarks/corpus.py
	$(BIN)/python benchmarks/large_corpus.py
	$(BIN)/python benchmarks/passages.py
	$(BIN)/python benchmarks/near_duplicates.py
	$(BIN)/python benchmarks/heldout.py
	$(BIN)/python benchmarks/durability.py

.venv/installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements.txt -e .
	touch $@

.venv/installed-dev: requirements-dev.txt .venv/installed
	$(BIN)/pip install --quiet -r requirements-dev.txt
	touch $@
