//! Faults in Helmfile states that Helmfile itself does not report.

use std::path::Path;

use crate::{
    assess::findings::{Code, Finding, Report},
    model::entry::Place,
    sources::{
        helmfile::{self, Site, State},
        input,
    },
};

pub struct Checked {
    pub declarations: usize,
    pub has_unmet_needs: bool,
}

fn describe(sites: &[Site]) -> String {
    let site = |(state, release): &Site| match &release.switch {
        Some(switch) => format!("{} ({switch})", state.path),
        None => state.path.clone(),
    };
    sites.iter().map(site).collect::<Vec<_>>().join(" and ")
}

/// The line of the state's file that names the release, or the first line if a template makes the name.
fn place((state, release): &Site) -> Option<Place> {
    let file = std::fs::File::open(Some(Path::new(&state.path)).filter(|path| path.is_file())?).ok()?;
    let names_it = |line: &str| {
        let words: Vec<_> =
            line.split([' ', '{', '}', ',', '"', '\'']).filter(|word| !word.is_empty()).collect();
        words.windows(2).any(|pair| pair == ["name:", release.id.name.as_str()])
    };
    let text = input::text(&state.path, file).ok()?;
    let lines = (1..).zip(text.lines()).skip_while(|(_, line)| !line.starts_with("releases:"));
    let line = lines.filter(|(_, line)| names_it(line)).map(|(number, _)| number).next().unwrap_or(1);
    Some(Place { file: state.path.as_str().into(), document: 1, line })
}

pub fn check(states: &[State], environment: Option<&str>, report: &mut Report) -> Checked {
    let sites = helmfile::sites(states);
    let add = |report: &mut Report, code, message, site: Option<&Site>| {
        let location = environment.map(|name| format!("environment {name}"));
        report.add(Finding { location, place: site.and_then(place), ..Finding::new(code, message) });
    };
    for (id, sites) in sites.iter().filter(|(_, sites)| sites.len() > 1) {
        let message = format!("release {id} is declared in {}; keep one", describe(sites));
        add(report, Code::DuplicateRelease, message, sites.last());
    }
    let mut checked = Checked { declarations: sites.values().map(Vec::len).sum(), has_unmet_needs: false };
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
            checked.has_unmet_needs = true;
            let message = format!(
                "release {} needs {need}, which its state {} does not declare; {elsewhere}",
                release.id, state.path
            );
            add(report, Code::UndeclaredNeed, message, Some(site));
        }
    }
    checked
}
