PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(abspath $(VENV))/bin

.PHONY: demo test clean

demo: $(VENV)/installed
	$(MAKE) -C recipes/demo VCTOOL='"$(BIN)/vctool"' OUT=../../build/demo

test: $(VENV)/installed-dev
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/ty" check --python "$(VENV)"
	"$(BIN)/lint-imports"
	"$(BIN)/pytest" -n $(shell getconf _NPROCESSORS_ONLN)

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	"$(BIN)/pip" install --quiet --editable .
	touch $@

$(VENV)/installed-dev: $(VENV)/installed
	"$(BIN)/pip" install --quiet --editable '.[dev]'
	touch $@

clean:
	rm -rf build $(VENV)
