export PATH := $(CURDIR)/.tools/bin:$(PATH)

.PHONY: test test-quick test-controllers test-oldest test-packaging lint generate bench demo tools

# Named one by one, because `controllers` and `e2e` need more than `make test` may ask for.
SUITES := server scenarios deployment commands demo $(notdir $(wildcard tests/differential))

test: tools
	cargo test --locked --bins $(SUITES:%=--test %)

# The tests that start no cluster and need no other program.
test-quick:
	cargo test --locked --bins --test server

# Takes helm-controller, source-controller, cert-manager-controller and cert-manager-cainjector from PATH.
test-controllers: tools
	cargo test --locked --test controllers

# The scenarios on the oldest supported Kubernetes.
test-oldest: tools
	scripts/fetch-tools kube-apiserver-1.30
	TITLEDEED_TEST_APISERVER=kube-apiserver-1.30 cargo test --locked --test scenarios --test deployment

# The image and `cargo install`. Takes minutes, and needs buildah and root.
test-packaging:
	scripts/test-packaging

lint:
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	cargo fmt --check --manifest-path fuzz/Cargo.toml
	cargo clippy --locked --manifest-path fuzz/Cargo.toml --target-dir target --no-default-features -- -D warnings
	shellcheck .ci/run deploy/helm-plugin/plugin.complete $$(find scripts -type f)

# Rewrites the files that are derived from the source and the chart.
generate: tools
	TITLEDEED_GENERATE=1 cargo test --locked --bin titledeed
	scripts/render-manifest > deploy/titledeed.yaml

bench: tools
	scripts/fetch-tools opa
	cargo bench --locked --bench compare

demo: tools
	cargo test --locked --quiet --test demo -- --nocapture

tools:
	@scripts/fetch-tools
