# `make generate` turns these comments into docs/reference/values.md.

## Rules

# `enforce` or `audit`. Audit mode changes and refuses nothing, makes every webhook fail open, and drops the
# permission to patch objects.
mode: enforce
# Rules, or `backfill`, to keep in audit mode while the rest enforce.
auditRules: []
# `warn` or `deny`, when a release takes an object that another still lists.
onTakeover: warn
# Release records stored here may claim objects anywhere. `["*"]` suits a single-tenant cluster.
trustedNamespaces: [flux-system]
# How long an uninstalled release keeps its claims. `0` turns this off.
remember: 1h
# OwnershipPolicies by name, such as `{platform: {reservedIssuers: [{name: corp-ca}]}}`.
policies: {}
scan:
  # How often each replica audits the guarded and common kinds. `0` turns this off.
  interval: 10m
  # Also write the findings as `openreports.io` reports, if their CRDs are installed.
  reports: false

## Scope

# Kinds to guard besides ConfigMap, HelmRelease and ClusterIssuer, such as
# `[{group: networking.k8s.io, kind: Ingress, resource: ingresses}]`. titledeed may then patch them.
guard: []
# Kinds that are repaired only as they are written, and whose deletions are guarded. Entries are as in `guard`.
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
# Guard the deletion of every kind that has Helm's label. That takes webhook rules for `*`, which GKE Autopilot refuses.
# With `false`, the guard covers only the kinds that these values name.
everyKind: true
# Resources whose deletion is guarded even without Helm's label, by API group, such as `{postgresql.cnpg.io: [clusters]}`.
# The core group is `core`. The release gate can refuse a takeover only of a kind that is named here or above.
deleteGuard:
  batch: [jobs]
# Namespaces to leave alone, besides titledeed's own and any labelled `titledeed.dev/ignore=true`. The delete guard
# still covers kube-system, unless it has that label.
excludeNamespaces: [kube-system]
# A label selector. titledeed acts only in the namespaces that match, and on cluster-scoped objects.
namespaceSelector: {}
# A label selector. Only the objects that match are repaired or get the edit warning. It lifts no refusal.
objectSelector: {}

## Outages

# `Ignore` lets a write pass while titledeed cannot be reached, and `Fail` refuses it.
failurePolicy:
  # Writes that may need a repair.
  ownership: Ignore
  # Writes of a HelmRelease, for the wait rules.
  wait: Ignore
  # A guarded object's change of owner.
  takeover: Ignore
  # Writes of a HelmRelease, for the rules that refuse one.
  duplicates: Ignore
  # A ClusterIssuer's creation, deletion or change of owner.
  issuers: Fail
  # The start of a Helm install or upgrade.
  releaseGate: Ignore
  # Deleting an object with Helm's label that is known to hold data, such as a PVC or a database, or has changed hands.
  data: Fail
  # Deleting any other object that has Helm's label, of a kind that these values name.
  deleteGuard: Ignore
# For each call. A deletion with Helm's label gets three times as long, up to 30, because Helm sends hundreds at once.
timeoutSeconds: 3

## Certificate

certificate:
  # `self-managed`, `cert-manager` or `secret`.
  mode: self-managed
  # For `self-managed`. It is renewed after two thirds of this. Below `21d`, the expiry alert fires before each renewal.
  lifetime: 365d
  # For `secret`: your `kubernetes.io/tls` Secret for `titledeed.NAMESPACE.svc`.
  secretName: ""
  # For `secret`: its CA, as PEM.
  caBundle: ""

## Pods

image:
  # A released chart names the released image. With the chart of a clone, build and push one.
  repository: titledeed
  # If empty, the chart's `appVersion`.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
# A PodDisruptionBudget lets one go at a time.
replicas: 2
resources:
  requests: {cpu: 50m, memory: 64Mi}
  # There is no CPU limit, because throttling would delay writes.
  limits: {memory: 256Mi}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
# If empty, the pods prefer different nodes and zones. A constraint with no `labelSelector` selects titledeed's pods.
topologySpreadConstraints: []
# Labels for every object of the chart, and for the pods.
commonLabels: {}
serviceAccount:
  annotations: {}
podAnnotations: {}
podLabels: {}
podSecurityContext:
  # The image's user is 65532, and the root file system is always read-only.
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
# `json` or `text`.
logFormat: json
# `error`, `warn`, `info` or `debug`.
logLevel: info

## Network

# Set `"::"` on an IPv6 cluster.
listenAddress: 0.0.0.0
# HTTPS, on the pod and the Service. A private GKE control plane reaches `10250` with no new firewall rule.
port: 8443
# Plain HTTP, for `/metrics`, `/healthz` and `/readyz`.
adminPort: 8080
# For a control plane that cannot reach pod addresses, such as EKS with another network plugin. Both ports must be
# free on the node, a rollout needs a spare node, and the pod no longer meets the `restricted` level.
hostNetwork: false
networkPolicy:
  # Admit traffic to the two ports only. Egress stays open.
  enabled: false
  # NetworkPolicy peers for the webhook's port. An empty list admits every source.
  webhookFrom: []
  # The same for the admin port.
  adminFrom: []

## Monitoring

serviceMonitor:
  # Let the Prometheus Operator scrape the replicas.
  enabled: false
  # Such as `30s`. If empty, Prometheus uses its own.
  interval: ""
  labels: {}
prometheusRule:
  # Give the alerts of `files/alerts.yaml` to the Prometheus Operator.
  enabled: false
  labels: {}
dashboard:
  # Put `files/dashboard.json` in a ConfigMap, for Grafana's sidecar.
  enabled: false
  labels: {grafana_dashboard: "1"}
