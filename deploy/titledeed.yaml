# Generated from deploy/chart by `make generate`.
apiVersion: v1
kind: Namespace
metadata:
  name: titledeed
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# Source: titledeed/crds/ownershippolicies.yaml
# Generated from src/model/policy/resource.rs by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: ownershippolicies.titledeed.dev
spec:
  group: titledeed.dev
  names:
    kind: OwnershipPolicy
    plural: ownershippolicies
    singular: ownershippolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Entries
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          OwnershipPolicy tells titledeed what it cannot learn from Helm's release
          records.
        properties:
          spec:
            description: |-
              Declares which Helm release owns an object, which ClusterIssuer names are reserved, and which Flux
              HelmReleases wait. All policies in the cluster are merged.
            properties:
              claims:
                description: Objects that belong to a release, whether or not it is installed yet.
                items:
                  description: One release's title to one object.
                  properties:
                    object:
                      description: The object. It is stamped only if its kind is guarded.
                      properties:
                        group:
                          description: API group, without the version. Omit it for the core group.
                          maxLength: 253
                          pattern: ^[a-z0-9.-]*$
                          type: string
                        kind:
                          description: Kind, such as ConfigMap.
                          maxLength: 63
                          pattern: ^[A-Z][A-Za-z0-9-]*$
                          type: string
                        name:
                          description: Name, exactly. There are no wildcards.
                          maxLength: 253
                          pattern: ^[^/%*]+$
                          type: string
                        namespace:
                          description: Namespace. Omit it for a cluster-scoped kind.
                          maxLength: 63
                          pattern: ^[a-z0-9-]*$
                          type: string
                      required:
                      - kind
                      - name
                      type: object
                    release:
                      description: The release that owns it.
                      properties:
                        name:
                          description: Release name, as `helm list` shows it.
                          maxLength: 53
                          pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                          type: string
                        namespace:
                          description: Release namespace. Under Flux this is the target namespace.
                          maxLength: 63
                          pattern: ^[a-z0-9]([a-z0-9-]*[a-z0-9])?$
                          type: string
                      required:
                      - name
                      - namespace
                      type: object
                    restoreData:
                      default: false
                      description: >-
                        When stamping a ConfigMap, add the keys that the release's manifest has and the
                        object lacks.
                      type: boolean
                  required:
                  - object
                  - release
                  type: object
                  x-kubernetes-validations:
                  - message: restoreData applies only to ConfigMaps
                    rule: "!has(self.restoreData) || !self.restoreData || self.object.kind == 'ConfigMap'"
                type: array
              dataKinds:
                description: >-
                  Kinds whose deletion destroys data, or does not. Each overrules what titledeed
                  knows of the kind.
                items:
                  description: Whether deleting an object of one kind destroys data.
                  properties:
                    group:
                      description: API group, without the version. Omit it for the core group.
                      maxLength: 253
                      pattern: ^[a-z0-9.-]*$
                      type: string
                    holdsData:
                      description: If policies disagree, the kind holds data.
                      type: boolean
                    kind:
                      description: Kind, such as Database.
                      maxLength: 63
                      pattern: ^[A-Za-z][A-Za-z0-9-]*$
                      type: string
                  required:
                  - holdsData
                  - kind
                  type: object
                type: array
              reservedIssuers:
                description: >-
                  ClusterIssuer names that no Helm release may use, unless it has a claim on the
                  name.
                items:
                  description: A ClusterIssuer name that belongs to someone outside Helm.
                  properties:
                    name:
                      description: Name of the ClusterIssuer.
                      maxLength: 253
                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                      type: string
                    reason:
                      description: Shown to whoever is refused.
                      maxLength: 256
                      type: string
                    users:
                      description: If given, only these Kubernetes user names may create the issuer.
                      items:
                        type: string
                      type: array
                  required:
                  - name
                  type: object
                type: array
              waitRules:
                description: >-
                  Settings for spec.install.disableWait and spec.upgrade.disableWait of Flux
                  HelmReleases.
                items:
                  description: A wait setting for the HelmReleases that a selector matches.
                  properties:
                    namespaces:
                      description: If given, only HelmReleases in these namespaces match.
                      items:
                        type: string
                      type: array
                    selector:
                      description: Labels of the HelmReleases. An empty selector matches all.
                      properties:
                        matchExpressions:
                          description: >-
                            matchExpressions is a list of label selector requirements. The requirements are
                            ANDed.
                          items:
                            description: >-
                              A label selector requirement is a selector that contains values, a key, and an
                              operator that relates the key and values.
                            properties:
                              key:
                                description: key is the label key that the selector applies to.
                                type: string
                              operator:
                                description: >-
                                  operator represents a key's relationship to a set of values. Valid operators
                                  are In, NotIn, Exists and DoesNotExist.
                                type: string
                              values:
                                description: >-
                                  values is an array of string values. If the operator is In or NotIn, the values
                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                  array must be empty. This array is replaced during a strategic merge patch.
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: >-
                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                            "key", the operator is "In", and the values array contains only "value". The
                            requirements are ANDed.
                          type: object
                      type: object
                    wait:
                      description: |-
                        Disabled sets both fields to true. Enabled clears a true. Preserved keeps the stored values when
                        a write omits them.
                      enum:
                      - Disabled
                      - Enabled
                      - Preserved
                      type: string
                  required:
                  - selector
                  - wait
                  type: object
                type: array
            type: object
          status:
            description: What titledeed makes of the policy.
            nullable: true
            properties:
              conditions:
                default: []
                description: Ready is true when no entry is invalid or in conflict.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              entries:
                default: []
                description: The state of up to 100 entries of the spec, problems first.
                items:
                  properties:
                    entry:
                      description: Which entry, such as `claims[0]`.
                      type: string
                    message:
                      description: Why.
                      type: string
                    state:
                      description: InForce, Unmatched, Conflict or Invalid.
                      enum:
                      - InForce
                      - Unmatched
                      - Conflict
                      - Invalid
                      type: string
                  required:
                  - entry
                  - message
                  - state
                  type: object
                type: array
            type: object
        required:
        - spec
        title: OwnershipPolicy
        type: object
    served: true
    storage: true
    subresources:
      status: {}

---
# Source: titledeed/templates/disruption-budget.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: titledeed
  namespace: "titledeed"
  labels:
    app.kubernetes.io/name: titledeed
    app.kubernetes.io/version: "0.3.0"
spec:
  # Unlike minAvailable, these never block a drain when there is one replica or none is healthy.
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: titledeed

---
# Source: titledeed/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: titledeed
  namespace: "titledeed"
  labels:
    app.kubernetes.io/name: titledeed
    app.kubernetes.io/version: "0.3.0"
---
# Source: titledeed/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: titledeed
  labels:
    app.kubernetes.io/name: titledeed
    app.kubernetes.io/version: "0.3.0"
rules:
  # Helm's release records. RBAC cannot narrow this to the label owner=helm.
  - apiGroups: [""]
    resources: [configmaps, secrets]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  - apiGroups: [titledeed.dev]
    resources: [ownershippolicies]
    verbs: [get, list, watch]
  - apiGroups: [titledeed.dev]
    resources: [ownershippolicies/status]
    verbs: [patch]
  - apiGroups: [cozystack.io]
    resources: [applicationdefinitions]
    verbs: [get, list, watch]
  # What Flux and Argo CD deploy.
  - apiGroups: [kustomize.toolkit.fluxcd.io]
    resources: [kustomizations]
    verbs: [get, list, watch]
  - apiGroups: [argoproj.io]
    resources: [applications]
    verbs: [get, list, watch]
  # The guarded kinds. Only backfill patches, and it leaves roles and bindings alone.
  - apiGroups: [""]
    resources: ["configmaps"]
    verbs: [get, list, watch, patch]
  - apiGroups: ["cert-manager.io"]
    resources: ["clusterissuers"]
    verbs: [get, list, watch, patch]
  - apiGroups: ["helm.toolkit.fluxcd.io"]
    resources: ["helmreleases"]
    verbs: [get, list, watch, patch]
  # The common kinds, whose metadata is watched.
  - apiGroups: [""]
    resources: ["persistentvolumeclaims","secrets","serviceaccounts","services"]
    verbs: [get, list, watch]
  - apiGroups: ["apiextensions.k8s.io"]
    resources: ["customresourcedefinitions"]
    verbs: [get, list, watch]
  - apiGroups: ["apps"]
    resources: ["daemonsets","deployments","statefulsets"]
    verbs: [get, list, watch]
  - apiGroups: ["autoscaling"]
    resources: ["horizontalpodautoscalers"]
    verbs: [get, list, watch]
  - apiGroups: ["batch"]
    resources: ["cronjobs"]
    verbs: [get, list, watch]
  - apiGroups: ["cert-manager.io"]
    resources: ["certificates","issuers"]
    verbs: [get, list, watch]
  - apiGroups: ["networking.k8s.io"]
    resources: ["ingressclasses","ingresses","networkpolicies"]
    verbs: [get, list, watch]
  - apiGroups: ["policy"]
    resources: ["poddisruptionbudgets"]
    verbs: [get, list, watch]
  - apiGroups: ["rbac.authorization.k8s.io"]
    resources: ["clusterrolebindings","clusterroles","rolebindings","roles"]
    verbs: [get, list, watch]
  - apiGroups: ["scheduling.k8s.io"]
    resources: ["priorityclasses"]
    verbs: [get, list, watch]
  - apiGroups: ["storage.k8s.io"]
    resources: ["storageclasses"]
    verbs: [get, list, watch]
  # The release gate reads an object live before it refuses a release for it.
  - apiGroups: [""]
    resources: ["namespaces","persistentvolumes"]
    verbs: [get]
  - apiGroups: ["batch"]
    resources: ["jobs"]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # To inject caBundle.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [titledeed]
    verbs: [get, list, watch, patch]
---
# Source: titledeed/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: titledeed
  labels:
    app.kubernetes.io/name: titledeed
    app.kubernetes.io/version: "0.3.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: titledeed}
subjects:
  - {kind: ServiceAccount, name: titledeed, namespace: "titledeed"}
---
# Source: titledeed/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: titledeed
  namespace: "titledeed"
  labels:
    app.kubernetes.io/name: titledeed
    app.kubernetes.io/version: "0.3.0"
rules:
  # To say why a pod is not ready.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # Remembered claims.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create, update, delete]
  # The certificate. RBAC cannot narrow create to a name.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [titledeed-tls]
    verbs: [update]
---
# Source: titledeed/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: titledeed
  namespace: "titledeed"
  labels:
    app.kubernetes.io/name: titledeed
    app.kubernetes.io/version: "0.3.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: titledeed}
subjects:
  - {kind: ServiceAccount, name: titledeed, namespace: "titledeed"}

---
# Source: titledeed/templates/service.yaml
apiVersion: v1
kind: Service
metadata:
  name: titledeed
  namespace: "titledeed"
  labels:
    app.kubernetes.io/name: titledeed
    app.kubernetes.io/version: "0.3.0"
spec:
  selector:
    app.kubernetes.io/name: titledeed
  ports:
    - {name: webhook, port: 8443, targetPort: webhook, protocol: TCP}
    - {name: admin, port: 8080, targetPort: admin, protocol: TCP}

---
# Source: titledeed/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: titledeed
  namespace: "titledeed"
  labels:
    app.kubernetes.io/name: titledeed
    app.kubernetes.io/version: "0.3.0"
spec:
  replicas: 2
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: titledeed
  template:
    metadata:
      labels:
        app.kubernetes.io/name: titledeed
        app.kubernetes.io/version: 0.3.0
    spec:
      serviceAccountName: titledeed
      enableServiceLinks: false
      securityContext: {"runAsNonRoot":true,"seccompProfile":{"type":"RuntimeDefault"}}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: titledeed
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: titledeed
      containers:
        - name: titledeed
          image: "titledeed:0.3.0"
          imagePullPolicy: IfNotPresent
          args:
            - serve
            - --listen=0.0.0.0:8443
            - --admin-listen=0.0.0.0:8080
            - --namespace=titledeed
            - --mode=enforce
            - --common-kinds=PersistentVolumeClaim
            - --common-kinds=Secret
            - --common-kinds=Service
            - --common-kinds=ServiceAccount
            - --common-kinds=CustomResourceDefinition.apiextensions.k8s.io
            - --common-kinds=DaemonSet.apps
            - --common-kinds=Deployment.apps
            - --common-kinds=StatefulSet.apps
            - --common-kinds=HorizontalPodAutoscaler.autoscaling
            - --common-kinds=CronJob.batch
            - --common-kinds=Certificate.cert-manager.io
            - --common-kinds=Issuer.cert-manager.io
            - --common-kinds=Ingress.networking.k8s.io
            - --common-kinds=IngressClass.networking.k8s.io
            - --common-kinds=NetworkPolicy.networking.k8s.io
            - --common-kinds=PodDisruptionBudget.policy
            - --common-kinds=ClusterRole.rbac.authorization.k8s.io
            - --common-kinds=ClusterRoleBinding.rbac.authorization.k8s.io
            - --common-kinds=Role.rbac.authorization.k8s.io
            - --common-kinds=RoleBinding.rbac.authorization.k8s.io
            - --common-kinds=PriorityClass.scheduling.k8s.io
            - --common-kinds=StorageClass.storage.k8s.io
            - --on-takeover=warn
            - --trusted-namespaces=flux-system
            - --exclude-namespaces=kube-system
            - --remember=1h
            - --scan-interval=10m
            - --log-format=json
            - --log-level=info
            - --shutdown-delay=10s
            - --tls-secret=titledeed-tls
            - --tls-lifetime=365d
          env:
            - {name: TITLEDEED_POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: TITLEDEED_POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
          ports:
            - {name: webhook, containerPort: 8443, protocol: TCP}
            - {name: admin, containerPort: 8080, protocol: TCP}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 10
            timeoutSeconds: 5
          resources: {"limits":{"memory":"256Mi"},"requests":{"cpu":"50m","memory":"64Mi"}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError

---
# Source: titledeed/templates/mutating-webhooks.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: titledeed
  labels:
    app.kubernetes.io/name: titledeed
    app.kubernetes.io/version: "0.3.0"
  annotations:
    admissions.enforcer/disabled: "true"
webhooks:
  # Repairs, titledeed's own marks, and the edit warning. The warning is here because the API server shows a Scale's
  # field managers to mutating webhooks alone.
  
  # Helm's label divides the writes between these two, so that the API server evaluates one condition for an update. A
  # write that adds or removes the label matches both selectors, and goes to the first if that has its kind.
  - name: ownership.titledeed.dev
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    matchPolicy: Equivalent
    timeoutSeconds: 3
    failurePolicy: Ignore
    clientConfig:
      service:
        name: titledeed
        namespace: "titledeed"
        port: 8443
        path: /mutate
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","titledeed"]
        - {key: titledeed.dev/ignore, operator: NotIn, values: ["true"]}
    reinvocationPolicy: IfNeeded
    objectSelector:
      matchExpressions:
        - {key: app.kubernetes.io/managed-by, operator: NotIn, values: [Helm]}
    rules:
      - apiGroups: [""]
        apiVersions: ["*"]
        resources: ["configmaps","persistentvolumeclaims","secrets","serviceaccounts","services"]
        operations: ["CREATE","UPDATE"]
        scope: "*"
      - apiGroups: ["apiextensions.k8s.io"]
        apiVersions: ["*"]
        resources: ["customresourcedefinitions"]
        operations: ["CREATE","UPDATE"]
        scope: "*"
      - apiGroups: ["apps"]
        apiVersions: ["*"]
        resources: ["daemonsets","deployments","statefulsets"]
        operations: ["CREATE","UPDATE"]
        scope: "*"
      - apiGroups: ["autoscaling"]
        apiVersions: ["*"]
        resources: ["horizontalpodautoscalers"]
        operations: ["CREATE","UPDATE"]
        scope: "*"
      - apiGroups: ["batch"]
        apiVersions: ["*"]
        resources: ["cronjobs"]
        operations: ["CREATE","UPDATE"]
        scope: "*"
      - apiGroups: ["cert-manager.io"]
        apiVersions: ["*"]
        resources: ["certificates","clusterissuers","issuers"]
        operations: ["CREATE","UPDATE"]
        scope: "*"
      - apiGroups: ["networking.k8s.io"]
        apiVersions: ["*"]
        resources: ["ingressclasses","ingresses","networkpolicies"]
        operations: ["CREATE","UPDATE"]
        scope: "*"
      - apiGroups: ["policy"]
        apiVersions: ["*"]
        resources: ["poddisruptionbudgets"]
        operations: ["CREATE","UPDATE"]
        scope: "*"
      - apiGroups: ["rbac.authorization.k8s.io"]
        apiVersions: ["*"]
        resources: ["clusterrolebindings","clusterroles","rolebindings","roles"]
        operations: ["CREATE","UPDATE"]
        scope: "*"
      - apiGroups: ["scheduling.k8s.io"]
        apiVersions: ["*"]
        resources: ["priorityclasses"]
        operations: ["CREATE","UPDATE"]
        scope: "*"
      - apiGroups: ["storage.k8s.io"]
        apiVersions: ["*"]
        resources: ["storageclasses"]
        operations: ["CREATE","UPDATE"]
        scope: "*"
      - apiGroups: [""]
        apiVersions: ["*"]
        resources: ["namespaces","persistentvolumes"]
        operations: ["UPDATE"]
        scope: "*"
      - apiGroups: ["apps"]
        apiVersions: ["*"]
        resources: ["deployments/scale","statefulsets/scale"]
        operations: ["UPDATE"]
        scope: "*"
      - apiGroups: ["batch"]
        apiVersions: ["*"]
        resources: ["jobs"]
        operations: ["UPDATE"]
        scope: "*"
    matchConditions:
      - name: may-need-a-repair-or-a-warning
        expression: >-
          request.?subResource.orValue('') == 'scale' ?
          object.metadata.?managedFields.orValue([]).exists(entry, entry.manager.startsWith('kubectl')) &&
          oldObject.metadata.?managedFields.orValue([]).exists(entry, entry.manager == 'helm' && entry.operation == 'Apply') :
          request.operation == 'UPDATE' && !request.?options.?fieldManager.orValue('').matches('^(kubectl|helm|kustomize-controller|argocd)') &&
          object.metadata.?labels == oldObject.metadata.?labels && object.metadata.?annotations == oldObject.metadata.?annotations ?
          false :
          (request.operation == 'UPDATE' && request.?options.?fieldManager.orValue('').startsWith('kubectl') &&
          oldObject.metadata.?managedFields.orValue([]).exists(entry, entry.manager == 'helm' && entry.operation == 'Apply')) ||
          (((request.operation == 'UPDATE' && ((!(object.metadata.?annotations[?'meta.helm.sh/release-name'].orValue('') in
          ['', oldObject.metadata.?annotations[?'meta.helm.sh/release-name'].orValue('')] &&
          object.metadata.?annotations[?'meta.helm.sh/release-namespace'].orValue('') in
          ['', oldObject.metadata.?annotations[?'meta.helm.sh/release-namespace'].orValue('')]) &&
          oldObject.metadata.?annotations[?'meta.helm.sh/release-name'].orValue('') != '' &&
          oldObject.metadata.?annotations[?'meta.helm.sh/release-namespace'].orValue('') != '') ||
          !(oldObject.metadata.?annotations[?'titledeed.dev/former-owners'].orValue('') in
          ['', object.metadata.?annotations[?'titledeed.dev/former-owners'].orValue('')]) ||
          ((oldObject.metadata.?annotations[?'titledeed.dev/ignore'].orValue('') == 'disowned' ||
          oldObject.metadata.?annotations[?'meta.helm.sh/release-name'].orValue('') != '') &&
          (object.metadata.?labels[?'kustomize.toolkit.fluxcd.io/name'] != oldObject.metadata.?labels[?'kustomize.toolkit.fluxcd.io/name'] ||
          object.metadata.?labels[?'kustomize.toolkit.fluxcd.io/namespace'] != oldObject.metadata.?labels[?'kustomize.toolkit.fluxcd.io/namespace'] ||
          object.metadata.?labels[?'argocd.argoproj.io/instance'] != oldObject.metadata.?labels[?'argocd.argoproj.io/instance'] ||
          object.metadata.?annotations[?'argocd.argoproj.io/tracking-id'] != oldObject.metadata.?annotations[?'argocd.argoproj.io/tracking-id'])) ||
          (request.?options.?fieldManager.orValue('') in ['helm', 'helm-controller'] &&
          (oldObject.metadata.?annotations[?'titledeed.dev/former-owners'].orValue('') != '' ||
          oldObject.metadata.?labels[?'kustomize.toolkit.fluxcd.io/name'].hasValue() ||
          oldObject.metadata.?labels[?'argocd.argoproj.io/instance'].hasValue() ||
          oldObject.metadata.?annotations[?'argocd.argoproj.io/tracking-id'].hasValue())) ||
          (request.?options.?fieldManager.orValue('') in ['kustomize-controller', 'argocd-controller'] &&
          (oldObject.metadata.?annotations[?'titledeed.dev/former-owners'].orValue('') != '' ||
          oldObject.metadata.?annotations[?'titledeed.dev/prune-mark'].hasValue())))) ||
          (object.metadata.?labels[?'app.kubernetes.io/managed-by'].orValue('') == 'Helm' &&
          object.metadata.?annotations[?'meta.helm.sh/release-name'].orValue('') != '' &&
          object.metadata.?annotations[?'meta.helm.sh/release-namespace'].orValue('') != '' ?
          request.operation == 'UPDATE' && !(oldObject.metadata.?labels[?'app.kubernetes.io/managed-by'].orValue('') == 'Helm' &&
          oldObject.metadata.?annotations[?'meta.helm.sh/release-name'].orValue('') != '' &&
          oldObject.metadata.?annotations[?'meta.helm.sh/release-namespace'].orValue('') != '') :
          (request.operation == 'CREATE' || (oldObject.metadata.?labels[?'app.kubernetes.io/managed-by'].orValue('') == 'Helm' &&
          oldObject.metadata.?annotations[?'meta.helm.sh/release-name'].orValue('') != '' &&
          oldObject.metadata.?annotations[?'meta.helm.sh/release-namespace'].orValue('') != '')) &&
          ((request.resource.resource + '.' + request.resource.?group.orValue('') in ["configmaps.","clusterissuers.cert-manager.io"]) ||
          (!object.metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false)) &&
          !request.userInfo.?username.orValue('').matches('^system:(apiserver|kube-controller-manager|kube-scheduler|node:.*|serviceaccount:kube-system:((generic|pod)-garbage-collector|horizontal-pod-autoscaler|persistent-volume-binder|(clusterrole-aggregation|cronjob|daemon-set|deployment|disruption|endpoint|ephemeral-volume|expand|job|namespace|pvc-protection|replicaset|service|service-account|statefulset|ttl-after-finished)-controller|token-cleaner|legacy-service-account-token-cleaner))$'))))) &&
          !object.metadata.?annotations[?'helm.sh/hook'].hasValue() &&
          object.metadata.?annotations[?'titledeed.dev/ignore'].orValue('') != 'true' &&
          !(request.kind.group == '' && request.kind.kind in ['ConfigMap', 'Secret'] &&
          object.metadata.?labels[?'owner'].orValue('') == 'helm' &&
          object.metadata.?name.orValue('').startsWith('sh.helm.release.v1.')))
  - name: labelled-ownership.titledeed.dev
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    matchPolicy: Equivalent
    timeoutSeconds: 3
    failurePolicy: Ignore
    clientConfig:
      service:
        name: titledeed
        namespace: "titledeed"
        port: 8443
        path: /mutate
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","titledeed"]
        - {key: titledeed.dev/ignore, operator: NotIn, values: ["true"]}
    reinvocationPolicy: IfNeeded
    objectSelector:
      matchExpressions:
        - {key: app.kubernetes.io/managed-by, operator: In, values: [Helm]}
        - {key: pod-template-hash, operator: DoesNotExist}
        - {key: controller-revision-hash, operator: DoesNotExist}
        - {key: endpoints.kubernetes.io/managed-by, operator: DoesNotExist}
        - {key: endpointslice.kubernetes.io/managed-by, operator: DoesNotExist}
    rules:
      - apiGroups: [""]
        apiVersions: ["*"]
        resources: ["configmaps","persistentvolumeclaims","secrets","serviceaccounts","services"]
        operations: ["CREATE"]
        scope: "*"
      - apiGroups: ["apiextensions.k8s.io"]
        apiVersions: ["*"]
        resources: ["customresourcedefinitions"]
        operations: ["CREATE"]
        scope: "*"
      - apiGroups: ["apps"]
        apiVersions: ["*"]
        resources: ["daemonsets","deployments","statefulsets"]
        operations: ["CREATE"]
        scope: "*"
      - apiGroups: ["autoscaling"]
        apiVersions: ["*"]
        resources: ["horizontalpodautoscalers"]
        operations: ["CREATE"]
        scope: "*"
      - apiGroups: ["batch"]
        apiVersions: ["*"]
        resources: ["cronjobs"]
        operations: ["CREATE"]
        scope: "*"
      - apiGroups: ["cert-manager.io"]
        apiVersions: ["*"]
        resources: ["certificates","clusterissuers","issuers"]
        operations: ["CREATE"]
        scope: "*"
      - apiGroups: ["networking.k8s.io"]
        apiVersions: ["*"]
        resources: ["ingressclasses","ingresses","networkpolicies"]
        operations: ["CREATE"]
        scope: "*"
      - apiGroups: ["policy"]
        apiVersions: ["*"]
        resources: ["poddisruptionbudgets"]
        operations: ["CREATE"]
        scope: "*"
      - apiGroups: ["rbac.authorization.k8s.io"]
        apiVersions: ["*"]
        resources: ["clusterrolebindings","clusterroles","rolebindings","roles"]
        operations: ["CREATE"]
        scope: "*"
      - apiGroups: ["scheduling.k8s.io"]
        apiVersions: ["*"]
        resources: ["priorityclasses"]
        operations: ["CREATE"]
        scope: "*"
      - apiGroups: ["storage.k8s.io"]
        apiVersions: ["*"]
        resources: ["storageclasses"]
        operations: ["CREATE"]
        scope: "*"
      - apiGroups: ["*"]
        apiVersions: ["*"]
        resources: ["*"]
        operations: ["UPDATE"]
        scope: "*"
    matchConditions:
      - name: may-need-a-repair-or-a-warning
        expression: >-
          (request.?subResource.orValue('') == 'scale' ?
          object.metadata.?managedFields.orValue([]).exists(entry, entry.manager.startsWith('kubectl')) &&
          oldObject.metadata.?managedFields.orValue([]).exists(entry, entry.manager == 'helm' && entry.operation == 'Apply') :
          request.operation == 'UPDATE' && !request.?options.?fieldManager.orValue('').matches('^(kubectl|helm|kustomize-controller|argocd)') &&
          object.metadata.?labels == oldObject.metadata.?labels && object.metadata.?annotations == oldObject.metadata.?annotations ?
          false :
          (request.operation == 'UPDATE' && request.?options.?fieldManager.orValue('').startsWith('kubectl') &&
          oldObject.metadata.?managedFields.orValue([]).exists(entry, entry.manager == 'helm' && entry.operation == 'Apply')) ||
          (((request.operation == 'UPDATE' && ((!(object.metadata.?annotations[?'meta.helm.sh/release-name'].orValue('') in
          ['', oldObject.metadata.?annotations[?'meta.helm.sh/release-name'].orValue('')] &&
          object.metadata.?annotations[?'meta.helm.sh/release-namespace'].orValue('') in
          ['', oldObject.metadata.?annotations[?'meta.helm.sh/release-namespace'].orValue('')]) &&
          oldObject.metadata.?annotations[?'meta.helm.sh/release-name'].orValue('') != '' &&
          oldObject.metadata.?annotations[?'meta.helm.sh/release-namespace'].orValue('') != '') ||
          !(oldObject.metadata.?annotations[?'titledeed.dev/former-owners'].orValue('') in
          ['', object.metadata.?annotations[?'titledeed.dev/former-owners'].orValue('')]) ||
          ((oldObject.metadata.?annotations[?'titledeed.dev/ignore'].orValue('') == 'disowned' ||
          oldObject.metadata.?annotations[?'meta.helm.sh/release-name'].orValue('') != '') &&
          (object.metadata.?labels[?'kustomize.toolkit.fluxcd.io/name'] != oldObject.metadata.?labels[?'kustomize.toolkit.fluxcd.io/name'] ||
          object.metadata.?labels[?'kustomize.toolkit.fluxcd.io/namespace'] != oldObject.metadata.?labels[?'kustomize.toolkit.fluxcd.io/namespace'] ||
          object.metadata.?labels[?'argocd.argoproj.io/instance'] != oldObject.metadata.?labels[?'argocd.argoproj.io/instance'] ||
          object.metadata.?annotations[?'argocd.argoproj.io/tracking-id'] != oldObject.metadata.?annotations[?'argocd.argoproj.io/tracking-id'])) ||
          (request.?options.?fieldManager.orValue('') in ['helm', 'helm-controller'] &&
          (oldObject.metadata.?annotations[?'titledeed.dev/former-owners'].orValue('') != '' ||
          oldObject.metadata.?labels[?'kustomize.toolkit.fluxcd.io/name'].hasValue() ||
          oldObject.metadata.?labels[?'argocd.argoproj.io/instance'].hasValue() ||
          oldObject.metadata.?annotations[?'argocd.argoproj.io/tracking-id'].hasValue())) ||
          (request.?options.?fieldManager.orValue('') in ['kustomize-controller', 'argocd-controller'] &&
          (oldObject.metadata.?annotations[?'titledeed.dev/former-owners'].orValue('') != '' ||
          oldObject.metadata.?annotations[?'titledeed.dev/prune-mark'].hasValue())))) ||
          (object.metadata.?labels[?'app.kubernetes.io/managed-by'].orValue('') == 'Helm' &&
          object.metadata.?annotations[?'meta.helm.sh/release-name'].orValue('') != '' &&
          object.metadata.?annotations[?'meta.helm.sh/release-namespace'].orValue('') != '' ?
          request.operation == 'UPDATE' && !(oldObject.metadata.?labels[?'app.kubernetes.io/managed-by'].orValue('') == 'Helm' &&
          oldObject.metadata.?annotations[?'meta.helm.sh/release-name'].orValue('') != '' &&
          oldObject.metadata.?annotations[?'meta.helm.sh/release-namespace'].orValue('') != '') :
          (request.operation == 'CREATE' || (oldObject.metadata.?labels[?'app.kubernetes.io/managed-by'].orValue('') == 'Helm' &&
          oldObject.metadata.?annotations[?'meta.helm.sh/release-name'].orValue('') != '' &&
          oldObject.metadata.?annotations[?'meta.helm.sh/release-namespace'].orValue('') != '')) &&
          ((request.resource.resource + '.' + request.resource.?group.orValue('') in ["configmaps.","clusterissuers.cert-manager.io"]) ||
          (!object.metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false)) &&
          !request.userInfo.?username.orValue('').matches('^system:(apiserver|kube-controller-manager|kube-scheduler|node:.*|serviceaccount:kube-system:((generic|pod)-garbage-collector|horizontal-pod-autoscaler|persistent-volume-binder|(clusterrole-aggregation|cronjob|daemon-set|deployment|disruption|endpoint|ephemeral-volume|expand|job|namespace|pvc-protection|replicaset|service|service-account|statefulset|ttl-after-finished)-controller|token-cleaner|legacy-service-account-token-cleaner))$'))))) &&
          !object.metadata.?annotations[?'helm.sh/hook'].hasValue() &&
          object.metadata.?annotations[?'titledeed.dev/ignore'].orValue('') != 'true' &&
          !(request.kind.group == '' && request.kind.kind in ['ConfigMap', 'Secret'] &&
          object.metadata.?labels[?'owner'].orValue('') == 'helm' &&
          object.metadata.?name.orValue('').startsWith('sh.helm.release.v1.')))) &&
          !(request.resource.resource + '.' + request.resource.?group.orValue('') in ["helmreleases.helm.toolkit.fluxcd.io"]) &&
          !(request.operation == 'UPDATE' && (request.resource.resource + '.' + request.resource.?group.orValue('') in ["persistentvolumeclaims.","secrets.","services.","serviceaccounts.","customresourcedefinitions.apiextensions.k8s.io","daemonsets.apps","deployments.apps","statefulsets.apps","horizontalpodautoscalers.autoscaling","cronjobs.batch","certificates.cert-manager.io","issuers.cert-manager.io","ingresses.networking.k8s.io","ingressclasses.networking.k8s.io","networkpolicies.networking.k8s.io","poddisruptionbudgets.policy","clusterroles.rbac.authorization.k8s.io","clusterrolebindings.rbac.authorization.k8s.io","roles.rbac.authorization.k8s.io","rolebindings.rbac.authorization.k8s.io","priorityclasses.scheduling.k8s.io","storageclasses.storage.k8s.io","configmaps.","clusterissuers.cert-manager.io","namespaces.","persistentvolumes.","jobs.batch"]) &&
          object.metadata.?labels[?'app.kubernetes.io/managed-by'].orValue('') !=
          oldObject.metadata.?labels[?'app.kubernetes.io/managed-by'].orValue(''))
  
  # The wait rules, and the ownership rules for HelmReleases.
  - name: wait.titledeed.dev
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    matchPolicy: Equivalent
    timeoutSeconds: 3
    failurePolicy: Ignore
    clientConfig:
      service:
        name: titledeed
        namespace: "titledeed"
        port: 8443
        path: /mutate
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","titledeed"]
        - {key: titledeed.dev/ignore, operator: NotIn, values: ["true"]}
    reinvocationPolicy: IfNeeded
    rules:
      - apiGroups: ["helm.toolkit.fluxcd.io"]
        apiVersions: ["*"]
        resources: ["helmreleases"]
        operations: ["CREATE","UPDATE"]
        scope: "*"
    matchConditions:
      - name: not-opted-out
        expression: >-
          object.metadata.?annotations[?'titledeed.dev/ignore'].orValue('') != 'true'

---
# Source: titledeed/templates/validating-webhooks.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: titledeed
  labels:
    app.kubernetes.io/name: titledeed
    app.kubernetes.io/version: "0.3.0"
  annotations:
    admissions.enforcer/disabled: "true"
webhooks:
  # Takeovers, duplicate HelmReleases, and the writes of a ClusterIssuer that must not fail closed.
  - name: takeover.titledeed.dev
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    matchPolicy: Equivalent
    timeoutSeconds: 3
    failurePolicy: Ignore
    clientConfig:
      service:
        name: titledeed
        namespace: "titledeed"
        port: 8443
        path: /validate
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","titledeed"]
        - {key: titledeed.dev/ignore, operator: NotIn, values: ["true"]}
    rules:
      - apiGroups: ["helm.toolkit.fluxcd.io"]
        apiVersions: ["*"]
        resources: ["helmreleases"]
        operations: ["CREATE","UPDATE"]
        scope: "*"
      - apiGroups: [""]
        apiVersions: ["*"]
        resources: ["configmaps"]
        operations: ["UPDATE"]
        scope: "*"
      - apiGroups: ["cert-manager.io"]
        apiVersions: ["*"]
        resources: ["clusterissuers"]
        operations: ["CREATE","UPDATE"]
        scope: "*"
    matchConditions:
      - name: may-conflict
        expression: >-
          (request.kind.group == 'helm.toolkit.fluxcd.io' && request.kind.kind == 'HelmRelease') ||
          (request.kind.group == 'cert-manager.io' && request.kind.kind == 'ClusterIssuer' ?
          !(!(request.?dryRun.orValue(false) && request.?options.?fieldManager.orValue('') == 'helm-controller') &&
          object.metadata.?annotations[?'titledeed.dev/ignore'].orValue('') != 'true' &&
          (request.operation == 'CREATE' ||
          !(object.metadata.?labels[?'app.kubernetes.io/managed-by'].orValue('') ==
          oldObject.metadata.?labels[?'app.kubernetes.io/managed-by'].orValue('') &&
          object.metadata.?annotations[?'meta.helm.sh/release-name'].orValue('') ==
          oldObject.metadata.?annotations[?'meta.helm.sh/release-name'].orValue('') &&
          object.metadata.?annotations[?'meta.helm.sh/release-namespace'].orValue('') ==
          oldObject.metadata.?annotations[?'meta.helm.sh/release-namespace'].orValue('')))) :
          !(object.metadata.?labels == oldObject.metadata.?labels && object.metadata.?annotations == oldObject.metadata.?annotations) &&
          oldObject.metadata.?labels[?'app.kubernetes.io/managed-by'].orValue('') == 'Helm' &&
          oldObject.metadata.?annotations[?'meta.helm.sh/release-name'].orValue('') != '' &&
          oldObject.metadata.?annotations[?'meta.helm.sh/release-namespace'].orValue('') != '' &&
          (!(object.metadata.?annotations[?'meta.helm.sh/release-name'].orValue('') in
          ['', oldObject.metadata.?annotations[?'meta.helm.sh/release-name'].orValue('')] &&
          object.metadata.?annotations[?'meta.helm.sh/release-namespace'].orValue('') in
          ['', oldObject.metadata.?annotations[?'meta.helm.sh/release-namespace'].orValue('')]) ||
          object.metadata.?labels[?'kustomize.toolkit.fluxcd.io/name'] != oldObject.metadata.?labels[?'kustomize.toolkit.fluxcd.io/name'] ||
          object.metadata.?labels[?'kustomize.toolkit.fluxcd.io/namespace'] != oldObject.metadata.?labels[?'kustomize.toolkit.fluxcd.io/namespace'] ||
          object.metadata.?labels[?'argocd.argoproj.io/instance'] != oldObject.metadata.?labels[?'argocd.argoproj.io/instance'] ||
          object.metadata.?annotations[?'argocd.argoproj.io/tracking-id'] != oldObject.metadata.?annotations[?'argocd.argoproj.io/tracking-id']))
  
  # Deletions fail closed too: a refused issuer makes Flux uninstall the release, which would delete the rightful one.
  # When a call fails, the webhook's name is all that the API server tells the user, so the name says what to do.
  - name: issuers.retry-or-annotate-titledeed.dev-ignore-true.titledeed.dev
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    matchPolicy: Equivalent
    timeoutSeconds: 3
    failurePolicy: Fail
    clientConfig:
      service:
        name: titledeed
        namespace: "titledeed"
        port: 8443
        path: /validate
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","titledeed"]
        - {key: titledeed.dev/ignore, operator: NotIn, values: ["true"]}
    rules:
      - apiGroups: ["cert-manager.io"]
        apiVersions: ["*"]
        resources: ["clusterissuers"]
        operations: ["CREATE","UPDATE","DELETE"]
        scope: "*"
    matchConditions:
      - name: is-new-changes-owner-or-is-deleted
        expression: >-
          request.operation == 'DELETE' ?
          request.?name.orValue('') != '' && oldObject != null &&
          !request.userInfo.?username.orValue('').matches('^system:(apiserver|kube-controller-manager|kube-scheduler|node:.*|serviceaccount:kube-system:((generic|pod)-garbage-collector|horizontal-pod-autoscaler|persistent-volume-binder|(clusterrole-aggregation|cronjob|daemon-set|deployment|disruption|endpoint|ephemeral-volume|expand|job|namespace|pvc-protection|replicaset|service|service-account|statefulset|ttl-after-finished)-controller|token-cleaner|legacy-service-account-token-cleaner))$') &&
          oldObject.metadata.?annotations[?'titledeed.dev/ignore'].orValue('') != 'true' &&
          !(request.kind.group == '' && request.kind.kind in ['ConfigMap', 'Secret'] &&
          oldObject.metadata.?labels[?'owner'].orValue('') == 'helm' &&
          oldObject.metadata.?name.orValue('').startsWith('sh.helm.release.v1.')) &&
          !(request.kind.kind in ['ClusterRole', 'ClusterRoleBinding', 'FlowSchema'] && request.name == 'titledeed') &&
          !(request.kind.group == 'titledeed.dev' && oldObject.metadata.?labels[?'app.kubernetes.io/name'].orValue('') == 'titledeed') :
          !(request.?dryRun.orValue(false) && request.?options.?fieldManager.orValue('') == 'helm-controller') &&
          object.metadata.?annotations[?'titledeed.dev/ignore'].orValue('') != 'true' &&
          (request.operation == 'CREATE' ||
          !(object.metadata.?labels[?'app.kubernetes.io/managed-by'].orValue('') ==
          oldObject.metadata.?labels[?'app.kubernetes.io/managed-by'].orValue('') &&
          object.metadata.?annotations[?'meta.helm.sh/release-name'].orValue('') ==
          oldObject.metadata.?annotations[?'meta.helm.sh/release-name'].orValue('') &&
          object.metadata.?annotations[?'meta.helm.sh/release-namespace'].orValue('') ==
          oldObject.metadata.?annotations[?'meta.helm.sh/release-namespace'].orValue('')))
  
  # For a release in an excluded namespace, the gate judges only cluster-scoped objects.
  - name: release-gate.titledeed.dev
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    matchPolicy: Equivalent
    timeoutSeconds: 3
    failurePolicy: Ignore
    clientConfig:
      service:
        name: titledeed
        namespace: "titledeed"
        port: 8443
        path: /validate
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["titledeed"]
        - {key: titledeed.dev/ignore, operator: NotIn, values: ["true"]}
    objectSelector: {matchLabels: {owner: helm}, matchExpressions: [{key: status, operator: In, values: [pending-install, pending-upgrade]}]}
    rules:
      - apiGroups: [""]
        apiVersions: ["*"]
        resources: ["configmaps","secrets"]
        operations: ["CREATE"]
        scope: "*"
  
  # The delete guard, for data and for what has changed hands.
  - name: retry-or-annotate-titledeed.dev-ignore-true.titledeed.dev
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    matchPolicy: Equivalent
    timeoutSeconds: 9
    failurePolicy: Fail
    clientConfig:
      service:
        name: titledeed
        namespace: "titledeed"
        port: 8443
        path: /validate
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","titledeed"]
        - {key: titledeed.dev/ignore, operator: NotIn, values: ["true"]}
    objectSelector:
      matchExpressions:
        - {key: app.kubernetes.io/managed-by, operator: In, values: [Helm]}
        - {key: pod-template-hash, operator: DoesNotExist}
        - {key: controller-revision-hash, operator: DoesNotExist}
        - {key: endpoints.kubernetes.io/managed-by, operator: DoesNotExist}
        - {key: endpointslice.kubernetes.io/managed-by, operator: DoesNotExist}
    rules:
      - apiGroups: ["*"]
        apiVersions: ["*"]
        resources: ["*"]
        operations: ["DELETE"]
        scope: "*"
    matchConditions:
      - name: is-data-or-has-changed-hands
        expression: >-
          request.?name.orValue('') != '' && oldObject != null &&
          !request.userInfo.?username.orValue('').matches('^system:(apiserver|kube-controller-manager|kube-scheduler|node:.*|serviceaccount:kube-system:((generic|pod)-garbage-collector|horizontal-pod-autoscaler|persistent-volume-binder|(clusterrole-aggregation|cronjob|daemon-set|deployment|disruption|endpoint|ephemeral-volume|expand|job|namespace|pvc-protection|replicaset|service|service-account|statefulset|ttl-after-finished)-controller|token-cleaner|legacy-service-account-token-cleaner))$') &&
          oldObject.metadata.?annotations[?'titledeed.dev/ignore'].orValue('') != 'true' &&
          !(request.kind.group == '' && request.kind.kind in ['ConfigMap', 'Secret'] &&
          oldObject.metadata.?labels[?'owner'].orValue('') == 'helm' &&
          oldObject.metadata.?name.orValue('').startsWith('sh.helm.release.v1.')) &&
          !(request.kind.kind in ['ClusterRole', 'ClusterRoleBinding', 'FlowSchema'] && request.name == 'titledeed') &&
          !(request.kind.group == 'titledeed.dev' && oldObject.metadata.?labels[?'app.kubernetes.io/name'].orValue('') == 'titledeed') &&
          !(request.resource.resource + '.' + request.resource.?group.orValue('') in ["clusterissuers.cert-manager.io"]) &&
          ((request.resource.resource + '.' + request.resource.?group.orValue('') in ["customresourcedefinitions.apiextensions.k8s.io","namespaces.","persistentvolumeclaims.","persistentvolumes."]) ||
          (!oldObject.metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false)) &&
          (oldObject.metadata.?annotations[?'titledeed.dev/former-owners'].orValue('') != '' ||
          (request.kind.group == "" && request.kind.kind in ["PersistentVolumeClaim"] ? true :
          request.kind.group == "" && request.kind.kind in ["PersistentVolume"] ? !(oldObject.?spec.orValue(dyn(null)) != null &&
          !(oldObject.?spec.?persistentVolumeReclaimPolicy.orValue(dyn(null)) in ["Delete","Recycle"])) :
          request.kind.group == "" && request.kind.kind in ["Namespace"] ? true :
          request.kind.group == "apiextensions.k8s.io" && request.kind.kind in ["CustomResourceDefinition"] ? true :
          request.kind.group == "apps" && request.kind.kind in ["StatefulSet"] ? (oldObject.?spec.?persistentVolumeClaimRetentionPolicy.?whenDeleted.orValue(dyn(null)) == "Delete" &&
          oldObject.?spec.?volumeClaimTemplates[?0].orValue(dyn(null)) != null) :
          request.kind.group == "postgresql.cnpg.io" && request.kind.kind in ["Cluster"] ? true :
          request.kind.group == "postgresql.k8s.enterprisedb.io" && request.kind.kind in ["Cluster"] ? true :
          request.kind.group == "postgresql.cnpg.io" && request.kind.kind in ["Database"] ? (oldObject.?spec.?databaseReclaimPolicy.orValue(dyn(null)) == "delete") :
          request.kind.group == "acid.zalan.do" && request.kind.kind in ["postgresql"] ? true :
          request.kind.group == "postgres-operator.crunchydata.com" && request.kind.kind in ["PostgresCluster"] ? true :
          request.kind.group == "k8s.mariadb.com" && request.kind.kind in ["Database","User","Grant"] ? !(oldObject.?spec.?cleanupPolicy.orValue(dyn(null)) == "Skip") :
          request.kind.group == "k8s.mariadb.com" && request.kind.kind in ["MariaDB"] ? (oldObject.?spec.?storage.?pvcRetentionPolicy.?whenDeleted.orValue(dyn(null)) == "Delete") :
          request.kind.group == "pxc.percona.com" && request.kind.kind in ["PerconaXtraDBCluster"] ? (type(oldObject.?metadata.?finalizers.orValue(dyn(null))) == list && oldObject.?metadata.?finalizers.orValue(dyn(null)).exists(item, item in ["percona.com/delete-pxc-pvc","percona.com/delete-proxysql-pvc","delete-pxc-pvc","delete-proxysql-pvc"])) :
          request.kind.group == "psmdb.percona.com" && request.kind.kind in ["PerconaServerMongoDB"] ? (type(oldObject.?metadata.?finalizers.orValue(dyn(null))) == list && oldObject.?metadata.?finalizers.orValue(dyn(null)).exists(item, item in ["percona.com/delete-psmdb-pvc","delete-psmdb-pvc"])) :
          request.kind.group == "pgv2.percona.com" && request.kind.kind in ["PerconaPGCluster"] ? (type(oldObject.?metadata.?finalizers.orValue(dyn(null))) == list && oldObject.?metadata.?finalizers.orValue(dyn(null)).exists(item, item in ["percona.com/delete-pvc","percona.com/delete-backups"])) :
          request.kind.group == "pxc.percona.com" && request.kind.kind in ["PerconaXtraDBClusterBackup","PerconaServerMongoDBBackup","PerconaPGBackup"] ? (type(oldObject.?metadata.?finalizers.orValue(dyn(null))) == list && oldObject.?metadata.?finalizers.orValue(dyn(null)).exists(item, item in ["percona.com/delete-backup","delete-backup"])) :
          request.kind.group == "psmdb.percona.com" && request.kind.kind in ["PerconaXtraDBClusterBackup","PerconaServerMongoDBBackup","PerconaPGBackup"] ? (type(oldObject.?metadata.?finalizers.orValue(dyn(null))) == list && oldObject.?metadata.?finalizers.orValue(dyn(null)).exists(item, item in ["percona.com/delete-backup","delete-backup"])) :
          request.kind.group == "pgv2.percona.com" && request.kind.kind in ["PerconaXtraDBClusterBackup","PerconaServerMongoDBBackup","PerconaPGBackup"] ? (type(oldObject.?metadata.?finalizers.orValue(dyn(null))) == list && oldObject.?metadata.?finalizers.orValue(dyn(null)).exists(item, item in ["percona.com/delete-backup","delete-backup"])) :
          request.kind.group == "kafka.strimzi.io" && request.kind.kind in ["KafkaTopic"] ? !(oldObject.?metadata.?annotations[?"strimzi.io/managed"].orValue(dyn(null)) == "false") :
          request.kind.group == "kafka.strimzi.io" && request.kind.kind in ["Kafka","KafkaNodePool"] ? (oldObject.?spec.?storage.?deleteClaim.orValue(dyn(null)) == true ||
          type(oldObject.?spec.?storage.?volumes.orValue(dyn(null))) == list && oldObject.?spec.?storage.?volumes.orValue(dyn(null)).exists(item, item.?deleteClaim.orValue(dyn(null)) == true) ||
          oldObject.?spec.?kafka.?storage.?deleteClaim.orValue(dyn(null)) == true ||
          type(oldObject.?spec.?kafka.?storage.?volumes.orValue(dyn(null))) == list && oldObject.?spec.?kafka.?storage.?volumes.orValue(dyn(null)).exists(item, item.?deleteClaim.orValue(dyn(null)) == true) ||
          oldObject.?spec.?zookeeper.?storage.?deleteClaim.orValue(dyn(null)) == true) :
          request.kind.group == "elasticsearch.k8s.elastic.co" && request.kind.kind in ["Elasticsearch"] ? !(oldObject.?spec.?volumeClaimDeletePolicy.orValue(dyn(null)) == "DeleteOnScaledownOnly") :
          request.kind.group == "rabbitmq.com" && request.kind.kind in ["RabbitmqCluster"] ? !(oldObject.?spec.?persistence.?storage.orValue(dyn(null)) in [dyn(0), dyn("0"), dyn("0Gi")]) :
          request.kind.group == "redis.redis.opstreelabs.in" && request.kind.kind in ["Redis","RedisCluster","RedisReplication"] ? (oldObject.?spec.?storage.orValue(dyn(null)) != null) &&
          !(oldObject.?spec.?storage.?keepAfterDelete.orValue(dyn(null)) == true) :
          request.kind.group == "databases.spotahome.com" && request.kind.kind in ["RedisFailover"] ? (oldObject.?spec.?redis.?storage.?persistentVolumeClaim.orValue(dyn(null)) != null) &&
          !(oldObject.?spec.?redis.?storage.?keepAfterDeletion.orValue(dyn(null)) == true) :
          request.kind.group == "clickhouse.altinity.com" && request.kind.kind in ["ClickHouseInstallation"] ? !(oldObject.?spec.?defaults.?storageManagement.?reclaimPolicy.orValue(dyn(null)) == "Retain" &&
          !(type(oldObject.?spec.?templates.?volumeClaimTemplates.orValue(dyn(null))) == list && oldObject.?spec.?templates.?volumeClaimTemplates.orValue(dyn(null)).exists(item, item.?reclaimPolicy.orValue(dyn(null)) == "Delete")) ||
          oldObject.?spec.?templates.?volumeClaimTemplates[?0].?reclaimPolicy.orValue(dyn(null)) == "Retain" &&
          !(oldObject.?spec.?templates.?volumeClaimTemplates[?1].orValue(dyn(null)) != null)) :
          request.kind.group == "monitoring.coreos.com" && request.kind.kind in ["Prometheus","PrometheusAgent","Alertmanager"] ? (oldObject.?spec.?persistentVolumeClaimRetentionPolicy.?whenDeleted.orValue(dyn(null)) == "Delete" &&
          oldObject.?spec.?storage.orValue(dyn(null)) != null) :
          request.kind.group == "apps.cozystack.io" ? true :
          request.kind.group == "objectbucket.io" && request.kind.kind in ["ObjectBucketClaim"] ? true :
          request.kind.group == "longhorn.io" && request.kind.kind in ["Volume"] ? true :
          request.kind.group == "kubevirt.io" && request.kind.kind in ["VirtualMachine"] ? (oldObject.?spec.?dataVolumeTemplates[?0].orValue(dyn(null)) != null ||
          oldObject.?spec.?template.?spec.?domain.?devices.?tpm.?persistent.orValue(dyn(null)) == true ||
          oldObject.?spec.?template.?spec.?domain.?firmware.?bootloader.?efi.?persistent.orValue(dyn(null)) == true) :
          request.kind.group == "cdi.kubevirt.io" && request.kind.kind in ["DataVolume"] ? true :
          request.kind.group == "snapshot.storage.k8s.io" && request.kind.kind in ["VolumeSnapshot"] ? true :
          request.kind.group == "snapshot.storage.k8s.io" && request.kind.kind in ["VolumeSnapshotContent"] ? !(oldObject.?spec.?deletionPolicy.orValue(dyn(null)) == "Retain") :
          request.kind.group == "groupsnapshot.storage.k8s.io" && request.kind.kind in ["VolumeGroupSnapshot","VolumeGroupSnapshotContent"] ? true :
          request.kind.group == "objectstorage.k8s.io" && request.kind.kind in ["BucketClaim","Bucket"] ? true :
          request.kind.group == "ceph.rook.io" && request.kind.kind in ["CephCluster"] ? true :
          request.kind.group == "ceph.rook.io" && request.kind.kind in ["CephBlockPool"] ? true :
          request.kind.group == "ceph.rook.io" && request.kind.kind in ["CephFilesystem"] ? !(oldObject.?spec.?preserveFilesystemOnDelete.orValue(dyn(null)) == true ||
          oldObject.?spec.?preservePoolsOnDelete.orValue(dyn(null)) == true) :
          request.kind.group == "ceph.rook.io" && request.kind.kind in ["CephObjectStore"] ? !(oldObject.?spec.?preservePoolsOnDelete.orValue(dyn(null)) == true) :
          request.kind.group == "apiextensions.crossplane.io" && request.kind.kind in ["CompositeResourceDefinition"] ? true :
          request.kind.group == "pkg.crossplane.io" && request.kind.kind in ["Provider","Configuration"] ? true :
          request.kind.group == "cluster.x-k8s.io" && request.kind.kind in ["Cluster"] ? true :
          request.kind.group == "infra.contrib.fluxcd.io" && request.kind.kind in ["Terraform"] ? (oldObject.?spec.?destroyResourcesOnDeletion.orValue(dyn(null)) == true) :
          request.kind.group.endsWith(".cnrm.cloud.google.com") ? !(oldObject.?metadata.?annotations[?"cnrm.cloud.google.com/deletion-policy"].orValue(dyn(null)) == "abandon") :
          request.kind.group.endsWith(".services.k8s.aws") ? !(oldObject.?metadata.?annotations[?"services.k8s.aws/deletion-policy"].orValue(dyn(null)) == "retain") :
          request.kind.group.endsWith(".crossplane.io") ? (oldObject.?spec.?forProvider.orValue(dyn(null)) != null) &&
          !(oldObject.?spec.?deletionPolicy.orValue(dyn(null)) == "Orphan" &&
          !(type(oldObject.?spec.?managementPolicies.orValue(dyn(null))) == list && oldObject.?spec.?managementPolicies.orValue(dyn(null)).exists(item, item == "Delete")) ||
          oldObject.?spec.?managementPolicies.orValue(dyn(null)) != null &&
          !(type(oldObject.?spec.?managementPolicies.orValue(dyn(null))) == list && oldObject.?spec.?managementPolicies.orValue(dyn(null)).exists(item, item in ["Delete","*"]))) :
          request.kind.group.endsWith(".upbound.io") ? (oldObject.?spec.?forProvider.orValue(dyn(null)) != null) &&
          !(oldObject.?spec.?deletionPolicy.orValue(dyn(null)) == "Orphan" &&
          !(type(oldObject.?spec.?managementPolicies.orValue(dyn(null))) == list && oldObject.?spec.?managementPolicies.orValue(dyn(null)).exists(item, item == "Delete")) ||
          oldObject.?spec.?managementPolicies.orValue(dyn(null)) != null &&
          !(type(oldObject.?spec.?managementPolicies.orValue(dyn(null))) == list && oldObject.?spec.?managementPolicies.orValue(dyn(null)).exists(item, item in ["Delete","*"]))) :
          request.kind.group.endsWith(".azure.com") ? !(oldObject.?metadata.?annotations[?"serviceoperator.azure.com/reconcile-policy"].orValue(dyn(null)) in ["detach-on-delete","skip"]) :
          false))))
  
  # Every other object with Helm's label, and those in kube-system, where nothing may fail closed.
  - name: delete-guard.titledeed.dev
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    matchPolicy: Equivalent
    timeoutSeconds: 9
    failurePolicy: Ignore
    clientConfig:
      service:
        name: titledeed
        namespace: "titledeed"
        port: 8443
        path: /validate
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["titledeed"]
        - {key: titledeed.dev/ignore, operator: NotIn, values: ["true"]}
    objectSelector:
      matchExpressions:
        - {key: app.kubernetes.io/managed-by, operator: In, values: [Helm]}
        - {key: pod-template-hash, operator: DoesNotExist}
        - {key: controller-revision-hash, operator: DoesNotExist}
        - {key: endpoints.kubernetes.io/managed-by, operator: DoesNotExist}
        - {key: endpointslice.kubernetes.io/managed-by, operator: DoesNotExist}
    rules:
      - apiGroups: ["*"]
        apiVersions: ["*"]
        resources: ["*"]
        operations: ["DELETE"]
        scope: "*"
    matchConditions:
      - name: is-guarded
        expression: >-
          request.?name.orValue('') != '' && oldObject != null &&
          !request.userInfo.?username.orValue('').matches('^system:(apiserver|kube-controller-manager|kube-scheduler|node:.*|serviceaccount:kube-system:((generic|pod)-garbage-collector|horizontal-pod-autoscaler|persistent-volume-binder|(clusterrole-aggregation|cronjob|daemon-set|deployment|disruption|endpoint|ephemeral-volume|expand|job|namespace|pvc-protection|replicaset|service|service-account|statefulset|ttl-after-finished)-controller|token-cleaner|legacy-service-account-token-cleaner))$') &&
          oldObject.metadata.?annotations[?'titledeed.dev/ignore'].orValue('') != 'true' &&
          !(request.kind.group == '' && request.kind.kind in ['ConfigMap', 'Secret'] &&
          oldObject.metadata.?labels[?'owner'].orValue('') == 'helm' &&
          oldObject.metadata.?name.orValue('').startsWith('sh.helm.release.v1.')) &&
          !(request.kind.kind in ['ClusterRole', 'ClusterRoleBinding', 'FlowSchema'] && request.name == 'titledeed') &&
          !(request.kind.group == 'titledeed.dev' && oldObject.metadata.?labels[?'app.kubernetes.io/name'].orValue('') == 'titledeed') &&
          !(request.resource.resource + '.' + request.resource.?group.orValue('') in ["clusterissuers.cert-manager.io"]) &&
          (request.?namespace.orValue('') == 'kube-system' || !(((request.resource.resource + '.' + request.resource.?group.orValue('') in ["customresourcedefinitions.apiextensions.k8s.io","namespaces.","persistentvolumeclaims.","persistentvolumes."]) ||
          (!oldObject.metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false)) &&
          (oldObject.metadata.?annotations[?'titledeed.dev/former-owners'].orValue('') != '' ||
          (request.kind.group == "" && request.kind.kind in ["PersistentVolumeClaim"] ? true :
          request.kind.group == "" && request.kind.kind in ["PersistentVolume"] ? !(oldObject.?spec.orValue(dyn(null)) != null &&
          !(oldObject.?spec.?persistentVolumeReclaimPolicy.orValue(dyn(null)) in ["Delete","Recycle"])) :
          request.kind.group == "" && request.kind.kind in ["Namespace"] ? true :
          request.kind.group == "apiextensions.k8s.io" && request.kind.kind in ["CustomResourceDefinition"] ? true :
          request.kind.group == "apps" && request.kind.kind in ["StatefulSet"] ? (oldObject.?spec.?persistentVolumeClaimRetentionPolicy.?whenDeleted.orValue(dyn(null)) == "Delete" &&
          oldObject.?spec.?volumeClaimTemplates[?0].orValue(dyn(null)) != null) :
          request.kind.group == "postgresql.cnpg.io" && request.kind.kind in ["Cluster"] ? true :
          request.kind.group == "postgresql.k8s.enterprisedb.io" && request.kind.kind in ["Cluster"] ? true :
          request.kind.group == "postgresql.cnpg.io" && request.kind.kind in ["Database"] ? (oldObject.?spec.?databaseReclaimPolicy.orValue(dyn(null)) == "delete") :
          request.kind.group == "acid.zalan.do" && request.kind.kind in ["postgresql"] ? true :
          request.kind.group == "postgres-operator.crunchydata.com" && request.kind.kind in ["PostgresCluster"] ? true :
          request.kind.group == "k8s.mariadb.com" && request.kind.kind in ["Database","User","Grant"] ? !(oldObject.?spec.?cleanupPolicy.orValue(dyn(null)) == "Skip") :
          request.kind.group == "k8s.mariadb.com" && request.kind.kind in ["MariaDB"] ? (oldObject.?spec.?storage.?pvcRetentionPolicy.?whenDeleted.orValue(dyn(null)) == "Delete") :
          request.kind.group == "pxc.percona.com" && request.kind.kind in ["PerconaXtraDBCluster"] ? (type(oldObject.?metadata.?finalizers.orValue(dyn(null))) == list && oldObject.?metadata.?finalizers.orValue(dyn(null)).exists(item, item in ["percona.com/delete-pxc-pvc","percona.com/delete-proxysql-pvc","delete-pxc-pvc","delete-proxysql-pvc"])) :
          request.kind.group == "psmdb.percona.com" && request.kind.kind in ["PerconaServerMongoDB"] ? (type(oldObject.?metadata.?finalizers.orValue(dyn(null))) == list && oldObject.?metadata.?finalizers.orValue(dyn(null)).exists(item, item in ["percona.com/delete-psmdb-pvc","delete-psmdb-pvc"])) :
          request.kind.group == "pgv2.percona.com" && request.kind.kind in ["PerconaPGCluster"] ? (type(oldObject.?metadata.?finalizers.orValue(dyn(null))) == list && oldObject.?metadata.?finalizers.orValue(dyn(null)).exists(item, item in ["percona.com/delete-pvc","percona.com/delete-backups"])) :
          request.kind.group == "pxc.percona.com" && request.kind.kind in ["PerconaXtraDBClusterBackup","PerconaServerMongoDBBackup","PerconaPGBackup"] ? (type(oldObject.?metadata.?finalizers.orValue(dyn(null))) == list && oldObject.?metadata.?finalizers.orValue(dyn(null)).exists(item, item in ["percona.com/delete-backup","delete-backup"])) :
          request.kind.group == "psmdb.percona.com" && request.kind.kind in ["PerconaXtraDBClusterBackup","PerconaServerMongoDBBackup","PerconaPGBackup"] ? (type(oldObject.?metadata.?finalizers.orValue(dyn(null))) == list && oldObject.?metadata.?finalizers.orValue(dyn(null)).exists(item, item in ["percona.com/delete-backup","delete-backup"])) :
          request.kind.group == "pgv2.percona.com" && request.kind.kind in ["PerconaXtraDBClusterBackup","PerconaServerMongoDBBackup","PerconaPGBackup"] ? (type(oldObject.?metadata.?finalizers.orValue(dyn(null))) == list && oldObject.?metadata.?finalizers.orValue(dyn(null)).exists(item, item in ["percona.com/delete-backup","delete-backup"])) :
          request.kind.group == "kafka.strimzi.io" && request.kind.kind in ["KafkaTopic"] ? !(oldObject.?metadata.?annotations[?"strimzi.io/managed"].orValue(dyn(null)) == "false") :
          request.kind.group == "kafka.strimzi.io" && request.kind.kind in ["Kafka","KafkaNodePool"] ? (oldObject.?spec.?storage.?deleteClaim.orValue(dyn(null)) == true ||
          type(oldObject.?spec.?storage.?volumes.orValue(dyn(null))) == list && oldObject.?spec.?storage.?volumes.orValue(dyn(null)).exists(item, item.?deleteClaim.orValue(dyn(null)) == true) ||
          oldObject.?spec.?kafka.?storage.?deleteClaim.orValue(dyn(null)) == true ||
          type(oldObject.?spec.?kafka.?storage.?volumes.orValue(dyn(null))) == list && oldObject.?spec.?kafka.?storage.?volumes.orValue(dyn(null)).exists(item, item.?deleteClaim.orValue(dyn(null)) == true) ||
          oldObject.?spec.?zookeeper.?storage.?deleteClaim.orValue(dyn(null)) == true) :
          request.kind.group == "elasticsearch.k8s.elastic.co" && request.kind.kind in ["Elasticsearch"] ? !(oldObject.?spec.?volumeClaimDeletePolicy.orValue(dyn(null)) == "DeleteOnScaledownOnly") :
          request.kind.group == "rabbitmq.com" && request.kind.kind in ["RabbitmqCluster"] ? !(oldObject.?spec.?persistence.?storage.orValue(dyn(null)) in [dyn(0), dyn("0"), dyn("0Gi")]) :
          request.kind.group == "redis.redis.opstreelabs.in" && request.kind.kind in ["Redis","RedisCluster","RedisReplication"] ? (oldObject.?spec.?storage.orValue(dyn(null)) != null) &&
          !(oldObject.?spec.?storage.?keepAfterDelete.orValue(dyn(null)) == true) :
          request.kind.group == "databases.spotahome.com" && request.kind.kind in ["RedisFailover"] ? (oldObject.?spec.?redis.?storage.?persistentVolumeClaim.orValue(dyn(null)) != null) &&
          !(oldObject.?spec.?redis.?storage.?keepAfterDeletion.orValue(dyn(null)) == true) :
          request.kind.group == "clickhouse.altinity.com" && request.kind.kind in ["ClickHouseInstallation"] ? !(oldObject.?spec.?defaults.?storageManagement.?reclaimPolicy.orValue(dyn(null)) == "Retain" &&
          !(type(oldObject.?spec.?templates.?volumeClaimTemplates.orValue(dyn(null))) == list && oldObject.?spec.?templates.?volumeClaimTemplates.orValue(dyn(null)).exists(item, item.?reclaimPolicy.orValue(dyn(null)) == "Delete")) ||
          oldObject.?spec.?templates.?volumeClaimTemplates[?0].?reclaimPolicy.orValue(dyn(null)) == "Retain" &&
          !(oldObject.?spec.?templates.?volumeClaimTemplates[?1].orValue(dyn(null)) != null)) :
          request.kind.group == "monitoring.coreos.com" && request.kind.kind in ["Prometheus","PrometheusAgent","Alertmanager"] ? (oldObject.?spec.?persistentVolumeClaimRetentionPolicy.?whenDeleted.orValue(dyn(null)) == "Delete" &&
          oldObject.?spec.?storage.orValue(dyn(null)) != null) :
          request.kind.group == "apps.cozystack.io" ? true :
          request.kind.group == "objectbucket.io" && request.kind.kind in ["ObjectBucketClaim"] ? true :
          request.kind.group == "longhorn.io" && request.kind.kind in ["Volume"] ? true :
          request.kind.group == "kubevirt.io" && request.kind.kind in ["VirtualMachine"] ? (oldObject.?spec.?dataVolumeTemplates[?0].orValue(dyn(null)) != null ||
          oldObject.?spec.?template.?spec.?domain.?devices.?tpm.?persistent.orValue(dyn(null)) == true ||
          oldObject.?spec.?template.?spec.?domain.?firmware.?bootloader.?efi.?persistent.orValue(dyn(null)) == true) :
          request.kind.group == "cdi.kubevirt.io" && request.kind.kind in ["DataVolume"] ? true :
          request.kind.group == "snapshot.storage.k8s.io" && request.kind.kind in ["VolumeSnapshot"] ? true :
          request.kind.group == "snapshot.storage.k8s.io" && request.kind.kind in ["VolumeSnapshotContent"] ? !(oldObject.?spec.?deletionPolicy.orValue(dyn(null)) == "Retain") :
          request.kind.group == "groupsnapshot.storage.k8s.io" && request.kind.kind in ["VolumeGroupSnapshot","VolumeGroupSnapshotContent"] ? true :
          request.kind.group == "objectstorage.k8s.io" && request.kind.kind in ["BucketClaim","Bucket"] ? true :
          request.kind.group == "ceph.rook.io" && request.kind.kind in ["CephCluster"] ? true :
          request.kind.group == "ceph.rook.io" && request.kind.kind in ["CephBlockPool"] ? true :
          request.kind.group == "ceph.rook.io" && request.kind.kind in ["CephFilesystem"] ? !(oldObject.?spec.?preserveFilesystemOnDelete.orValue(dyn(null)) == true ||
          oldObject.?spec.?preservePoolsOnDelete.orValue(dyn(null)) == true) :
          request.kind.group == "ceph.rook.io" && request.kind.kind in ["CephObjectStore"] ? !(oldObject.?spec.?preservePoolsOnDelete.orValue(dyn(null)) == true) :
          request.kind.group == "apiextensions.crossplane.io" && request.kind.kind in ["CompositeResourceDefinition"] ? true :
          request.kind.group == "pkg.crossplane.io" && request.kind.kind in ["Provider","Configuration"] ? true :
          request.kind.group == "cluster.x-k8s.io" && request.kind.kind in ["Cluster"] ? true :
          request.kind.group == "infra.contrib.fluxcd.io" && request.kind.kind in ["Terraform"] ? (oldObject.?spec.?destroyResourcesOnDeletion.orValue(dyn(null)) == true) :
          request.kind.group.endsWith(".cnrm.cloud.google.com") ? !(oldObject.?metadata.?annotations[?"cnrm.cloud.google.com/deletion-policy"].orValue(dyn(null)) == "abandon") :
          request.kind.group.endsWith(".services.k8s.aws") ? !(oldObject.?metadata.?annotations[?"services.k8s.aws/deletion-policy"].orValue(dyn(null)) == "retain") :
          request.kind.group.endsWith(".crossplane.io") ? (oldObject.?spec.?forProvider.orValue(dyn(null)) != null) &&
          !(oldObject.?spec.?deletionPolicy.orValue(dyn(null)) == "Orphan" &&
          !(type(oldObject.?spec.?managementPolicies.orValue(dyn(null))) == list && oldObject.?spec.?managementPolicies.orValue(dyn(null)).exists(item, item == "Delete")) ||
          oldObject.?spec.?managementPolicies.orValue(dyn(null)) != null &&
          !(type(oldObject.?spec.?managementPolicies.orValue(dyn(null))) == list && oldObject.?spec.?managementPolicies.orValue(dyn(null)).exists(item, item in ["Delete","*"]))) :
          request.kind.group.endsWith(".upbound.io") ? (oldObject.?spec.?forProvider.orValue(dyn(null)) != null) &&
          !(oldObject.?spec.?deletionPolicy.orValue(dyn(null)) == "Orphan" &&
          !(type(oldObject.?spec.?managementPolicies.orValue(dyn(null))) == list && oldObject.?spec.?managementPolicies.orValue(dyn(null)).exists(item, item == "Delete")) ||
          oldObject.?spec.?managementPolicies.orValue(dyn(null)) != null &&
          !(type(oldObject.?spec.?managementPolicies.orValue(dyn(null))) == list && oldObject.?spec.?managementPolicies.orValue(dyn(null)).exists(item, item in ["Delete","*"]))) :
          request.kind.group.endsWith(".azure.com") ? !(oldObject.?metadata.?annotations[?"serviceoperator.azure.com/reconcile-policy"].orValue(dyn(null)) in ["detach-on-delete","skip"]) :
          false))))))
  
  # A failed install may list an object that it never got to label, and its uninstall deletes that as well.
  - name: unlabelled-delete-guard.titledeed.dev
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    matchPolicy: Equivalent
    timeoutSeconds: 3
    failurePolicy: Ignore
    clientConfig:
      service:
        name: titledeed
        namespace: "titledeed"
        port: 8443
        path: /validate
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["titledeed"]
        - {key: titledeed.dev/ignore, operator: NotIn, values: ["true"]}
    objectSelector:
      matchExpressions:
        - {key: app.kubernetes.io/managed-by, operator: NotIn, values: [Helm]}
    rules:
      - apiGroups: [""]
        apiVersions: ["*"]
        resources: ["configmaps","namespaces","persistentvolumeclaims","persistentvolumes","secrets","serviceaccounts","services"]
        operations: ["DELETE"]
        scope: "*"
      - apiGroups: ["apiextensions.k8s.io"]
        apiVersions: ["*"]
        resources: ["customresourcedefinitions"]
        operations: ["DELETE"]
        scope: "*"
      - apiGroups: ["apps"]
        apiVersions: ["*"]
        resources: ["daemonsets","deployments","statefulsets"]
        operations: ["DELETE"]
        scope: "*"
      - apiGroups: ["autoscaling"]
        apiVersions: ["*"]
        resources: ["horizontalpodautoscalers"]
        operations: ["DELETE"]
        scope: "*"
      - apiGroups: ["batch"]
        apiVersions: ["*"]
        resources: ["cronjobs","jobs"]
        operations: ["DELETE"]
        scope: "*"
      - apiGroups: ["cert-manager.io"]
        apiVersions: ["*"]
        resources: ["certificates","issuers"]
        operations: ["DELETE"]
        scope: "*"
      - apiGroups: ["helm.toolkit.fluxcd.io"]
        apiVersions: ["*"]
        resources: ["helmreleases"]
        operations: ["DELETE"]
        scope: "*"
      - apiGroups: ["networking.k8s.io"]
        apiVersions: ["*"]
        resources: ["ingressclasses","ingresses","networkpolicies"]
        operations: ["DELETE"]
        scope: "*"
      - apiGroups: ["policy"]
        apiVersions: ["*"]
        resources: ["poddisruptionbudgets"]
        operations: ["DELETE"]
        scope: "*"
      - apiGroups: ["rbac.authorization.k8s.io"]
        apiVersions: ["*"]
        resources: ["clusterrolebindings","clusterroles","rolebindings","roles"]
        operations: ["DELETE"]
        scope: "*"
      - apiGroups: ["scheduling.k8s.io"]
        apiVersions: ["*"]
        resources: ["priorityclasses"]
        operations: ["DELETE"]
        scope: "*"
      - apiGroups: ["storage.k8s.io"]
        apiVersions: ["*"]
        resources: ["storageclasses"]
        operations: ["DELETE"]
        scope: "*"
    matchConditions:
      - name: is-guarded
        expression: >-
          request.?name.orValue('') != '' && oldObject != null &&
          !request.userInfo.?username.orValue('').matches('^system:(apiserver|kube-controller-manager|kube-scheduler|node:.*|serviceaccount:kube-system:((generic|pod)-garbage-collector|horizontal-pod-autoscaler|persistent-volume-binder|(clusterrole-aggregation|cronjob|daemon-set|deployment|disruption|endpoint|ephemeral-volume|expand|job|namespace|pvc-protection|replicaset|service|service-account|statefulset|ttl-after-finished)-controller|token-cleaner|legacy-service-account-token-cleaner))$') &&
          oldObject.metadata.?annotations[?'titledeed.dev/ignore'].orValue('') != 'true' &&
          !(request.kind.group == '' && request.kind.kind in ['ConfigMap', 'Secret'] &&
          oldObject.metadata.?labels[?'owner'].orValue('') == 'helm' &&
          oldObject.metadata.?name.orValue('').startsWith('sh.helm.release.v1.')) &&
          !(request.kind.kind in ['ClusterRole', 'ClusterRoleBinding', 'FlowSchema'] && request.name == 'titledeed') &&
          !(request.kind.group == 'titledeed.dev' && oldObject.metadata.?labels[?'app.kubernetes.io/name'].orValue('') == 'titledeed') &&
          !(request.resource.resource + '.' + request.resource.?group.orValue('') in ["clusterissuers.cert-manager.io"])
  
  # A Kustomization may prune a database's custom resource before the HelmRelease that takes it is installed.
  - name: prune-guard.titledeed.dev
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    matchPolicy: Equivalent
    timeoutSeconds: 3
    failurePolicy: Ignore
    clientConfig:
      service:
        name: titledeed
        namespace: "titledeed"
        port: 8443
        path: /validate
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["titledeed"]
        - {key: titledeed.dev/ignore, operator: NotIn, values: ["true"]}
    objectSelector:
      matchExpressions:
        - {key: app.kubernetes.io/managed-by, operator: NotIn, values: [Helm]}
        - {"key":"kustomize.toolkit.fluxcd.io/name","operator":"Exists"}
    rules:
      - apiGroups: ["*"]
        apiVersions: ["*"]
        resources: ["*"]
        operations: ["DELETE"]
        scope: "*"
    matchConditions:
      - name: is-guarded
        expression: >-
          request.?name.orValue('') != '' && oldObject != null &&
          !request.userInfo.?username.orValue('').matches('^system:(apiserver|kube-controller-manager|kube-scheduler|node:.*|serviceaccount:kube-system:((generic|pod)-garbage-collector|horizontal-pod-autoscaler|persistent-volume-binder|(clusterrole-aggregation|cronjob|daemon-set|deployment|disruption|endpoint|ephemeral-volume|expand|job|namespace|pvc-protection|replicaset|service|service-account|statefulset|ttl-after-finished)-controller|token-cleaner|legacy-service-account-token-cleaner))$') &&
          oldObject.metadata.?annotations[?'titledeed.dev/ignore'].orValue('') != 'true' &&
          !(request.kind.group == '' && request.kind.kind in ['ConfigMap', 'Secret'] &&
          oldObject.metadata.?labels[?'owner'].orValue('') == 'helm' &&
          oldObject.metadata.?name.orValue('').startsWith('sh.helm.release.v1.')) &&
          !(request.kind.kind in ['ClusterRole', 'ClusterRoleBinding', 'FlowSchema'] && request.name == 'titledeed') &&
          !(request.kind.group == 'titledeed.dev' && oldObject.metadata.?labels[?'app.kubernetes.io/name'].orValue('') == 'titledeed') &&
          !(request.resource.resource + '.' + request.resource.?group.orValue('') in ["clusterissuers.cert-manager.io"]) &&
          !(request.resource.resource + '.' + request.resource.?group.orValue('') in ["configmaps.","helmreleases.helm.toolkit.fluxcd.io","persistentvolumeclaims.","secrets.","services.","serviceaccounts.","customresourcedefinitions.apiextensions.k8s.io","daemonsets.apps","deployments.apps","statefulsets.apps","horizontalpodautoscalers.autoscaling","cronjobs.batch","certificates.cert-manager.io","issuers.cert-manager.io","ingresses.networking.k8s.io","ingressclasses.networking.k8s.io","networkpolicies.networking.k8s.io","poddisruptionbudgets.policy","clusterroles.rbac.authorization.k8s.io","clusterrolebindings.rbac.authorization.k8s.io","roles.rbac.authorization.k8s.io","rolebindings.rbac.authorization.k8s.io","priorityclasses.scheduling.k8s.io","storageclasses.storage.k8s.io","namespaces.","persistentvolumes.","jobs.batch"])

---
# Source: titledeed/templates/flow-schema.yaml
# A deletion keeps its place at the API server while it waits for titledeed, and titledeed reads records before it
# answers. In `workload-low`, with every other service account, those reads would queue behind the deletions.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: titledeed
  labels:
    app.kubernetes.io/name: titledeed
    app.kubernetes.io/version: "0.3.0"
spec:
  priorityLevelConfiguration: {name: workload-high}
  # Ahead of the built-in `service-accounts`, at 9000.
  matchingPrecedence: 8000
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: titledeed, namespace: "titledeed"}
      resourceRules:
        - {apiGroups: ["*"], resources: ["*"], verbs: [get, list], namespaces: ["*"], clusterScope: true}
