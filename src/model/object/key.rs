//! What names an object: group, kind, namespace and name. Never the version.

use std::{borrow::Cow, fmt, str::FromStr};

use arcstr::{ArcStr, Substr};

/// The most text that [`ObjectKey::pack`] puts in one allocation. A key that outlives its neighbours keeps the whole
/// allocation alive.
const PACK_BYTES: usize = 512;

/// An API group and a kind, with no version.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind {
    pub group: Cow<'static, str>,
    pub kind: Cow<'static, str>,
}

pub const CONFIG_MAP: Kind = Kind::known("", "ConfigMap");
pub const SECRET: Kind = Kind::known("", "Secret");
pub const NAMESPACE: Kind = Kind::known("", "Namespace");
pub const VOLUME_CLAIM: Kind = Kind::known("", "PersistentVolumeClaim");
pub const VOLUME: Kind = Kind::known("", "PersistentVolume");
pub const CRD: Kind = Kind::known("apiextensions.k8s.io", "CustomResourceDefinition");
pub const HELM_RELEASE: Kind = Kind::known("helm.toolkit.fluxcd.io", "HelmRelease");
pub const KUSTOMIZATION: Kind = Kind::known("kustomize.toolkit.fluxcd.io", "Kustomization");
pub const APPLICATION: Kind = Kind::known("argoproj.io", "Application");
/// The kinds of GitOps object that can own other objects, as a Helm release does.
pub static TOOLS: [Kind; 2] = [KUSTOMIZATION, APPLICATION];
pub const CLUSTER_ISSUER: Kind = Kind::known("cert-manager.io", "ClusterIssuer");
pub const POLICY: Kind = Kind::known("titledeed.dev", "OwnershipPolicy");
pub const DEFINITION: Kind = Kind::known("cozystack.io", "ApplicationDefinition");

impl Kind {
    /// For constants.
    pub const fn known(group: &'static str, kind: &'static str) -> Self {
        Self { group: Cow::Borrowed(group), kind: Cow::Borrowed(kind) }
    }

    pub fn new(group: &str, kind: &str) -> Self {
        Self { group: group.to_owned().into(), kind: kind.to_owned().into() }
    }

    /// The kind of an object with this `apiVersion` and `kind`.
    pub fn of(api_version: &str, kind: &str) -> Self {
        Self::new(api_version.split_once('/').map_or("", |(group, _)| group), kind)
    }

    /// The kind that a CRD defines.
    pub fn defined_by(crd: &serde_json::Value) -> Option<Self> {
        Some(Self::new(crd.pointer("/spec/group")?.as_str()?, crd.pointer("/spec/names/kind")?.as_str()?))
    }

    pub fn key(&self, namespace: &str, name: &str) -> ObjectKey {
        ObjectKey::new(&self.group, &self.kind, namespace, name)
    }

    /// Whether the rules need more than the metadata of this kind's objects.
    pub fn is_read_whole(&self) -> bool {
        *self == HELM_RELEASE || TOOLS.contains(self)
    }

    /// Sorts before every object of this kind, and after those of any earlier kind.
    pub fn first_key(&self) -> ObjectKey {
        // A name can start with a character that sorts before the separator.
        self.key("", "\0")
    }
}

impl FromStr for Kind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, group) = text.split_once('.').unwrap_or((text, ""));
        let is_kind = kind.starts_with(|c: char| c.is_ascii_uppercase())
            && kind.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        let is_group = group.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '.' | '-'));
        if is_kind && is_group {
            Ok(Self::new(group, kind))
        } else {
            Err("expected KIND or KIND.GROUP, such as ServiceAccount or ClusterRole.rbac.authorization.k8s.io".into())
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dot = if self.group.is_empty() { "" } else { "." };
        write!(f, "{}{dot}{}", self.kind, self.group)
    }
}

/// One shared string, `group/kind/name/namespace`.
///
/// A manifest does not say which kinds are cluster-scoped, so its keys all carry a namespace. With the
/// namespace last, a cluster-scoped key is a prefix of each of them, and one ordered lookup finds both.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectKey(Substr);

impl ObjectKey {
    pub fn new(group: &str, kind: &str, namespace: &str, name: &str) -> Self {
        // No stored object has a slash in any part. An unescaped slash would let one key pose as another.
        let parts = [group, kind, name, namespace];
        if parts.iter().any(|part| part.contains('/')) {
            return Self(parts.map(|part| part.replace('/', "%2F")).join("/").into());
        }
        Self(parts.join("/").into())
    }

    /// Makes neighbouring keys share allocations. On its own, a key takes nearly twice the memory of its text.
    pub fn pack<'a>(keys: impl IntoIterator<Item = &'a mut Self>) {
        let mut keys = keys.into_iter().peekable();
        while let Some(first) = keys.next() {
            let mut text = first.0.to_string();
            let mut group = vec![first];
            while let Some(key) = keys.next_if(|key| text.len() + key.size() <= PACK_BYTES) {
                text.push_str(&key.0);
                group.push(key);
            }
            let text = ArcStr::from(text);
            let mut start = 0;
            for key in group {
                key.0 = text.substr(start..start + key.size());
                start += key.size();
            }
        }
    }

    fn part(&self, position: usize) -> &str {
        self.0.split('/').nth(position).unwrap_or_default()
    }

    pub fn group(&self) -> &str {
        self.part(0)
    }

    pub fn kind_name(&self) -> &str {
        self.part(1)
    }

    pub fn name(&self) -> &str {
        self.part(2)
    }

    /// Empty for a cluster-scoped object.
    pub fn namespace(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }

    /// The text that is the same for this kind and name in every namespace.
    pub fn without_namespace(&self) -> &str {
        self.0.rsplit_once('/').map_or("", |(start, _)| start)
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub fn kind(&self) -> Kind {
        Kind::new(self.group(), self.kind_name())
    }

    pub fn is(&self, kind: &Kind) -> bool {
        let after_group = self.0.strip_prefix(&*kind.group).and_then(|rest| rest.strip_prefix('/'));
        after_group.and_then(|rest| rest.strip_prefix(&*kind.kind)).is_some_and(|rest| rest.starts_with('/'))
    }

    pub fn cluster_scoped(&self) -> Self {
        Self::new(self.group(), self.kind_name(), "", self.name())
    }

    /// Whether `listed`, a key from a manifest, means this object.
    pub fn covers(&self, listed: &Self) -> bool {
        let is_cluster_scoped = self.0.ends_with('/');
        if is_cluster_scoped { listed.0.starts_with(&*self.0) } else { self == listed }
    }

    /// Whether the object is of a built-in kind that holds data and has no namespace.
    pub fn is_cluster_scoped_data(&self) -> bool {
        [CRD, NAMESPACE, VOLUME].iter().any(|kind| self.is(kind))
    }

    /// Whether a rule that asks for this one object needs more than its metadata.
    pub fn is_read_whole_live(&self) -> bool {
        self.kind().is_read_whole() || self.is(&VOLUME) || self.is(&VOLUME_CLAIM)
    }

    /// The group of a custom resource must have a dot, and Kubernetes reserves `k8s.io`.
    pub fn is_built_in(&self) -> bool {
        !self.group().contains('.') || self.group().ends_with(".k8s.io")
    }

    /// Whether the object is a role or a role binding.
    pub fn grants_access(&self) -> bool {
        self.group() == "rbac.authorization.k8s.io"
    }

    /// An empty `namespace` stands for the whole cluster.
    pub fn is_within(&self, namespace: &str) -> bool {
        namespace.is_empty() || self.namespace() == namespace
    }

    /// The namespace that the object is in, or for a Namespace its own name. Excluding that namespace excludes the
    /// object.
    pub fn home(&self) -> &str {
        if self.is(&NAMESPACE) { self.name() } else { self.namespace() }
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace() {
            "" => write!(f, "{} {}", self.kind_name(), self.name()),
            namespace => write!(f, "{} {namespace}/{}", self.kind_name(), self.name()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cluster_scoped_key_covers_any_listed_namespace_but_no_longer_name() {
        let issuer = CLUSTER_ISSUER.key("", "ca");
        assert!(issuer.covers(&CLUSTER_ISSUER.key("apps", "ca")));
        assert!(!issuer.covers(&CLUSTER_ISSUER.key("apps", "ca-2")));
        assert!(!CONFIG_MAP.key("app", "a").covers(&CONFIG_MAP.key("apps", "a")));
    }

    #[test]
    fn packed_keys_are_the_same_keys_and_keep_little_alive() {
        let names = (0..100).map(|n| format!("é{n}")).chain(["long".repeat(PACK_BYTES), String::new()]);
        let keys: Vec<_> = names.map(|name| CONFIG_MAP.key("ui", &name)).collect();
        let mut packed = keys.clone();
        ObjectKey::pack(&mut packed);
        assert_eq!(packed, keys);
        assert!(ArcStr::ptr_eq(packed[0].0.parent(), packed[1].0.parent()));
        assert!(packed.iter().all(|key| key.0.parent().len() <= PACK_BYTES.max(key.size())));
    }

    #[test]
    fn a_slash_cannot_move_a_key_to_another_namespace() {
        let forged = CONFIG_MAP.key("tenant", "settings/victim");
        assert_eq!((forged.name(), forged.namespace()), ("settings%2Fvictim", "tenant"));
    }

    #[test]
    fn kinds_parse_as_the_guard_flag_takes_them() {
        assert_eq!("ClusterIssuer.cert-manager.io".parse(), Ok(CLUSTER_ISSUER));
        assert_eq!("ConfigMap".parse(), Ok(CONFIG_MAP));
        assert!("configmaps".parse::<Kind>().unwrap_err().contains("KIND.GROUP"));
    }
}
