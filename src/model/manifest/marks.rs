//! An object's labels and annotations, however the object was read.

use serde_json::Value;

use crate::model::{names, object::Metadata};

/// Reads labels and annotations, from a parsed document or from the metadata of a review.
pub trait Marks {
    fn annotation(&self, name: &str) -> Option<&str>;

    fn label(&self, name: &str) -> Option<&str>;

    /// Flux accepts each of its marks as a label or as an annotation, and ignores the case of the value.
    fn has_flux_mark(&self, name: &str, value: &str) -> bool {
        let matches = |mark: &str| mark.eq_ignore_ascii_case(value);
        self.label(name).is_some_and(matches) || self.annotation(name).is_some_and(matches)
    }

    /// kustomize leaves such an object out of its build.
    fn is_local_config(&self) -> bool {
        !matches!(self.annotation("config.kubernetes.io/local-config"), None | Some("" | "false"))
    }

    /// The options in Argo CD's annotation, such as `Prune=false`.
    fn sync_options(&self) -> impl Iterator<Item = &str> {
        self.annotation(names::ARGO_SYNC_OPTIONS).unwrap_or_default().split(',').map(str::trim)
    }

    /// Whether the object's `titledeed.dev/accept` lists this finding.
    fn accepts(&self, code: &str) -> bool {
        accepts(self.annotation(names::ACCEPT), code)
    }
}

/// Whether a value of `titledeed.dev/accept` lists this finding.
pub fn accepts(annotation: Option<&str>, code: &str) -> bool {
    annotation.unwrap_or_default().split(',').any(|listed| listed.trim() == code)
}

impl Marks for Value {
    fn annotation(&self, name: &str) -> Option<&str> {
        self.get("metadata")?.get("annotations")?.get(name)?.as_str()
    }

    fn label(&self, name: &str) -> Option<&str> {
        self.get("metadata")?.get("labels")?.get(name)?.as_str()
    }
}

/// The webhook reads only the annotations that are named here.
impl Marks for Metadata<'_> {
    fn annotation(&self, name: &str) -> Option<&str> {
        let annotations = self.annotations.as_ref()?;
        let value = match name {
            names::ACCEPT => &annotations.accept,
            names::ARGO_SYNC_OPTIONS => &annotations.sync_options,
            names::FLUX_PRUNE => &annotations.flux_prune,
            names::FLUX_RECONCILE => &annotations.flux_reconcile,
            names::FLUX_SSA => &annotations.flux_ssa,
            names::RESOURCE_POLICY => &annotations.resource_policy,
            names::RESOURCE_SET_PRUNE => &annotations.resource_set_prune,
            _ => return None,
        };
        value.as_deref()
    }

    fn label(&self, name: &str) -> Option<&str> {
        Metadata::label(self, name)
    }
}
