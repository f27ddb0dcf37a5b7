PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
# Runs pip from the environment, or from the wheel that the last resort below unpacks.
PIP := PYTHONPATH="$$(echo $(VENV)/debian-pip/usr/share/python-wheels/pip-*.whl)" \
	PIP_DISABLE_PIP_VERSION_CHECK=1 $(BIN)/python -m pip
PLAIN_YAML = deploy/release/plain-yaml.sh \
	"$$($(BIN)/python -c 'from tokenherd.sandbox.tools import ensure_helm; print(ensure_helm())')" deploy/chart

.PHONY: help bench bench-clusters bench-preflight chaos demo test test-slow lint schemas picture sandbox lock
.PHONY: tools rights platform bench-usage bench-scan bench-nats matrix release
.PHONY: bench-webhook differential fuzz test-image

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-15s %s\n", $$1, $$2 }' Makefile

demo: platform ## Watch a token heal itself, on a local control plane
	@echo 'Getting ready; the first time, installing takes a minute or two' >&2
	@said=$$(exec 2>&1; $(MAKE) --no-print-directory $(INSTALLED) && \
		$(BIN)/python -m tokenherd.sandbox --without-tests) || { echo "$$said" | tail -n 20 >&2; exit 1; }
	@$(BIN)/tokenherd demo

test: tools ## Run the tests on real servers; ARGS='-k name' picks some
	$(BIN)/pytest -n 3 --dist loadfile -m 'not slow' $(ARGS)

test-slow: tools ## Run the slow tests, which `make test` leaves out
	$(BIN)/pytest -n 3 --dist loadfile -m slow $(ARGS)

test-image: tools ## Build the image with buildah, as root, and run the services from it; ARGS=--offline
	VENV=$(VENV) tests/image.sh $(ARGS)

chaos: tools ## Inject faults and check the promises; ARGS='--faults 500 --seed 2'
	$(BIN)/python -m tests.chaos $(ARGS)

fuzz: $(INSTALLED) ## Fuzz the parsers under caps on memory and time; ARGS='--seconds 90 --seed 2'
	$(BIN)/python -m tests.fuzz $(ARGS)

matrix: platform $(INSTALLED) ## Test on the oldest and the newest Kubernetes, NATS, Helm and Python; ARGS=oldest
	VENV=$(VENV) tests/matrix.sh $(ARGS)

release: $(INSTALLED) ## Build the wheel, the chart, install.yaml and the SBOM into dist/; IMAGE=REPOSITORY
	@VENV=$(VENV) TAG='$(TAG)' IMAGE='$(IMAGE)' deploy/release/build.sh

lint: $(INSTALLED) ## Check style, types, layers, and that generated files are current
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m tokenherd.manifests.generate --check schemas deploy/chart/generated
	@$(PLAIN_YAML) | cmp -s - deploy/install.yaml || { echo 'deploy/install.yaml is outdated: run make schemas' >&2; exit 1; }

bench: tools ## Measure speed and memory against a bare script and kopf; ARGS=--help shows the sizes
	$(BIN)/python -m benchmarks.speed $(ARGS)

bench-clusters: tools ## Measure what 200 other clusters cost
	$(BIN)/python -m benchmarks.clusters $(ARGS)

bench-nats: tools ## Measure what NATS's sync_interval costs
	$(BIN)/python -m benchmarks.nats_sync $(ARGS)

bench-usage: tools ## Measure usage against a bare json.loads loop, its memory, and the collector
	$(BIN)/python -m benchmarks.usage $(ARGS)

bench-preflight: tools ## Time the preflight against one access review a permission
	$(BIN)/python benchmarks/preflight.py $(ARGS)

bench-scan: tools ## Time scan against kubectl on 5,000 and 50,000 Secrets; ARGS='--sizes 5000'
	$(BIN)/python -m benchmarks.scan $(ARGS)

bench-webhook: tools ## Time the admission webhook's answers among 3,000 RoleBindings
	$(BIN)/python -m benchmarks.webhook $(ARGS)

differential: tools ## Compare the admission webhook with the API server on 20,000 seeded cases
	$(BIN)/python -m tests.webhook.differential $(ARGS)

schemas: $(INSTALLED) ## Generate schemas/, the chart's copies and version, install.yaml and docs/reference/
	$(BIN)/python -m tokenherd.manifests.generate schemas deploy/chart/generated
	@chart=$$(sed -E "s/^(version|appVersion): .*/\1: $$($(BIN)/python -m hatchling version)/" deploy/chart/Chart.yaml) && \
		echo "$$chart" > deploy/chart/Chart.yaml
	$(PLAIN_YAML) > deploy/install.yaml

rights: tools ## Copy the services' rights from the chart, for `tokenherd doctor`
	$(BIN)/python -m tests.deploy.test_doctor_rights

picture: $(INSTALLED) ## Draw the README's picture from real output
	$(BIN)/python -m tokenherd.demo.picture docs/picture.svg

sandbox: platform $(INSTALLED) ## Run a local control plane and NATS until Ctrl-C
	@$(BIN)/tokenherd sandbox

lock: | $(BIN)/uv ## Bring requirements.lock in line with pyproject.toml; ARGS=--upgrade moves the pins
	$(BIN)/uv pip compile pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--generate-hashes --custom-compile-command 'make lock' --quiet --output-file requirements.lock $(ARGS)

# Before pytest starts, which would hide the progress and count the download against a test's time limit.
tools: platform $(INSTALLED) ## Install the programs that the tests run
	@$(BIN)/python -m tokenherd.sandbox

# The sandbox would say the same, but only after a minute of installing Python packages.
platform:
	@case "$$(uname -sm)" in 'Linux x86_64' | 'Darwin arm64') ;; *) \
		echo "error: the sandbox runs only on x86-64 Linux and Apple silicon Macs, not on $$(uname -sm);" \
		"to use a cluster of your own, see the README" >&2; exit 1 ;; esac

# For compose.yaml.
.env:
	@umask 077; password() { od -An -N24 -tx1 /dev/urandom | tr -d ' \n'; }; \
		printf '%s\n' "HOST_USER=$$(id -u):$$(id -g)" "SERVICES_PASSWORD=$$(password)" \
		"AUDIT_PASSWORD=$$(password)" > $@

$(BIN)/uv:
	@$(MAKE) --no-print-directory --always-make $(INSTALLED)

# Bytecode is compiled apart from pip, to use every core; a file that will not compile is no reason to stop.
# Debian's Python has no ensurepip until root installs python3-venv, but anyone may unpack its pip wheel.
$(INSTALLED): pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo 'error: tokenherd needs Python 3.11 or later; name one as in make PYTHON=python3.12' >&2; exit 1; }
	@echo 'Installing Python packages into $(VENV)'
	@test -x $(BIN)/python || $(PYTHON) -m venv --without-pip $(VENV)
	@{ $(PIP) --version || $(BIN)/python -m ensurepip || (cd $(VENV) && \
		apt-get download python3-pip-whl && dpkg -x python3-pip-whl_*.deb debian-pip); } >/dev/null 2>&1 || \
		{ echo 'error: $(PYTHON) has no ensurepip; on Debian or Ubuntu: apt install python3-venv' >&2; exit 1; }
	@$(PIP) install --require-hashes --no-deps --no-compile --requirement requirements.lock
	@$(PIP) install --quiet --no-deps --no-build-isolation --editable .
	@$(PIP) check >/dev/null || { $(PIP) check; echo 'error: the lock is out of date: run make lock' >&2; exit 1; }
	@echo 'Compiling bytecode'
	@$(BIN)/python -m compileall -qq -j 0 services $(VENV)/lib || true
	@touch $@
