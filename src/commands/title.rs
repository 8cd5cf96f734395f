//! Whether a release may be given an object. `check`, `explain`, `adopt` and `move` agree through this.

use super::survey::{Live, Survey};
use crate::{
    findings::{Finding, Report},
    names,
    object::{CRD, Identity, NAMESPACE, ObjectKey},
};

impl Survey {
    /// The other release that stands in the way of adoption, and why.
    pub fn rival(&self, live: &Live, release: &Identity) -> Option<(Identity, String)> {
        let Live { key, facts, .. } = live;
        if facts.owner().as_ref() == Some(release) {
            return None;
        }
        if let Some(owner) = facts.annotated_release().filter(|owner| owner != release) {
            if !self.is_gone(&owner) {
                return Some((owner.clone(), format!("belongs to release {owner}")));
            }
            // Flux can store a release's records in any namespace.
            if live.is_from_flux() && !self.sees_all_records {
                return Some((
                    owner.clone(),
                    format!("belongs to Flux release {owner}, whose records may be out of sight"),
                ));
            }
        }
        let declared = self.view(|view| view.policies().declared(key).to_vec());
        if declared.iter().any(|claim| claim.release == *release) {
            return None;
        }
        if let Some(claim) = declared.first() {
            let why =
                format!("is declared for release {} in OwnershipPolicy {}", claim.release, claim.policy);
            return Some((claim.release.clone(), why));
        }
        let lister =
            self.listers(key, Some(facts)).into_iter().find(|it| it.deployed && it.release != *release)?;
        Some((lister.release.clone(), format!("is listed by release {}", lister.release)))
    }

    /// The refusal, if `key` is a reserved issuer on which the release has no declared claim.
    pub fn reserved_against(&self, key: &ObjectKey, release: &Identity) -> Option<Finding> {
        self.view(|view| {
            let reservation = view.policies().reservation(key).filter(|_| !view.policies().declares(key, release))?;
            let why = format!(
                "is reserved by OwnershipPolicy {}; rename it in the chart, or declare a claim for release {release}",
                reservation.policy
            );
            Some(Finding::on("reserved-issuer", key, why))
        })
    }
}

/// What the user should know before a release gets the object.
pub fn warn_of_risks(live: &Live, release: &Identity, report: &mut Report) {
    let Live { key, facts, .. } = live;
    let contents = [(NAMESPACE, "everything in it"), (CRD, "every object of its kind")];
    if let Some((_, contents)) = contents.iter().find(|(kind, _)| key.is(kind)) {
        report.note(format!(
            "{key}: uninstalling release {release} will delete it and {contents}, unless the chart gives it {}: keep",
            names::RESOURCE_POLICY
        ));
    }
    if facts.is_another_tools() {
        report
            .note(format!("{key} has the marks of another tool or controller, which may go on changing it"));
    }
    if facts.opted_out {
        report.note(format!("{key} has {}=true, so the webhook will not guard it", names::IGNORE));
    }
}
