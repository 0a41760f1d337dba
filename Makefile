# Each target sets up what it needs. Tools that had to be installed live in .tools.
export PATH := $(CURDIR)/.venv/bin:$(PATH):$(CURDIR)/.tools/redis/bin
BIN := .venv/bin

.PHONY: run demo test quick lint bench wheel pin setup

run: setup
	$(BIN)/propense serve --config examples/propense.toml --archive-interval 2 $(ARGS)

demo: setup
	$(BIN)/propense demo $(ARGS)

test: setup
	$(BIN)/pytest --numprocesses auto --dist worksteal $(ARGS)

QUICK := $(addprefix tests/,client evaluation log policies service simulation test_links.py test_names.py)
quick: setup
	$(BIN)/pytest --numprocesses logical --dist worksteal -q -m "not slow" $(QUICK) $(ARGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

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
