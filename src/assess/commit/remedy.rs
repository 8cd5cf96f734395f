//! The commits that do the same job as a harmful one, and lose nothing.

use std::{collections::BTreeSet, fmt};

use crate::{
    model::{data, gitops::Tool, names, text::first_few},
    simulate::{DeployerEdit, DeployerRef, Loss, Origin, losses::Harm},
};

#[derive(Default)]
pub struct Remedy {
    /// What to do in this change itself.
    instead: Option<String>,
    /// What an earlier commit must do. The tools read such settings from the cluster, so it must be deployed first.
    first: Option<String>,
    /// What this change must then do differently.
    then: Option<String>,
}

impl Remedy {
    pub fn instead(edit: impl Into<String>) -> Self {
        Self { instead: Some(edit.into()), ..Self::default() }
    }

    fn first(edit: String) -> Self {
        Self { first: Some(edit), ..Self::default() }
    }

    /// For losses with one origin and one sort of harm. `them` stands for the lost objects.
    pub fn of(first: &Loss, losses: &[&Loss], them: &str) -> Self {
        match &first.harm {
            Harm::ScaledDown(_) => Self::instead(
                "keep the replicas, or set `persistentVolumeClaimRetentionPolicy.whenScaled: Retain`",
            ),
            Harm::Edited(_) => Self::instead("leave that field as it is"),
            Harm::Stranded(_) => Self::instead("keep the StatefulSet's former name and claim templates"),
            Harm::InUse(_) => Self::instead("leave it in place until nothing reads it"),
            Harm::MarkSkipped(mark) => Self::instead(format!("remove `{mark}` from it in the same commit")),
            Harm::Deleted(_) | Harm::NotRestored | Harm::Reinstalled => {
                Self::of_deletions(&first.origin, losses, them)
            }
        }
    }

    fn of_deletions(origin: &Origin, losses: &[&Loss], them: &str) -> Self {
        let old = &*origin.before;
        match &origin.edit {
            DeployerEdit::Update | DeployerEdit::Leave | DeployerEdit::Delete => {
                Self::first(marks(losses, them))
            }
            DeployerEdit::Redirect(change) => Self {
                instead: Some(format!("keep `{}: {}`", change.field, change.from)),
                ..Self::first(marks(losses, "the data"))
            },
            DeployerEdit::Retarget(change) if change.field == "chart" => Self::instead(
                "set `upgrade.chartNameChangeStrategy: InPlaceUpdate` in the same commit, which needs helm-controller 1.6",
            ),
            DeployerEdit::Retarget(change) => Self::instead(format!("keep {}", pins(old, old, change.field))),
            DeployerEdit::Force => Self::instead(format!(
                "leave {them} as deployed, with no forcing mark, and add the new form under another name"
            )),
            DeployerEdit::Hooks => {
                Self::instead(format!("take the hook annotations off {them}, or give the hook another name"))
            }
            DeployerEdit::Remediation => Self::instead("set `upgrade.remediation.strategy: rollback`"),
            DeployerEdit::Move { from, .. } => Self::first(sparing_edit(from, &old.name)),
            DeployerEdit::Remove { successor: Some(next), .. }
                if old.settings.tool() == Tool::HelmRelease =>
            {
                Self {
                    then: Some(format!("replace it by one with {}", pins(old, next, "releaseName"))),
                    ..Self::first(format!("sets `suspend: true` in {}", old.name))
                }
            }
            DeployerEdit::Remove { parent, is_taken_over, lost_release_name, .. } => {
                // One edit of the deployer spares all that is under it, where marks would take one for each object.
                let is_nested = losses.iter().any(|loss| loss.chain.len() > 1);
                match orphaning_edit(old, parent) {
                    Some(edit) if *is_taken_over || is_nested => Self {
                        then: lost_release_name
                            .as_ref()
                            .map(|name| format!("replace it by one with `releaseName: {name}`")),
                        ..Self::first(edit)
                    },
                    _ => Self::first(marks(losses, them)),
                }
            }
        }
    }

    /// As sentences, in the order in which to do them.
    pub fn steps(&self) -> Vec<String> {
        let (None, Some(first)) = (&self.instead, &self.first) else {
            return vec![format!("In this change, {self}.")];
        };
        let then =
            self.then.as_ref().map_or("Merge this change.".into(), |then| format!("In this change, {then}."));
        vec![format!("Merge a commit that {first}, and wait until it is deployed."), then]
    }
}

/// As the end of a sentence, such as one that starts "To keep it,".
impl fmt::Display for Remedy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let first = self.first.as_ref().map(|edit| format!("first deploy a commit that {edit}"));
        let choices: Vec<_> = self.instead.clone().into_iter().chain(first).collect();
        f.write_str(&choices.join(", or "))?;
        self.then.iter().try_for_each(|then| write!(f, ", then {then}"))
    }
}

/// The edit that makes each object's own deployer spare it.
fn marks(losses: &[&Loss], them: &str) -> String {
    let edit = |loss: &&Loss| {
        let (deployer, _) = loss.chain.last()?;
        let marked = loss.owner.as_ref().unwrap_or(&loss.object);
        let what = if loss.owner.is_some() { marked.key.to_string() } else { them.into() };
        let edit = sparing_edit(deployer, &what);
        Some(match deployer.settings.skipping_mark(marked) {
            Some(mark) => format!("{edit} and removes `{mark}`, which keeps that from being applied"),
            None => edit,
        })
    };
    let edits = Vec::from_iter(losses.iter().filter_map(edit).collect::<BTreeSet<_>>()).join(", and ");
    let settings: BTreeSet<_> = losses.iter().map(|loss| data::retaining_setting(&loss.object.key)).collect();
    match Vec::from_iter(settings).as_slice() {
        [Some(setting)] => format!("{edits}, or that {setting}"),
        _ => edits,
    }
}

fn sparing_edit(deployer: &DeployerRef, what: &str) -> String {
    match deployer.settings.tool() {
        Tool::HelmRelease => {
            let needs_version =
                deployer.settings.as_release().is_some_and(|release| release.needs_new_chart_version);
            let version = if needs_version { " and raises the chart's version" } else { "" };
            format!("has the chart annotate {what} `{}: keep`{version}", names::RESOURCE_POLICY)
        }
        Tool::Kustomization => format!("annotates {what} `{}: disabled`", names::FLUX_PRUNE),
        Tool::ResourceSet => format!("annotates {what} `{}: disabled`", names::RESOURCE_SET_PRUNE),
        // Without the second, the Application stays OutOfSync for as long as the object is there.
        Tool::Application => format!(
            "annotates {what} `{}: Prune=false,Delete=false` and `{}: IgnoreExtraneous`",
            names::ARGO_SYNC_OPTIONS,
            names::ARGO_COMPARE_OPTIONS
        ),
        Tool::ApplicationSet => format!(
            "sets `syncPolicy.preserveResourcesOnDeletion: true` in {}, with no finalizer in its template",
            deployer.name
        ),
    }
}

/// The edit after which the deletion of `deployer` by `parent` deletes nothing else.
fn orphaning_edit(deployer: &DeployerRef, parent: &DeployerRef) -> Option<String> {
    let name = &deployer.name;
    Some(match deployer.settings.tool() {
        Tool::Kustomization => format!("sets `deletionPolicy: Orphan` in {name}"),
        Tool::Application if parent.settings.tool() == Tool::ApplicationSet => sparing_edit(parent, name),
        Tool::Application => format!("removes the finalizer of {name}"),
        Tool::ApplicationSet => sparing_edit(deployer, name),
        Tool::ResourceSet => format!("annotates {name} `{}: disabled`", names::RESOURCE_SET_RECONCILE),
        Tool::HelmRelease => return None,
    })
}

/// The fields with which the HelmRelease `next` manages the release of `old`. A namespace that is its default anyway
/// is left out, unless it is the `edited` field.
fn pins(old: &DeployerRef, next: &DeployerRef, edited: &str) -> String {
    let Some(target) = old.settings.as_release().map(|release| &release.target) else { return String::new() };
    let namespaces =
        [("targetNamespace", &*target.release.namespace), ("storageNamespace", &*target.storage_namespace)];
    let needed = namespaces
        .into_iter()
        .filter(|(field, namespace)| *field == edited || *namespace != next.id.1.namespace());
    let fields = [("releaseName", &*target.release.name)].into_iter().chain(needed);
    first_few(fields.map(|(field, value)| format!("`{field}: {value}`")))
}
