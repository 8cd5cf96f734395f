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
{{- $isStrict := eq $policy.ownership "Fail" }}
{{- /* The common kinds always fail open, so they share a webhook with the guarded kinds only while those do too. */}}
{{- $repaired := concat (include "titledeed.common" . | fromJsonArray) (ternary list $guarded $isStrict) }}
{{- $unwatched := include "titledeed.unwatched" . | fromJsonArray }}
{{- $mayMutate := include "cel.mayMutate" $guarded }}
# Repairs, titledeed's own marks, and the edit warning. The warning is here because the API server shows a Scale's
# field managers to mutating webhooks alone.
{{- if $isStrict }}
- {{ include "titledeed.webhook" (list $ "ownership" "/mutate" "Fail") | indent 2 | trim }}
  reinvocationPolicy: IfNeeded
  {{- with .Values.objectSelector }}
  objectSelector: {{ toJson . }}
  {{- end }}
  rules: {{- include "titledeed.rules" (list $guarded $writes) | trim | nindent 4 }}
  matchConditions:
    - name: may-need-a-repair-or-a-warning
      expression: >-
        {{- $mayMutate | nindent 8 }}
{{- end }}

# Helm's label divides the writes between these two, so that the API server evaluates one condition for an update. A
# write that adds or removes the label matches both selectors, and goes to the first if that has its kind.
- {{ include "titledeed.webhook" (list $ (ternary "common-kinds" "ownership" $isStrict) "/mutate" "Ignore") | indent 2 | trim }}
  reinvocationPolicy: IfNeeded
  {{- include "titledeed.objectSelector" (list "NotIn" .Values.objectSelector) | nindent 2 }}
  rules:
    {{- print (include "titledeed.rules" (list $repaired $writes)) (include "titledeed.rules" (list (concat $unwatched $scales) (list "UPDATE"))) | trim | nindent 4 }}
  matchConditions:
    - name: may-need-a-repair-or-a-warning
      expression: >-
        {{- $mayMutate | nindent 8 }}
- {{ include "titledeed.webhook" (list $ "labelled-ownership" "/mutate" "Ignore") | indent 2 | trim }}
  reinvocationPolicy: IfNeeded
  {{- include "titledeed.objectSelector" (list "In" .Values.objectSelector) | nindent 2 }}
  rules:
    {{- print (include "titledeed.rules" (list $repaired (list "CREATE"))) (include "titledeed.rulesForAll" (list $ (list "UPDATE"))) | trim | nindent 4 }}
  matchConditions:
    - name: may-need-a-repair-or-a-warning
      expression: >-
        ({{ $mayMutate | indent 8 | trim }}) &&
        !{{ include "cel.isOneOf" (concat $helmReleases (ternary $guarded list $isStrict)) }} &&
        !(request.operation == 'UPDATE' && {{ include "cel.isOneOf" (concat $repaired $unwatched) }} &&
        {{ include "cel.managedBy" "object" }} !=
        {{ include "cel.managedBy" "oldObject" }})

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
