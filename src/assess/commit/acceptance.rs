//! Which concerns the user has accepted. An acceptance must not reach further than its writer could see.

use std::collections::{BTreeSet, HashMap};

use super::concerns::{CausingDeployer, Clusters, Concern, ConcernDetail};
use crate::{
    findings::{Accepted, Code, Report},
    model::{
        manifest::{ManifestObject, Marks},
        object::ObjectKey,
    },
};

type ObjectInCluster<'a> = (&'a ObjectKey, Option<&'a str>);

/// The trailers and flags that count.
pub struct Acceptances {
    /// The codes that are accepted with no object.
    whole: BTreeSet<&'static str>,
    /// The objects and deployers that are named, each with its code and cluster.
    named: BTreeSet<(&'static str, ObjectKey, Option<String>)>,
}

impl Acceptances {
    /// An acceptance that fits several objects or deployers accepts none of them, and gets a note.
    pub fn new(
        accepted: &[Accepted],
        concerns: &[Concern],
        clusters: &Clusters,
        report: &mut Report,
    ) -> Self {
        let objects = concerns.iter().map(|concern| (concern.key(), concern.cluster.as_deref()));
        let deployers = clusters.deployers.iter().map(|(key, cluster)| (key, cluster.as_deref()));
        let mut by_name = HashMap::<_, BTreeSet<ObjectInCluster>>::new();
        for target in objects.chain(deployers) {
            by_name.entry(target.0.name()).or_default().insert(target);
        }
        let mut acceptances = Self { whole: BTreeSet::new(), named: BTreeSet::new() };
        for acceptance in accepted {
            let Some(name) = acceptance.name() else {
                acceptances.whole.insert(acceptance.code());
                continue;
            };
            let candidates = by_name.get(name).into_iter().flatten();
            let fitting: Vec<_> =
                candidates.filter(|(key, cluster)| acceptance.names(key, *cluster)).collect();
            match fitting.as_slice() {
                [] => {}
                [(key, cluster)] => {
                    _ = acceptances.named.insert((acceptance.code(), (*key).clone(), cluster.map(Into::into)))
                }
                several => report.note(format!(
                    "`{acceptance}` accepts nothing, as it fits {} objects; name the namespace and the cluster",
                    several.len()
                )),
            }
        }
        acceptances
    }

    pub fn cover(&self, concern: &Concern) -> bool {
        let code = concern.code();
        let is_named = |key: &ObjectKey, cluster: &Option<String>| {
            self.named.contains(&(code.name(), key.clone(), cluster.clone()))
        };
        let accepts_for_all = |cause: &CausingDeployer| {
            let mut sides = cause.before.into_iter().chain(cause.after);
            sides.any(|deployer| is_named(&deployer.id.1, &cause.cluster)) || is_annotated_now(cause, code)
        };
        self.whole.contains(code.name())
            || is_named(concern.key(), &concern.cluster)
            || own_copies(concern).any(|object| object.body().is_some_and(|body| body.accepts(code.name())))
            || concern.deployers.iter().any(accepts_for_all)
    }
}

/// A deployer's annotation counts only in the change that adds it, or that removes the deployer. Otherwise one that
/// was forgotten would hide every later loss.
fn is_annotated_now(cause: &CausingDeployer, code: Code) -> bool {
    let had_it = cause.before.is_some_and(|deployer| deployer.accepts(code.name()));
    match cause.after {
        Some(deployer) => deployer.accepts(code.name()) && !had_it,
        None => had_it,
    }
}

/// The copies of the lost object, whose annotation always counts.
fn own_copies<'a>(concern: &Concern<'a>) -> impl Iterator<Item = &'a ManifestObject> {
    let copies = match concern.detail {
        // The object of this finding is the deployer itself.
        ConcernDetail::Loss(_) if concern.code() == Code::ReleaseTarget => [None; 3],
        ConcernDetail::Loss(loss) => [Some(&loss.object), loss.next.as_ref(), loss.owner.as_ref()],
        ConcernDetail::Refusal(refusal) => [Some(&refusal.object), None, None],
        ConcernDetail::Unknown(_) => [None; 3],
    };
    copies.into_iter().flatten()
}
