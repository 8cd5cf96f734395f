//! Faults in Helmfile states that Helmfile itself does not report.

use super::{Bundle, Member};
use crate::{
    assess::Assessment,
    findings::{Code, Finding, Report},
    model::{
        helm::helmfile::{self, Site, StateFile},
        object::ReleaseId,
    },
    simulate::World,
};

fn describe(sites: &[Site]) -> String {
    let site = |(state, release): &Site| match &release.switch {
        Some(switch) => format!("{} ({switch})", state.path),
        None => state.path.clone(),
    };
    sites.iter().map(site).collect::<Vec<_>>().join(" and ")
}

/// `unrendered` is why Helmfile rendered no manifests, if it did not.
pub fn check(states: &[StateFile], environment: Option<&str>, unrendered: Option<&str>, report: &mut Report) {
    let sites = helmfile::sites(states);
    let add = |report: &mut Report, code, message, site: Option<&Site>| {
        let location = environment.map(|name| format!("environment {name}"));
        report.add(Finding {
            location,
            place: site.and_then(|(_, release)| release.place.clone()),
            ..Finding::new(code, message)
        });
    };
    for (id, sites) in sites.iter().filter(|(_, sites)| sites.len() > 1) {
        let message = format!("release {id} is declared in {}; keep one", describe(sites));
        add(report, Code::DuplicateRelease, message, sites.last());
    }
    let mut has_unmet_needs = false;
    for site @ (state, release) in sites.values().flatten() {
        for need in &release.needs {
            let elsewhere = match sites.get(need) {
                Some(sites) if sites.iter().any(|(other, _)| std::ptr::eq(*other, *state)) => continue,
                // `helmfile build` leaves out what selectors filter, and `sync` skips the needs on it.
                _ if state.is_filtered => {
                    report.note(format!(
                        "release {} needs {need}, which selectors may have left out",
                        release.id
                    ));
                    continue;
                }
                Some(sites) => format!("needs cannot reach {}", describe(sites)),
                None => "nor does any other state".into(),
            };
            has_unmet_needs = true;
            let message = format!(
                "release {} needs {need}, which its state {} does not declare; {elsewhere}",
                release.id, state.path
            );
            add(report, Code::UndeclaredNeed, message, Some(site));
        }
    }
    match unrendered {
        // Helmfile refuses to render such a state, and the findings say why.
        Some(cause) if has_unmet_needs => report.note(format!("no manifest was checked: {cause}")),
        Some(cause) => report.skip(cause),
        None => {}
    }
}

/// With no cluster at hand, nothing says whether a release with `installed: false` is there.
pub fn note_uninstalls(bundles: &[Bundle], report: &mut Report) {
    for name in
        bundles.iter().filter(|bundle| bundle.is_uninstalled).filter_map(|bundle| bundle.name.as_ref())
    {
        report.note(format!(
            "release {name} has `installed: false`; add --cluster to see what its uninstall deletes"
        ));
    }
}

/// Adds the data that `installed: false` deletes. Nobody typed an uninstall, so it may not be meant: often the
/// release is only being replaced by one of the others, whose objects are `coming`.
pub fn uninstall_losses(assessment: &mut Assessment, world: &World, release: &ReleaseId, coming: &[Member]) {
    let deleted = assessment.forecast.steps.iter().filter(|(_, action)| action.destroys());
    for live in deleted.filter_map(|(key, _)| world.get(key)).filter(|live| world.holds_data(&live.key)) {
        let key = &live.key;
        if assessment.report.findings.iter().any(|finding| finding.key().as_ref() == Some(key)) {
            continue;
        }
        let heir =
            coming.iter().find(|member| member.key() == key).and_then(|member| member.release.as_ref());
        let anew = heir.map(|heir| format!(", before release {heir} makes an empty one")).unwrap_or_default();
        let why = format!(
            "is deleted with all that it holds when Helmfile uninstalls release {release} for its `installed: false`{anew}; \
             to keep it, first run: {}",
            world.setup.commands.hand_over(key, heir)
        );
        assessment.report.add(Finding::on(Code::DeletesData, key, why).of_release(release));
    }
}
