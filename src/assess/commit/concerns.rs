//! One concern for each object or deployer that an outcome names, and the groups of them that share a cause.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use super::merge::Merge;
use crate::{
    findings::Code,
    model::object::ObjectKey,
    simulate::{DeployerRef, Loss, Origin, Outcome, Refusal, Unknown, losses::Harm},
};

pub struct Concern<'a> {
    pub detail: ConcernDetail<'a>,
    /// None if the repository has only one cluster.
    pub cluster: Option<String>,
    /// The deployers that cause it, from the topmost down.
    pub deployers: Vec<CausingDeployer<'a>>,
}

#[derive(Clone, Copy)]
pub enum ConcernDetail<'a> {
    Loss(&'a Loss),
    Refusal(&'a Refusal),
    Unknown(&'a Unknown),
}

/// A deployer that has a part in a concern.
pub struct CausingDeployer<'a> {
    pub before: Option<&'a DeployerRef>,
    /// None if the change removes it.
    pub after: Option<&'a DeployerRef>,
    /// The cluster that has the deployer itself.
    pub cluster: Option<String>,
}

impl Concern<'_> {
    pub fn code(&self) -> Code {
        match self.detail {
            ConcernDetail::Refusal(_) => Code::ImmutableField,
            ConcernDetail::Unknown(_) => Code::NotChecked,
            ConcernDetail::Loss(loss) => Code::of_harm(&loss.harm),
        }
    }

    /// What an acceptance names.
    pub fn key(&self) -> &ObjectKey {
        match self.detail {
            ConcernDetail::Loss(loss) => &loss.object.key,
            ConcernDetail::Refusal(refusal) => &refusal.object.key,
            ConcernDetail::Unknown(unknown) => &unknown.deployer.id.1,
        }
    }

    fn origin(&self) -> Option<&Arc<Origin>> {
        match self.detail {
            ConcernDetail::Loss(loss) => Some(&loss.origin),
            ConcernDetail::Unknown(unknown) => Some(&unknown.origin),
            ConcernDetail::Refusal(_) => None,
        }
    }
}

/// Names the clusters of a repository that has several.
pub struct Clusters {
    /// The folder that messages do not name, as it is the only one, or the only one with deployers.
    main_folder: Option<String>,
    has_remote_cluster: bool,
    /// Every deployer of the repository, with its cluster.
    pub deployers: Vec<(ObjectKey, Option<String>)>,
}

impl Clusters {
    pub fn of(merges: &[(String, Merge)]) -> Self {
        let mut destinations =
            merges.iter().flat_map(|(_, merge)| &merge.deployers).map(|(_, destination)| destination);
        let has_remote_cluster = destinations.any(|destination| !destination.is_empty());
        let has_deployers =
            |merge: &Merge| merge.deployers.iter().any(|((_, key), _)| !key.name().is_empty());
        let folders: Vec<_> =
            merges.iter().filter(|(_, merge)| merges.len() == 1 || has_deployers(merge)).collect();
        let main_folder = if let [(only, _)] = folders.as_slice() { Some(only.clone()) } else { None };
        let mut clusters = Self { main_folder, has_remote_cluster, deployers: Vec::new() };
        for (folder, merge) in merges {
            for ((home, key), _) in &merge.deployers {
                clusters.deployers.push((key.clone(), clusters.name(folder, home)));
            }
        }
        clusters.deployers.dedup();
        clusters
    }

    /// The name holds no space or comma, so that it can stand in a trailer.
    fn name(&self, folder: &str, cluster: &str) -> Option<String> {
        let parts = match (self.main_folder.as_deref() != Some(folder), cluster) {
            (true, _) => [folder, cluster],
            (false, "") if self.has_remote_cluster => ["in-cluster", ""],
            (false, _) => [cluster, ""],
        };
        let is_separator = |c: char| !(c.is_alphanumeric() || "._- ".contains(c));
        let hyphenated = |part: &str| {
            part.split(' ').filter(|word| !["", "."].contains(word)).collect::<Vec<_>>().join("-")
        };
        let words: Vec<_> = parts
            .iter()
            .flat_map(|part| part.split(is_separator))
            .map(hyphenated)
            .filter(|word| !word.is_empty())
            .collect();
        (!words.is_empty()).then(|| words.join("/"))
    }
}

pub fn of<'a>(outcome: &'a Outcome, folder: &str, clusters: &Clusters) -> Vec<Concern<'a>> {
    let cause = |before: Option<&'a DeployerRef>, after: Option<&'a DeployerRef>| {
        let cluster = before.or(after).and_then(|deployer| clusters.name(folder, &deployer.id.0));
        CausingDeployer { before, after, cluster }
    };
    // A reinstall, or an object that is not restored, is left out if the same edit also loses data.
    let is_minor = |loss: &Loss| matches!(loss.harm, Harm::Reinstalled | Harm::NotRestored);
    let grave: HashSet<_> =
        outcome.losses.iter().filter(|loss| !is_minor(loss)).map(|loss| Arc::as_ptr(&loss.origin)).collect();

    let mut concerns = Vec::new();
    for loss in
        outcome.losses.iter().filter(|loss| !(is_minor(loss) && grave.contains(&Arc::as_ptr(&loss.origin))))
    {
        concerns.push(Concern {
            detail: ConcernDetail::Loss(loss),
            cluster: clusters.name(folder, &loss.cluster),
            deployers: loss
                .chain
                .iter()
                .map(|(before, after)| cause(Some(before), after.as_deref()))
                .collect(),
        });
    }
    for refusal in &outcome.refusals {
        concerns.push(Concern {
            detail: ConcernDetail::Refusal(refusal),
            cluster: clusters.name(folder, &refusal.deployer.destination),
            deployers: Vec::new(),
        });
    }
    for unknown in &outcome.unknowns {
        concerns.push(Concern {
            detail: ConcernDetail::Unknown(unknown),
            cluster: clusters.name(folder, &unknown.deployer.id.0),
            deployers: vec![cause(Some(&unknown.origin.before), unknown.origin.after.as_deref())],
        });
    }
    concerns
}

/// Concerns with one code and one cause, in any number of clusters.
pub struct Group<'a> {
    pub first: Concern<'a>,
    pub others: Vec<Concern<'a>>,
}

impl<'a> Group<'a> {
    pub fn code(&self) -> Code {
        self.first.code()
    }

    pub fn concerns(&self) -> impl Iterator<Item = &Concern<'a>> + Clone {
        [&self.first].into_iter().chain(&self.others)
    }

    pub fn losses(&self) -> impl Iterator<Item = &'a Loss> + Clone {
        self.concerns().filter_map(|concern| {
            if let ConcernDetail::Loss(loss) = concern.detail { Some(loss) } else { None }
        })
    }
}

/// A change of a shared base has the same cause in every cluster that uses the base.
pub fn grouped(concerns: Vec<Concern>) -> Vec<Group> {
    let mut groups = BTreeMap::<_, Group>::new();
    for concern in concerns {
        let cause = concern.origin().map(|origin| (origin.before.id.1.clone(), <&str>::from(&origin.edit)));
        // Deletions with one cause make one finding. Any other concern has details of its own, and gets its own
        // finding.
        let is_deletion = matches!(concern.detail, ConcernDetail::Loss(loss) if matches!(loss.harm, Harm::Deleted(_) | Harm::NotRestored | Harm::Reinstalled));
        let object = (!is_deletion).then(|| concern.key().clone());
        let identity = (concern.code(), cause, object);
        match groups.get_mut(&identity) {
            Some(group) => group.others.push(concern),
            None => _ = groups.insert(identity, Group { first: concern, others: Vec::new() }),
        }
    }
    groups.into_values().collect()
}
