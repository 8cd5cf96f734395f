//! Kubernetes' own components. The chart's `cel.isKubernetes` skips the call for the same users.

/// The service accounts of kube-controller-manager that write or delete objects with Helm's label. Other accounts in
/// kube-system may well run Helm.
const CONTROLLERS: [&str; 22] = [
    "clusterrole-aggregation-controller",
    "cronjob-controller",
    "daemon-set-controller",
    "deployment-controller",
    "disruption-controller",
    "endpoint-controller",
    "ephemeral-volume-controller",
    "expand-controller",
    "generic-garbage-collector",
    "horizontal-pod-autoscaler",
    "job-controller",
    "legacy-service-account-token-cleaner",
    "namespace-controller",
    "persistent-volume-binder",
    "pod-garbage-collector",
    "pvc-protection-controller",
    "replicaset-controller",
    "service-account-controller",
    "service-controller",
    "statefulset-controller",
    "token-cleaner",
    "ttl-after-finished-controller",
];

pub fn is_kubernetes(user: &str) -> bool {
    matches!(user, "system:apiserver" | "system:kube-controller-manager" | "system:kube-scheduler")
        || user.starts_with("system:node:")
        || user
            .strip_prefix("system:serviceaccount:kube-system:")
            .is_some_and(|name| CONTROLLERS.contains(&name))
}
