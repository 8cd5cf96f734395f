//! Objects from files, as Helm would treat them.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context, bail, ensure};

pub use crate::assess::files::{Rendered, Role, put, put_policy};
use crate::{
    assess::files::{Bundle, Placed},
    cluster::Api,
    model::{
        cache::Index,
        entry::Document,
        manifest::{ManifestObject, Section},
        object::{CRD, Kind, ObjectKey, POLICY},
    },
    system::{
        input::{self, Input},
        manifests,
    },
};

/// The cluster-scoped kinds that charts commonly ship, for when there is no cluster to ask.
const CLUSTER_SCOPED: [(&str, &[&str]); 13] = [
    ("", &["Namespace", "Node", "PersistentVolume"]),
    (
        "admissionregistration.k8s.io",
        &[
            "MutatingAdmissionPolicy",
            "MutatingAdmissionPolicyBinding",
            "MutatingWebhookConfiguration",
            "ValidatingAdmissionPolicy",
            "ValidatingAdmissionPolicyBinding",
            "ValidatingWebhookConfiguration",
        ],
    ),
    ("apiextensions.k8s.io", &["CustomResourceDefinition"]),
    ("apiregistration.k8s.io", &["APIService"]),
    ("cert-manager.io", &["ClusterIssuer"]),
    ("cozystack.io", &["ApplicationDefinition"]),
    ("flowcontrol.apiserver.k8s.io", &["FlowSchema", "PriorityLevelConfiguration"]),
    ("networking.k8s.io", &["IngressClass"]),
    ("node.k8s.io", &["RuntimeClass"]),
    ("rbac.authorization.k8s.io", &["ClusterRole", "ClusterRoleBinding"]),
    ("scheduling.k8s.io", &["PriorityClass"]),
    ("storage.k8s.io", &["CSIDriver", "StorageClass"]),
    ("titledeed.dev", &["OwnershipPolicy"]),
];

pub fn objects(input: Input) -> anyhow::Result<Vec<Rendered>> {
    let role = |section| match section {
        Section::Templates => Role::Ordinary,
        Section::Hooks => Role::Hook,
        Section::Crds => Role::Crd,
    };
    let objects = manifests::objects(input)?.into_iter();
    Ok(objects.map(|(entry, section)| Rendered { entry, role: role(section) }).collect())
}

/// The object as the forecast takes it. `key` is the one under which it would be stored.
pub fn shipped(key: &ObjectKey, entry: &Document, role: Role) -> ManifestObject {
    let section = match role {
        Role::Ordinary => Section::Templates,
        Role::Hook => Section::Hooks,
        Role::Crd => Section::Crds,
    };
    ManifestObject::whole(key.clone(), entry.clone(), section)
}

/// The same for all the objects of a release in `namespace`.
pub fn shipped_to(api: &Api, namespace: &str, objects: &[Rendered]) -> Vec<ManifestObject> {
    let scopes = Scopes::new(Some(api), objects);
    objects.iter().map(|it| shipped(&scopes.key(&it.entry, namespace), &it.entry, it.role)).collect()
}

/// Empty input is what a failed command leaves in a pipe, so it is never a pass.
pub fn read(path: &std::path::Path) -> anyhow::Result<Input> {
    let input = input::read(path)?;
    let name = if path.as_os_str() == "-" { "standard input".into() } else { path.display().to_string() };
    ensure!(!input.documents.is_empty(), "{name} is empty; did the command that made it fail?");
    Ok(input)
}

/// Knows which kinds have no namespace: from the cluster, the CRDs in the input, or a built-in list.
pub struct Scopes<'a> {
    api: Option<&'a Api>,
    defined: BTreeMap<Kind, bool>,
}

impl<'a> Scopes<'a> {
    pub fn new<'r>(api: Option<&'a Api>, objects: impl IntoIterator<Item = &'r Rendered>) -> Self {
        let crds = objects.into_iter().map(|object| &object.entry).filter(|entry| entry.kind() == CRD);
        let defined = crds.map(|crd| (defined_by(crd), crd.text("/spec/scope") != "Cluster")).collect();
        Self { api, defined }
    }

    pub fn key(&self, entry: &Document, default_namespace: &str) -> ObjectKey {
        entry.key(default_namespace, |kind| {
            let served = self.api.and_then(|api| Some(api.discovery().get(kind)?.namespaced));
            let defined = || self.defined.get(kind).copied();
            let is_global =
                |(group, kinds): &(&str, &[&str])| kind.group == *group && kinds.contains(&&*kind.kind);
            served.or_else(defined).or(Some(!CLUSTER_SCOPED.iter().any(is_global)))
        })
    }
}

/// Gives each object the key under which it would be stored.
pub fn place<'a>(bundles: &'a [Bundle], api: Option<&Api>, namespace: Option<&str>) -> Vec<Placed<'a>> {
    let scopes = Scopes::new(api, bundles.iter().flat_map(|bundle| &bundle.objects));
    let mut placed = Vec::new();
    for bundle in bundles {
        let home = bundle.namespace.as_deref().or(namespace).unwrap_or("default");
        let is_homeless = namespace.is_none() && bundle.name.is_none();
        for Rendered { entry, role } in &bundle.objects {
            let key = scopes.key(entry, home);
            let namespace_unknown =
                is_homeless && !key.namespace().is_empty() && entry.text("/metadata/namespace").is_empty();
            placed.push(Placed {
                key,
                entry,
                role: *role,
                by: bundle.by.as_ref(),
                release: bundle.release(home),
                namespace_unknown,
            });
        }
    }
    placed
}

pub fn defined_by(crd: &Document) -> Kind {
    Kind::new(crd.text("/spec/group"), crd.text("/spec/names/kind"))
}

/// Adds those of `--policy`, in which a fault is an error.
pub fn put_policies(index: &mut Index, policies: &[Document]) -> anyhow::Result<()> {
    for entry in policies {
        if let Some(fault) = put_policy(index, entry).first() {
            bail!("--policy: {}: {fault}", entry.place);
        }
    }
    Ok(())
}

/// The policies in the files of `--policy`.
pub fn policies(paths: &[PathBuf]) -> anyhow::Result<Vec<Document>> {
    let mut all = Vec::new();
    for path in paths {
        let before = all.len();
        let entries = read(path).and_then(objects).context("--policy")?;
        all.extend(entries.into_iter().map(|object| object.entry).filter(|entry| entry.kind() == POLICY));
        if all.len() == before {
            bail!("--policy: {} holds no OwnershipPolicy", path.display());
        }
    }
    Ok(all)
}
