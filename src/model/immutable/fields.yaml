# The fields of built-in kinds that the API server refuses to update. mod.rs says what each key means.
# `make generate` makes docs/reference/immutable-fields.md from this file.

- group: apps
  kinds: [StatefulSet]
  fields:
    - {path: spec.selector, atomic: true}
    - {path: spec.serviceName}
    - {path: spec.podManagementPolicy, default: OrderedReady}
    - {path: spec.volumeClaimTemplates, ignore: [apiVersion, kind, status, creationTimestamp]}
    - {path: spec.revisionHistoryLimit, default: 10, when: onOlderClusters}
  recreate: orphan
  effect: Its pods keep running, and its volume claims stay as they are. No pod is replaced until the deploy.

- group: apps
  kinds: [Deployment]
  fields:
    - {path: spec.selector, atomic: true}
  recreate: orphan
  effect: Its pods keep running. The new Deployment takes them over, and rolls them.

- group: apps
  kinds: [DaemonSet, ReplicaSet]
  fields:
    - {path: spec.selector, atomic: true}
  recreate: orphan
  effect: Its pods keep running, and the new object takes them over. No pod is replaced until the deploy.

- group: batch
  kinds: [Job]
  fields:
    - {path: spec.template, extended: true, ignore: [creationTimestamp]}
    - {path: spec.selector, assigned: true, atomic: true}
    - {path: spec.completions, default: 1, assigned: true, when: unlessIndexed}
    - {path: spec.completionMode, default: NonIndexed}
    - {path: spec.podFailurePolicy, extended: true}
    - {path: spec.managedBy}
    - {path: spec.successPolicy}
    - {path: spec.backoffLimitPerIndex}
  recreate: deleteIfFinished
  effect: Its pods and their logs are deleted, and the deploy runs the Job again.

- group: ""
  kinds: [Pod]
  fields:
    - path: spec
      extended: true
      ignore: [image, tolerations, activeDeadlineSeconds, terminationGracePeriodSeconds, schedulingGates]
  recreate: never
  effect: Deleting it stops what it runs.

- group: ""
  kinds: [Service]
  fields:
    - {path: spec.clusterIP, assigned: true, when: unlessExternalName}
    - {path: spec.type, when: headlessGetsNodePorts}
    - {path: spec.ipFamilies, assigned: true, when: firstItem}
    - {path: spec.loadBalancerClass, assigned: true, when: whileLoadBalancer}
    - {path: spec.healthCheckNodePort, assigned: true, when: whileLoadBalancer}
  recreate: delete
  effect: It takes no traffic until the deploy. It then gets a new cluster IP, new node ports and a new load balancer.

- group: ""
  kinds: [PersistentVolumeClaim]
  fields:
    - {path: spec.accessModes}
    - {path: spec.volumeMode, default: Filesystem}
    - {path: spec.selector, atomic: true}
    - {path: spec.dataSource, assigned: true}
    - {path: spec.dataSourceRef, assigned: true}
    - {path: spec.storageClassName, assigned: true, when: onceSet}
    - {path: spec.volumeName, assigned: true, when: onceSet}
    - {path: spec.resources.requests.storage, when: unlessGrowing}
  recreate: never
  effect: Its volume is released, and deleted unless it has `Retain`.

- group: ""
  kinds: [PersistentVolume]
  fields:
    - {path: spec.csi, ignore: [controllerExpandSecretRef]}
    - {path: spec.nfs}
    - {path: spec.hostPath}
    - {path: spec.local}
    - {path: spec.iscsi, extended: true}
    - {path: spec.fc}
    - {path: spec.flexVolume}
    - {path: spec.awsElasticBlockStore}
    - {path: spec.azureDisk, extended: true}
    - {path: spec.azureFile}
    - {path: spec.cephfs}
    - {path: spec.cinder}
    - {path: spec.gcePersistentDisk}
    - {path: spec.glusterfs}
    - {path: spec.portworxVolume}
    - {path: spec.rbd, extended: true}
    - {path: spec.vsphereVolume}
    - {path: spec.volumeMode, default: Filesystem}
    - {path: spec.nodeAffinity, when: onceSet}
  recreate: never
  effect: Its data is deleted unless it has `Retain`, and the deletion hangs while it is bound.

- group: apiextensions.k8s.io
  kinds: [CustomResourceDefinition]
  fields:
    - {path: spec.scope}
    - {path: spec.names.kind}
    - {path: spec.versions, when: dropsStoredVersion}
  recreate: never
  effect: Every object of its kind is deleted with it.

- group: ""
  kinds: [Secret]
  fields:
    - {path: type, default: Opaque}
    - {path: data, when: markedImmutable}
    - {path: immutable, default: false, when: markedImmutable}
  recreate: refill
  effect: It is missing for a moment. Running pods keep what they have mounted.

- group: ""
  kinds: [ConfigMap]
  fields:
    - {path: data, when: markedImmutable}
    - {path: binaryData, when: markedImmutable}
    - {path: immutable, default: false, when: markedImmutable}
  recreate: refill
  effect: It is missing for a moment. Running pods keep what they have mounted.

- group: storage.k8s.io
  kinds: [StorageClass]
  fields:
    - {path: provisioner}
    - {path: parameters}
    - {path: reclaimPolicy, default: Delete}
    - {path: volumeBindingMode, default: Immediate}
  recreate: delete
  effect: Existing volumes keep their own settings. New claims of the class wait until the deploy.

- group: storage.k8s.io
  kinds: [VolumeAttributesClass]
  fields:
    - {path: driverName}
    - {path: parameters}
  recreate: never
  effect: A finalizer holds it while a volume uses it.

- group: storage.k8s.io
  kinds: [CSIDriver]
  fields:
    - {path: spec.attachRequired, default: true}
    - {path: spec.volumeLifecycleModes, default: [Persistent]}
  recreate: delete
  effect: Mounted volumes stay. Until the deploy, new mounts use the defaults of Kubernetes.

- group: rbac.authorization.k8s.io
  kinds: [RoleBinding, ClusterRoleBinding]
  fields:
    - {path: roleRef, ignore: [apiGroup]}
  recreate: delete
  effect: Its subjects lack its rights until the deploy.

- group: scheduling.k8s.io
  kinds: [PriorityClass]
  fields:
    - {path: value, default: 0}
    - {path: preemptionPolicy, default: PreemptLowerPriority}
  recreate: delete
  effect: Running pods keep their priority. New pods of the class are refused until the deploy.

- group: node.k8s.io
  kinds: [RuntimeClass]
  fields:
    - {path: handler}
  recreate: delete
  effect: Running pods keep their runtime. New pods of the class are refused until the deploy.

- group: networking.k8s.io
  kinds: [IngressClass]
  fields:
    - {path: spec.controller}
  recreate: delete
  effect: The old controller drops the routes of the class, and may delete their load balancers.

- group: ""
  kinds: [ResourceQuota]
  fields:
    - {path: spec.scopes}
  recreate: delete
  effect: The namespace lacks this quota until the deploy.

- group: discovery.k8s.io
  kinds: [EndpointSlice]
  fields:
    - {path: addressType}
  recreate: delete
  effect: Its endpoints take no traffic until the deploy.

- group: resource.k8s.io
  kinds: [ResourceClaimTemplate]
  fields:
    - {path: spec, extended: true}
  recreate: delete
  effect: Existing resource claims stay. New pods that need the template wait until the deploy.
