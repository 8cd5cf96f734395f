//! The kinds with which Flux and Argo CD deploy from Git, and the marks that they read on the objects that they deploy.

use super::{
    document::Document,
    manifest::{Keep, Marks},
    object::{APPLICATION, HELM_RELEASE, KUSTOMIZATION, Kind},
};

/// A kind of object that deploys other objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    Kustomization,
    HelmRelease,
    Application,
    ApplicationSet,
    ResourceSet,
}

const TOOLS: [(Kind, Tool); 5] = [
    (KUSTOMIZATION, Tool::Kustomization),
    (HELM_RELEASE, Tool::HelmRelease),
    (APPLICATION, Tool::Application),
    (Kind::known("argoproj.io", "ApplicationSet"), Tool::ApplicationSet),
    (Kind::known("fluxcd.controlplane.io", "ResourceSet"), Tool::ResourceSet),
];

impl Tool {
    pub fn of(kind: &Kind) -> Option<Self> {
        TOOLS.into_iter().find(|(tool_kind, _)| tool_kind == kind).map(|(_, tool)| tool)
    }

    /// Whether a tool's kind has this name, which is without its group.
    pub fn is_kind_name(name: &str) -> bool {
        TOOLS.into_iter().any(|(kind, _)| kind.kind == name)
    }
}

impl Document {
    pub fn tool(&self) -> Option<Tool> {
        Tool::of(&self.kind())
    }

    /// The items of the list at a JSON pointer, each as a document with the same place.
    pub fn items(&self, pointer: &str) -> impl Iterator<Item = Self> {
        let items = self.at(pointer).as_array().into_iter().flatten();
        items.map(|value| Self { place: self.place.clone(), value: value.clone() })
    }

    /// Empty if the annotation is missing.
    pub fn annotation(&self, name: &str) -> &str {
        self.value.annotation(name).unwrap_or_default()
    }

    /// Whether a label or an annotation `kustomize.toolkit.fluxcd.io/NAME` has this value.
    pub fn has_flux_mark(&self, name: &str, value: &str) -> bool {
        self.value.has_flux_mark(&format!("kustomize.toolkit.fluxcd.io/{name}"), value)
    }

    /// Flux neither applies nor prunes such an object.
    pub fn is_left_alone_by_flux(&self) -> bool {
        Keep::read(&self.value).is_ignored_by_flux
    }

    /// kustomize leaves such an object out of its build.
    pub fn is_local_config(&self) -> bool {
        self.value.is_local_config()
    }

    /// Argo CD treats Helm's hooks as its own.
    pub fn is_argo_hook(&self) -> bool {
        ["argocd.argoproj.io/hook", "helm.sh/hook"].iter().any(|name| !self.annotation(name).is_empty())
    }
}
