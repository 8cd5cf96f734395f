{{- $policy := .Values.failurePolicy -}}
{{- $issuers := `{"cert-manager.io": ["clusterissuers"]}` -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  {{- include "titledeed.configurationMetadata" . | nindent 2 }}
webhooks:
  # HelmReleases and ClusterIssuers get this rule through their own webhooks, below.
  - {{ include "titledeed.webhook" (list $ "takeover" "/validate" $policy.takeover) | indent 4 | trim }}
    {{- include "titledeed.rules" (list (include "titledeed.guarded" .) (list "UPDATE") (list "helmreleases.helm.toolkit.fluxcd.io" "clusterissuers.cert-manager.io")) | nindent 4 }}
    matchConditions:
      - name: had-identity
        expression: >-
          {{- include "cel.hasIdentity" "oldObject" | nindent 10 }}
      - name: names-another-release
        expression: >-
          !({{ include "cel.releaseName" "object" }} in
          ['', {{ include "cel.releaseName" "oldObject" }}] &&
          {{ include "cel.releaseNamespace" "object" }} in
          ['', {{ include "cel.releaseNamespace" "oldObject" }}])

  - {{ include "titledeed.webhook" (list $ "duplicates" "/validate" $policy.duplicates) | indent 4 | trim }}
    {{- include "titledeed.rules" (list `{"helm.toolkit.fluxcd.io": ["helmreleases"]}` (list "CREATE" "UPDATE") list) | nindent 4 }}

  # The only webhook that fails closed by default, so it sees only new issuers and changes of owner.
  - {{ include "titledeed.webhook" (list $ "issuers" "/validate" $policy.issuers) | indent 4 | trim }}
    {{- include "titledeed.rules" (list $issuers (list "CREATE" "UPDATE") list) | nindent 4 }}
    matchConditions:
      - name: is-new-or-changes-owner
        expression: >-
          request.operation == 'CREATE' ||
          !({{ include "cel.sameOwnerKeys" . | indent 10 | trim }})

  # Only warns of violations that already exist.
  - {{ include "titledeed.webhook" (list $ "existing-issuers" "/validate" "Ignore") | indent 4 | trim }}
    {{- include "titledeed.rules" (list $issuers (list "UPDATE") list) | nindent 4 }}
    matchConditions:
      - name: keeps-owner
        expression: >-
          {{- include "cel.sameOwnerKeys" . | nindent 10 }}
      - name: comes-from-helm
        expression: >-
          {{ include "cel.managedBy" "object" }} == 'Helm' ||
          ({{ include "cel.namesRelease" "object" | indent 10 | trim }}) ||
          {{ include "cel.isHook" "object" }} ||
          object.metadata.?labels[?'helm.sh/chart'].hasValue()

  - {{ include "titledeed.webhook" (list $ "release-gate" "/validate" $policy.releaseGate) | indent 4 | trim }}
    {{- include "titledeed.rules" (list `{"": ["configmaps", "secrets"]}` (list "CREATE") list) | nindent 4 }}
    objectSelector:
      matchLabels: {owner: helm}
      matchExpressions:
        - {key: status, operator: In, values: [pending-install, pending-upgrade]}

  - {{ include "titledeed.webhook" (list $ "delete-guard" "/validate" $policy.deleteGuard) | indent 4 | trim }}
    {{- include "titledeed.rules" (list (include "titledeed.deleteGuarded" .) (list "DELETE") list) | nindent 4 }}
    matchConditions:
      - name: not-namespace-deletion-or-garbage-collection
        expression: >-
          !(request.userInfo.?username.orValue('') in [
          'system:kube-controller-manager',
          'system:serviceaccount:kube-system:generic-garbage-collector',
          'system:serviceaccount:kube-system:namespace-controller'])
      - name: managed-by-helm-or-an-issuer
        expression: >-
          oldObject != null &&
          ((request.kind.group == 'cert-manager.io' && request.kind.kind == 'ClusterIssuer') ||
          {{ include "cel.managedBy" "oldObject" }} == 'Helm')
