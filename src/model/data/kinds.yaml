# What deleting an object does to data. `make generate` turns this file into docs/reference/data.md.
#
#   groups       API groups. `*.example.com` fits every group under that domain, unless a closer row has the kind.
#   kinds        Left out, the row is for every kind of the groups that no earlier row names.
#   loses        What the deletion destroys. Left out, the kinds hold nothing.
#   onlyIf       It destroys that only if one of these conditions holds.
#   unless       It destroys nothing if one of these holds.
#   retain       The setting that keeps the data. It follows the words "a commit that".
#   destroyedBy  An edit that makes this test hold destroys the data too.
#   recreatedBy  A change of this field is as bad as a deletion.
#
# A condition is a list of tests that must all hold. A test holds if the JSON pointer `at` leads to one of the values
# in `is`, or to any value if there is no `is`. `*` stands for any item of a list, and `not` turns the test round.

- {groups: [""], kinds: [PersistentVolumeClaim], loses: "Its volume, unless it names one that has `Retain`"}
- groups: [""]
  kinds: [PersistentVolume]
  loses: "The storage behind it, unless its policy is `Retain`, which is the default of a static volume"
  unless: [[{at: /spec}, {at: /spec/persistentVolumeReclaimPolicy, is: [Delete, Recycle], not: true}]]
  retain: "sets `persistentVolumeReclaimPolicy: Retain`"
- {groups: [""], kinds: [Namespace], loses: Everything in it}
- {groups: [apiextensions.k8s.io], kinds: [CustomResourceDefinition], loses: Every object of its kind}
- groups: [apps]
  kinds: [StatefulSet]
  loses: "Its volume claims, only under `whenDeleted: Delete`"
  onlyIf:
    - - {at: /spec/persistentVolumeClaimRetentionPolicy/whenDeleted, is: [Delete]}
      - {at: /spec/volumeClaimTemplates/0}
  retain: "sets `persistentVolumeClaimRetentionPolicy.whenDeleted: Retain`"

# Databases and brokers
- {groups: [postgresql.cnpg.io, postgresql.k8s.enterprisedb.io], kinds: [Cluster], loses: Its volume claims. Backups in an object store stay}
- groups: [postgresql.cnpg.io]
  kinds: [Database]
  loses: "The database, only under `databaseReclaimPolicy: delete`. An edit to `ensure: absent` drops it too"
  onlyIf: [[{at: /spec/databaseReclaimPolicy, is: [delete]}]]
  retain: "sets `databaseReclaimPolicy: retain`"
  destroyedBy: {at: /spec/ensure, is: [absent]}
- {groups: [acid.zalan.do], kinds: [postgresql], loses: "Its volume claims and Secrets, unless the operator is set to keep them"}
- {groups: [postgres-operator.crunchydata.com], kinds: [PostgresCluster], loses: "Its volume claims, those of its backups included"}
- groups: [k8s.mariadb.com]
  kinds: [Database, User, Grant]
  loses: The database, user or grant
  unless: [[{at: /spec/cleanupPolicy, is: [Skip]}]]
  retain: "sets `cleanupPolicy: Skip`"
- groups: [k8s.mariadb.com]
  kinds: [MariaDB]
  loses: "Its volume claims, only under `whenDeleted: Delete`"
  onlyIf: [[{at: /spec/storage/pvcRetentionPolicy/whenDeleted, is: [Delete]}]]
  retain: "sets `storage.pvcRetentionPolicy.whenDeleted: Retain`"
- groups: [pxc.percona.com]
  kinds: [PerconaXtraDBCluster]
  loses: Its volume claims, only with a finalizer that deletes them
  onlyIf:
    - - at: /metadata/finalizers/*
        is: [percona.com/delete-pxc-pvc, percona.com/delete-proxysql-pvc, delete-pxc-pvc, delete-proxysql-pvc]
  retain: removes the finalizers `delete-pxc-pvc` and `delete-proxysql-pvc`
- groups: [psmdb.percona.com]
  kinds: [PerconaServerMongoDB]
  loses: Its volume claims, only with a finalizer that deletes them
  onlyIf: [[{at: /metadata/finalizers/*, is: [percona.com/delete-psmdb-pvc, delete-psmdb-pvc]}]]
  retain: removes the finalizer `delete-psmdb-pvc`
- groups: [pgv2.percona.com]
  kinds: [PerconaPGCluster]
  loses: Its volume claims or backups, only with a finalizer that deletes them
  onlyIf: [[{at: /metadata/finalizers/*, is: [percona.com/delete-pvc, percona.com/delete-backups]}]]
  retain: removes the finalizers `percona.com/delete-pvc` and `percona.com/delete-backups`
- groups: [pxc.percona.com, psmdb.percona.com, pgv2.percona.com]
  kinds: [PerconaXtraDBClusterBackup, PerconaServerMongoDBBackup, PerconaPGBackup]
  loses: The stored backup, only with a finalizer that deletes it
  onlyIf: [[{at: /metadata/finalizers/*, is: [percona.com/delete-backup, delete-backup]}]]
  retain: removes the finalizer `percona.com/delete-backup`
- groups: [kafka.strimzi.io]
  kinds: [KafkaTopic]
  loses: The topic
  unless: [[{at: /metadata/annotations/strimzi.io~1managed, is: ["false"]}]]
  retain: "sets the annotation `strimzi.io/managed: \"false\"`"
- groups: [kafka.strimzi.io]
  kinds: [Kafka, KafkaNodePool]
  loses: "Its volume claims, only under `deleteClaim: true`"
  onlyIf:
    - [{at: /spec/storage/deleteClaim, is: [true]}]
    - [{at: /spec/storage/volumes/*/deleteClaim, is: [true]}]
    - [{at: /spec/kafka/storage/deleteClaim, is: [true]}]
    - [{at: /spec/kafka/storage/volumes/*/deleteClaim, is: [true]}]
    - [{at: /spec/zookeeper/storage/deleteClaim, is: [true]}]
  retain: "sets `deleteClaim: false`"
- groups: [elasticsearch.k8s.elastic.co]
  kinds: [Elasticsearch]
  loses: Its volume claims
  unless: [[{at: /spec/volumeClaimDeletePolicy, is: [DeleteOnScaledownOnly]}]]
  retain: "sets `volumeClaimDeletePolicy: DeleteOnScaledownOnly`"
# Only recent operators heed the StatefulSet's retention policy in `override`, so that is not taken for safe.
- groups: [rabbitmq.com]
  kinds: [RabbitmqCluster]
  loses: Its volume claims, unless its storage is 0
  unless: [[{at: /spec/persistence/storage, is: [0, "0", 0Gi]}]]
- groups: [redis.redis.opstreelabs.in]
  kinds: [Redis, RedisCluster, RedisReplication]
  loses: Its volume claims, if it has `storage`
  onlyIf: [[{at: /spec/storage}]]
  unless: [[{at: /spec/storage/keepAfterDelete, is: [true]}]]
  retain: "sets `storage.keepAfterDelete: true`"
# The setting does not reach claims that exist already, so it is no advice.
- groups: [databases.spotahome.com]
  kinds: [RedisFailover]
  loses: Its volume claims, unless they were made under `keepAfterDeletion`
  onlyIf: [[{at: /spec/redis/storage/persistentVolumeClaim}]]
  unless: [[{at: /spec/redis/storage/keepAfterDeletion, is: [true]}]]
- groups: [clickhouse.altinity.com]
  kinds: [ClickHouseInstallation]
  loses: Its volume claims
  unless:
    - - {at: /spec/defaults/storageManagement/reclaimPolicy, is: [Retain]}
      - {at: /spec/templates/volumeClaimTemplates/*/reclaimPolicy, is: [Delete], not: true}
    - - {at: /spec/templates/volumeClaimTemplates/0/reclaimPolicy, is: [Retain]}
      - {at: /spec/templates/volumeClaimTemplates/1, not: true}
  retain: "sets `defaults.storageManagement.reclaimPolicy: Retain`"
- groups: [monitoring.coreos.com]
  kinds: [Prometheus, PrometheusAgent, Alertmanager]
  loses: "Its volume claims, only under `whenDeleted: Delete`. An edit of `storage` then deletes them too"
  onlyIf: [[{at: /spec/persistentVolumeClaimRetentionPolicy/whenDeleted, is: [Delete]}, {at: /spec/storage}]]
  retain: "sets `persistentVolumeClaimRetentionPolicy.whenDeleted: Retain`"
  recreatedBy: /spec/storage
- {groups: [apps.cozystack.io], loses: "What its release holds, as Flux uninstalls that"}

# Storage
- {groups: [objectbucket.io], kinds: [ObjectBucketClaim], loses: "The bucket, unless its class had `Retain`"}
- {groups: [longhorn.io], kinds: [Volume], loses: "Its replicas, its PersistentVolume and its claim"}
- groups: [kubevirt.io]
  kinds: [VirtualMachine]
  loses: The disks of its `dataVolumeTemplates`, and its TPM and EFI state
  onlyIf:
    - [{at: /spec/dataVolumeTemplates/0}]
    - [{at: /spec/template/spec/domain/devices/tpm/persistent, is: [true]}]
    - [{at: /spec/template/spec/domain/firmware/bootloader/efi/persistent, is: [true]}]
- {groups: [cdi.kubevirt.io], kinds: [DataVolume], loses: Its volume claim}
- {groups: [snapshot.storage.k8s.io], kinds: [VolumeSnapshot], loses: "The stored snapshot, unless its content has `Retain`"}
- groups: [snapshot.storage.k8s.io]
  kinds: [VolumeSnapshotContent]
  loses: The stored snapshot
  unless: [[{at: /spec/deletionPolicy, is: [Retain]}]]
  retain: "sets `deletionPolicy: Retain`"
- {groups: [groupsnapshot.storage.k8s.io], kinds: [VolumeGroupSnapshot, VolumeGroupSnapshotContent], loses: The stored snapshots}
- {groups: [objectstorage.k8s.io], kinds: [BucketClaim, Bucket], loses: "The bucket, unless its class had `Retain`"}
- {groups: [ceph.rook.io], kinds: [CephCluster], loses: The volume claims of its monitors and OSDs}
- {groups: [ceph.rook.io], kinds: [CephBlockPool], loses: "The pool, once its images are gone"}
- groups: [ceph.rook.io]
  kinds: [CephFilesystem]
  loses: The file system and its pools, once its subvolumes are gone
  unless:
    - [{at: /spec/preserveFilesystemOnDelete, is: [true]}]
    - [{at: /spec/preservePoolsOnDelete, is: [true]}]
  retain: "sets `preserveFilesystemOnDelete: true`"
- groups: [ceph.rook.io]
  kinds: [CephObjectStore]
  loses: Its pools, once its buckets and users are gone
  unless: [[{at: /spec/preservePoolsOnDelete, is: [true]}]]
  retain: "sets `preservePoolsOnDelete: true`"

# Infrastructure outside the cluster
- {groups: [apiextensions.crossplane.io], kinds: [CompositeResourceDefinition], loses: Every composite of its kind}
- {groups: [pkg.crossplane.io], kinds: [Provider, Configuration], loses: "Its CRDs or definitions, with their objects"}
- groups: ["*.crossplane.io", "*.upbound.io"]
  loses: The external resource of a managed resource, which is one with `forProvider`
  onlyIf: [[{at: /spec/forProvider}]]
  unless:
    - [{at: /spec/deletionPolicy, is: [Orphan]}, {at: /spec/managementPolicies/*, is: [Delete], not: true}]
    - [{at: /spec/managementPolicies}, {at: /spec/managementPolicies/*, is: [Delete, "*"], not: true}]
  retain: "sets `managementPolicies: [Observe, Create, Update, LateInitialize]`"
- groups: ["*.services.k8s.aws"]
  loses: The resource in AWS
  unless: [[{at: /metadata/annotations/services.k8s.aws~1deletion-policy, is: [retain]}]]
  retain: "sets the annotation `services.k8s.aws/deletion-policy: retain`"
- groups: ["*.cnrm.cloud.google.com"]
  loses: The resource in Google Cloud
  unless: [[{at: /metadata/annotations/cnrm.cloud.google.com~1deletion-policy, is: [abandon]}]]
  retain: "sets the annotation `cnrm.cloud.google.com/deletion-policy: abandon`"
- groups: ["*.azure.com"]
  loses: The resource in Azure
  unless: [[{at: /metadata/annotations/serviceoperator.azure.com~1reconcile-policy, is: [detach-on-delete, skip]}]]
  retain: "sets the annotation `serviceoperator.azure.com/reconcile-policy: detach-on-delete`"
- {groups: [cluster.x-k8s.io], kinds: [Cluster], loses: "The cluster, with its machines and infrastructure"}
- groups: [infra.contrib.fluxcd.io]
  kinds: [Terraform]
  loses: "What it manages, only under `destroyResourcesOnDeletion: true`. An edit to `destroy: true` does the same"
  onlyIf: [[{at: /spec/destroyResourcesOnDeletion, is: [true]}]]
  retain: "sets `destroyResourcesOnDeletion: false`"
  destroyedBy: {at: /spec/destroy, is: [true]}

# Common kinds that hold nothing
- groups: [monitoring.coreos.com]
  kinds: [ServiceMonitor, PodMonitor, Probe, PrometheusRule, ScrapeConfig, AlertmanagerConfig]
- groups: [operator.victoriametrics.com]
  kinds: [VMServiceScrape, VMPodScrape, VMNodeScrape, VMStaticScrape, VMScrapeConfig, VMProbe, VMRule, VMAlertmanagerConfig, VMUser, VMAuth, VMAlert]
- groups: [grafana.integreatly.org]
  kinds: [GrafanaDashboard, GrafanaDatasource, GrafanaFolder, GrafanaAlertRuleGroup, GrafanaContactPoint, GrafanaNotificationPolicy, GrafanaServiceAccount]
- {groups: [postgresql.cnpg.io, postgresql.k8s.enterprisedb.io], kinds: [Pooler, ScheduledBackup, ImageCatalog, ClusterImageCatalog]}
- {groups: [barmancloud.cnpg.io], kinds: [ObjectStore]}
- {groups: [acid.zalan.do], kinds: [OperatorConfiguration]}
- {groups: [kafka.strimzi.io], kinds: [KafkaUser, KafkaBridge]}
- {groups: [rabbitmq.com], kinds: [User, Permission, TopicPermission]}
- {groups: [longhorn.io], kinds: [RecurringJob]}
- {groups: [volsync.backube], kinds: [ReplicationSource]}
- {groups: [velero.io, k8up.io], kinds: [Schedule]}
- {groups: [argoproj.io], kinds: [AppProject, Rollout, AnalysisTemplate, ClusterAnalysisTemplate, WorkflowTemplate, ClusterWorkflowTemplate]}
- {groups: [fluxcd.controlplane.io], kinds: [ResourceSetInputProvider]}
- groups: [source.toolkit.fluxcd.io, source.extensions.fluxcd.io, notification.toolkit.fluxcd.io, image.toolkit.fluxcd.io]
- groups: [cert-manager.io, "*.cert-manager.io", external-secrets.io, "*.external-secrets.io", secrets-store.csi.x-k8s.io]
- {groups: [bitnami.com], kinds: [SealedSecret]}
- {groups: [onepassword.com], kinds: [OnePasswordItem]}
- groups: [traefik.io, traefik.containo.us, gateway.envoyproxy.io, aigateway.envoyproxy.io, gateway.networking.x-k8s.io, projectcontour.io, configuration.konghq.com, "*.istio.io", "*.linkerd.io", route.openshift.io]
- groups: [cilium.io, projectcalico.org, crd.projectcalico.org, metallb.io, k8s.cni.cncf.io]
- groups: [kyverno.io, policies.kyverno.io, "*.gatekeeper.sh", titledeed.dev]
- groups: [keda.sh, sloth.slok.dev, upgrade.cattle.io, nfd.k8s-sigs.io]
