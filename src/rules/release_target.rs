//! Release target: Flux uninstalls a release whose name or namespaces change.

use super::{Decision, Effect, Write};
use crate::model::settings::Rule;

pub fn release_target(write: &Write, decision: &mut Decision) {
    let old = write.old.and_then(|old| old.helm_release.as_ref());
    let Some((old, new)) = old.zip(write.new.helm_release.as_ref()) else { return };
    let changes = [
        ("targetNamespace", old.release_namespace != new.release_namespace),
        ("storageNamespace", old.target.storage_namespace != new.target.storage_namespace),
        ("releaseName", old.target.release_name != new.target.release_name),
    ];
    if let Some((field, _)) = changes.into_iter().find(|(_, is_changed)| *is_changed) {
        let message = format!(
            "{} changes its {field}, so Flux will uninstall release {}, which deletes its objects, and install it anew",
            write.key,
            old.release()
        );
        decision.add(Rule::ReleaseTarget, Effect::Warn, message);
    }
}
