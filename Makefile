.PHONY: demo test test-long lint packages boot-test bench

demo:
	cargo test --locked --test demo

test:
	cargo test --locked

# The checks that take a quarter of an hour or more. See docs/testing.md.
test-long:
	cargo test --locked --release --test e2e -- --ignored --nocapture --test-threads=1 long_

lint:
	cargo fmt --check
	cargo clippy --all-targets --locked -- -D warnings
	shellcheck .ci/run packaging/*.sh packaging/deb/p* tests/*/*.sh tests/boot/guest/*.sh

packages:
	packaging/build.sh

boot-test: packages
	tests/boot/run.sh

bench:
	cargo bench --locked --bench bench
