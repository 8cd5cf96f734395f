//! The objects that `check` is given, by who deploys them.

use serde_json::Value;

use crate::{
    findings::Finding,
    model::{
        document::Place,
        kinds::Discovery,
        manifest::{ManifestObject, Scopes},
        object::{ObjectKey, ReleaseId},
    },
};

/// The objects of one release, or of files whose release was not given.
#[derive(Default)]
pub struct Bundle {
    /// The Kustomization or Application that deploys them.
    pub deployer: Option<ObjectKey>,
    pub name: Option<String>,
    /// None leaves it to `-n`, and then to the kube context.
    pub namespace: Option<String>,
    /// Each has its key as the manifest writes it.
    pub objects: Vec<ManifestObject>,
    /// Helmfile uninstalls the release, before it deploys the others.
    pub is_uninstalled: bool,
}

impl Bundle {
    pub fn release(&self, default_namespace: &str) -> Option<ReleaseId> {
        Some(ReleaseId::new(self.namespace.as_deref().unwrap_or(default_namespace), self.name.as_ref()?))
    }
}

/// One object of a bundle, with what the bundle says of it.
pub struct Member<'a> {
    /// It has the key under which it would be stored.
    pub object: ManifestObject,
    pub deployer: Option<&'a ObjectKey>,
    pub release: Option<ReleaseId>,
    /// Nothing says which namespace it goes to, so it can clash only with its own file's objects.
    pub namespace_unknown: bool,
}

impl<'a> Member<'a> {
    /// `namespace` is that of `-n`, or of the kube context.
    pub fn all(bundles: &'a [Bundle], discovery: Option<&Discovery>, namespace: Option<&str>) -> Vec<Self> {
        let scopes = Scopes::new(discovery, bundles.iter().flat_map(|bundle| &bundle.objects));
        let mut members = Vec::new();
        for bundle in bundles {
            let default_namespace = bundle.namespace.as_deref().or(namespace).unwrap_or("default");
            let is_guessed = namespace.is_none() && bundle.name.is_none();
            for written in &bundle.objects {
                let key = scopes.stored_key(&written.key, default_namespace);
                let gets_default = written.key.namespace().is_empty() && !key.namespace().is_empty();
                members.push(Self {
                    object: ManifestObject { key, ..written.clone() },
                    deployer: bundle.deployer.as_ref(),
                    release: bundle.release(default_namespace),
                    namespace_unknown: is_guessed && gets_default,
                });
            }
        }
        members
    }

    pub fn key(&self) -> &ObjectKey {
        &self.object.key
    }

    pub fn body(&self) -> &Value {
        self.object.body().unwrap_or(&Value::Null)
    }

    /// Where it was read, in words.
    pub fn location(&self) -> String {
        self.object.place().map(Place::to_string).unwrap_or_default()
    }

    /// Points the finding at this object's line.
    pub fn locate(&self, finding: Finding) -> Finding {
        match self.object.place() {
            Some(place) => finding.at(place),
            None => finding,
        }
    }
}
