//! Finds the new HelmRelease or Application that is a removed one under another name.

use std::collections::HashMap;

use serde_json::Value;

use crate::{model::deployer::Deployer, simulate::Deployed};

#[derive(Clone, Copy)]
pub struct Successor<'a> {
    pub deployed: &'a Deployed,
    /// The successor is a HelmRelease that manages the same Helm release as the old one.
    pub has_same_release: bool,
}

/// Something that an old deployer and its successor have in common.
#[derive(PartialEq, Eq, Hash)]
enum Likeness<'a> {
    Release { namespace: &'a str, name: &'a str, storage_namespace: &'a str, destination: &'a str },
    Name(&'a str),
    // Many releases share a general-purpose chart, so the chart alone says little.
    ChartAndValues(Option<&'a str>, Option<&'a Value>),
    ChartAndFile(Option<&'a str>, &'a str),
    ChartAndDestination { chart: &'a str, cluster: &'a str, namespace: Option<&'a str> },
}

/// The added deployers, by their cluster and each likeness.
pub struct Successors<'a>(HashMap<(&'a str, Likeness<'a>), &'a Deployed>);

impl<'a> Successors<'a> {
    pub fn among(added: &[&'a Deployed]) -> Self {
        let mut index = HashMap::new();
        for new in added {
            for likeness in likenesses(new) {
                index.entry((new.deployer.id.0.as_str(), likeness)).or_insert(*new);
            }
        }
        Self(index)
    }

    pub fn of(&self, old: &'a Deployed) -> Option<Successor<'a>> {
        likenesses(old).into_iter().find_map(|likeness| {
            let has_same_release = matches!(likeness, Likeness::Release { .. });
            Some(Successor {
                deployed: self.0.get(&(old.deployer.id.0.as_str(), likeness))?,
                has_same_release,
            })
        })
    }
}

/// The traits by which a successor is recognised, the most reliable first.
fn likenesses(deployed: &Deployed) -> Vec<Likeness<'_>> {
    let destination = deployed.deployer.destination.as_str();
    let definition = deployed.deployer.definition.as_ref();
    match (deployed.settings(), &deployed.chart) {
        (Deployer::HelmRelease(release), _) => {
            let target = &release.target;
            let chart = release.chart_reference.as_deref();
            let values = definition.and_then(|definition| definition.body()?.pointer("/spec/values"));
            let mut all = vec![
                Likeness::Release {
                    namespace: &target.release.namespace,
                    name: &target.release.name,
                    storage_namespace: &target.storage_namespace,
                    destination,
                },
                Likeness::Name(deployed.deployer.id.1.name()),
                Likeness::ChartAndValues(chart, values),
            ];
            all.extend(
                definition
                    .and_then(|definition| definition.place())
                    .map(|place| Likeness::ChartAndFile(chart, &place.file)),
            );
            all
        }
        (Deployer::Application(application), Some(chart)) => {
            vec![Likeness::ChartAndDestination {
                chart,
                cluster: destination,
                namespace: application.namespace.as_deref(),
            }]
        }
        _ => Vec::new(),
    }
}
