{{/* Object names are fixed: a cluster has one titledeed, and the emergency commands never vary. */}}

{{- define "titledeed.selectorLabels" -}}
app.kubernetes.io/name: titledeed
{{- end }}

{{/* The commands find titledeed's objects by its own labels, so those win over `commonLabels`. */}}
{{- define "titledeed.labels" -}}
{{ include "titledeed.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- with omit (.Values.commonLabels | default dict) "app.kubernetes.io/name" "app.kubernetes.io/version" }}
{{ toYaml . }}
{{- end }}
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

{{/* Lists of resources, as JSON. Each is written RESOURCE.GROUP, so one of the core group ends in a dot. */}}

{{/* Takes entries such as those of `guard`. */}}
{{- define "titledeed.resources" -}}
{{- $resources := list }}
{{- range . }}{{ $resources = append $resources (printf "%s.%s" .resource (.group | default "")) }}{{ end }}
{{- toJson $resources }}
{{- end }}

{{- define "titledeed.guarded" -}}
{{- $always := list "configmaps." "clusterissuers.cert-manager.io" "helmreleases.helm.toolkit.fluxcd.io" }}
{{- concat $always (include "titledeed.resources" .Values.guard | fromJsonArray) | uniq | toJson }}
{{- end }}

{{/* The common kinds that are not guarded. */}}
{{- define "titledeed.common" -}}
{{- include "titledeed.except" (list (include "titledeed.resources" .Values.commonKinds | fromJsonArray) (include "titledeed.guarded" . | fromJsonArray)) }}
{{- end }}

{{- define "titledeed.watched" -}}
{{- concat (include "titledeed.guarded" . | fromJsonArray) (include "titledeed.common" . | fromJsonArray) | toJson }}
{{- end }}

{{/* The kinds whose deletion always fails closed, as in src/rules/delete_guard.rs. */}}
{{- define "titledeed.data" -}}
["customresourcedefinitions.apiextensions.k8s.io", "namespaces.", "persistentvolumeclaims.", "persistentvolumes."]
{{- end }}

{{/* The kinds that the delete guard covers by name, besides the watched ones. */}}
{{- define "titledeed.unwatched" -}}
{{- $resources := include "titledeed.data" . | fromJsonArray }}
{{- range $group, $names := .Values.deleteGuard }}
{{- range $names }}{{ $resources = append $resources (printf "%s.%s" . (ternary "" $group (eq $group "core"))) }}{{ end }}
{{- end }}
{{- include "titledeed.except" (list $resources (include "titledeed.watched" . | fromJsonArray)) }}
{{- end }}

{{/* Every kind that the values name. */}}
{{- define "titledeed.named" -}}
{{- concat (include "titledeed.watched" . | fromJsonArray) (include "titledeed.unwatched" . | fromJsonArray) | toJson }}
{{- end }}

{{/* Takes (list RESOURCES RESOURCES_TO_LEAVE_OUT). */}}
{{- define "titledeed.except" -}}
{{- $kept := index . 0 | uniq }}
{{- range index . 1 }}{{ $kept = without $kept . }}{{ end }}
{{- toJson $kept }}
{{- end }}

{{/* Takes RESOURCES. Gives {GROUP: [RESOURCE]} as JSON. */}}
{{- define "titledeed.byGroup" -}}
{{- $groups := dict }}
{{- range sortAlpha . }}
{{- $parts := splitn "." 2 . }}
{{- $_ := set $groups $parts._1 (append (get $groups $parts._1 | default list) $parts._0) }}
{{- end }}
{{- toJson $groups }}
{{- end }}
