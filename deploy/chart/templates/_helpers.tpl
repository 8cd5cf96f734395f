{{/* Object names are fixed: a cluster has one titledeed, and the emergency commands never vary. */}}

{{- define "titledeed.selectorLabels" -}}
app.kubernetes.io/name: titledeed
{{- end }}

{{- define "titledeed.labels" -}}
{{ include "titledeed.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* Name, namespace and labels of a namespaced object. */}}
{{- define "titledeed.metadata" -}}
name: titledeed
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "titledeed.labels" . | nindent 2 }}
{{- end }}

{{- define "titledeed.tlsSecret" -}}
{{- if eq .Values.certificate.mode "secret" -}}
{{ required "certificate.mode=secret needs certificate.secretName" .Values.certificate.secretName }}
{{- else if eq .Values.certificate.mode "cert-manager" -}}
titledeed-cert-manager-tls
{{- else -}}
titledeed-tls
{{- end }}
{{- end }}

{{/* The guarded resources by API group, as JSON. */}}
{{- define "titledeed.guarded" -}}
{{- $groups := dict "" (list "configmaps") "cert-manager.io" (list "clusterissuers") "helm.toolkit.fluxcd.io" (list "helmreleases") }}
{{- range .Values.guard }}
{{- $group := .group | default "" }}
{{- $_ := set $groups $group (append (get $groups $group | default list) .resource | uniq | sortAlpha) }}
{{- end }}
{{- toJson $groups }}
{{- end }}

{{/* The same for the delete guard. */}}
{{- define "titledeed.deleteGuarded" -}}
{{- $groups := include "titledeed.guarded" . | fromJson }}
{{- range $name, $resources := .Values.deleteGuard }}
{{- $group := ternary "" $name (eq $name "core") }}
{{- if $resources }}
{{- $_ := set $groups $group (concat (get $groups $group | default list) $resources | uniq | sortAlpha) }}
{{- end }}
{{- end }}
{{- toJson $groups }}
{{- end }}

{{/* The common kinds that are not guarded, by API group, as JSON. */}}
{{- define "titledeed.common" -}}
{{- $guarded := include "titledeed.guarded" . | fromJson }}
{{- $groups := dict }}
{{- range .Values.commonKinds }}
{{- $group := .group | default "" }}
{{- if not (has .resource (get $guarded $group | default list)) }}
{{- $_ := set $groups $group (append (get $groups $group | default list) .resource | uniq | sortAlpha) }}
{{- end }}
{{- end }}
{{- toJson $groups }}
{{- end }}

{{/* The guarded and the common kinds together. */}}
{{- define "titledeed.watched" -}}
{{- $groups := include "titledeed.guarded" . | fromJson }}
{{- range $group, $resources := include "titledeed.common" . | fromJson }}
{{- $_ := set $groups $group (concat (get $groups $group | default list) $resources | sortAlpha) }}
{{- end }}
{{- toJson $groups }}
{{- end }}
