---
#  Source: /states/helmfile.yaml

filepath: helmfile.yaml
helmDefaults: {kubeContext: live}
environments: {default: {kubeContext: test}}
releases:
  - {name: web, namespace: ui, condition: web.enabled, installed: false, needs: [db, live/data/db]}
