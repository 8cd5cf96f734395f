# A deletion keeps its place at the API server while it waits for titledeed, and titledeed reads records before it
# answers. In `workload-low`, with every other service account, those reads would queue behind the deletions.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: titledeed
  labels:
    {{- include "titledeed.labels" . | nindent 4 }}
spec:
  priorityLevelConfiguration: {name: workload-high}
  # Ahead of the built-in `service-accounts`, at 9000.
  matchingPrecedence: 8000
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: titledeed, namespace: {{ .Release.Namespace | quote }}}
      resourceRules:
        - {apiGroups: ["*"], resources: ["*"], verbs: [get, list], namespaces: ["*"], clusterScope: true}
