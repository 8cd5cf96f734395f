//! Faults in Helmfile states that Helmfile itself does not report.

use crate::{
    findings::{Finding, Report},
    helmfile::{self, Site, State},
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

pub fn check(states: &[State], environment: Option<&str>, report: &mut Report) -> Checked {
    let sites = helmfile::sites(states);
    let mut add = |code, message| {
        let finding = Finding::new(code, message);
        report.add(match environment {
            Some(name) => Finding { location: Some(format!("environment {name}")), ..finding },
            None => finding,
        });
    };
    for (id, sites) in sites.iter().filter(|(_, sites)| sites.len() > 1) {
        add("duplicate-release", format!("release {id} is declared in {}; keep one", describe(sites)));
    }
    let mut checked = Checked { declarations: sites.values().map(Vec::len).sum(), has_unmet_needs: false };
    for (state, release) in sites.values().flatten() {
        for need in &release.needs {
            let elsewhere = match sites.get(need) {
                Some(sites) if sites.iter().any(|(other, _)| std::ptr::eq(*other, *state)) => continue,
                Some(sites) => format!("needs cannot reach {}", describe(sites)),
                None => "nor does any other state".into(),
            };
            checked.has_unmet_needs = true;
            let message = format!(
                "release {} needs {need}, which its state {} does not declare; {elsewhere}",
                release.id, state.path
            );
            add("undeclared-need", message);
        }
    }
    checked
}
