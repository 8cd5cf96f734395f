//! `check --base` beside `flux-local diff ks`, on a commit of onedr0p/home-ops that changes one image tag.

use std::{env, fs, os::unix::fs::symlink, path::Path};

use serde_json::Value;
use tempfile::TempDir;

use crate::{
    Effort, is_on_path,
    measure::{cost_row, costs, row},
    support::{self, command, search_path},
};

/// Names a clone of that repository.
const CLONE: &str = "HOME_OPS";
const COMMIT: &str = "b5d6ce982b";
const MEASURE: &str = "`check --base` of one image tag in onedr0p/home-ops";

pub fn run(effort: Effort) {
    let Some(clone) = env::var_os(CLONE).filter(|_| is_on_path("flux-local")) else {
        return row(MEASURE, &format!("not run: it needs `flux-local` on PATH, and a clone in {CLONE}"));
    };
    let checkout = Checkout::of(Path::new(&clone));
    let [ours, theirs] = costs(effort.count(3), [&|| checkout.check(), &|| checkout.flux_local_diff()]);
    cost_row(MEASURE, ours, "`flux-local diff ks`", theirs);
}

/// Has the commit in `files/`, with its parent as the branch `base`. Helm has its usual name in `bin/`.
struct Checkout(TempDir);

impl Checkout {
    fn of(clone: &Path) -> Self {
        let checkout = Self(TempDir::new().unwrap());
        let folder = checkout.0.path();
        let mut copy = command("git");
        copy.args(["clone", "--quiet", "--shared", "--no-checkout"]).arg(clone).arg(folder.join("files"));
        support::run(&mut copy).ok();
        checkout.run(&format!("git checkout --quiet --detach {COMMIT}")).ok();
        checkout.run("git branch --force base HEAD~").ok();
        // Its Flux source has this URL, by which `check` knows that the source is this repository.
        checkout.run("git remote set-url origin https://github.com/onedr0p/home-ops").ok();
        fs::create_dir(folder.join("bin")).unwrap();
        symlink(command("helm4").get_program(), folder.join("bin/helm")).unwrap();
        checkout
    }

    /// With no network and an empty cache, so that neither tool renders a chart.
    fn run(&self, line: &str) -> support::Output {
        let folder = self.0.path();
        let cache = TempDir::new_in(folder).unwrap();
        let mut offline = command("unshare");
        offline.args(["--net", "--map-root-user"]).args(line.split(' ')).current_dir(folder.join("files"));
        offline.env("PATH", search_path(Some(folder.join("bin")))).env("XDG_CACHE_HOME", cache.path());
        support::run(&mut offline)
    }

    fn check(&self) {
        let output = self.run("titledeed check . --base base -o json");
        let report: Value = output.stdout.parse().unwrap_or_else(|_| panic!("{}", output.text()));
        let unchecked = report["unchecked"].as_array().unwrap();
        let lacks_only_the_chart =
            matches!(&unchecked[..], [only] if only.to_string().contains("Helm cannot pull its chart"));
        assert!(lacks_only_the_chart, "{report:#}");
    }

    fn flux_local_diff(&self) {
        let shown = self.run("flux-local diff ks -A --path kubernetes/flux/cluster --branch-orig base").ok();
        assert!(shown.contains("home-assistant"), "{shown}");
    }
}
