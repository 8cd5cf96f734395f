//! Label and annotation keys. Those under `titledeed.dev` are public and never change.

pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
pub const RELEASE_NAME: &str = "meta.helm.sh/release-name";
pub const RELEASE_NAMESPACE: &str = "meta.helm.sh/release-namespace";
pub const RESOURCE_POLICY: &str = "helm.sh/resource-policy";
/// How the name of each of Helm's release records starts.
pub const RECORD_PREFIX: &str = "sh.helm.release.v1.";

pub const FLUX_PRUNE: &str = "kustomize.toolkit.fluxcd.io/prune";
pub const FLUX_FORCE: &str = "kustomize.toolkit.fluxcd.io/force";
pub const FLUX_RECONCILE: &str = "kustomize.toolkit.fluxcd.io/reconcile";
pub const FLUX_SSA: &str = "kustomize.toolkit.fluxcd.io/ssa";
pub const RESOURCE_SET_FORCE: &str = "fluxcd.controlplane.io/force";
pub const RESOURCE_SET_PRUNE: &str = "fluxcd.controlplane.io/prune";
pub const RESOURCE_SET_RECONCILE: &str = "fluxcd.controlplane.io/reconcile";
pub const ARGO_SYNC_OPTIONS: &str = "argocd.argoproj.io/sync-options";
pub const ARGO_COMPARE_OPTIONS: &str = "argocd.argoproj.io/compare-options";

pub const ACCEPT: &str = "titledeed.dev/accept";
pub const FORMER_OWNERS: &str = "titledeed.dev/former-owners";
pub const IGNORE: &str = "titledeed.dev/ignore";
/// The value of [`IGNORE`] that `disown` sets. Unlike `true`, it ends when the object has an owner again.
pub const DISOWNED: &str = "disowned";
pub const PRUNE_MARK: &str = "titledeed.dev/prune-mark";
pub const RESTORE_DATA: &str = "titledeed.dev/restore-data";
pub const TRANSFER_TO: &str = "titledeed.dev/transfer-to";
pub const WAIT_DISABLED_BY: &str = "titledeed.dev/wait-disabled-by";
/// Marks the ConfigMaps that hold remembered claims. Its value is the namespace that they are about.
pub const REMEMBERED_FOR: &str = "titledeed.dev/remembered-for";

/// The field manager of our writes. Its entry is removed again straight after each.
pub const FIELD_MANAGER: &str = "titledeed";
/// The manager of the one entry, owning no value, that keeps managedFields from being empty.
pub const PLACEHOLDER_MANAGER: &str = "unmanaged";
