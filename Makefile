VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
IMAGE ?= localhost/penstock:$(VERSION)
TARGET := $(or $(CARGO_TARGET_DIR),target)
DOWNLOADS ?= http://localhost:8000
SCRIPTS := .ci/run release/dist.sh e2e/lab $(wildcard e2e/*.sh e2e/bench/peers/*.sh e2e/image/*.sh e2e/lab.d/*.sh e2e/lab.d/bin/* e2e/guides/bin/*)

LAST_RELEASE := f44ffdc

MINUTES ?= 30
SEED ?= 1
CHAOS := e2e/lab exec env PYTHONPATH=e2e python3 -B -m chaos --output $(TARGET)/chaos
OPTIMISED := cargo test --locked --lib --config profile.test.package.penstock.opt-level=2

.PHONY: demo test simulate fuzz chaos upgrade bench lint image chart dist generate

## Starts the lab, installs the chart, and mirrors a topic while scaling.
demo:
	e2e/lab up
	e2e/lab install
	e2e/lab exec e2e/demo.sh

## Unit tests, the tests on real Kafka and Kubernetes, the Kafka ones again on librdkafka, then a short chaos run. `make test ONLY=name` picks some of the second.
test:
	e2e/lab up
	e2e/bench/peers/fetch.sh mirrormaker
	$(if $(ONLY),,cargo test --locked)
	cargo test --locked --test lab --no-run
	e2e/lab install
	e2e/lab exec $(if $(ONLY),cargo test --locked --offline --test lab -- --test-threads=4 $(ONLY),e2e/suite.sh)
	$(if $(ONLY),,$(CHAOS) --minutes 1.5 --seed 1)

## The deterministic simulation, optimised: `make simulate SEEDS=100000`, or one seed step by step with `REPLAY=seed`.
simulate:
	SEEDS=$(SEEDS) REPLAY=$(REPLAY) $(OPTIMISED) simulation::tests::many_seeds -- --ignored --nocapture

## The property tests and the fuzzers, for longer: `make fuzz ROUNDS=100000 SEED=1`.
fuzz:
	ROUNDS=$(or $(ROUNDS),100000) SEED=$(SEED) $(OPTIMISED) fuzz

## Every route on three brokers, under random faults: `make chaos MINUTES=30 SEED=1`.
chaos:
	e2e/lab up
	e2e/lab install
	$(CHAOS) --minutes $(MINUTES) --seed $(SEED)

## Builds the last release from git, and hands its running Pipelines to this build.
upgrade:
	e2e/release.sh $(LAST_RELEASE) $(TARGET)/last-release
	e2e/lab up
	cargo test --locked --test upgrade --no-run
	e2e/lab exec env LAST_RELEASE=$(TARGET)/last-release cargo test --locked --offline --test upgrade -- --test-threads=1

## A release build beside its peers: `make bench BENCH=mirror`. `BENCH=memory` is peak memory as objects grow and multiply.
bench: export LAB_PROFILE = release
bench:
	e2e/lab up
ifeq ($(BENCH),memory)
	cargo bench --locked --bench memory --no-run
	e2e/lab exec cargo bench --locked --offline --bench memory
else
	e2e/bench/peers/fetch.sh
	cargo build --locked --release --bin penstock --bench bare
	e2e/lab install
	e2e/lab exec env PYTHONPATH=e2e python3 -B -m bench --output $(TARGET)/bench $(BENCH)
endif

lint:
	e2e/lab tools
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	cargo clippy --locked --test lab --test upgrade -- -D warnings
	shellcheck -x $(SCRIPTS)
	e2e/lab tools helm lint --strict charts/penstock
	e2e/lab tools actionlint
	e2e/lab tools ruff check --no-cache e2e
	e2e/lab tools ruff format --no-cache --check e2e
	e2e/lab tools mypy --cache-dir=$(TARGET)/mypy --config-file=e2e/pyproject.toml e2e/peers e2e/chaos e2e/bench e2e/guides e2e/lab.d

## An image archive, with no container engine.
image:
	cargo build --locked --release
	e2e/image/archive.sh $(TARGET)/release/penstock dist/penstock-image.tar $(IMAGE)

chart:
	helm package charts/penstock --destination dist

## All that a release ships, for this machine's architecture: `make dist IMAGE=NAME:TAG`. DOWNLOADS is where krew will find it.
dist:
	helm version --short
	cargo build --locked --release
	release/dist.sh platform $(IMAGE) $(TARGET)/release/penstock
	release/dist.sh common $(IMAGE) $(DOWNLOADS)

## Rewrites the files that are generated from the Rust types and the chart.
generate:
	PENSTOCK_REGENERATE=1 cargo test --locked --test offline generated
	PENSTOCK_REGENERATE=1 e2e/lab tools cargo test --locked --test lab the_install_manifest
