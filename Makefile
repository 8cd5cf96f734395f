export PATH := $(CURDIR)/.tools/bin:$(PATH)

.PHONY: test test-quick test-controllers test-e2e test-node test-oldest test-dist test-packaging dist lint generate bench demo tools

# Named one by one, because `controllers` and `e2e` need more than `make test` may ask for.
SUITES := server scenarios deployment commands demo model $(notdir $(wildcard tests/differential))

# The tests often wait for an API server, so one for each core would leave a small machine idle.
THREADS := $(if $(filter 1 2,$(shell getconf _NPROCESSORS_ONLN)),--test-threads=4)

# GOGC spares Helm and etcd most of their garbage collection.
# The test of 500 deletions at once runs alone, since each of its calls has a real timeout to meet.
test: tools
	GOGC=400 cargo test --locked --bins $(SUITES:%=--test %) -- --skip five_hundred $(THREADS)
	GOGC=400 cargo test --locked --test scenarios five_hundred

# The tests that start no cluster and need no other program.
test-quick:
	cargo test --locked --bins --test server

# Takes helm-, source- and kustomize-controller, cert-manager-controller and cert-manager-cainjector from PATH.
test-controllers: tools
	cargo test --locked --test controllers

# Real pods on a disposable cluster that can already run both images. See docs/contributing.md.
test-e2e: tools
	$(if $(CONTEXT),,$(error Name a disposable cluster, as in: make test-e2e CONTEXT=kind-titledeed))
	TITLEDEED_E2E_CONTEXT='$(CONTEXT)' cargo test --locked --test e2e -- --test-threads=1 $(ONLY)

# The same, on a one-node cluster that lasts as long as the tests. Needs root, and no Docker.
test-node: tools
	scripts/e2e-images
	scripts/with-node --image target/e2e/current.tar --image target/e2e/previous.tar \
	  $(MAKE) test-e2e CONTEXT=titledeed-node

# The scenarios on the oldest supported Kubernetes.
test-oldest: tools
	scripts/fetch-tools kube-apiserver-1.30
	TITLEDEED_TEST_APISERVER=kube-apiserver-1.30 cargo test --locked --test scenarios --test deployment

# Installs and runs each file of `make dist`. Needs what test-node needs.
test-dist: dist
	scripts/test-dist

# That, the image and `cargo install`. Takes minutes, and needs buildah too.
test-packaging: test-dist
	scripts/test-packaging

# A cargo profile. `make dist PROFILE=dev` is quick, and good for a trial.
PROFILE := release

dist: tools
	cargo build --locked --profile $(PROFILE)
	scripts/dist "$${CARGO_TARGET_DIR:-target}/$(PROFILE:dev=debug)/titledeed"

lint:
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	cargo fmt --check --manifest-path fuzz/Cargo.toml
	cargo clippy --locked --manifest-path fuzz/Cargo.toml --target-dir target --no-default-features -- -D warnings
	shellcheck .ci/run deploy/helm-plugin/plugin.complete $$(find scripts -type f ! -name "*.*")

# Rewrites the files that are derived from the source and the chart.
generate: tools
	TITLEDEED_GENERATE=1 cargo test --locked --bin titledeed
	scripts/render-manifest > deploy/titledeed.yaml
	scripts/render-values > docs/reference/values.md

bench: tools
	scripts/fetch-tools opa
	cargo bench --locked --bench compare

demo: tools
	cargo test --locked --quiet --test demo -- --nocapture

tools:
	@scripts/fetch-tools
