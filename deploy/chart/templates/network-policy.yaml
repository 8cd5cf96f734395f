{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "titledeed.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "titledeed.selectorLabels" . | nindent 6 }}
  # Egress stays open: no selector names the API server on every network plugin.
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: {{ .Values.port }}, protocol: TCP}]
      {{- with .Values.networkPolicy.webhookFrom }}
      from: {{ toJson . }}
      {{- end }}
    - ports: [{port: {{ .Values.adminPort }}, protocol: TCP}]
      {{- with .Values.networkPolicy.adminFrom }}
      from: {{ toJson . }}
      {{- end }}
{{- end }}
