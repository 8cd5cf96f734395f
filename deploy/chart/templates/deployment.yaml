{{- $selfManaged := eq .Values.certificate.mode "self-managed" }}
{{- $host := ternary (printf "[%s]" .Values.listenAddress) .Values.listenAddress (contains ":" .Values.listenAddress) -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "titledeed.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "titledeed.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "titledeed.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: titledeed
      enableServiceLinks: false
      securityContext: {{ toJson .Values.podSecurityContext }}
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      {{- end }}
      {{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        {{- $ownPods := dict "labelSelector" (dict "matchLabels" (include "titledeed.selectorLabels" . | fromYaml)) }}
        {{- range .Values.topologySpreadConstraints }}
        - {{ ternary . (merge dict . $ownPods) (hasKey . "labelSelector") | toJson }}
        {{- else }}
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "titledeed.selectorLabels" $ | nindent 14 }}
        {{- end }}
        {{- end }}
      containers:
        - name: titledeed
          {{- with .Values.image }}
          image: "{{ .repository }}:{{ .tag | default $.Chart.AppVersion }}{{ with .digest }}@{{ . }}{{ end }}"
          imagePullPolicy: {{ .pullPolicy }}
          {{- end }}
          args:
            - serve
            - --listen={{ $host }}:{{ .Values.port }}
            - --admin-listen={{ $host }}:{{ .Values.adminPort }}
            - --namespace={{ .Release.Namespace }}
            - --mode={{ .Values.mode }}
            {{- with .Values.auditRules }}
            - --audit-rules={{ join "," . }}
            {{- end }}
            {{- range .Values.guard }}
            - --guard={{ .kind }}{{ with .group }}.{{ . }}{{ end }}
            {{- end }}
            {{- range .Values.commonKinds }}
            - --common-kinds={{ .kind }}{{ with .group }}.{{ . }}{{ end }}
            {{- end }}
            - --on-takeover={{ .Values.onTakeover }}
            - --trusted-namespaces={{ join "," .Values.trustedNamespaces }}
            - --exclude-namespaces={{ join "," .Values.excludeNamespaces }}
            {{- with .Values.namespaceSelector }}
            - {{ printf "--namespace-selector=%s" (toJson .) | quote }}
            {{- end }}
            {{- with .Values.objectSelector }}
            - {{ printf "--object-selector=%s" (toJson .) | quote }}
            {{- end }}
            - --remember={{ .Values.remember }}
            - --scan-interval={{ .Values.scan.interval }}
            {{- if .Values.scan.reports }}
            - --scan-reports
            {{- end }}
            - --log-format={{ .Values.logFormat }}
            - --log-level={{ .Values.logLevel }}
            {{- /* Long enough for every node to drop the endpoint. */}}
            - --shutdown-delay=10s
            {{- if $selfManaged }}
            - --tls-secret={{ include "titledeed.tlsSecret" . }}
            - --tls-lifetime={{ .Values.certificate.lifetime }}
            {{- else }}
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
            {{- end }}
          env:
            - {name: TITLEDEED_POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: TITLEDEED_POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
          ports:
            - {name: webhook, containerPort: {{ .Values.port }}, protocol: TCP}
            - {name: admin, containerPort: {{ .Values.adminPort }}, protocol: TCP}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 10
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- if not $selfManaged }}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: {{ include "titledeed.tlsSecret" . | quote }}}
          {{- end }}
