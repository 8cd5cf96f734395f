---
# Source: a
apiVersion: v1
kind: ConfigMap
metadata:
  name: leaves
---
apiVersion: v1
kind: Secret
metadata:
  name: stays
---
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: ConfigMap, metadata: {name: leaves-too}}
- {apiVersion: v1, kind: ConfigMap, metadata: {name: stays, namespace: other}}
