# A GitLab job that checks each merge request. Set TITLEDEED_REPOSITORY to the address of titledeed's GitHub repository.
titledeed:
  image: buildpack-deps:bookworm-scm
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    VERSION: 0.3.0
    PLATFORM: linux-amd64
    GIT_DEPTH: "0"
    # GitLab saves only folders of the project, so the chart cache has to be in it.
    TITLEDEED_CACHE_DIR: $CI_PROJECT_DIR/.cache/titledeed
  cache:
    key: titledeed
    paths: [.cache/titledeed]
    when: always
  # Leave this out if your image has helm, and kubectl or kustomize.
  before_script:
    - curl -fsSL "https://get.helm.sh/helm-v4.2.0-$PLATFORM.tar.gz" | tar -xz -C /usr/local/bin --strip-components 1 "$PLATFORM/helm"
    - curl -fsSL -o /usr/local/bin/kubectl "https://dl.k8s.io/release/v1.34.3/bin/${PLATFORM/-//}/kubectl"
    - chmod +x /usr/local/bin/kubectl
  script:
    - cd "$(mktemp -d)"
    - curl -fsSL --remote-name-all "$TITLEDEED_REPOSITORY/releases/download/v$VERSION/{SHA256SUMS,titledeed-$VERSION-$PLATFORM.tar.gz}"
    - sha256sum --check --ignore-missing SHA256SUMS
    - tar -xzf "titledeed-$VERSION-$PLATFORM.tar.gz" --strip-components 1
    - export PATH="$PWD:$PATH"
    - cd "$CI_PROJECT_DIR"
    - mkdir -p .cache && echo '*' >.cache/.gitignore
    - git fetch origin "$CI_MERGE_REQUEST_TARGET_BRANCH_NAME"
    - titledeed check . --base FETCH_HEAD
