{{- define "titledeed.mutatingWebhooks" -}}
{{- $policy := include "titledeed.failurePolicies" . | fromJson }}
{{- $writes := list "CREATE" "UPDATE" }}
{{- $helmReleases := list "helmreleases.helm.toolkit.fluxcd.io" }}
{{- $guarded := without (include "titledeed.guarded" . | fromJsonArray) (first $helmReleases) }}
{{- $scales := list }}
{{- range list "deployments" "statefulsets" }}
{{- if has (printf "%s.apps" .) (include "titledeed.watched" $ | fromJsonArray) }}
{{- $scales = append $scales (printf "%s/scale.apps" .) }}
{{- end }}
{{- end }}
{{- $others := print
  (include "titledeed.rules" (list (include "titledeed.common" . | fromJsonArray) $writes))
  (include "titledeed.rules" (list (concat (include "titledeed.unwatched" . | fromJsonArray) $scales) (list "UPDATE"))) }}
{{- $parts := list (list "ownership" $policy.ownership (include "titledeed.rules" (list $guarded $writes))) }}
{{- /* The common kinds always fail open, so they share the webhook only while the guarded kinds do too. */}}
{{- $openName := ternary "ownership" "common-kinds" (eq $policy.ownership "Ignore") }}
# Repairs, the note of former owners, and the edit warning. The warning is here because the API server shows a
# Scale's field managers to mutating webhooks alone.
{{- range $name, $part := include "titledeed.merge" (list $openName $others $parts) | fromJson }}
- {{ include "titledeed.webhook" (list $ $name "/mutate" $part.policy) | indent 2 | trim }}
  reinvocationPolicy: IfNeeded
  {{- with $.Values.objectSelector }}
  objectSelector: {{ toJson . }}
  {{- end }}
  rules: {{- $part.rules | trim | nindent 4 }}
  matchConditions:
    - name: may-need-a-repair-or-a-warning
      expression: >-
        {{- include "cel.mayMutate" $guarded | nindent 8 }}
{{- end }}

# The wait rules, and the ownership rules for HelmReleases.
- {{ include "titledeed.webhook" (list $ "wait" "/mutate" $policy.wait) | indent 2 | trim }}
  reinvocationPolicy: IfNeeded
  {{- with .Values.objectSelector }}
  objectSelector: {{ toJson . }}
  {{- end }}
  rules: {{- include "titledeed.rules" (list $helmReleases $writes) | trim | nindent 4 }}
  matchConditions:
    - name: not-opted-out
      expression: >-
        {{ include "cel.notOptedOut" "object" }}
{{- end }}

{{- include "titledeed.configuration" (list $ "Mutating" (include "titledeed.mutatingWebhooks" .)) }}
