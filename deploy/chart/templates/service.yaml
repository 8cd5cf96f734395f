apiVersion: v1
kind: Service
metadata:
  {{- include "titledeed.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "titledeed.selectorLabels" . | nindent 4 }}
  ports:
    - {name: webhook, port: {{ .Values.port }}, targetPort: webhook, protocol: TCP}
    - {name: admin, port: {{ .Values.adminPort }}, targetPort: admin, protocol: TCP}
