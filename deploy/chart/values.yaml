# docs/chart.md describes every value.

# enforce, or audit: change and deny nothing, but warn, log and count.
mode: enforce
# Rules, or backfill, to keep in audit mode while the rest enforce.
auditRules: []
# warn or deny, when a release takes an object that another still lists.
onTakeover: warn
# Release records stored here speak for objects anywhere. "*" suits a single-tenant cluster.
trustedNamespaces: [flux-system]
# How long an uninstalled release keeps its claims. 0 turns this off.
remember: 1h

# Kinds to guard besides ConfigMap, HelmRelease and ClusterIssuer.
#   - {kind: ServiceAccount, resource: serviceaccounts}
#   - {group: networking.k8s.io, kind: Ingress, resource: ingresses}
guard: []

# Kinds whose ownership keys are repaired at admission only, with no write permission, and whose deletions are guarded.
commonKinds:
  - {kind: PersistentVolumeClaim, resource: persistentvolumeclaims}
  - {kind: Secret, resource: secrets}
  - {kind: Service, resource: services}
  - {kind: ServiceAccount, resource: serviceaccounts}
  - {group: apiextensions.k8s.io, kind: CustomResourceDefinition, resource: customresourcedefinitions}
  - {group: apps, kind: DaemonSet, resource: daemonsets}
  - {group: apps, kind: Deployment, resource: deployments}
  - {group: apps, kind: StatefulSet, resource: statefulsets}
  - {group: autoscaling, kind: HorizontalPodAutoscaler, resource: horizontalpodautoscalers}
  - {group: batch, kind: CronJob, resource: cronjobs}
  - {group: cert-manager.io, kind: Certificate, resource: certificates}
  - {group: cert-manager.io, kind: Issuer, resource: issuers}
  - {group: networking.k8s.io, kind: Ingress, resource: ingresses}
  - {group: networking.k8s.io, kind: IngressClass, resource: ingressclasses}
  - {group: networking.k8s.io, kind: NetworkPolicy, resource: networkpolicies}
  - {group: policy, kind: PodDisruptionBudget, resource: poddisruptionbudgets}
  - {group: rbac.authorization.k8s.io, kind: ClusterRole, resource: clusterroles}
  - {group: rbac.authorization.k8s.io, kind: ClusterRoleBinding, resource: clusterrolebindings}
  - {group: rbac.authorization.k8s.io, kind: Role, resource: roles}
  - {group: rbac.authorization.k8s.io, kind: RoleBinding, resource: rolebindings}
  - {group: scheduling.k8s.io, kind: PriorityClass, resource: priorityclasses}
  - {group: storage.k8s.io, kind: StorageClass, resource: storageclasses}

scan:
  # How often each replica audits the guarded and common kinds. 0 turns this off.
  interval: 10m
  # Also write openreports.io reports, if their CRDs are installed.
  reports: false

# OwnershipPolicies, as name: spec.
#   platform:
#     reservedIssuers: [{name: corp-ca, reason: run by the PKI team}]
policies: {}

# titledeed's own namespace, and any labelled titledeed.dev/ignore=true, are excluded too.
excludeNamespaces: [kube-system]
# A label selector. titledeed acts only in the namespaces that match.
namespaceSelector: {}
# A label selector. titledeed changes only the objects that match. It lifts no refusal.
objectSelector: {}

# What happens to a write while titledeed is down. Audit mode makes them all Ignore.
failurePolicy:
  ownership: Ignore
  wait: Ignore
  takeover: Ignore
  duplicates: Ignore
  issuers: Fail
  releaseGate: Ignore
  deleteGuard: Ignore
  # Deleting a volume claim, volume, Namespace or CRD that has Helm's label.
  data: Fail
timeoutSeconds: 3

# Resources, by API group, that the delete guard covers besides the guarded and common kinds and those that hold data.
deleteGuard:
  batch: [jobs]

certificate:
  # self-managed, cert-manager or secret.
  mode: self-managed
  # self-managed: how long a certificate lasts. It is renewed after two thirds of that.
  lifetime: 365d
  # secret: your kubernetes.io/tls Secret for titledeed.NAMESPACE.svc, and its CA as PEM.
  secretName: ""
  caBundle: ""

image:
  repository: titledeed
  # Defaults to the chart's appVersion.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2
resources:
  requests: {cpu: 50m, memory: 64Mi}
  limits: {memory: 256Mi}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
podAnnotations: {}
podLabels: {}
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}

# "::" on an IPv6 cluster.
listenAddress: 0.0.0.0
port: 8443
adminPort: 8080
hostNetwork: false

logFormat: json
logLevel: info

networkPolicy:
  enabled: false
  # NetworkPolicy peers. An empty list admits every source to that port.
  webhookFrom: []
  adminFrom: []
serviceMonitor:
  enabled: false
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}
