# Publishes the tag vVERSION: the binaries, the Helm plugin, the image and the chart, with checksums and provenance.
# Nothing is pushed until the tests have passed and every binary is built.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  describe:
    runs-on: ubuntu-24.04
    outputs:
      version: ${{ steps.describe.outputs.version }}
      registry: ${{ steps.describe.outputs.registry }}
      image: ${{ steps.describe.outputs.image }}
      charts: ${{ steps.describe.outputs.charts }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - id: describe
        run: scripts/release/describe >>"$GITHUB_OUTPUT"

  ci:
    needs: describe
    uses: ./.github/workflows/ci.yml

  binary:
    needs: describe
    strategy:
      matrix:
        # A Linux binary needs a C library as new as its builder's, so the builder is the older Debian 12.
        include:
          - {platform: linux-amd64, runner: ubuntu-24.04, container: "rust:bookworm"}
          - {platform: linux-arm64, runner: ubuntu-24.04-arm, container: "rust:bookworm"}
          - {platform: darwin-amd64, runner: macos-15-intel, container: ""}
          - {platform: darwin-arm64, runner: macos-15, container: ""}
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    env:
      PLATFORM: ${{ matrix.platform }}
      VERSION: ${{ needs.describe.outputs.version }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: scripts/release/install-rust
      - run: cargo build --locked --release
      - name: Check the build
        run: |
          test "$(scripts/platform)" = "$PLATFORM"
          test "$(target/release/titledeed --version)" = "titledeed $VERSION"
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.platform }}
          path: target/release/titledeed
          if-no-files-found: error

  image:
    needs: [describe, ci, binary]
    strategy:
      matrix:
        include:
          - {architecture: amd64, runner: ubuntu-24.04}
          - {architecture: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      REGISTRY: ${{ needs.describe.outputs.registry }}
      TAG: ${{ needs.describe.outputs.image }}:${{ needs.describe.outputs.version }}-${{ matrix.architecture }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Build the image, and run it
        run: |
          docker build --tag "$TAG" --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
          docker run --rm "$TAG" --version
      - name: Push it
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker push "$TAG"

  publish:
    needs: [describe, image]
    runs-on: ubuntu-24.04
    permissions:
      attestations: write
      contents: write
      id-token: write
      packages: write
    env:
      VERSION: ${{ needs.describe.outputs.version }}
      REGISTRY: ${{ needs.describe.outputs.registry }}
      IMAGE: ${{ needs.describe.outputs.image }}
      CHARTS: ${{ needs.describe.outputs.charts }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v8
        with:
          path: builds
      - name: Pack the files
        run: |
          scripts/fetch-tools helm4
          chmod +x builds/linux-amd64/titledeed
          scripts/dist -i "$IMAGE" builds/linux-amd64/titledeed linux-arm64=builds/linux-arm64/titledeed \
            darwin-amd64=builds/darwin-amd64/titledeed darwin-arm64=builds/darwin-arm64/titledeed
      - id: push
        name: Push the multi-platform image and the chart
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker buildx imagetools create --tag "$IMAGE:$VERSION" "$IMAGE:$VERSION-amd64" "$IMAGE:$VERSION-arm64"
          .tools/bin/helm4 registry login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          .tools/bin/helm4 push "dist/titledeed-$VERSION.tgz" "oci://$CHARTS"
          digest=$(docker buildx imagetools inspect "$IMAGE:$VERSION" --format '{{json .Manifest}}' | jq -er .digest)
          echo "digest=$digest" >>"$GITHUB_OUTPUT"
      - name: Attest the image
        uses: actions/attest-build-provenance@v4
        with:
          subject-name: ${{ needs.describe.outputs.image }}
          subject-digest: ${{ steps.push.outputs.digest }}
          push-to-registry: true
      - name: Attest the files
        uses: actions/attest-build-provenance@v4
        with:
          subject-checksums: dist/SHA256SUMS
      - name: Publish the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          scripts/release/notes "$VERSION" >notes.md
          gh release create "v$VERSION" dist/* --verify-tag --title "$VERSION" --notes-file notes.md

  # Installs what was just published, as a user's workflow does.
  try-action:
    needs: publish
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: ./
        with:
          path: docs/examples
          base: HEAD
