{{- $policy := .Values.failurePolicy -}}
{{- $issuers := `{"cert-manager.io": ["clusterissuers"]}` -}}
{{- $pendingRecords := `{matchLabels: {owner: helm}, matchExpressions: [{key: status, operator: In, values: [pending-install, pending-upgrade]}]}` -}}
{{- $deletions := include "titledeed.rules" (list (include "titledeed.deleteGuarded" .) (list "DELETE") (list "clusterissuers.cert-manager.io")) -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  {{- include "titledeed.configurationMetadata" . | nindent 2 }}
webhooks:
  # HelmReleases and ClusterIssuers get this rule through their own webhooks, below.
  - {{ include "titledeed.webhook" (list $ "takeover" "/validate" $policy.takeover) | indent 4 | trim }}
    {{- include "titledeed.rules" (list (include "titledeed.guarded" .) (list "UPDATE") (list "helmreleases.helm.toolkit.fluxcd.io" "clusterissuers.cert-manager.io")) | nindent 4 }}
    matchConditions:
      - name: had-identity
        expression: >-
          {{- include "cel.hasIdentity" "oldObject" | nindent 10 }}
      - name: names-another-release
        expression: >-
          {{- include "cel.namesAnotherRelease" . | nindent 10 }}

  - {{ include "titledeed.webhook" (list $ "duplicates" "/validate" $policy.duplicates) | indent 4 | trim }}
    {{- include "titledeed.rules" (list `{"helm.toolkit.fluxcd.io": ["helmreleases"]}` (list "CREATE" "UPDATE") list) | nindent 4 }}

  # This fails closed by default, so it sees only new issuers and changes of owner.
  - {{ include "titledeed.webhook" (list $ "issuers" "/validate" $policy.issuers) | indent 4 | trim }}
    {{- include "titledeed.rules" (list $issuers (list "CREATE" "UPDATE") list) | nindent 4 }}
    matchConditions:
      - name: is-new-or-changes-owner
        expression: >-
          request.operation == 'CREATE' ||
          !({{ include "cel.sameOwnerKeys" . | indent 10 | trim }})
      - name: not-a-drift-check
        expression: >-
          !({{ include "cel.isDriftCheck" . }})

  # The same for Flux's drift checks. They write nothing, and one that fails makes its HelmRelease unready.
  - {{ include "titledeed.webhook" (list $ "issuer-drift-checks" "/validate" "Ignore") | indent 4 | trim }}
    {{- include "titledeed.rules" (list $issuers (list "CREATE" "UPDATE") list) | nindent 4 }}
    matchConditions:
      - name: is-a-drift-check
        expression: >-
          {{ include "cel.isDriftCheck" . }}
      - name: is-new-or-changes-owner
        expression: >-
          request.operation == 'CREATE' ||
          !({{ include "cel.sameOwnerKeys" . | indent 10 | trim }})

  # A refused issuer makes Flux uninstall the release, which would delete the rightful one in an outage.
  - {{ include "titledeed.webhook" (list $ "issuer-deletions" "/validate" $policy.issuers) | indent 4 | trim }}
    {{- include "titledeed.rules" (list $issuers (list "DELETE") list) | nindent 4 }}
    matchConditions:
      {{- include "titledeed.deleteConditions" . | nindent 6 }}

  # Only warns of violations that already exist.
  - {{ include "titledeed.webhook" (list $ "existing-issuers" "/validate" "Ignore") | indent 4 | trim }}
    {{- include "titledeed.rules" (list $issuers (list "UPDATE") list) | nindent 4 }}
    matchConditions:
      - name: keeps-owner
        expression: >-
          {{- include "cel.sameOwnerKeys" . | nindent 10 }}
      - name: comes-from-helm
        expression: >-
          {{ include "cel.managedBy" "object" }} == 'Helm' ||
          ({{ include "cel.namesRelease" "object" | indent 10 | trim }}) ||
          {{ include "cel.isHook" "object" }} ||
          object.metadata.?labels[?'helm.sh/chart'].hasValue()

  - {{ include "titledeed.webhook" (list $ "release-gate" "/validate" $policy.releaseGate) | indent 4 | trim }}
    {{- include "titledeed.rules" (list `{"": ["configmaps", "secrets"]}` (list "CREATE") list) | nindent 4 }}
    objectSelector: {{ $pendingRecords }}
  {{- with without .Values.excludeNamespaces .Release.Namespace }}

  # For releases in these namespaces, the gate judges only cluster-scoped objects.
  - {{ include "titledeed.client" (list $ "excluded-release-gate" "/validate" "Ignore") | indent 4 | trim }}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}
    {{- include "titledeed.rules" (list `{"": ["configmaps", "secrets"]}` (list "CREATE") list) | nindent 4 }}
    objectSelector: {{ $pendingRecords }}
  {{- end }}

  - {{ include "titledeed.webhook" (list $ "delete-guard" "/validate" $policy.deleteGuard) | indent 4 | trim }}
    {{- $deletions | nindent 4 }}
    objectSelector:
      matchLabels: {app.kubernetes.io/managed-by: Helm}
    matchConditions:
      {{- include "titledeed.deleteConditions" . | nindent 6 }}

  # A failed install may list an object that Helm never got to label, and its uninstall deletes that too.
  - {{ include "titledeed.webhook" (list $ "unlabelled-delete-guard" "/validate" "Ignore") | indent 4 | trim }}
    {{- $deletions | nindent 4 }}
    objectSelector:
      matchExpressions:
        - {key: app.kubernetes.io/managed-by, operator: NotIn, values: [Helm]}
    matchConditions:
      {{- include "titledeed.deleteConditions" . | nindent 6 }}
      - name: not-kubernetes-itself
        expression: >-
          !{{ include "cel.isKubernetes" . }}
