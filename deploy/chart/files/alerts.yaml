# docs/operations.md gives the remedy for each alert.
# `X unless X offset` catches a counter's first sample, which increase() does not count.
groups:
  - name: titledeed
    rules:
      - alert: TitledeedDown
        expr: absent(titledeed_build_info)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No titledeed replica is up. Writes go unrepaired, and new ClusterIssuers and deletions of data are refused.
      - alert: TitledeedNotReady
        expr: max(titledeed_ready) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No titledeed replica is ready. Writes go unrepaired, and new ClusterIssuers and deletions of data are refused.
      - alert: TitledeedFailingOpen
        expr: |
          sum(
            increase(titledeed_failed_open_total[10m])
            or increase(apiserver_admission_webhook_fail_open_count{name=~".+[.]titledeed[.]dev"}[10m])
          ) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Writes keep passing without titledeed's check.
      - alert: TitledeedCacheStale
        expr: count by (source) (titledeed_cache_stale == 1 or titledeed_cache_synced == 0)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: titledeed cannot follow {{ $labels.source }}.
      - alert: TitledeedCertificateExpiring
        expr: min(titledeed_certificate_expiry_timestamp_seconds > 0) - time() < 7 * 86400
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: titledeed's certificate has less than 7 days left.
      - alert: TitledeedRepairLoop
        expr: |
          sum by (kind) (
            (titledeed_repair_loops_total unless titledeed_repair_loops_total offset 30m)
            or increase(titledeed_repair_loops_total[30m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: Another controller keeps undoing titledeed's repair of a {{ $labels.kind }}.
      - alert: TitledeedPaused
        expr: max(titledeed_paused) == 1
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: titledeed is still paused, and neither repairs nor refuses anything.
      - alert: TitledeedDeployWillFail
        expr: |
          max by (release_namespace, release, code) (
            titledeed_findings{code=~"already-exists|field-conflict|immutable-field|kind-not-served|release-busy"}
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: The next deploy of release {{ $labels.release_namespace }}/{{ $labels.release }} will fail ({{ $labels.code }}).
          description: "For the cause and its cure, run: titledeed audit --release {{ $labels.release_namespace }}/{{ $labels.release }}"
      - alert: TitledeedDeployWillLose
        expr: |
          max by (release_namespace, release, code) (
            titledeed_findings{code=~"being-deleted|copied-record|crd-drops-fields|deletes-data|deletes-in-use|deletes-shipped|former-owner-deletes|hook-replaces|left-behind|mark-not-applied|not-checked|redraws-secret|release-target|stale-crd|strands-data|strips-namespace"}
          ) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Release {{ $labels.release_namespace }}/{{ $labels.release }} is set to delete something that is still needed ({{ $labels.code }}).
          description: "For the cause and its cure, run: titledeed audit --release {{ $labels.release_namespace }}/{{ $labels.release }}"
      - alert: TitledeedReleaseNotScanned
        expr: max by (release_namespace, release) (titledeed_findings{code="not-scanned"}) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Release {{ $labels.release_namespace }}/{{ $labels.release }} is too large for the scan, so a failing deploy would go unannounced.
      - alert: TitledeedScanIncomplete
        expr: |
          sum(increase(titledeed_scans_total{result="incomplete"}[1h])) > 0
          unless sum(increase(titledeed_scans_total{result="complete"}[1h])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: No scan has read everything for an hour, so a failing deploy may go unannounced.
