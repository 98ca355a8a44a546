.PHONY: demo test test-compatibility test-extra test-long simulate fuzz test-planted test-mutants lint release packages packages-arm arm-test boot-test kubeadm-test bench

RELEASED = NODESTRAP_LAB_AGENT="$(CURDIR)/target/release/nodestrap"
PACKAGED = NODESTRAP_LAB_AGENT="$(CURDIR)/target/$(shell uname -m)-unknown-linux-gnu/release/nodestrap"
# Tests spend a part of their time waiting.
export RUST_TEST_THREADS ?= $(shell echo $$(($$(nproc) + 5)))

demo:
	cargo test --locked --test demo

test:
	cargo test --locked

# Against builds of earlier releases, for which it needs the git history. test-extra runs these too.
test-compatibility:
	cargo test --locked --test e2e -- --ignored compatibility:: manifests::takeover:: manifests::migration::

# These need Python, the git history, and root or user namespaces.
test-extra:
	cargo test --locked --test e2e -- --ignored --skip long_

# 100,000 seeds. SEEDS changes their number, FIRST_SEED where they start, and SEED replays one and prints its history.
simulate:
	cargo test --locked --profile lab --bin nodestrap -- --ignored --nocapture long_

# Ten minutes for each of six parsers, as many at once as there are cores. MINUTES, SEED and PARSER change that.
fuzz:
	cargo test --locked --profile lab --config profile.lab.package.nodestrap.overflow-checks=true \
		--bin nodestrap -- --ignored --nocapture fuzz::$(PARSER)

test-planted:
	tests/simulation/plant.sh

# The rules for generations and pruning, against their table tests and one staged scenario that prunes.
test-mutants:
	cargo mutants --profile dev --output target --file src/site/rules.rs --file src/steps/apply/prune.rs \
		--cargo-arg=--bin=nodestrap -- -- site::rules tables::prune staged::a_machine_that_is_replaced

# These take about an hour and three quarters on two cores.
test-long: simulate release
	$(RELEASED) cargo test --locked --test e2e -- --ignored --nocapture --test-threads=1 long_

lint:
	cargo fmt --check
	cargo clippy --all-targets --locked -- -D warnings
	cargo clippy --test bench --test demo --locked -- -D warnings
	shellcheck .ci/run packaging/*.sh packaging/deb/p* systemd/*.sh tests/*/*.sh tests/*/*/*.sh

release:
	cargo build --locked --release

packages:
	packaging/build.sh

packages-arm:
	ARCH=aarch64 packaging/build.sh

arm-test: packages-arm
	tests/arm/run.sh

boot-test: packages
	tests/boot/run.sh

kubeadm-test: packages
	tests/kubeadm/run.sh

# PARTS narrows it, as in `make bench PARTS="race idle"`.
bench: packages
	$(PACKAGED) cargo test --locked --profile lab --test bench -- $(PARTS)
