PYTHON ?= python3
VENV ?= .venv
PREFIX ?= /usr/local
UNITDIR ?= $(PREFIX)/lib/systemd/system
TMPFILESDIR ?= $(PREFIX)/lib/tmpfiles.d
BIN = $(VENV)/bin
PIP = $(BIN)/python -m pip --quiet --disable-pip-version-check
SOURCES = pyproject.toml setup.py $(shell find ext src -type f -not -name '*.pyc' -not -path '*.egg-info/*')

.PHONY: run test test-gpu lint sanitize bench bench-gpu kill-check queue-stress protocol-check leak-check clean
.PHONY: config stage install install-conf install-units uninstall deb guest-check slurm-check matrix fuzz amd-captures
.PHONY: top-picture upgrade-check

# The real GPUs, or the labelled demo on a machine that has no driver.
run: $(VENV)/.installed
	@if $(BIN)/python -c 'import ctypes; ctypes.CDLL("libnvidia-ml.so.1")' 2>/dev/null || \
	    grep -qs DRIVER=amdgpu /sys/class/drm/card*/device/uevent; \
	then $(BIN)/gpuwho; else $(BIN)/gpuwho demo; fi

test: $(VENV)/.installed $(VENV)/.group-test
	$(BIN)/python -m pytest --numprocesses 4 $(ARGS)

lint: $(VENV)/.group-lint $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=src $(BIN)/lint-imports --no-cache

# The tests that reach C, with the extension and the simulator built under AddressSanitizer and UBSan.
SANITIZERS = -fsanitize=address,undefined -fno-sanitize-recover=all
sanitize: $(VENV)/.installed $(VENV)/.group-test
	rm -rf build/sanitize
	GPUWHO_BUILD_DIR=build/sanitize CFLAGS='$(SANITIZERS) -O1 -g -Wall -Wextra -Werror' LDFLAGS='$(SANITIZERS)' \
	    $(PIP) install --no-deps --target build/sanitize/site .
	PYTHONPATH=$(CURDIR)/build/sanitize/site PYTHONMALLOC=malloc ASAN_OPTIONS=detect_leaks=0 \
	    LD_PRELOAD="$$($(CC) -print-file-name=libasan.so)" $(BIN)/python -m pytest --numprocesses 4 \
	    tests/devices tests/procs tests/live/test_slices.py tests/agent/test_serving.py tests/cli/test_prompt.py

# Needs an idle NVIDIA GPU and nvcc.
test-gpu: $(VENV)/.installed $(VENV)/.group-test
	$(BIN)/python -m pytest tests/gpu $(ARGS)

# Those of bench/real skip where there is no GPU.
bench: $(VENV)/.installed $(VENV)/.group-test $(VENV)/.group-bench
	$(BIN)/python -m pytest bench --timeout 0 $(ARGS)

bench-gpu: $(VENV)/.installed $(VENV)/.group-test $(VENV)/.group-bench
	$(BIN)/python -m pytest bench/real $(ARGS)

kill-check: $(VENV)/.installed $(VENV)/.group-test
	$(BIN)/python -m bench.kill_check

queue-stress: $(VENV)/.installed $(VENV)/.group-test
	$(BIN)/python -m bench.queue_stress

protocol-check: $(VENV)/.installed $(VENV)/.group-test
	PROTOCOL_THOROUGH=1 $(BIN)/python -m pytest -s --timeout 0 tests/queue/protocol

leak-check: $(VENV)/.installed $(VENV)/.group-test
	$(BIN)/python -m bench.leak_check

# The last release, which the upgrade starts from.
RELEASED_COMMIT = 90718e1
RELEASED_DEB ?= build/released-$(RELEASED_COMMIT).deb
guest-check: upgrade-check
	tests/guest/boot.sh dist/gpuwho_$(VERSION)_*.deb

upgrade-check: deb $(RELEASED_DEB)
	tests/guest/boot.sh dist/gpuwho_$(VERSION)_*.deb upgrade $(RELEASED_DEB)

build/released-%.deb:
	rm -rf build/released && mkdir -p build/released
	git archive $* | tar -xC build/released
	MAKEFLAGS= $(MAKE) -C build/released deb
	cp build/released/dist/gpuwho_*.deb $@

amd-captures: $(VENV)/.installed $(VENV)/.group-test
	$(BIN)/python -m tests.captures $(or $(CAPTURES),$(error set CAPTURES to a folder of captures: see docs/amd.md))

top-picture: $(VENV)/.installed $(VENV)/.group-test
	$(BIN)/python -m tests.top.picture docs/top.png

slurm-check: deb
	tests/guest/boot.sh dist/gpuwho_$(VERSION)_*.deb slurm

PYTHONS ?= python3.10 python3.15
matrix:
	tests/matrix.sh $(PYTHONS)

FUZZ_SECONDS ?= 600
fuzz: $(addprefix fuzz-,proc amd sysfs cgroups rules sizes times logs tickets journals marks requests)
fuzz-%: $(VENV)/.installed $(VENV)/.group-test $(VENV)/.group-fuzz
	$(BIN)/python -m tests.fuzz $* $(FUZZ_SECONDS)

# Installing. gpuwho and its libraries get a folder of their own, which no other Python program sees.
# Each version has another, because the wrappers of jobs that outlive an upgrade still import from theirs.

STAGE = build/stage
HOME_DIR = $(PREFIX)/lib/gpuwho/$(VERSION)
SITE = lib/python$(shell $(PYTHON) -c 'import sys; print("%d.%d" % sys.version_info[:2])')/site-packages
INTERPRETER = $(shell $(PYTHON) -c 'import os, sys; print(os.path.realpath(sys.executable))')
VERSION = $(shell sed -n 's/^__version__ = "\(.*\)"/\1/p' src/gpuwho/__init__.py)
STAGED = $(STAGE)/built-with-$(firstword $(shell echo '$(INTERPRETER) $(GPUWHO_NVML_H)' | cksum))
# These go unquoted into `rm -rf`.
check_places = $(if $(filter-out 1,$(words x$(DESTDIR)$(PREFIX)$(UNITDIR)$(TMPFILESDIR)x))$(if $(filter /%,$(PREFIX)),,relative), \
    $(error PREFIX must be an absolute path, and no path may hold a space))
COMPLETIONS = bash:bash-completion/completions/gpuwho zsh:zsh/site-functions/_gpuwho fish:fish/vendor_completions.d/gpuwho.fish
ifeq ($(origin CUDA_HOME),command line)
export GPUWHO_NVML_H = $(CUDA_HOME)/include/nvml.h
endif

config:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10) and "gpuwho needs Python 3.10 or later: set PYTHON")'
	@echo "version      $(VERSION)"
	@echo "python       $(INTERPRETER) ($$($(PYTHON) -V))"
	@echo "Python.h     $$(ls "$$($(PYTHON) -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h" 2>/dev/null || echo missing: install python3-dev)"
	@echo "compiler     $$($(CC) --version 2>/dev/null | head -n 1 | grep . || echo missing)"
	@echo "nvml.h       $(or $(wildcard $(GPUWHO_NVML_H)),$(addsuffix : missing,$(GPUWHO_NVML_H)),from the nvidia-nvml-dev wheel; else $(or $(CUDA_HOME),/usr/local/cuda)/include)"
	@echo "driver       $$($(PYTHON) -c 'import ctypes; ctypes.CDLL("libnvidia-ml.so.1"); print("found")' 2>/dev/null || echo not found, which the build does not need)"
	@echo "installs to  $(DESTDIR)$(PREFIX), $(DESTDIR)$(UNITDIR), $(DESTDIR)$(TMPFILESDIR), $(DESTDIR)/etc/gpuwho"

stage: $(STAGED)

$(STAGED): $(SOURCES)
	rm -rf $(STAGE)
	$(PYTHON) -m venv $(STAGE)/tools
	GPUWHO_BUILD_DIR=$(STAGE)/objects $(STAGE)/tools/bin/pip -q --disable-pip-version-check \
	    install --no-compile --target $(STAGE)/$(SITE) '.[web,db,notify]'
	$(STAGE)/tools/bin/pip -q --disable-pip-version-check install 'shtab>=1.9' msgspec
	for pair in $(COMPLETIONS); do \
	    mkdir -p $$(dirname $(STAGE)/share/$${pair#*:}) && $(STAGE)/tools/bin/python -B src/completions.py \
	        $${pair%%:*} >$(STAGE)/share/$${pair#*:} || exit 1; \
	done
	mv $(STAGE)/$(SITE)/bin $(STAGE)/bin
	cp -r $(STAGE)/$(SITE)/share $(STAGE)/
	rm -r $(STAGE)/$(SITE)/share $(STAGE)/$(SITE)/gpuwho-*.dist-info/direct_url.json
	sed -i '1c #!$(INTERPRETER) -IS' $(STAGE)/bin/gpuwho-python
	touch $@

install: stage
	$(check_places)
	$(if $(filter /home/% /root/%,$(INTERPRETER)),$(warning $(INTERPRETER) is in a home folder, which other users and the units cannot reach: set PYTHON))
	rm -rf $(DESTDIR)$(HOME_DIR)
	install -D -t $(DESTDIR)$(HOME_DIR)/bin $(STAGE)/bin/gpuwho $(STAGE)/bin/gpuwho-python
	cp -r $(STAGE)/lib $(DESTDIR)$(HOME_DIR)/
	$(PYTHON) -m compileall -q -s '$(or $(DESTDIR),/)' -p / $(DESTDIR)$(HOME_DIR)/lib
	chmod -R u=rwX,go=rX $(DESTDIR)$(HOME_DIR)
	install -d $(DESTDIR)$(PREFIX)/bin
	ln -sf ../lib/gpuwho/$(VERSION)/bin/gpuwho $(DESTDIR)$(PREFIX)/bin/gpuwho
	for file in $$(cd $(STAGE) && find share -type f); do \
	    install -D -m $$(test -x $(STAGE)/$$file && echo 755 || echo 644) $(STAGE)/$$file $(DESTDIR)$(PREFIX)/$$file || exit 1; \
	done

install-conf:
	$(check_places)
	for name in gpuwho.toml ignore.conf; do \
	    test -e $(DESTDIR)/etc/gpuwho/$$name || install -D -m 644 src/etc/$$name $(DESTDIR)/etc/gpuwho/$$name || exit 1; \
	done

install-units:
	$(check_places)
	install -D -m 644 -t $(DESTDIR)$(UNITDIR) systemd/*.service systemd/*.socket systemd/*.timer
	sed -i 's|=/usr/bin/gpuwho|=$(PREFIX)/bin/gpuwho|' $(patsubst systemd/%,$(DESTDIR)$(UNITDIR)/%,$(wildcard systemd/*.service))
	install -D -m 644 systemd/tmpfiles.conf $(DESTDIR)$(TMPFILESDIR)/gpuwho.conf

# Leaves the history and the settings.
uninstall:
	$(check_places)
	rm -rf $(addprefix $(DESTDIR)$(PREFIX)/,lib/gpuwho bin/gpuwho share/gpuwho share/man/man1/gpuwho.1)
	rm -f $(foreach pair,$(COMPLETIONS),$(DESTDIR)$(PREFIX)/share/$(lastword $(subst :, ,$(pair))))
	rm -f $(patsubst systemd/%,$(DESTDIR)$(UNITDIR)/%,$(wildcard systemd/gpuwho*)) $(DESTDIR)$(TMPFILESDIR)/gpuwho.conf

# In a copy, because dpkg-buildpackage writes beside the source.
deb:
	rm -rf build/deb && mkdir -p build/deb/gpuwho dist
	cp -r LICENSE MANIFEST.in Makefile README.md pyproject.toml setup.py debian docs ext src systemd build/deb/gpuwho
	cd build/deb/gpuwho && MAKEFLAGS= DEB_BUILD_OPTIONS="noautodbgsym $$DEB_BUILD_OPTIONS" dpkg-buildpackage -b --no-sign
	cp build/deb/gpuwho_*.deb dist/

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
	$(PIP) install '.[web,db,notify]'
	touch $@
