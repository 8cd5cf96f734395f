name: titledeed check
description: Fails a change to a Flux or Argo CD repository that would delete data, and says how to make it safely.

inputs:
  path:
    description: The folder to check.
    default: .
  base:
    description: >-
      The revision to compare with. By default, the target branch of a pull request or merge queue, or the commit
      before a push.
    default: ""
  arguments:
    description: More flags for `titledeed check`, such as `--policy policy.yaml`. They are split at white space.
    default: ""

runs:
  using: composite
  steps:
    # This step comes first, because github.action_repository changes once another action has run.
    - id: install
      name: Install titledeed
      shell: bash
      env:
        REPOSITORY: ${{ github.action_repository || github.repository }}
      run: |
        "$GITHUB_ACTION_PATH/scripts/action/install" "$GITHUB_SERVER_URL/$REPOSITORY" "$RUNNER_TEMP/titledeed"
        echo "$RUNNER_TEMP/titledeed" >>"$GITHUB_PATH"
        echo "cache=${TITLEDEED_CACHE_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/titledeed}" >>"$GITHUB_OUTPUT"

    - id: restore
      name: Restore the chart cache
      uses: actions/cache/restore@v5
      with:
        path: ${{ steps.install.outputs.cache }}
        key: titledeed-charts-newest
        restore-keys: titledeed-charts-

    - name: Check the change
      shell: bash
      env:
        FOLDER: ${{ inputs.path }}
        ARGUMENTS: ${{ inputs.arguments }}
        BASE: ${{ inputs.base }}
        QUEUE_BASE_REF: ${{ github.event.merge_group.base_ref }}
        PUSH_BEFORE: ${{ github.event.before }}
      run: |
        "$GITHUB_ACTION_PATH/scripts/action/check" "$FOLDER" "$ARGUMENTS"

    # The charts are saved after a finding too, because the next push needs them again.
    - id: charts
      name: Name the chart cache
      if: ${{ !cancelled() && steps.install.outcome == 'success' }}
      shell: bash
      env:
        CACHE: ${{ steps.install.outputs.cache }}
      run: |
        echo "key=$("$GITHUB_ACTION_PATH/scripts/action/cache-key" "$CACHE")" >>"$GITHUB_OUTPUT"

    - name: Save the chart cache
      if: ${{ !cancelled() && steps.charts.outputs.key && steps.charts.outputs.key != steps.restore.outputs.cache-matched-key }}
      uses: actions/cache/save@v5
      with:
        path: ${{ steps.install.outputs.cache }}
        key: ${{ steps.charts.outputs.key }}
