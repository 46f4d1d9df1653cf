PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
ENCODER := build/siglip-int8
INSPECTION_ENCODER := build/dinov2-int8
PACKAGES := base adapters runtime export serve demo cli
BENCHMARKS ?= accuracy trust cameras constants choosing papers fidelity towers decoding speed operators footprint heads demo_latency line serving inspection inspection_budget patchcore detection
APT := $(if $(filter 0,$(shell id -u)),,sudo) env DEBIAN_FRONTEND=noninteractive apt-get -qq

.PHONY: kernels example demo test test-quick lint test-platforms test-arm benchmarks system-packages

example: $(ENCODER) $(if $(PHOTOS),,$(INSPECTION_ENCODER))
	@$(BIN)/python examples/compare_adapters.py $(ENCODER) build/example $(if $(PHOTOS),"$$PHOTOS")
	@$(if $(PHOTOS),,echo && $(BIN)/python examples/inspect_fabrics.py $(INSPECTION_ENCODER) build/example-inspection)

demo: $(ENCODER) $(INSPECTION_ENCODER)
	$(BIN)/fewclip demo $(ENCODER) --patch-encoder $(INSPECTION_ENCODER)

# Builds kernels/ in place, with warnings as errors. An install builds it too, and lets a failure pass.
kernels:
	FEWCLIP_STRICT_BUILD=1 $(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON)) setup.py --quiet build_ext --inplace

test: lint system-packages
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

test-quick: $(VENV)/.dev
	$(BIN)/ruff check .
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4 -m 'not real and not slow' \
		tests/adapters tests/runtime tests/test_layout.py tests/test_released.py --ignore tests/adapters/heads/test_papers.py

system-packages:
	@command -v gcc >/dev/null && command -v clang-format >/dev/null && command -v aarch64-linux-gnu-gcc >/dev/null && test -d /usr/include/simde || \
		{ $(APT) update && $(APT) install -y gcc libc6-dev clang-format libsimde-dev $(if $(filter x86_64,$(shell uname -m)),gcc-aarch64-linux-gnu libc6-dev-arm64-cross); }
	@command -v chromium >/dev/null && command -v firefox-esr >/dev/null && command -v qemu-x86_64 >/dev/null && command -v npm >/dev/null || \
		{ $(APT) update && $(APT) install -y chromium firefox-esr qemu-user $$(command -v npm >/dev/null || echo npm); }
	@command -v WebKitWebDriver >/dev/null && command -v xvfb-run >/dev/null || \
		{ $(APT) update && $(APT) install -y --no-install-recommends webkit2gtk-driver xvfb xauth; }
	@for program in mosquitto mosquitto_sub wrk curl openssl mbpoll; do PATH="$$PATH:/usr/sbin" command -v $$program >/dev/null || \
		{ $(APT) update && $(APT) install -y mosquitto mosquitto-clients wrk curl openssl mbpoll; } || exit; done
	@/usr/bin/python3 -c 'import gi; gi.require_version("GstRtspServer", "1.0")' 2>/dev/null || \
		{ $(APT) update && $(APT) install -y --no-install-recommends python3-gi gir1.2-gst-rtsp-server-1.0 gstreamer1.0-plugins-good glib-networking; }

# mypy does not follow setuptools' package-dir, so it sees the checkout through a link named fewclip.
lint: system-packages $(VENV)/.dev
	clang-format --dry-run --Werror kernels/*.[ch]
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	link=$$(mktemp -d) && trap 'rm -r "$$link"' EXIT && ln -s "$(CURDIR)" "$$link/fewclip" && \
		MYPYPATH="$$link" $(BIN)/mypy $(PACKAGES:%=-p fewclip.%)

test-platforms: $(VENV)/.dev $(ENCODER)
	$(BIN)/pytest -m platforms

test-arm: $(VENV)/.dev $(ENCODER) system-packages
	$(BIN)/pytest -m arm -s

benchmarks: $(VENV)/.dev $(ENCODER) system-packages
	$(BIN)/pip install --quiet --requirement benchmarks/requirements.txt
	for name in $(BENCHMARKS); do echo "## $$name"; $(BIN)/python -m benchmarks.$$name || exit; done

$(ENCODER): | $(VENV)/.user
	$(BIN)/fewclip export -o $@

$(INSPECTION_ENCODER): | $(VENV)/.user
	$(BIN)/fewclip export facebook/dinov2-small -o $@

example demo: $(VENV)/.user

$(VENV)/.user: pyproject.toml setup.py $(wildcard kernels/*.[ch])
	$(PYTHON) -m venv $(VENV)
	@echo "Installing fewclip and torch into $(VENV); the first time takes a few minutes." >&2
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[cpu,export,demo]"
	@touch $@

$(VENV)/.dev: $(VENV)/.user
	FEWCLIP_STRICT_BUILD=1 $(BIN)/pip install --quiet --disable-pip-version-check --editable ".[cpu,export,demo,video,serve,dev]"
	@touch $@
