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
      - name: lacks-identity
        expression: >-
          !({{ include "cel.hasIdentity" "object" | indent 10 | trim }})
      - name: is-new-or-had-identity
        expression: >-
          request.operation == 'CREATE' ||
          ({{ include "cel.hasIdentity" "oldObject" | indent 10 | trim }})
      - name: not-helm-storage
        expression: >-
          !(request.kind.group == '' && request.kind.kind in ['ConfigMap', 'Secret'] &&
          object.metadata.?labels[?'owner'].orValue('') == 'helm')
      - name: not-a-hook
        expression: >-
          !{{ include "cel.isHook" "object" }}
      - name: not-opted-out
        expression: >-
          {{ include "cel.notOptedOut" "object" }}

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
