# Each target sets up what it needs. Tools that had to be installed live in .tools.
export PATH := $(CURDIR)/.venv/bin:$(PATH):$(CURDIR)/.tools/redis/bin:$(CURDIR)/.tools/node/bin
BIN := .venv/bin

TYPESCRIPT := clients/typescript

.PHONY: run demo shop test quick lint bench wheel pin setup

run: setup
	$(BIN)/propense serve --config examples/propense.toml --archive-interval 2 $(ARGS)

demo: setup
	$(BIN)/propense demo $(ARGS)

shop: setup $(TYPESCRIPT)/node_modules
	cd $(TYPESCRIPT) && npm run --silent build
	cd examples/shop && npm install --silent --no-package-lock --no-audit --no-fund && exec node server.js

test: setup
	$(BIN)/pytest --numprocesses auto --dist worksteal $(ARGS)

QUICK := $(addprefix tests/,client evaluation log policies service simulation test_links.py test_names.py)
quick: setup
	$(BIN)/pytest --numprocesses logical --dist worksteal -q -m "not slow" $(QUICK) $(ARGS)

lint: .venv/installed $(TYPESCRIPT)/node_modules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports
	cd $(TYPESCRIPT) && npm run --silent lint

bench: setup
	$(BIN)/python -m loadtest.serving

wheel: .venv/installed
	$(BIN)/hatchling build --target wheel

pin:
	scripts/pin

setup: .venv/installed
	@scripts/ensure-redis

.venv/installed: pyproject.toml constraints.txt
	@scripts/make-venv
	@touch $@

$(TYPESCRIPT)/node_modules: $(TYPESCRIPT)/package-lock.json
	cd $(TYPESCRIPT) && npm ci --silent --ignore-scripts --no-audit --no-fund
	@touch $@
