//! The labels and annotations that keep Helm, Flux or Argo CD from deleting an object. Only this file reads them.

use super::Marks;
use crate::model::names;

/// Which deletions an object is protected from. Some tools read the manifest's copy of the object and some the live
/// object, so each field says which copy counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Keep {
    /// Helm's uninstall spares a document of the stored manifest that has any resource policy.
    pub on_uninstall: bool,
    /// Helm's upgrade and Argo CD's finalizer spare a live object whose resource policy is exactly `keep`.
    pub on_upgrade: bool,
    /// The resource policy is `keep`, in any case and with any spaces around it.
    pub is_asked: bool,
    /// A Kustomization spares a live object with `prune: disabled`.
    pub from_flux_prune: bool,
    /// A Kustomization neither applies nor prunes a live object with `reconcile: disabled` or `ssa: Ignore`.
    pub is_ignored_by_flux: bool,
    /// A ResourceSet spares a live object with its own `prune: disabled`.
    pub from_resource_set: bool,
    /// The live object's `Prune=` option spares it. With None, the Application's own options decide.
    pub from_argo_prune: Option<bool>,
    /// The live object's `Delete=` option spares it when the Application is deleted. With None, the Application
    /// decides.
    pub from_argo_delete: Option<bool>,
}

impl Keep {
    pub fn read(object: &impl Marks) -> Self {
        let policy = object.annotation(names::RESOURCE_POLICY);
        Self {
            on_uninstall: policy.is_some(),
            on_upgrade: policy == Some("keep"),
            is_asked: policy.is_some_and(|policy| policy.trim().eq_ignore_ascii_case("keep")),
            from_flux_prune: object.has_flux_mark(names::FLUX_PRUNE, "disabled"),
            is_ignored_by_flux: object.has_flux_mark(names::FLUX_RECONCILE, "disabled")
                || object.has_flux_mark(names::FLUX_SSA, "ignore"),
            from_resource_set: object.has_flux_mark(names::RESOURCE_SET_PRUNE, "disabled"),
            ..Self::of_sync_options(object.sync_options())
        }
    }

    /// Reads Argo CD's sync options, of an object or of an Application.
    pub fn of_sync_options<'a>(options: impl Iterator<Item = &'a str>) -> Self {
        let mut keep = Self::default();
        for (name, value) in options.filter_map(|option| option.split_once('=')) {
            // With `confirm`, a person is asked first.
            let spares = matches!(value, "false" | "confirm");
            match name {
                // If an option is repeated, the first one counts.
                "Prune" if keep.from_argo_prune.is_none() => keep.from_argo_prune = Some(spares),
                "Delete" if keep.from_argo_delete.is_none() => keep.from_argo_delete = Some(spares),
                _ => {}
            }
        }
        keep
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::object::Object;

    #[test]
    fn a_manifest_and_a_review_read_each_mark_alike() {
        let none = Keep::default();
        for (name, value, expected) in [
            (
                names::RESOURCE_POLICY,
                "keep",
                Keep { on_uninstall: true, on_upgrade: true, is_asked: true, ..none },
            ),
            (names::RESOURCE_POLICY, " Keep", Keep { on_uninstall: true, is_asked: true, ..none }),
            (names::RESOURCE_POLICY, "", Keep { on_uninstall: true, ..none }),
            (names::FLUX_PRUNE, "Disabled", Keep { from_flux_prune: true, ..none }),
            (names::FLUX_PRUNE, "enabled", none),
            (names::FLUX_RECONCILE, "disabled", Keep { is_ignored_by_flux: true, ..none }),
            (names::FLUX_SSA, "Ignore", Keep { is_ignored_by_flux: true, ..none }),
            (names::RESOURCE_SET_PRUNE, "disabled", Keep { from_resource_set: true, ..none }),
            (
                names::ARGO_SYNC_OPTIONS,
                "Replace=true, Prune=confirm,Delete=true",
                Keep { from_argo_prune: Some(true), from_argo_delete: Some(false), ..none },
            ),
        ] {
            let object = json!({"metadata": {"annotations": {name: value}}});
            let text = object.to_string();
            assert_eq!(Keep::read(&object), expected, "{name}: {value}");
            assert_eq!(
                Keep::read(&Object::parse(text.as_bytes()).unwrap().metadata),
                expected,
                "{name}: {value}"
            );
        }
    }
}
