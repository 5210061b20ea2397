PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PIP = $(BIN)/python -m pip --quiet --disable-pip-version-check
SOURCES = pyproject.toml setup.py $(shell find ext src -type f -not -name '*.pyc' -not -path '*.egg-info/*')

.PHONY: run test test-gpu lint sanitize bench bench-gpu kill-check queue-stress leak-check clean

# The real GPUs, or the labelled demo on a machine that has no driver.
run: $(VENV)/.installed
	@if $(BIN)/python -c 'import ctypes; ctypes.CDLL("libnvidia-ml.so.1")' 2>/dev/null; \
	then $(BIN)/gpuwho; else $(BIN)/gpuwho demo; fi

test: $(VENV)/.installed $(VENV)/.group-test
	$(BIN)/python -m pytest --numprocesses 4 $(ARGS)

lint: $(VENV)/.group-lint $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The tests that reach C, with the extension and the simulator built under AddressSanitizer and UBSan.
SANITIZERS = -fsanitize=address,undefined -fno-sanitize-recover=all
sanitize: $(VENV)/.installed $(VENV)/.group-test
	rm -rf build/sanitize
	GPUWHO_BUILD_DIR=build/sanitize CFLAGS='$(SANITIZERS) -O1 -g -Wall -Wextra -Werror' LDFLAGS='$(SANITIZERS)' \
	    $(PIP) install --no-deps --target build/sanitize/site .
	PYTHONPATH=$(CURDIR)/build/sanitize/site PYTHONMALLOC=malloc ASAN_OPTIONS=detect_leaks=0 \
	    LD_PRELOAD="$$($(CC) -print-file-name=libasan.so)" $(BIN)/python -m pytest --numprocesses 4 tests/live

# Needs an idle NVIDIA GPU and nvcc.
test-gpu: $(VENV)/.installed $(VENV)/.group-test
	$(BIN)/python -m pytest tests/gpu $(ARGS)

bench: $(VENV)/.installed $(VENV)/.group-test $(VENV)/.group-bench
	$(BIN)/python -m pytest bench/simulated --timeout 0 $(ARGS)

bench-gpu: $(VENV)/.installed $(VENV)/.group-test $(VENV)/.group-bench
	$(BIN)/python -m pytest bench/real $(ARGS)

kill-check: $(VENV)/.installed $(VENV)/.group-test
	$(BIN)/python -m bench.kill_check

queue-stress: $(VENV)/.installed $(VENV)/.group-test
	$(BIN)/python -m bench.queue_stress

leak-check: $(VENV)/.installed $(VENV)/.group-test
	$(BIN)/python -m bench.leak_check

clean:
	rm -rf $(VENV) build dist src/*.egg-info

$(VENV)/.created:
	$(PYTHON) -m venv $(VENV)
	$(PIP) install 'pip>=25.1'
	touch $@

$(VENV)/.group-%: pyproject.toml | $(VENV)/.created
	$(PIP) install --group $*
	touch $@

# setuptools never removes a deleted module from its staging folder.
$(VENV)/.installed: $(SOURCES) | $(VENV)/.created
	rm -rf build/lib.* build/scripts-*
	$(PIP) install '.[web,db]'
	touch $@
