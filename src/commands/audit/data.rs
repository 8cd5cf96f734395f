//! ConfigMaps that lack keys which their release's manifest ships.

use futures::StreamExt;

use super::scan::Scan;
use crate::{
    commands::{output::progress, survey::Survey},
    findings::{Finding, Report},
    helm::manifest,
    object::{CONFIG_MAP, Identity, ObjectKey},
    rendered, text,
};

/// Each of these holds a whole unpacked record.
const PARALLEL_RECORDS: usize = 4;

pub async fn check(survey: &Survey, scan: &Scan, report: &mut Report) {
    let mut due = Vec::new();
    survey.view(|view| {
        for (id, history) in view.index.releases.iter() {
            let Some(crate::cache::Active { revision, listing, .. }) = history.deployed() else { continue };
            let is_its = |key: &ObjectKey| {
                let facts =
                    view.index.objects.existing(key).filter(|_| key.is(&CONFIG_MAP) && scan.covers(key));
                facts.is_some_and(|facts| !facts.opted_out && facts.agrees_with(&listing.release))
            };
            let keys: Vec<_> = listing
                .objects
                .iter()
                .filter(|it| !it.hook && is_its(&it.key))
                .map(|it| it.key.clone())
                .collect();
            if !keys.is_empty() {
                due.push((id.record(revision.number), listing.release.clone(), keys));
            }
        }
    });
    let bar = progress("Comparing ConfigMaps", due.len());
    let checks =
        futures::stream::iter(&due).map(|(record, release, keys)| compare(survey, record, release, keys));
    for findings in checks.buffered(PARALLEL_RECORDS).inspect(|_| bar.inc(1)).collect::<Vec<_>>().await {
        let findings = report.attempt(findings);
        report.findings.extend(findings.into_iter().flatten());
    }
}

async fn compare(
    survey: &Survey,
    record: &ObjectKey,
    release: &Identity,
    keys: &[ObjectKey],
) -> anyhow::Result<Vec<Finding>> {
    let stored = survey.release_in(record).await?;
    let mut findings = Vec::new();
    for (key, shipped) in
        manifest::config_map_data(stored.manifest(), &stored.namespace, |key| keys.contains(key))
    {
        let Some(live) = survey.get(&key).await? else { continue };
        let object = rendered::parse(&live.json)?;
        let (text, binary) = (object.data_entries(), object.binary_entries());
        let is_missing =
            |name: &&String| !text.contains_key(name.as_str()) && !binary.contains_key(name.as_str());
        let missing: Vec<_> = shipped.text.keys().chain(shipped.binary.keys()).filter(is_missing).collect();
        if !missing.is_empty() {
            let why = format!(
                "lacks keys that release {release} ships: {}; an upgrade puts them back",
                text::listed(missing)
            );
            findings.push(Finding::on("missing-keys", &key, why).owner(live.facts.annotated_release()));
        }
    }
    Ok(findings)
}
