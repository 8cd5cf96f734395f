{{- $enforce := eq .Values.mode "enforce" }}
{{- $backfills := and $enforce (not (has "backfill" .Values.auditRules)) }}
{{- $selfManaged := eq .Values.certificate.mode "self-managed" }}
{{- $remembers := regexMatch "[1-9]" (toString .Values.remember) -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "titledeed.metadata" . | nindent 2 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: titledeed
  labels:
    {{- include "titledeed.labels" . | nindent 4 }}
rules:
  # Helm's release records. RBAC cannot narrow this to the label owner=helm.
  - apiGroups: [""]
    resources: [configmaps, secrets]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  - apiGroups: [titledeed.dev]
    resources: [ownershippolicies]
    verbs: [get, list, watch]
  - apiGroups: [titledeed.dev]
    resources: [ownershippolicies/status]
    verbs: [patch]
  - apiGroups: [cozystack.io]
    resources: [applicationdefinitions]
    verbs: [get, list, watch]
  # What Flux and Argo CD deploy.
  - apiGroups: [kustomize.toolkit.fluxcd.io]
    resources: [kustomizations]
    verbs: [get, list, watch]
  - apiGroups: [argoproj.io]
    resources: [applications]
    verbs: [get, list, watch]
  # The guarded kinds. Only backfill patches, and it leaves roles and bindings alone.
  {{- range $group, $resources := include "titledeed.byGroup" (include "titledeed.guarded" . | fromJsonArray) | fromJson }}
  - apiGroups: [{{ quote $group }}]
    resources: {{ toJson $resources }}
    verbs: [get, list, watch{{ if and $backfills (ne $group "rbac.authorization.k8s.io") }}, patch{{ end }}]
  {{- end }}
  # The common kinds, whose metadata is watched.
  {{- range $group, $resources := include "titledeed.byGroup" (include "titledeed.common" . | fromJsonArray) | fromJson }}
  - apiGroups: [{{ quote $group }}]
    resources: {{ toJson $resources }}
    verbs: [get, list, watch]
  {{- end }}
  # The release gate reads an object live before it refuses a release for it.
  {{- range $group, $resources := include "titledeed.byGroup" (include "titledeed.unwatched" . | fromJsonArray) | fromJson }}
  - apiGroups: [{{ quote $group }}]
    resources: {{ toJson $resources }}
    verbs: [get]
  {{- end }}
  {{- if $enforce }}
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- end }}
  {{- if .Values.scan.reports }}
  - apiGroups: [openreports.io]
    resources: [clusterreports, reports]
    verbs: [create]
  - apiGroups: [openreports.io]
    resources: [clusterreports, reports]
    resourceNames: [titledeed]
    verbs: [list, update, delete]
  {{- end }}
  {{- if $selfManaged }}
  # To inject caBundle.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [titledeed]
    verbs: [get, list, watch, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: titledeed
  labels:
    {{- include "titledeed.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: titledeed}
subjects:
  - {kind: ServiceAccount, name: titledeed, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "titledeed.metadata" . | nindent 2 }}
rules:
  # To say why a pod is not ready.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- if $remembers }}
  # Remembered claims.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create, update, delete]
  {{- end }}
  {{- if $selfManaged }}
  # The certificate. RBAC cannot narrow create to a name.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ include "titledeed.tlsSecret" . }}]
    verbs: [update]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "titledeed.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: titledeed}
subjects:
  - {kind: ServiceAccount, name: titledeed, namespace: {{ .Release.Namespace | quote }}}
