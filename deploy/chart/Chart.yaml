apiVersion: v2
name: titledeed
description: Admission webhook that keeps it true which Helm release owns which object
type: application
version: 0.3.0
appVersion: 0.3.0
# matchConditions are stable from 1.30.
kubeVersion: ">=1.30.0-0"
keywords: [helm, flux, admission, webhook]
