.PHONY: demo test test-extra test-long lint release packages boot-test bench

RELEASED = NODESTRAP_LAB_AGENT="$(CURDIR)/target/release/nodestrap"

demo:
	cargo test --locked --test demo

test:
	cargo test --locked

# These need Python, and root or user namespaces.
test-extra:
	cargo test --locked --test e2e -- --ignored --skip long_

# These take about half an hour.
test-long: release
	$(RELEASED) cargo test --locked --test e2e -- --ignored --nocapture --test-threads=1 long_

lint:
	cargo fmt --check
	cargo clippy --all-targets --locked -- -D warnings
	shellcheck .ci/run packaging/*.sh packaging/deb/p* tests/*/*.sh tests/*/*/*.sh

release:
	cargo build --locked --release

packages:
	packaging/build.sh

boot-test: packages
	tests/boot/run.sh

# PARTS narrows it, as in `make bench PARTS="race idle"`.
bench: release
	$(RELEASED) cargo test --locked --profile lab --test bench -- $(PARTS)
