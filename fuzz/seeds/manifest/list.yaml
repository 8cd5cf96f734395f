apiVersion: v1
kind: List
metadata: &m {name: b}
items:
- {apiVersion: a/v1, kind: B, metadata: {<<: *m}}
---
# Source: x
kind: Secret
