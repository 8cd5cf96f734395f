{{/*
The API server converts both objects again for each webhook that has a condition, and evaluates all of a webhook's
conditions. So each webhook has one at most. It may only skip a call that the rules would answer with a plain allow.
*/}}

{{/*
Takes the guarded resources. An update of an object that never had Helm's keys is left to backfill. One that
adds them may take the object from Flux or Argo CD. Most updates end at the second test.
*/}}
{{- define "cel.mayMutate" -}}
request.?subResource.orValue('') == 'scale' ?
object.metadata.?managedFields.orValue([]).exists(entry, entry.manager.startsWith('kubectl')) &&
{{ include "cel.helmApplies" "oldObject" }} :
request.operation == 'UPDATE' && !{{ include "cel.manager" . }}.matches('^(kubectl|helm|kustomize-controller|argocd)') &&
{{ include "cel.sameLabelsAndAnnotations" . }} ?
false :
(request.operation == 'UPDATE' && request.?options.?fieldManager.orValue('').startsWith('kubectl') &&
{{ include "cel.helmApplies" "oldObject" }}) ||
(((request.operation == 'UPDATE' && ({{ include "cel.needsNote" . }})) ||
({{ include "cel.hasIdentity" "object" }} ?
request.operation == 'UPDATE' && !({{ include "cel.hasIdentity" "oldObject" }}) :
(request.operation == 'CREATE' || ({{ include "cel.hasIdentity" "oldObject" }})) &&
({{ include "cel.isOneOf" . }} ||
(!{{ include "cel.hasController" "object" }} &&
!{{ include "cel.isKubernetes" . }})))) &&
!{{ include "cel.isHook" "object" }} &&
{{ include "cel.notOptedOut" "object" }} &&
!({{ include "cel.isRecord" "object" }}))
{{- end }}

{{/*
An update that may add or end one of titledeed's marks. A mark whose reason is gone is removed at the next write of
the object's deployer, so that a busy controller makes no calls.
*/}}
{{- define "cel.needsNote" -}}
({{ include "cel.namesAnotherRelease" . }} &&
{{ include "cel.namesRelease" "oldObject" }}) ||
!({{ include "cel.formerOwners" "oldObject" }} in
['', {{ include "cel.formerOwners" "object" }}]) ||
((oldObject.metadata.?annotations[?'titledeed.dev/ignore'].orValue('') == 'disowned' ||
{{ include "cel.releaseName" "oldObject" }} != '') &&
({{ include "cel.changesToolMarks" . }})) ||
({{ include "cel.manager" . }} in ['helm', 'helm-controller'] &&
({{ include "cel.formerOwners" "oldObject" }} != '' ||
oldObject.metadata.?labels[?'kustomize.toolkit.fluxcd.io/name'].hasValue() ||
oldObject.metadata.?labels[?'argocd.argoproj.io/instance'].hasValue() ||
oldObject.metadata.?annotations[?'argocd.argoproj.io/tracking-id'].hasValue())) ||
({{ include "cel.manager" . }} in ['kustomize-controller', 'argocd-controller'] &&
({{ include "cel.formerOwners" "oldObject" }} != '' ||
oldObject.metadata.?annotations[?'titledeed.dev/prune-mark'].hasValue()))
{{- end }}

{{/*
A new ClusterIssuer or a change of its owner, which fails closed. Flux's drift check writes nothing, and the opt-out is
the way out in an outage, so those two go to a webhook that fails open. A replica judges them all the same.
*/}}
{{- define "cel.acquiresIssuer" -}}
!({{ include "cel.isDriftCheck" . }}) &&
{{ include "cel.notOptedOut" "object" }} &&
(request.operation == 'CREATE' ||
!({{ include "cel.sameOwnerKeys" . }}))
{{- end }}

{{/* The items of a collection delete have no name. Helm deletes titledeed's own objects when nothing can answer any more. */}}
{{- define "cel.isGuardedDeletion" -}}
request.?name.orValue('') != '' && oldObject != null &&
!{{ include "cel.isKubernetes" . }} &&
{{ include "cel.notOptedOut" "oldObject" }} &&
!({{ include "cel.isRecord" "oldObject" }}) &&
!(request.kind.kind in ['ClusterRole', 'ClusterRoleBinding', 'FlowSchema'] && request.name == 'titledeed') &&
!(request.kind.group == 'titledeed.dev' && oldObject.metadata.?labels[?'app.kubernetes.io/name'].orValue('') == 'titledeed')
{{- end }}

{{/* Takes the root. A deletion of data, or of an object that has changed hands, as in `DeleteRequest::fails_closed`. */}}
{{- define "cel.failsClosed" -}}
({{ include "cel.isOneOf" (include "titledeed.data" . | fromJsonArray) }} ||
(!{{ include "cel.hasController" "oldObject" }} &&
({{ include "cel.formerOwners" "oldObject" }} != '' ||
({{ include "cel.isKnownData" . }}))))
{{- end }}

{{/* Takes the root. The `dataKinds` of the chart's own policies overrule the table. If they disagree, data wins. */}}
{{- define "cel.isKnownData" -}}
{{- $holdsData := dict }}
{{- range $policy := .Values.policies }}
{{- range (default dict $policy).dataKinds }}
{{- $kind := printf "%s.%s" .kind (.group | default "") }}
{{- $_ := set $holdsData $kind (or .holdsData (get $holdsData $kind) | not | not) }}
{{- end }}
{{- end }}
{{- range $kind, $answer := $holdsData -}}
request.kind.kind + '.' + request.kind.group == {{ toJson $kind }} ? {{ $answer }} :
{{ end }}
{{- include "cel.isDataByTable" . }}
{{- end }}

{{/* Takes RESOURCES. */}}
{{- define "cel.isOneOf" -}}
(request.resource.resource + '.' + request.resource.?group.orValue('') in {{ toJson . }})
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

{{- define "cel.hasController" -}}
{{ . }}.metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false))
{{- end }}

{{- define "cel.isHook" -}}
{{ . }}.metadata.?annotations[?'helm.sh/hook'].hasValue()
{{- end }}

{{- define "cel.isRecord" -}}
request.kind.group == '' && request.kind.kind in ['ConfigMap', 'Secret'] &&
{{ . }}.metadata.?labels[?'owner'].orValue('') == 'helm' &&
{{ . }}.metadata.?name.orValue('').startsWith('sh.helm.release.v1.')
{{- end }}

{{- define "cel.formerOwners" -}}
{{ . }}.metadata.?annotations[?'titledeed.dev/former-owners'].orValue('')
{{- end }}

{{- define "cel.helmApplies" -}}
{{ . }}.metadata.?managedFields.orValue([]).exists(entry, entry.manager == 'helm' && entry.operation == 'Apply')
{{- end }}

{{- define "cel.notOptedOut" -}}
{{ . }}.metadata.?annotations[?'titledeed.dev/ignore'].orValue('') != 'true'
{{- end }}

{{/* Takes nothing. Kubernetes' own components, and its controllers, as in src/rules/kubernetes.rs. */}}
{{- define "cel.isKubernetes" -}}
request.userInfo.?username.orValue('').matches('^system:(apiserver|kube-controller-manager|kube-scheduler|node:.*|
{{- "" }}serviceaccount:kube-system:((generic|pod)-garbage-collector|horizontal-pod-autoscaler|persistent-volume-binder|
{{- "" }}(clusterrole-aggregation|cronjob|daemon-set|deployment|disruption|endpoint|ephemeral-volume|expand|job|namespace|
{{- "" }}pvc-protection|replicaset|service|service-account|statefulset|ttl-after-finished)-controller|token-cleaner|legacy-service-account-token-cleaner))$')
{{- end }}

{{/* Takes nothing. The field manager of a write. */}}
{{- define "cel.manager" -}}
request.?options.?fieldManager.orValue('')
{{- end }}

{{/* Takes nothing. Looking for drift is the only thing for which Flux's helm-controller makes dry runs. */}}
{{- define "cel.isDriftCheck" -}}
request.?dryRun.orValue(false) && request.?options.?fieldManager.orValue('') == 'helm-controller'
{{- end }}

{{/* These take nothing, and are valid only on an UPDATE. */}}

{{/* True of most updates, and cheaper than looking up each key that matters. */}}
{{- define "cel.sameLabelsAndAnnotations" -}}
object.metadata.?labels == oldObject.metadata.?labels && object.metadata.?annotations == oldObject.metadata.?annotations
{{- end }}

{{- define "cel.namesAnotherRelease" -}}
!({{ include "cel.releaseName" "object" }} in
['', {{ include "cel.releaseName" "oldObject" }}] &&
{{ include "cel.releaseNamespace" "object" }} in
['', {{ include "cel.releaseNamespace" "oldObject" }}])
{{- end }}

{{- define "cel.changesToolMarks" -}}
{{- range list "kustomize.toolkit.fluxcd.io/name" "kustomize.toolkit.fluxcd.io/namespace" "argocd.argoproj.io/instance" -}}
object.metadata.?labels[?'{{ . }}'] != oldObject.metadata.?labels[?'{{ . }}'] ||
{{ end -}}
object.metadata.?annotations[?'argocd.argoproj.io/tracking-id'] != oldObject.metadata.?annotations[?'argocd.argoproj.io/tracking-id']
{{- end }}

{{- define "cel.sameOwnerKeys" -}}
{{ include "cel.managedBy" "object" }} ==
{{ include "cel.managedBy" "oldObject" }} &&
{{ include "cel.releaseName" "object" }} ==
{{ include "cel.releaseName" "oldObject" }} &&
{{ include "cel.releaseNamespace" "object" }} ==
{{ include "cel.releaseNamespace" "oldObject" }}
{{- end }}
