# For `promtool test rules`.
rule_files: [../../deploy/chart/files/alerts.yaml]
tests:
  - name: down only when the last replica has gone
    interval: 1m
    input_series:
      - {series: 'titledeed_build_info{instance="a"}', values: 1x5 stale}
      - {series: 'titledeed_build_info{instance="b"}', values: 1x20 stale}
    alert_rule_test:
      - {eval_time: 19m, alertname: TitledeedDown}
      - eval_time: 28m
        alertname: TitledeedDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No titledeed replica is up. Writes go unrepaired, and new ClusterIssuers and deletions of data are refused.

  - name: not ready only when no replica is
    interval: 1m
    input_series:
      - {series: 'titledeed_ready{instance="a"}', values: 0x30}
      - {series: 'titledeed_ready{instance="b"}', values: 1x15 0x15}
    alert_rule_test:
      - {eval_time: 19m, alertname: TitledeedNotReady}
      - eval_time: 25m
        alertname: TitledeedNotReady
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No titledeed replica is ready. Writes go unrepaired, and new ClusterIssuers and deletions of data are refused.

  - name: failing open inside titledeed, but not for one blip
    interval: 1m
    input_series:
      - {series: 'titledeed_failed_open_total{reason="unchecked"}', values: 0x4 1x35 1+1x30}
    alert_rule_test:
      - {eval_time: 21m, alertname: TitledeedFailingOpen}
      - eval_time: 60m
        alertname: TitledeedFailingOpen
        exp_alerts: &failing-open
          - exp_labels: {severity: warning}
            exp_annotations: {summary: Writes keep passing without titledeed's check.}

  - name: failing open at the API server, for our webhooks only
    interval: 1m
    input_series:
      - {series: 'apiserver_admission_webhook_fail_open_count{name="other.example"}', values: 0+1x60}
      - {series: 'apiserver_admission_webhook_fail_open_count{name="wait.titledeed.dev"}', values: 0x30 0+1x30}
    alert_rule_test:
      - {eval_time: 29m, alertname: TitledeedFailingOpen}
      - {eval_time: 55m, alertname: TitledeedFailingOpen, exp_alerts: *failing-open}

  - name: a source that is stale, or that never synced
    interval: 1m
    input_series:
      - {series: 'titledeed_cache_stale{source="policies"}', values: 0 1 1 0x7 1x10}
      - {series: 'titledeed_cache_synced{source="policies"}', values: 1x21}
      - {series: 'titledeed_cache_synced{source="namespaces"}', values: _x10 0x11}
    alert_rule_test:
      - {eval_time: 8m, alertname: TitledeedCacheStale}
      - eval_time: 19m
        alertname: TitledeedCacheStale
        exp_alerts:
          - exp_labels: {severity: warning, source: namespaces}
            exp_annotations: {summary: titledeed cannot follow namespaces.}
          - exp_labels: {severity: warning, source: policies}
            exp_annotations: {summary: titledeed cannot follow policies.}

  - name: a certificate with 7 days and 30 minutes left, and a replica that has none yet
    interval: 1m
    input_series:
      - {series: 'titledeed_certificate_expiry_timestamp_seconds{instance="a"}', values: 606600x60}
      - {series: 'titledeed_certificate_expiry_timestamp_seconds{instance="b"}', values: 0x60}
    alert_rule_test:
      - {eval_time: 29m, alertname: TitledeedCertificateExpiring}
      - eval_time: 50m
        alertname: TitledeedCertificateExpiring
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: titledeed's certificate has less than 7 days left.}

  - name: the first repair loop, and a later one
    interval: 1m
    input_series:
      - {series: 'titledeed_repair_loops_total{kind="ConfigMap"}', values: _x5 1x60 2x10}
    alert_rule_test:
      - eval_time: 10m
        alertname: TitledeedRepairLoop
        exp_alerts: &loop
          - exp_labels: {severity: warning, kind: ConfigMap}
            exp_annotations: {summary: Another controller keeps undoing titledeed's repair of a ConfigMap.}
      - {eval_time: 50m, alertname: TitledeedRepairLoop}
      - {eval_time: 70m, alertname: TitledeedRepairLoop, exp_alerts: *loop}

  - name: a pause that was forgotten
    interval: 1m
    input_series:
      - {series: titledeed_paused, values: 1x300}
    alert_rule_test:
      - {eval_time: 3h, alertname: TitledeedPaused}
      - eval_time: 5h
        alertname: TitledeedPaused
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: 'titledeed is still paused, and neither repairs nor refuses anything.'}

  - name: a hand edit that both replicas see, and its cure
    interval: 1m
    input_series:
      - {series: 'titledeed_findings{pod="a", code="field-conflict", release_namespace="ui", release="web"}', values: 1x10 stale}
      - {series: 'titledeed_findings{pod="b", code="field-conflict", release_namespace="ui", release="web"}', values: 1x10 stale}
      - {series: 'titledeed_findings{pod="a", code="orphaned", release_namespace="ui", release="old"}', values: 1x20}
    alert_rule_test:
      - eval_time: 5m
        alertname: TitledeedDeployWillFail
        exp_alerts:
          - exp_labels: {severity: warning, code: field-conflict, release_namespace: ui, release: web}
            exp_annotations:
              summary: The next deploy of release ui/web will fail (field-conflict).
              description: "For the cause and its cure, run: titledeed audit --release ui/web"
      - {eval_time: 15m, alertname: TitledeedDeployWillFail}

  - name: a finding that loses data and outlasts a migration, and a release that is too large
    interval: 1m
    input_series:
      - {series: 'titledeed_findings{code="former-owner-deletes", release_namespace="ui", release="old"}', values: 1x70}
      - {series: 'titledeed_findings{code="not-scanned", release_namespace="ui", release="big"}', values: 1x70}
    alert_rule_test:
      - {eval_time: 20m, alertname: TitledeedDeployWillLose}
      - eval_time: 65m
        alertname: TitledeedDeployWillLose
        exp_alerts:
          - exp_labels: {severity: warning, code: former-owner-deletes, release_namespace: ui, release: old}
            exp_annotations:
              summary: Release ui/old is set to delete something that is still needed (former-owner-deletes).
              description: "For the cause and its cure, run: titledeed audit --release ui/old"
      - eval_time: 65m
        alertname: TitledeedReleaseNotScanned
        exp_alerts:
          - exp_labels: {severity: info, release_namespace: ui, release: big}
            exp_annotations: {summary: 'Release ui/big is too large for the scan, so a failing deploy would go unannounced.'}

  - name: scans that stop reading everything
    interval: 10m
    input_series:
      - {series: 'titledeed_scans_total{result="complete"}', values: 0+1x6 6x18}
      - {series: 'titledeed_scans_total{result="incomplete"}', values: 0x6 1+1x18}
    alert_rule_test:
      - {eval_time: 90m, alertname: TitledeedScanIncomplete}
      - eval_time: 180m
        alertname: TitledeedScanIncomplete
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: 'No scan has read everything for an hour, so a failing deploy may go unannounced.'}
