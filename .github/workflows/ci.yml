# The steps of .ci/run that a hosted runner can run. The others need real pods.
name: ci

on:
  push:
    branches: [main]
  pull_request:
  merge_group:
  workflow_call:

permissions:
  contents: read

jobs:
  run:
    name: ${{ matrix.step }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        step: [lint, test]
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: scripts/release/install-rust
      - uses: actions/cache@v5
        with:
          path: |
            ~/.cargo/registry
            .tools
            target
          key: ci-${{ matrix.step }}-${{ hashFiles('Cargo.lock', 'Cargo.toml', 'scripts/fetch-tools') }}
      - name: Let a test make a mount namespace
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run "$STEP"
        env:
          STEP: ${{ matrix.step }}
