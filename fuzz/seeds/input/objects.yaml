Pulled: chart
apiVersion: v1
kind: ConfigMap
metadata:
  name: a
  namespace: "ui"
  labels:
    app: 'web'
  annotations:
    helm.sh/resource-policy: keep
data:
  k: |
    text
---
{"apiVersion": "v1", "kind": "SecretList", "items": [{"metadata": {"name": "a"}}]}
