{{- range $name, $spec := .Values.policies }}
---
apiVersion: titledeed.dev/v1
kind: OwnershipPolicy
metadata:
  name: {{ quote $name }}
  labels:
    {{- include "titledeed.labels" $ | nindent 4 }}
spec:
  {{- toYaml $spec | nindent 2 }}
{{- end }}
