//! Gives an existing object to a release.

use super::{
    Plan,
    object::{self, ObjectChange, annotation},
    untouchable,
};
use crate::{
    findings::{Code, Finding, Report},
    model::{
        edit::Edit,
        manifest::Role,
        names,
        object::{CRD, FormerOwner, Live, NAMESPACE, ReleaseId},
        ownership::{Ownership, removal},
        text,
    },
    simulate::{
        World,
        helm::{self, Deploy, DropManagers},
    },
};

/// Why `release` may never have the object, whoever owns it now.
pub fn refusal(ownership: &Ownership, live: &Live, release: &ReleaseId) -> Option<Finding> {
    if let Some(refusal) = untouchable(live) {
        return Some(refusal);
    }
    let policy = &ownership.reserved_against(release)?.policy;
    let why = format!(
        "is reserved by OwnershipPolicy {policy}; rename it in the chart, or declare a claim for release {release}"
    );
    Some(Finding::on(Code::ReservedIssuer, &live.key, why))
}

impl Plan {
    pub(super) fn adopt(&mut self, world: &World, live: &Live, release: &ReleaseId) {
        let Live { key, facts, .. } = live;
        let ownership = world.ownership(key);
        self.track_release(world, release);
        let drop_managers = DropManagers::by_adoption(&ownership, live, release);
        if drop_managers != DropManagers::AllButHelm {
            // The release has the object already, so at most its field managers change.
            self.changes.push(ObjectChange::new(live, Vec::new(), drop_managers));
            return;
        }
        if let Some(refusal) = refusal(&ownership, live, release) {
            self.report.add(refusal);
            return;
        }
        if let Some(rival) = ownership.rival(release) {
            let why = world.describe_rival(key, &rival, release);
            self.report.add(Finding::on(Code::OtherOwner, key, why).owner(facts.annotated_release()));
            return;
        }
        if let Some(former) = &ownership.named
            && former != release
        {
            self.report.note(format!(
                "release {former} has no record in this cluster, so its objects count as orphaned"
            ));
        }
        for claim in ownership.listed_by() {
            if claim.release != release && removal::uninstall_deletes(claim.listed) {
                self.report.note(format!(
                    "{key} is also listed by release {}, whose uninstall would delete it",
                    claim.release
                ));
            }
        }
        let edits = edits_for_new_owner(&ownership, live, release, &mut self.report);
        self.changes.push(ObjectChange::new(live, edits, drop_managers));
    }

    /// Notes which fields of each changed object the deploy will overwrite, and which settings of the dropped field
    /// managers will stay because the chart does not have them.
    pub(super) fn note_effects_of_deploy(&mut self, deploy: &Deploy) {
        for change in &self.changes {
            let live = &change.live;
            let key = &live.key;
            let Some(shipped) = deploy.next_object(key).filter(|shipped| shipped.role == Role::Template)
            else {
                continue;
            };
            let object = live.object();
            let dropped =
                object.metadata.managers().iter().filter(|manager| change.drop_managers.drops(manager));
            let stays = helm::unset_fields(shipped, dropped);
            let overwritten = helm::overwritten_fields(shipped, &live.value());
            if !overwritten.is_empty() {
                self.report.note(format!(
                    "the deploy then gives {key} the chart's value for {}",
                    text::listed(overwritten)
                ));
            }
            // `--force` replaces the live object by the chart's, which drops our `keep` unless the chart has it too.
            if deploy.options.overwrites && live.facts.data.is_certain() && !shipped.keep.is_asked {
                self.report.note(format!(
                    "--force takes {} off {key} again; drop that flag",
                    names::RESOURCE_POLICY
                ));
            } else if !deploy.options.overwrites && !stays.is_empty() {
                self.report.note(format!(
                    "{key} keeps settings that the chart does not have: {}",
                    text::first_few(&stays)
                ));
            }
        }
    }
}

/// The edits that make `release` the object's owner. Adds notes on what the user should know first.
pub fn edits_for_new_owner(
    ownership: &Ownership,
    live: &Live,
    release: &ReleaseId,
    report: &mut Report,
) -> Vec<Edit> {
    let Live { key, facts, .. } = live;
    let mut edits = object::ownership_keys(release);
    if facts.owner().as_ref() == Some(release) {
        return edits;
    }
    if ownership.view.policies().data(key, facts.data).is_certain() {
        let contents = if key.is(&NAMESPACE) {
            "everything in it"
        } else if key.is(&CRD) {
            "every object of its kind"
        } else {
            "its data"
        };
        let keep = format!("{}: keep", names::RESOURCE_POLICY);
        edits.push(annotation(names::RESOURCE_POLICY, "keep"));
        report.note(format!(
            "{key} gets {keep}, so that no upgrade or rollback deletes it; uninstalling release {release} \
             will delete it and {contents}, unless the chart has that annotation too"
        ));
    }
    let former = ownership.former_owners_after(Some(release));
    if former.iter().any(|former| ownership.recorded_by(&former.release).is_some()) {
        edits.push(annotation(names::FORMER_OWNERS, FormerOwner::format_all(&former)));
    }
    if let Some(controller) = live.controller() {
        report.note(format!("{controller} controls {key}, and adopting it may start a fight"));
    } else if let Some((tool, marks)) = ownership.prune_mark(facts, release) {
        report.note(format!(
            "{key} gets the mark that keeps {tool} from pruning it; once release {release} deploys it, commit its removal from Git"
        ));
        edits.extend(marks);
    } else if let Some(tool) = facts.tool {
        report.note(format!("{key} has the marks of {}, which may go on changing it", tool.name()));
    }
    if facts.is_disowned {
        edits.push(Edit::Annotation(names::IGNORE, None));
    } else if facts.opted_out {
        report.note(format!("{key} has {}=true, so the webhook will not guard it", names::IGNORE));
    }
    edits
}
