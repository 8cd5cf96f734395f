{{/* Generated from src/model/data/kinds.yaml by `make generate`. */}}

{{/* Takes nothing. Whether the table says that deleting `oldObject` destroys data. The first row that fits decides. */}}
{{- define "cel.isDataByTable" -}}
request.kind.group == "" && request.kind.kind in ["PersistentVolumeClaim"] ? true :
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
false
{{- end }}
