export PATH := $(CURDIR)/.tools/bin:$(PATH)

.PHONY: test test-webhook test-commands test-quick test-trial test-controllers test-e2e test-node test-oldest test-dist test-packaging dist lint generate bench demo tools

# Named one by one, because the other suites need more than `make test` may ask for.
WEBHOOK_SUITES := server scenarios deployment demo model
COMMAND_SUITES := commands differential release

# The tests often wait for an API server, so one for each core would leave a small machine idle.
THREADS := $(if $(filter 1 2,$(shell getconf _NPROCESSORS_ONLN)),--test-threads=3)

# GOGC spares Helm and etcd most of their garbage collection.
TEST := GOGC=400 cargo test --locked

# Two lanes run side by side, so that the slow last test of one suite leaves no core idle.
# The tests of 500 deletions at once run alone, since each of their calls has a real timeout to meet.
test: tools
	$(TEST) --no-run --bins $(WEBHOOK_SUITES:%=--test %) $(COMMAND_SUITES:%=--test %)
	$(MAKE) --no-print-directory --jobs=2 test-webhook test-commands
	$(TEST) --test scenarios five_hundred

test-webhook: tools
	$(TEST) --bins $(WEBHOOK_SUITES:%=--test %) -- --skip five_hundred $(THREADS)

test-commands: tools
	$(TEST) $(COMMAND_SUITES:%=--test %) -- $(THREADS)

# The modules of tests/commands that test `check`, and those of their tests that start a cluster.
CHECK_TESTS := argo:: base:: check_files:: ci_formats:: engine::pull_requests:: helmfile:: repository:: signals::
CHECK_CLUSTER_TESTS := with_a_cluster installed_false_deletes_data a_live_secret

# The tests that start no cluster.
test-quick:
	@scripts/fetch-tools helm3 helm4 kubectl helmfile
	$(TEST) --bins --test server --test release
	$(TEST) --test commands -- $(CHECK_TESTS) $(CHECK_CLUSTER_TESTS:%=--skip %)

# Takes Flux, Argo CD and cert-manager from PATH. tests/controllers/main.rs names the programs.
test-controllers: tools
	cargo test --locked --test controllers

# `plan` against Helm, on public charts across their major versions.
test-trial: tools
	$(if $(CHARTS),,$(error Name a folder from scripts/trial-charts, as in: make test-trial CHARTS=/tmp/charts))
	TITLEDEED_TRIAL='$(CHARTS)' cargo test --locked --test trial -- --nocapture

# Real pods on a disposable cluster that can already run both images. See docs/contributing.md.
test-e2e: tools
	$(if $(CONTEXT),,$(error Name a disposable cluster, as in: make test-e2e CONTEXT=kind-titledeed))
	TITLEDEED_E2E_CONTEXT='$(CONTEXT)' cargo test --locked --test e2e -- --test-threads=1 $(ONLY)

# The same, on one-node clusters that last as long as the tests. Needs root, and no Docker.
test-node: tools
	scripts/e2e-images
	scripts/test-node $(ONLY)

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

# Naming a test gives the dependencies the features of `make test`, so that a debug build is reused.
dist: tools
	cargo build --locked --profile $(PROFILE) --bin titledeed $(if $(filter dev,$(PROFILE)),--test release)
	scripts/dist "$${CARGO_TARGET_DIR:-target}/$(PROFILE:dev=debug)/titledeed"

lint:
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	cargo fmt --check --manifest-path fuzz/Cargo.toml
	cargo clippy --locked --manifest-path fuzz/Cargo.toml --target-dir target --no-default-features -- -D warnings
	shellcheck .ci/run deploy/helm-plugin/plugin.complete $$(find scripts -type f ! -name "*.*")
	scripts/fetch-tools actionlint
	.tools/bin/actionlint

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
