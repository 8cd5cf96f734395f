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
        !({{ include "cel.sameLabelsAndAnnotations" . | indent 8 | trim }}) &&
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

{{- $named := without (include "titledeed.named" . | fromJsonArray) $issuers }}
{{- $deletions := list "DELETE" }}
{{- $namedDeletions := include "titledeed.rules" (list $named $deletions) | trim | nindent 4 }}
{{- $allDeletions := include "titledeed.rulesForAll" (list $ $deletions) | trim | nindent 4 }}
{{- $isGuarded := printf "%s &&\n!%s" (include "cel.isGuardedDeletion" .) (include "cel.isOneOf" (list $issuers)) }}
{{- $failsClosed := include "cel.failsClosed" . }}
{{- $withKubeSystem := include "titledeed.namespaceSelector" (list $ (without .Values.excludeNamespaces "kube-system")) | nindent 2 }}
{{- $isStrict := eq $policy.deleteGuard "Fail" }}
{{- /* Helm sends hundreds of deletions at once, and they queue. */}}
{{- $patient := min 30 (mul .Values.timeoutSeconds 3) }}

# The delete guard, for data and for what has changed hands.
- {{ include "titledeed.webhook" (list $ "retry-or-annotate-titledeed.dev-ignore-true" "/validate" $policy.data $patient) | indent 2 | trim }}
  {{- include "titledeed.objectSelector" (list "In" dict) | nindent 2 }}
  rules: {{- $allDeletions }}
  matchConditions:
    - name: is-data-or-has-changed-hands
      expression: >-
        {{- printf "%s &&\n%s" $isGuarded $failsClosed | nindent 8 }}
{{- if $isStrict }}
- {{ include "titledeed.webhook" (list $ "delete-guard" "/validate" "Fail" $patient) | indent 2 | trim }}
  {{- include "titledeed.objectSelector" (list "In" dict) | nindent 2 }}
  rules: {{- $namedDeletions }}
  matchConditions:
    - name: is-guarded
      expression: >-
        {{- printf "%s &&\n!%s" $isGuarded $failsClosed | nindent 8 }}
{{- end }}

# Every other object with Helm's label, and those in kube-system, where nothing may fail closed.
- {{ include "titledeed.client" (list $ (ternary "other-delete-guard" "delete-guard" $isStrict) "/validate" "Ignore" $patient) | indent 2 | trim }}
  {{- $withKubeSystem }}
  {{- include "titledeed.objectSelector" (list "In" dict) | nindent 2 }}
  rules: {{- $allDeletions }}
  matchConditions:
    - name: is-guarded
      expression: >-
        {{- $isGuarded | nindent 8 }} &&
        ({{ if has "kube-system" .Values.excludeNamespaces }}request.?namespace.orValue('') == 'kube-system' || {{ end -}}
        !({{ if $isStrict }}{{ include "cel.isOneOf" $named }} || {{ end }}{{ $failsClosed | indent 8 | trim }}))

# A failed install may list an object that it never got to label, and its uninstall deletes that as well.
- {{ include "titledeed.client" (list $ "unlabelled-delete-guard" "/validate" "Ignore") | indent 2 | trim }}
  {{- $withKubeSystem }}
  {{- include "titledeed.objectSelector" (list "NotIn" dict) | nindent 2 }}
  rules: {{- $namedDeletions }}
  matchConditions:
    - name: is-guarded
      expression: >-
        {{- $isGuarded | nindent 8 }}
{{- if .Values.everyKind }}

# A Kustomization may prune a database's custom resource before the HelmRelease that takes it is installed.
- {{ include "titledeed.client" (list $ "prune-guard" "/validate" "Ignore") | indent 2 | trim }}
  {{- $withKubeSystem }}
  {{- $byFlux := dict "matchExpressions" (list (dict "key" "kustomize.toolkit.fluxcd.io/name" "operator" "Exists")) }}
  {{- include "titledeed.objectSelector" (list "NotIn" $byFlux) | nindent 2 }}
  rules: {{- $allDeletions }}
  matchConditions:
    - name: is-guarded
      expression: >-
        {{- printf "%s &&\n!%s" $isGuarded (include "cel.isOneOf" $named) | nindent 8 }}
{{- end }}
{{- end }}

{{- include "titledeed.configuration" (list $ "Validating" (include "titledeed.validatingWebhooks" .)) }}
