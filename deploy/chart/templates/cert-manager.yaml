{{- if eq .Values.certificate.mode "cert-manager" }}
# Namespaced Issuers: titledeed validates ClusterIssuers, so it could not start if it needed one.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: titledeed-self-signed
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "titledeed.labels" . | nindent 4 }}
spec:
  selfSigned: {}
---
# A lasting CA keeps caBundle valid while the kubelet is still delivering a renewed certificate.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: titledeed-ca
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "titledeed.labels" . | nindent 4 }}
spec:
  isCA: true
  commonName: titledeed-ca
  secretName: titledeed-cert-manager-ca
  duration: 87600h0m0s
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: titledeed-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "titledeed.metadata" . | nindent 2 }}
spec:
  ca: {secretName: titledeed-cert-manager-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "titledeed.metadata" . | nindent 2 }}
spec:
  dnsNames: [titledeed.{{ .Release.Namespace }}.svc]
  secretName: {{ include "titledeed.tlsSecret" . }}
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef: {kind: Issuer, name: titledeed}
{{- end }}
