{{- $policy := .Values.failurePolicy -}}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "titledeed.configurationMetadata" . | nindent 2 }}
webhooks:
  # Preserve and Stamp. A write that keeps the identity, or never had one, makes no call.
  - {{ include "titledeed.webhook" (list $ "ownership" "/mutate" $policy.ownership) | indent 4 | trim }}
    reinvocationPolicy: IfNeeded
    {{- with .Values.objectSelector }}
    objectSelector: {{ toJson . }}
    {{- end }}
    {{- include "titledeed.rules" (list (include "titledeed.guarded" .) (list "CREATE" "UPDATE") (list "helmreleases.helm.toolkit.fluxcd.io")) | nindent 4 }}
    matchConditions:
      {{- include "titledeed.repairConditions" . | nindent 6 }}
      - name: not-labelled-as-helm-storage
        expression: >-
          !({{ include "cel.hasOwnerLabel" "object" | indent 10 | trim }})

  # The wait rules, and the ownership rules for HelmReleases.
  - {{ include "titledeed.webhook" (list $ "wait" "/mutate" $policy.wait) | indent 4 | trim }}
    reinvocationPolicy: IfNeeded
    {{- with .Values.objectSelector }}
    objectSelector: {{ toJson . }}
    {{- end }}
    {{- include "titledeed.rules" (list `{"helm.toolkit.fluxcd.io": ["helmreleases"]}` (list "CREATE" "UPDATE") list) | nindent 4 }}
    matchConditions:
      - name: not-opted-out
        expression: >-
          {{ include "cel.notOptedOut" "object" }}

  # The webhooks below always fail open.

  # Preserve and Stamp for an ordinary object that has the label of Helm's release records.
  - {{ include "titledeed.webhook" (list $ "owner-label" "/mutate" "Ignore") | indent 4 | trim }}
    reinvocationPolicy: IfNeeded
    {{- include "titledeed.objectSelector" (list $ "owner" "helm") | nindent 4 }}
    {{- include "titledeed.rules" (list (dict "" (get (include "titledeed.guarded" . | fromJson) "") | toJson) (list "CREATE" "UPDATE") list) | nindent 4 }}
    matchConditions:
      - name: not-a-release-record
        expression: >-
          !({{ include "cel.isRecord" "object" | indent 10 | trim }})
      {{- include "titledeed.repairConditions" . | nindent 6 }}
  {{- if include "titledeed.common" . | fromJson }}

  # Preserve and Stamp for the common kinds.
  - {{ include "titledeed.webhook" (list $ "common-kinds" "/mutate" "Ignore") | indent 4 | trim }}
    reinvocationPolicy: IfNeeded
    {{- with .Values.objectSelector }}
    objectSelector: {{ toJson . }}
    {{- end }}
    {{- include "titledeed.rules" (list (include "titledeed.common" .) (list "CREATE" "UPDATE") list) | nindent 4 }}
    matchConditions:
      {{- include "titledeed.repairConditions" . | nindent 6 }}
      - name: not-a-release-record
        expression: >-
          !({{ include "cel.isRecord" "object" | indent 10 | trim }})
      - name: has-no-controller
        expression: >-
          !object.metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false))
      - name: not-kubernetes-itself
        expression: >-
          !{{ include "cel.isKubernetes" . }}
  {{- end }}

  # Notes the release that an object leaves, for the delete guard, and keeps that note.
  - {{ include "titledeed.webhook" (list $ "former-owners" "/mutate" "Ignore") | indent 4 | trim }}
    {{- include "titledeed.objectSelector" (list $ "app.kubernetes.io/managed-by" "Helm") | nindent 4 }}
    {{- include "titledeed.rules" (list (include "titledeed.deleteGuarded" .) (list "UPDATE") (list "helmreleases.helm.toolkit.fluxcd.io")) | nindent 4 }}
    matchConditions:
      - name: changes-owner-or-drops-the-note
        expression: >-
          ({{ include "cel.namesRelease" "oldObject" | indent 10 | trim }} &&
          {{ include "cel.namesAnotherRelease" . | indent 10 | trim }}) ||
          ({{ include "cel.formerOwners" "oldObject" }} != '' &&
          {{ include "cel.formerOwners" "object" }} == '')

  # Only warns, of a kubectl write that takes a field from Helm 4. It is here because the API server
  # shows a Scale's field managers to mutating webhooks alone.
  - {{ include "titledeed.webhook" (list $ "edits" "/mutate" "Ignore") | indent 4 | trim }}
    {{- include "titledeed.objectSelector" (list $ "app.kubernetes.io/managed-by" "Helm") | nindent 4 }}
    {{- include "titledeed.rules" (list (include "titledeed.watched" .) (list "UPDATE") (list "helmreleases.helm.toolkit.fluxcd.io")) | nindent 4 }}
    matchConditions:
      - name: kubectl-writes-what-helm-applies
        expression: >-
          request.?options.?fieldManager.orValue('').startsWith('kubectl') &&
          oldObject.metadata.?managedFields.orValue([]).exists(entry, entry.manager == 'helm' && entry.operation == 'Apply')
  {{- $scales := list }}
  {{- range get (include "titledeed.watched" . | fromJson) "apps" | default list }}
  {{- if has . (list "deployments" "statefulsets") }}{{ $scales = append $scales (printf "%s/scale" .) }}{{ end }}
  {{- end }}
  {{- if $scales }}

  - {{ include "titledeed.webhook" (list $ "scale-edits" "/mutate" "Ignore") | indent 4 | trim }}
    {{- include "titledeed.rules" (list (dict "apps" $scales | toJson) (list "UPDATE") list) | nindent 4 }}
    matchConditions:
      - name: kubectl-scales-what-helm-applies
        expression: >-
          object.metadata.?managedFields.orValue([]).exists(entry, entry.manager.startsWith('kubectl')) &&
          oldObject.metadata.?managedFields.orValue([]).exists(entry, entry.manager == 'helm' && entry.operation == 'Apply')
  {{- end }}
