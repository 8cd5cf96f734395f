apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "titledeed.metadata" . | nindent 2 }}
spec:
  # Unlike minAvailable, these never block a drain when there is one replica or none is healthy.
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "titledeed.selectorLabels" . | nindent 6 }}
