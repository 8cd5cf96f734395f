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
