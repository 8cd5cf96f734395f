//! Where what an object says of its owner and what the releases list disagree.

use std::collections::BTreeSet;

use super::scan::Scan;
use crate::{
    commands::survey::{Lister, Survey},
    findings::{Finding, Report},
    object::{Facts, ObjectKey},
    ownership::{Holder, Ownership},
    text,
};

pub fn check(survey: &Survey, scan: &Scan, report: &mut Report) {
    let discovery = survey.api.discovery();
    let keys: BTreeSet<ObjectKey> = survey.view(|view| {
        let listings = view.index.releases.iter().flat_map(|(_, history)| history.active());
        let listed = listings
            .flat_map(|crate::cache::Active { listing, .. }| &listing.objects)
            .map(|listed| discovery.resolve(&listed.key));
        listed
            .chain(view.index.objects.after(None).map(|(key, _)| key.clone()))
            .filter(|key| scan.covers(key))
            .collect()
    });
    for key in &keys {
        let facts = survey.cache.read().objects.existing(key).cloned();
        let listers = survey.listers(key, facts.as_deref());
        let mut found = Vec::new();
        if listers.len() > 1 {
            let releases = text::listed(listers.iter().map(|lister| &lister.release));
            found.push(Finding::on(
                "listed-twice",
                key,
                format!("is listed by releases {releases}; remove it from all charts but one"),
            ));
        } else if let Some(lister) = listers.iter().find(|lister| !lister.trusted && facts.is_some()) {
            let why = format!(
                "is listed by release {}, but that claim is set aside: its record is in {}, which is not in --trusted-namespaces",
                lister.release,
                lister.record.namespace()
            );
            found.push(Finding::on("untrusted-claim", key, why));
        }
        if let Some(facts) = facts.as_deref().filter(|facts| !facts.deleting) {
            found.extend(unowned(survey, key, facts, &listers));
            found.extend(orphaned(survey, scan, key, facts));
            found.extend(endangered(survey, key, facts, &listers));
        }
        let owner = facts.and_then(|facts| facts.annotated_release());
        report.findings.extend(found.into_iter().map(|finding| finding.owner(owner.clone())));
    }
}

fn unowned(survey: &Survey, key: &ObjectKey, facts: &Facts, listers: &[Lister]) -> Option<Finding> {
    if facts.owner().is_some() || facts.opted_out {
        return None;
    }
    let (claim, release) = survey.view(|view| match Ownership::of(view, key, Some(facts)).holder() {
        Holder::Release { release, basis, .. } => {
            Some((format!("release {release} has a {} claim", basis.name()), Some(release.clone())))
        }
        Holder::Tie(releases) => Some((format!("releases {} all claim it", text::listed(releases)), None)),
        Holder::Untrusted(release) => {
            Some((format!("release {release} lists it"), (listers.len() == 1).then(|| release.clone())))
        }
        Holder::Nobody => None,
    })?;
    let release = release.filter(|release| survey.reserved_against(key, release).is_none());
    let fix = release.map(|release| survey.connection.commands().adopt(key, &release));
    Some(Finding::on("unowned", key, format!("lacks Helm's ownership keys, though {claim}")).fix(fix))
}

fn orphaned(survey: &Survey, scan: &Scan, key: &ObjectKey, facts: &Facts) -> Option<Finding> {
    let release =
        facts.annotated_release().filter(|_| survey.sees_all_records && !scan.dependents.contains(key))?;
    // A declared claim is how an object waits for its release.
    let is_awaited = survey.view(|view| view.policies().declares(key, &release));
    let why = format!("names release {release}, which is gone; adopt, disown or delete it");
    (!is_awaited && survey.is_gone(&release)).then(|| Finding::on("orphaned", key, why))
}

/// Helm deletes what a manifest lists, whoever owns it now.
fn endangered(survey: &Survey, key: &ObjectKey, facts: &Facts, listers: &[Lister]) -> Vec<Finding> {
    let owner = facts.annotated_release();
    let is_reserved = survey.view(|view| view.policies().reservation(key).is_some());
    let has_left = owner.is_some() || facts.opted_out || facts.left_for_gitops() || is_reserved;
    let former = listers.iter().filter(|lister| has_left && Some(&lister.release) != owner.as_ref());
    let finding = |lister: &Lister| {
        let when = match (lister.survives_uninstall, facts.is_kept()) {
            (true, true) => return None,
            (true, false) => "drops it from its chart",
            (false, true) => "is uninstalled",
            (false, false) => "is uninstalled or drops it from its chart",
        };
        // Either command adds `keep`, and says what remains to do.
        let fix = match &owner {
            Some(owner) => owner.is_valid().then(|| survey.connection.commands().r#move(key, owner)),
            None => Some(survey.connection.commands().disown(key)),
        };
        let why = format!("would be deleted when release {}, which does not own it, {when}", lister.release);
        Some(Finding::on("former-owner-deletes", key, why).fix(fix))
    };
    former.filter_map(finding).collect()
}
