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

/// Why `release` may never have the object, whoever has it now.
pub fn refusal(ownership: &Ownership, live: &Live, release: &ReleaseId) -> Option<Finding> {
    untouchable(live).or_else(|| {
        let policy = &ownership.reserved_against(release)?.policy;
        let why = format!("is reserved by OwnershipPolicy {policy}; rename it in the chart, or declare a claim for release {release}");
        Some(Finding::on(Code::ReservedIssuer, &live.key, why))
    })
}

impl Plan {
    pub(super) fn adopt(&mut self, world: &World, live: &Live, release: &ReleaseId) {
        let Live { key, facts, .. } = live;
        let ownership = world.ownership(&live.key);
        self.involve(world, release);
        let free = DropManagers::by_adoption(&ownership, live, release);
        if free != DropManagers::AllButHelm {
            return self.changes.push(ObjectChange::new(live, Vec::new(), free));
        }
        let taken = || {
            let why = world.rivalry(key, &ownership.rival(release)?, release);
            Some(Finding::on(Code::OtherOwner, key, why).owner(facts.annotated_release()))
        };
        if let Some(refusal) = refusal(&ownership, live, release).or_else(taken) {
            return self.report.add(refusal);
        }
        if let Some(former) = ownership.named.as_ref().filter(|former| *former != release) {
            self.report.note(format!(
                "release {former} has no record in this cluster, so its objects count as orphaned"
            ));
        }
        for claim in ownership
            .listed_by()
            .iter()
            .filter(|it| it.release != release && removal::uninstall_deletes(it.listed))
        {
            self.report.note(format!(
                "{key} is also listed by release {}, whose uninstall would delete it",
                claim.release
            ));
        }
        self.changes.push(ObjectChange::new(
            live,
            arrival(&ownership, live, release, &mut self.report),
            free,
        ));
    }

    /// Says which fields the deploy will overwrite, and which settings of the writers that lose their hold will stay.
    pub(super) fn note_what_stays(&mut self, deploy: &Deploy) {
        for change @ ObjectChange { live, .. } in &self.changes {
            let Some(shipped) = deploy.shipped(&live.key).filter(|it| it.role == Role::Template) else {
                continue;
            };
            let key = &live.key;
            let object = live.object();
            let stays = helm::unset_fields(
                shipped,
                object.metadata.managers().iter().filter(|it| change.free.drops(it)),
            );
            let overwritten = helm::overwritten_fields(shipped, &live.value());
            if !overwritten.is_empty() {
                self.report.note(format!(
                    "the deploy then gives {key} the chart's value for {}",
                    text::listed(overwritten)
                ));
            }
            // Under `--force` the chart's object takes the place of ours, with no `keep` unless it has its own.
            if deploy.deployer.overwrites && live.facts.data.is_certain() && !shipped.keep.is_asked {
                self.report.note(format!(
                    "--force takes {} off {key} again; drop that flag",
                    names::RESOURCE_POLICY
                ));
            } else if !deploy.deployer.overwrites && !stays.is_empty() {
                self.report.note(format!(
                    "{key} keeps settings that the chart does not have: {}",
                    text::first_few(&stays)
                ));
            }
        }
    }
}

/// The edits that make the object `release`'s, with notes on what the user should know first.
pub fn arrival(ownership: &Ownership, live: &Live, release: &ReleaseId, report: &mut Report) -> Vec<Edit> {
    let Live { key, facts, .. } = live;
    let mut edits = object::identity(release);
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
