{{- define "titledeed.configurationMetadata" -}}
name: titledeed
labels:
  {{- include "titledeed.labels" . | nindent 2 }}
annotations:
  {{- /* Otherwise AKS rewrites namespaceSelector, and the next Helm 4 upgrade conflicts with it. */}}
  admissions.enforcer/disabled: "true"
  {{- if eq .Values.certificate.mode "cert-manager" }}
  cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/titledeed
  {{- end }}
{{- end }}

{{/* What all webhooks share. Takes (list $ NAME PATH FAILURE_POLICY). */}}
{{- define "titledeed.webhook" -}}
{{- $root := index . 0 }}
{{- $values := $root.Values -}}
name: {{ index . 1 }}.titledeed.dev
admissionReviewVersions: [v1]
sideEffects: NoneOnDryRun
matchPolicy: Equivalent
timeoutSeconds: {{ $values.timeoutSeconds }}
failurePolicy: {{ ternary "Ignore" (index . 3) (eq $values.mode "audit") }}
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
namespaceSelector:
  {{- with $values.namespaceSelector.matchLabels }}
  matchLabels: {{ toJson . }}
  {{- end }}
  matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: {{ append $values.excludeNamespaces $root.Release.Namespace | uniq | toJson }}
    - {key: titledeed.dev/ignore, operator: NotIn, values: ["true"]}
    {{- range $values.namespaceSelector.matchExpressions }}
    - {{ toJson . }}
    {{- end }}
{{- end }}

{{/* Takes (list GROUPS_AS_JSON OPERATIONS RESOURCES_TO_LEAVE_OUT), the last as RESOURCE.GROUP. */}}
{{- define "titledeed.rules" -}}
{{- $operations := index . 1 }}
{{- $except := index . 2 -}}
rules:
  {{- range $group, $resources := index . 0 | fromJson }}
  {{- $kept := list }}
  {{- range $resources }}
  {{- if not (has (printf "%s.%s" . $group) $except) }}{{ $kept = append $kept . }}{{ end }}
  {{- end }}
  {{- if $kept }}
  - apiGroups: [{{ quote $group }}]
    apiVersions: ["*"]
    resources: {{ toJson $kept }}
    operations: {{ toJson $operations }}
    scope: "*"
  {{- end }}
  {{- end }}
{{- end }}

{{/* CEL fragments. Each takes "object" or "oldObject". An absent map or key reads as ''. */}}

{{- define "cel.managedBy" -}}
{{ . }}.metadata.?labels[?'app.kubernetes.io/managed-by'].orValue('')
{{- end }}

{{- define "cel.releaseName" -}}
{{ . }}.metadata.?annotations[?'meta.helm.sh/release-name'].orValue('')
{{- end }}

{{- define "cel.releaseNamespace" -}}
{{ . }}.metadata.?annotations[?'meta.helm.sh/release-namespace'].orValue('')
{{- end }}

{{- define "cel.namesRelease" -}}
{{ include "cel.releaseName" . }} != '' &&
{{ include "cel.releaseNamespace" . }} != ''
{{- end }}

{{- define "cel.hasIdentity" -}}
{{ include "cel.managedBy" . }} == 'Helm' &&
{{ include "cel.namesRelease" . }}
{{- end }}

{{- define "cel.isHook" -}}
{{ . }}.metadata.?annotations[?'helm.sh/hook'].hasValue()
{{- end }}

{{- define "cel.notOptedOut" -}}
{{ . }}.metadata.?annotations[?'titledeed.dev/ignore'].orValue('') != 'true'
{{- end }}

{{/* Takes nothing, and is valid only on an UPDATE. */}}
{{- define "cel.sameOwnerKeys" -}}
{{ include "cel.managedBy" "object" }} ==
{{ include "cel.managedBy" "oldObject" }} &&
{{ include "cel.releaseName" "object" }} ==
{{ include "cel.releaseName" "oldObject" }} &&
{{ include "cel.releaseNamespace" "object" }} ==
{{ include "cel.releaseNamespace" "oldObject" }}
{{- end }}
