PYTHON ?= python3
BIN := .venv/bin
STARTER := app/modi/starter
RECORDS := build/starter/records.jsonl

.PHONY: run test test-slow lint format docs starter-router paper

run: .venv/installed ## Serve the starter pool; pass flags as ARGS="--port 9000"
	$(BIN)/modi serve $(ARGS)

# One torch thread a process: more would only fight over the cores.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

test: .venv/installed-dev
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: .venv/installed-dev
	$(PYTEST) -m slow $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: .venv/installed-dev
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

docs: .venv/installed-dev ## Rewrite the generated reference pages and dashboards
	$(BIN)/python scripts/reference.py
	$(BIN)/python -m deploy.grafana

starter-router: .venv/installed ## Rebuild the starter pool's router; it resumes from build/starter
	$(BIN)/modi collect $(STARTER)/prompts.csv --config $(STARTER)/pool.yaml --out $(RECORDS) \
		--max-tokens 128 --concurrency 32 --timeout 3000
	$(BIN)/modi score $(RECORDS) --scorer modi.starter.key_facts:score
	$(BIN)/modi train $(RECORDS) --config $(STARTER)/pool.yaml --out $(STARTER)/router \
		--encoder sentence-transformers/all-MiniLM-L6-v2 --freeze-encoder

paper: .venv/installed ## Run the MODI paper's experiment; it resumes from build/paper. See docs/paper.md
	$(if $(MIXINSTRUCT),,$(error name the folder with MixInstruct's files: make paper MIXINSTRUCT=FOLDER))
	$(BIN)/python -m benchmarks.paper "$(patsubst ~/%,$(HOME)/%,$(MIXINSTRUCT))" $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit("modi needs Python 3.11 or newer: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --constraint constraints.txt --editable .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@ .venv/installed
