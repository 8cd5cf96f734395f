//! Where what an object says of its owner and what the releases list disagree.

use super::Auditor;
use crate::{
    assess::findings::{Code, Finding, Report},
    model::{
        cache::View,
        names,
        object::{Facts, ObjectKey},
        ownership::{self, Holder, Ownership, Recorded, removal},
        settings::Rule,
        text,
    },
    rules::{self, Write},
};

pub fn check(view: &View, auditor: &Auditor, key: &ObjectKey, facts: &Facts, report: &mut Report) {
    let ownership = Ownership::of(view, key, Some(facts));
    let mut found = Vec::from_iter(listed_twice(&ownership));
    if !facts.deleting {
        let unowned = unowned(auditor, &ownership, facts);
        found.extend(unowned.or_else(|| untrusted(&ownership)));
        found.extend(abandoned(view, auditor, &ownership, facts));
        found.extend(
            ownership.listed_by().iter().filter_map(|claim| endangered(auditor, &ownership, facts, claim)),
        );
    }
    found.extend(violations(view, auditor, key, facts));
    report.findings.extend(found.into_iter().map(|finding| finding.owner(facts.annotated_release())));
    if facts.opted_out
        && auditor.scope.release.as_ref().is_none_or(|only| ownership.named.as_ref() == Some(only))
    {
        let command = auditor.commands.kubectl("annotate", [key], &format!("{}-", names::IGNORE));
        report.note(format!(
            "{key} is still opted out, so the webhook does not guard it; to end that: {command}"
        ));
    }
}

pub fn listed_twice(ownership: &Ownership) -> Option<Finding> {
    let claims = Some(ownership.listed_by()).filter(|claims| claims.len() > 1)?;
    let releases = text::listed(claims.iter().map(|claim| claim.release));
    Some(Finding::on(
        Code::ListedByTwo,
        ownership.key,
        format!("is listed by releases {releases}; remove it from all charts but one"),
    ))
}

fn untrusted(ownership: &Ownership) -> Option<Finding> {
    let [claim] = ownership.listed_by()[..] else { return None };
    let why = format!(
        "is listed by release {}, but that claim is set aside: its record is in {}, which is not in --trusted-namespaces",
        claim.release,
        claim.id.namespace()
    );
    (!claim.is_trusted())
        .then(|| Finding::on(Code::UntrustedClaim, ownership.key, why).of_release(claim.release))
}

fn unowned(auditor: &Auditor, ownership: &Ownership, facts: &Facts) -> Option<Finding> {
    if facts.owner().is_some() || facts.opted_out {
        return None;
    }
    let (claim, release) = match ownership.holder() {
        Holder::Release { release, basis, .. } => {
            (format!("release {release} has a {} claim", basis.name()), Some(release))
        }
        Holder::Tie(releases) => (format!("releases {} all claim it", text::listed(releases)), None),
        Holder::Untrusted(release) => (
            format!("release {release} lists it, in a record outside --trusted-namespaces"),
            (ownership.listed_by().len() == 1).then_some(release),
        ),
        Holder::Nobody => return None,
    };
    let aside = match facts.tool {
        _ if facts.has_controller => "; a controller owns it, and adopting it may start a fight".into(),
        Some(tool) => format!("; it has the marks of {}", tool.name()),
        None => String::new(),
    };
    let finding = Finding::on(
        Code::Unowned,
        ownership.key,
        format!("lacks Helm's ownership keys, though {claim}{aside}"),
    );
    let may_adopt = |release: &&_| !facts.has_controller && ownership.reserved_against(release).is_none();
    let fix = release.filter(may_adopt).map(|release| auditor.commands.adopt(ownership.key, release));
    Some(Finding { release: release.cloned(), ..finding }.fix(fix))
}

/// The object names a release that does not list it.
fn abandoned(view: &View, auditor: &Auditor, ownership: &Ownership, facts: &Facts) -> Option<Finding> {
    // Controllers copy annotations to what they own, as from a Deployment to its ReplicaSets.
    let release = ownership.named.as_ref().filter(|_| !facts.has_owner_reference && !facts.is_hook)?;
    // A declared claim is how an object waits for its release.
    if ownership.recorded_by(release).is_some() || ownership.is_declared_for(release) {
        return None;
    }
    let choices = format!("adopt or disown it, or annotate it {}", names::ACCEPT);
    let Some(id) = ownership::history_of(view, release) else {
        let why =
            format!("names release {release}, which is not installed; install that, {choices}=orphaned");
        let is_gone = auditor.scope.sees_all_records && ownership::is_gone(view, release);
        return is_gone.then(|| Finding::on(Code::Orphaned, ownership.key, why));
    };
    let history = view.history(&id)?;
    let is_known = !history.newest()?.status.is_busy()
        && history.wanted().next().is_none()
        && ownership::damaged_records(&id, history).is_empty();
    let why = format!(
        "names release {release}, which does not list it and so never updates it; put it in the chart, disown it, or annotate it {}=unlisted",
        names::ACCEPT
    );
    is_known.then(|| Finding::on(Code::Unlisted, ownership.key, why))
}

fn endangered(auditor: &Auditor, ownership: &Ownership, facts: &Facts, claim: &Recorded) -> Option<Finding> {
    let (key, owner) = (ownership.key, ownership.named.as_ref());
    let has_left =
        owner.is_some() || facts.opted_out || facts.left_for_gitops() || ownership.reservation.is_some();
    let when = match (removal::uninstall_deletes(claim.listed), removal::dropping_deletes(facts)) {
        _ if !has_left || Some(claim.release) == owner => return None,
        (false, false) => return None,
        (false, true) => "drops it from its chart",
        (true, false) => "is uninstalled",
        (true, true) => "is uninstalled or drops it from its chart",
    };
    // Either command takes the object out of that release's record.
    let fix = match owner {
        Some(owner) => owner.is_valid().then(|| auditor.commands.r#move(key, owner)),
        None => Some(auditor.commands.disown(key)),
    };
    let why = format!("would be deleted when release {}, which does not own it, {when}", claim.release);
    Some(Finding::on(Code::FormerOwnerDeletes, key, why).of_release(claim.release).fix(fix))
}

/// What the webhook warns of on each write: reserved or claimed issuers, and duplicate HelmReleases.
fn violations(view: &View, auditor: &Auditor, key: &ObjectKey, facts: &Facts) -> Vec<Finding> {
    // Of HelmReleases that share a release, the first speaks for all.
    let is_first = facts.helm_release.as_ref().is_none_or(|release| {
        let objects = &view.index.objects;
        let is_active = |other: &ObjectKey| {
            objects.existing(other).and_then(|it| it.helm_release.as_ref()).is_some_and(|it| !it.suspended)
        };
        objects
            .with_target(&release.target)
            .iter()
            .find(|other| is_active(other) && auditor.scope.covers(view, other))
            == Some(key)
    });
    let verdicts = rules::validate(view, &Write::unchanged(key, facts)).verdicts;
    let finding = |verdict: &rules::Verdict| {
        let is_misplaced = verdict.rule == Rule::ReservedIssuer && facts.annotated_release().is_some();
        Finding::of_rule(key, verdict).fix(is_misplaced.then(|| auditor.commands.disown(key)))
    };
    verdicts.iter().filter(|_| is_first).map(finding).collect()
}
