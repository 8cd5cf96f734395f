{{/* A whole configuration. Takes (list $ "Mutating"|"Validating" WEBHOOKS). */}}
{{- define "titledeed.configuration" -}}
{{- $root := index . 0 }}
{{- $webhooks := index . 2 | trim }}
{{- $isInjected := eq $root.Values.certificate.mode "cert-manager" }}
{{- $names := regexFindAll "(?m)^- name: .*" $webhooks -1 | join "" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: {{ index . 1 }}WebhookConfiguration
metadata:
  {{- /*
  cert-manager's injector becomes a co-owner of each webhook, so a server-side apply that drops one leaves an
  invalid stump and fails. Another set of webhooks therefore gets another object.
  */}}
  name: titledeed{{ if $isInjected }}-{{ sha256sum $names | trunc 8 }}{{ end }}
  labels:
    {{- include "titledeed.labels" $root | nindent 4 }}
  annotations:
    {{- /* Otherwise AKS rewrites namespaceSelector, and the next Helm 4 upgrade conflicts with it. */}}
    admissions.enforcer/disabled: "true"
    {{- if $isInjected }}
    cert-manager.io/inject-ca-from: {{ $root.Release.Namespace }}/titledeed
    {{- end }}
webhooks:
  {{- $webhooks | nindent 2 }}
{{- end }}

{{/* `failurePolicy` as JSON. What only audits must block nothing in an outage either. */}}
{{- define "titledeed.failurePolicies" -}}
{{- $policies := dict }}
{{- range $key, $policy := .Values.failurePolicy }}
{{- $audits := or (eq $.Values.mode "audit") (and (has $key (list "data" "deleteGuard")) (has "delete-guard" $.Values.auditRules)) }}
{{- $_ := set $policies $key (ternary "Ignore" $policy $audits) }}
{{- end }}
{{- toJson $policies }}
{{- end }}

{{/*
Joins the parts that fail open into one webhook, and gives each other part its own. Takes (list OPEN_NAME OPEN_RULES
PARTS), where a part is (list NAME FAILURE_POLICY RULES). Gives {NAME: {policy, rules}} as JSON.
*/}}
{{- define "titledeed.merge" -}}
{{- $webhooks := dict }}
{{- $open := index . 1 }}
{{- range index . 2 }}
{{- if eq (index . 1) "Ignore" }}
{{- $open = print (index . 2) $open }}
{{- else }}
{{- $_ := set $webhooks (index . 0) (dict "policy" (index . 1) "rules" (index . 2)) }}
{{- end }}
{{- end }}
{{- set $webhooks (index . 0) (dict "policy" "Ignore" "rules" $open) | toJson }}
{{- end }}

{{/* What all webhooks share. Takes (list $ NAME PATH FAILURE_POLICY), and then seconds to replace `timeoutSeconds`. */}}
{{- define "titledeed.client" -}}
{{- $root := index . 0 }}
{{- $values := $root.Values -}}
name: {{ index . 1 }}.titledeed.dev
admissionReviewVersions: [v1]
sideEffects: NoneOnDryRun
matchPolicy: Equivalent
timeoutSeconds: {{ index (append . $values.timeoutSeconds) 4 }}
failurePolicy: {{ index . 3 }}
clientConfig:
  service:
    name: titledeed
    namespace: {{ $root.Release.Namespace | quote }}
    port: {{ $values.port }}
    path: {{ index . 2 }}
  {{- /* In the other modes the field is injected, and a GitOps tool would reset whatever stood here. */}}
  {{- if eq $values.certificate.mode "secret" }}
  caBundle: {{ required "certificate.mode=secret needs certificate.caBundle" $values.certificate.caBundle | b64enc }}
  {{- end }}
{{- end }}

{{/* The same, in the namespaces where titledeed acts. */}}
{{- define "titledeed.webhook" -}}
{{ include "titledeed.client" . }}
{{ include "titledeed.namespaceSelector" (list (index . 0) (index . 0).Values.excludeNamespaces) }}
{{- end }}

{{/* Takes (list $ NAMESPACES_TO_EXCLUDE). */}}
{{- define "titledeed.namespaceSelector" -}}
{{- $root := index . 0 }}
{{- $values := $root.Values -}}
namespaceSelector:
  {{- with $values.namespaceSelector.matchLabels }}
  matchLabels: {{ toJson . }}
  {{- end }}
  matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: {{ append (index . 1) $root.Release.Namespace | uniq | toJson }}
    - {key: titledeed.dev/ignore, operator: NotIn, values: ["true"]}
    {{- range $values.namespaceSelector.matchExpressions }}
    - {{ toJson . }}
    {{- end }}
{{- end }}

{{/* Items of `rules`. Takes (list RESOURCES OPERATIONS). */}}
{{- define "titledeed.rules" -}}
{{- $operations := index . 1 }}
{{- range $group, $resources := include "titledeed.byGroup" (index . 0) | fromJson }}
- apiGroups: [{{ quote $group }}]
  apiVersions: ["*"]
  resources: {{ toJson $resources }}
  operations: {{ toJson $operations }}
  scope: "*"
{{- end }}
{{- end }}

{{/* The same for every kind or, without `everyKind`, for the named ones. Takes (list $ OPERATIONS). */}}
{{- define "titledeed.rulesForAll" -}}
{{- $root := index . 0 }}
{{- $resources := ternary (list "*.*") (include "titledeed.named" $root | fromJsonArray) $root.Values.everyKind }}
{{- include "titledeed.rules" (list $resources (index . 1)) }}
{{- end }}

{{/*
An `objectSelector` for the objects with Helm's label or without it. Takes (list "In"|"NotIn" SELECTOR_TO_NARROW).
Kubernetes copies that label to pods, ReplicaSets and endpoints, which no chart lists and which change all the time.
Their own labels tell them apart, and a selector costs the API server far less than a condition.
*/}}
{{- define "titledeed.objectSelector" -}}
{{- $selector := index . 1 -}}
objectSelector:
  {{- with $selector.matchLabels }}
  matchLabels: {{ toJson . }}
  {{- end }}
  matchExpressions:
    - {key: app.kubernetes.io/managed-by, operator: {{ index . 0 }}, values: [Helm]}
    {{- if eq (index . 0) "In" }}
    - {key: pod-template-hash, operator: DoesNotExist}
    - {key: controller-revision-hash, operator: DoesNotExist}
    - {key: endpoints.kubernetes.io/managed-by, operator: DoesNotExist}
    - {key: endpointslice.kubernetes.io/managed-by, operator: DoesNotExist}
    {{- end }}
    {{- range $selector.matchExpressions }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
