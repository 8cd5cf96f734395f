{{- $labels := include "titledeed.labels" . | fromYaml }}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: titledeed
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ merge dict $labels .Values.serviceMonitor.labels | toJson }}
spec:
  selector:
    matchLabels:
      {{- include "titledeed.selectorLabels" . | nindent 6 }}
  endpoints:
    - port: admin
      path: /metrics
      {{- with .Values.serviceMonitor.interval }}
      interval: {{ . }}
      {{- end }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: titledeed
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ merge dict $labels .Values.prometheusRule.labels | toJson }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: titledeed-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ merge dict $labels .Values.dashboard.labels | toJson }}
data:
  titledeed.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
