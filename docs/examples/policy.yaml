apiVersion: titledeed.dev/v1
kind: OwnershipPolicy
metadata:
  name: platform
spec:
  claims:
    - object: {kind: ConfigMap, namespace: ui, name: ui-config}
      release: {name: ui-server, namespace: ui}
      restoreData: true
  reservedIssuers:
    - {name: corp-ca, reason: run by the PKI team}
  waitRules:
    - selector: {matchLabels: {app: vm}}
      wait: Disabled
