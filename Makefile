PYTHON ?= python3
BIN := .venv/bin
PROTO_OUT ?= .
WORKERS ?= 3

.PHONY: demo test lint docs reference proto proto-check differential fuzz chaos bench quality

demo: .venv/ready
	$(BIN)/ykshim demo

# The end-to-end tests mostly wait, so workers pay off even on two cores. Each has a sandbox of its own.
test: .venv/ready .venv/browser
	$(BIN)/pytest --numprocesses=$(WORKERS) --dist=loadfile

differential: .venv/ready
	YKSHIM_DIFFERENTIAL_CLUSTERS=30 $(BIN)/pytest -s tests/e2e/test_differential.py

fuzz: .venv/ready
	FUZZ=20 $(BIN)/pytest -m fuzz

chaos: .venv/ready
	CHAOS_SEEDS=0-49 $(BIN)/pytest tests/chaos

bench: .venv/bench-ready
	$(BIN)/python -m bench.suite $(BENCH)

quality: .venv/ready
	$(BIN)/python -m bench.quality $(QUALITY)

lint: .venv/ready proto-check
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

docs: .venv/ready
	rm -rf build/pages && mkdir -p build/pages
	cp -R README.md CHANGELOG.md CONTRIBUTING.md LICENSE docs conf build/pages
	$(BIN)/python -m mkdocs build

reference: .venv/ready
	WRITE_REFERENCE=1 $(BIN)/pytest -q tests/test_reference.py tests/admin/test_reference.py tests/cache/test_diagrams.py

proto: .venv/ready
	PATH="$(BIN):$$PATH" $(BIN)/python -m grpc_tools.protoc -I. si_proto/*.proto \
		--python_out=$(PROTO_OUT) --grpc_python_out=$(PROTO_OUT) \
		--mypy_out=quiet:$(PROTO_OUT) --mypy_grpc_out=quiet,only_async:$(PROTO_OUT)

proto-check: .venv/ready
	@fresh=$$(mktemp -d) && trap 'rm -rf "$$fresh"' EXIT && $(MAKE) -s proto PROTO_OUT="$$fresh" && \
		diff -r -x '*.proto' -x '__*' -x py.typed si_proto "$$fresh/si_proto" || \
		{ echo "si_proto is stale: run 'make proto'"; exit 1; }

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@

# For the dashboard's tests: the machine's own Chromium, or else Debian's for root, or else Playwright's.
.venv/browser: | .venv/ready
	command -v chromium || command -v chromium-browser || command -v google-chrome || \
		{ [ "$$(id -u)" = 0 ] && apt-get update -qq && apt-get install -y -qq chromium >/dev/null; } || \
		$(BIN)/playwright install --only-shell chromium
	touch $@

.venv/bench-ready: .venv/ready
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[bench]'
	touch $@
