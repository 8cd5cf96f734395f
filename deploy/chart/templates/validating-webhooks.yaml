{{- define "titledeed.validatingWebhooks" -}}
{{- $policy := include "titledeed.failurePolicies" . | fromJson }}
{{- $writes := list "CREATE" "UPDATE" }}
{{- $issuers := "clusterissuers.cert-manager.io" }}
{{- $helmReleases := "helmreleases.helm.toolkit.fluxcd.io" }}
{{- $otherGuarded := without (include "titledeed.guarded" . | fromJsonArray) $issuers $helmReleases }}
{{- $parts := list
  (list "takeover" $policy.takeover (include "titledeed.rules" (list $otherGuarded (list "UPDATE"))))
  (list "duplicates" $policy.duplicates (include "titledeed.rules" (list (list $helmReleases) $writes))) }}
{{- $openName := ternary "takeover" "existing-issuers" (eq $policy.takeover "Ignore") }}
# Takeovers, duplicate HelmReleases, and the writes of a ClusterIssuer that must not fail closed.
{{- range $name, $part := include "titledeed.merge" (list $openName (include "titledeed.rules" (list (list $issuers) $writes)) $parts) | fromJson }}
- {{ include "titledeed.webhook" (list $ $name "/validate" $part.policy) | indent 2 | trim }}
  rules: {{- $part.rules | trim | nindent 4 }}
  matchConditions:
    - name: may-conflict
      expression: >-
        (request.kind.group == 'helm.toolkit.fluxcd.io' && request.kind.kind == 'HelmRelease') ||
        (request.kind.group == 'cert-manager.io' && request.kind.kind == 'ClusterIssuer' ?
        !({{ include "cel.acquiresIssuer" . | indent 8 | trim }}) :
        {{ include "cel.hasIdentity" "oldObject" | indent 8 | trim }} &&
        ({{ include "cel.namesAnotherRelease" . | indent 8 | trim }} ||
        {{ include "cel.changesToolMarks" . | indent 8 | trim }}))
{{- end }}

# Deletions fail closed too: a refused issuer makes Flux uninstall the release, which would delete the rightful one.
# When a call fails, the webhook's name is all that the API server tells the user, so the name says what to do.
- {{ include "titledeed.webhook" (list $ "issuers.retry-or-annotate-titledeed.dev-ignore-true" "/validate" $policy.issuers) | indent 2 | trim }}
  rules: {{- include "titledeed.rules" (list (list $issuers) (append $writes "DELETE")) | trim | nindent 4 }}
  matchConditions:
    - name: is-new-changes-owner-or-is-deleted
      expression: >-
        request.operation == 'DELETE' ?
        {{ include "cel.isGuardedDeletion" . | indent 8 | trim }} :
        {{ include "cel.acquiresIssuer" . | indent 8 | trim }}

{{- $records := include "titledeed.rules" (list (list "configmaps." "secrets.") (list "CREATE")) | trim | nindent 4 }}
{{- $pending := `{matchLabels: {owner: helm}, matchExpressions: [{key: status, operator: In, values: [pending-install, pending-upgrade]}]}` }}
{{- $excluded := without .Values.excludeNamespaces .Release.Namespace }}
{{- /* One selector cannot say "the selected namespaces or the excluded ones", and the excluded ones always fail open. */}}
{{- $isApart := and (not (empty $excluded)) (or (not (empty .Values.namespaceSelector)) (eq $policy.releaseGate "Fail")) }}

# For a release in an excluded namespace, the gate judges only cluster-scoped objects.
- {{ include "titledeed.client" (list $ "release-gate" "/validate" $policy.releaseGate) | indent 2 | trim }}
  {{- include "titledeed.namespaceSelector" (list $ (ternary $excluded list $isApart)) | nindent 2 }}
  objectSelector: {{ $pending }}
  rules: {{- $records }}
{{- if $isApart }}
- {{ include "titledeed.client" (list $ "excluded-release-gate" "/validate" "Ignore") | indent 2 | trim }}
  namespaceSelector:
    matchExpressions:
      - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson $excluded }}}
  objectSelector: {{ $pending }}
  rules: {{- $records }}
{{- end }}

{{- $all := without (concat (include "titledeed.watched" . | fromJsonArray) (include "titledeed.unwatched" . | fromJsonArray)) $issuers }}
{{- $data := include "titledeed.data" . | fromJsonArray }}
{{- $rest := include "titledeed.except" (list $all $data) | fromJsonArray }}
{{- /* Helm sends hundreds of deletions at once, and they queue. */}}
{{- $patient := min 30 (mul .Values.timeoutSeconds 3) }}

# The delete guard. Objects without Helm's label count too: a failed install may list one that it never got to label,
# and its uninstall deletes that as well.
{{- range list
  (list "retry-or-annotate-titledeed.dev-ignore-true" $policy.data $patient $data "In")
  (list "delete-guard" $policy.deleteGuard $patient $rest "In")
  (list "unlabelled-delete-guard" "Ignore" $.Values.timeoutSeconds $all "NotIn") }}
- {{ include "titledeed.webhook" (list $ (index . 0) "/validate" (index . 1) (index . 2)) | indent 2 | trim }}
  objectSelector:
    matchExpressions:
      - {key: app.kubernetes.io/managed-by, operator: {{ index . 4 }}, values: [Helm]}
  rules: {{- include "titledeed.rules" (list (index . 3) (list "DELETE")) | trim | nindent 4 }}
  matchConditions:
    - name: is-guarded
      expression: >-
        {{- include "cel.isGuardedDeletion" . | nindent 8 }}
{{- end }}
{{- end }}

{{- include "titledeed.configuration" (list $ "Validating" (include "titledeed.validatingWebhooks" .)) }}
