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
{{- define "titledeed.client" -}}
{{- $root := index . 0 }}
{{- $values := $root.Values -}}
name: {{ index . 1 }}.titledeed.dev
admissionReviewVersions: [v1]
sideEffects: NoneOnDryRun
matchPolicy: Equivalent
{{- /* Helm sends hundreds of deletions at once, and a call that times out lets one through. */}}
{{- $guardsDeletions := has (index . 1) (list "delete-guard" "unlabelled-delete-guard" "issuer-deletions") }}
timeoutSeconds: {{ ternary (min 30 (mul $values.timeoutSeconds 3)) $values.timeoutSeconds $guardsDeletions }}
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
{{- end }}

{{/* The same, in the namespaces where titledeed acts. */}}
{{- define "titledeed.webhook" -}}
{{- $root := index . 0 }}
{{- $values := $root.Values -}}
{{ include "titledeed.client" . }}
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

{{/* The user's objectSelector, narrowed to one label. Takes (list $ KEY VALUE). */}}
{{- define "titledeed.objectSelector" -}}
{{- $selector := deepCopy (index . 0).Values.objectSelector }}
{{- $term := dict "key" (index . 1) "operator" "In" "values" (list (index . 2)) }}
{{- $_ := set $selector "matchExpressions" (append ($selector.matchExpressions | default list) $term) -}}
objectSelector: {{ toJson $selector }}
{{- end }}

{{/* Preserve and Stamp have work only where a write lacks the identity, and is new or had one. */}}
{{- define "titledeed.repairConditions" -}}
- name: lacks-identity
  expression: >-
    !({{ include "cel.hasIdentity" "object" | indent 4 | trim }})
- name: is-new-or-had-identity
  expression: >-
    request.operation == 'CREATE' ||
    ({{ include "cel.hasIdentity" "oldObject" | indent 4 | trim }})
- name: not-a-hook
  expression: >-
    !{{ include "cel.isHook" "object" }}
- name: not-opted-out
  expression: >-
    {{ include "cel.notOptedOut" "object" }}
{{- end }}

{{/* Deletions that the delete guard always lets through. */}}
{{- define "titledeed.deleteConditions" -}}
- name: not-namespace-deletion-or-garbage-collection
  expression: >-
    !(request.userInfo.?username.orValue('') in [
    'system:kube-controller-manager',
    'system:serviceaccount:kube-system:generic-garbage-collector',
    'system:serviceaccount:kube-system:namespace-controller'])
- name: not-opted-out
  expression: >-
    oldObject != null && {{ include "cel.notOptedOut" "oldObject" }}
- name: not-a-release-record
  expression: >-
    oldObject != null && !({{ include "cel.isRecord" "oldObject" | indent 4 | trim }})
{{- /* Helm deletes these after the Service, when nothing can answer any more. */}}
- name: not-titledeed-itself
  expression: >-
    !(request.kind.kind in ['ClusterRole', 'ClusterRoleBinding'] && request.?name.orValue('') == 'titledeed')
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

{{- define "cel.hasOwnerLabel" -}}
request.kind.group == '' && request.kind.kind in ['ConfigMap', 'Secret'] &&
{{ . }}.metadata.?labels[?'owner'].orValue('') == 'helm'
{{- end }}

{{- define "cel.isRecord" -}}
{{ include "cel.hasOwnerLabel" . }} &&
{{ . }}.metadata.?name.orValue('').startsWith('sh.helm.release.v1.')
{{- end }}

{{- define "cel.formerOwners" -}}
{{ . }}.metadata.?annotations[?'titledeed.dev/former-owners'].orValue('')
{{- end }}

{{- define "cel.notOptedOut" -}}
{{ . }}.metadata.?annotations[?'titledeed.dev/ignore'].orValue('') != 'true'
{{- end }}

{{/* Takes nothing. Kubernetes' own components, and those of its controllers that write a common kind. */}}
{{- define "cel.isKubernetes" -}}
request.userInfo.?username.orValue('').matches('^system:(apiserver|kube-controller-manager|kube-scheduler|node:.*|
{{- "" }}serviceaccount:kube-system:(generic-garbage-collector|horizontal-pod-autoscaler|persistent-volume-binder|
{{- "" }}(clusterrole-aggregation|cronjob|daemon-set|deployment|disruption|ephemeral-volume|expand|job|namespace|
{{- "" }}pvc-protection|service|service-account|statefulset|ttl-after-finished)-controller|token-cleaner|legacy-service-account-token-cleaner))$')
{{- end }}

{{/* Takes nothing. Looking for drift is the only thing for which Flux's helm-controller makes dry runs. */}}
{{- define "cel.isDriftCheck" -}}
request.?dryRun.orValue(false) && request.?options.?fieldManager.orValue('') == 'helm-controller'
{{- end }}

{{/* These take nothing, and are valid only on an UPDATE. */}}

{{- define "cel.namesAnotherRelease" -}}
!({{ include "cel.releaseName" "object" }} in
['', {{ include "cel.releaseName" "oldObject" }}] &&
{{ include "cel.releaseNamespace" "object" }} in
['', {{ include "cel.releaseNamespace" "oldObject" }}])
{{- end }}

{{- define "cel.sameOwnerKeys" -}}
{{ include "cel.managedBy" "object" }} ==
{{ include "cel.managedBy" "oldObject" }} &&
{{ include "cel.releaseName" "object" }} ==
{{ include "cel.releaseName" "oldObject" }} &&
{{ include "cel.releaseNamespace" "object" }} ==
{{ include "cel.releaseNamespace" "oldObject" }}
{{- end }}
