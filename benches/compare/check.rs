//! `check` and `check --base` on a generated Flux repository, beside kustomize and flux-local.

use std::{fs, os::unix::fs::symlink, process::Command};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    Effort,
    commits::{self, Git},
    is_on_path,
    measure::{cost_row, costs, row},
    releases::Release,
    support::{self, command, merged, object, search_path},
};

const CLUSTER: &str = "clusters/prod";

pub fn run(effort: Effort) {
    for apps in [5, effort.count(200)] {
        let repository = Repository::new(apps);
        let rounds = effort.count(3);
        let size = format!("{apps} Kustomizations and HelmReleases");

        let [ours, theirs] = costs(rounds, [&|| repository.check(), &|| repository.kustomize_each()]);
        cost_row(&format!("`check` of {size}"), ours, "`kubectl kustomize` of each", theirs);

        let measure = format!("`check --base` of a change to one of {size}");
        if is_on_path("flux-local") {
            let [ours, theirs] =
                costs(rounds, [&|| repository.check_base(), &|| repository.flux_local_diff()]);
            cost_row(&measure, ours, "`flux-local diff hr`", theirs);
        } else {
            let [ours] = costs(rounds, [&|| repository.check_base()]);
            row(&measure, &format!("{ours}; `flux-local` is not on PATH"));
        }
    }
}

/// Each app has a Kustomization with five plain objects and a HelmRelease, whose chart is in the repository. The last
/// commit takes a PVC out of the first app's values.
struct Repository {
    git: Git,
    apps: usize,
    /// Has a clone of the commit before, in `base/`, and Helm under its usual name, in `bin/`.
    scratch: TempDir,
}

impl Repository {
    fn new(apps: usize) -> Self {
        let git = Git::new();
        let source = object("source.toolkit.fluxcd.io/v1", "GitRepository", "flux-system", "flux-system");
        let source_spec =
            json!({"interval": "1m", "url": "https://git.invalid/fleet", "ref": {"branch": "main"}});
        let root = commits::kustomization("flux-system", "flux-system", &format!("./{CLUSTER}"), json!({}));
        git.file(
            &format!("{CLUSTER}/flux-system.yaml"),
            &[merged(source, json!({"spec": source_spec})), root],
        );
        for number in 0..apps {
            write_app(&git, number, true);
        }
        git.commit("Deploy the apps");

        let scratch = TempDir::new().unwrap();
        git.git(&format!("clone -q . {}/base", scratch.path().display()));
        fs::create_dir(scratch.path().join("bin")).unwrap();
        symlink(command("helm4").get_program(), scratch.path().join("bin/helm")).unwrap();

        write_app(&git, 0, false);
        git.commit("Drop a claim");
        Self { git, apps, scratch }
    }

    /// No run gains from the cache of an earlier one.
    fn run(&self, mut command: Command) -> support::Output {
        let cache = TempDir::new_in(self.scratch.path()).unwrap();
        command.env("PATH", search_path(Some(self.scratch.path().join("bin"))));
        support::run(command.env("XDG_CACHE_HOME", cache.path()))
    }

    fn titledeed(&self, arguments: &[&str]) -> Value {
        let mut check = self.git.command("titledeed");
        check.args(["check", ".", "-o", "json"]).args(arguments);
        let output = self.run(check);
        let report: Value = output.stdout.parse().unwrap_or_else(|_| panic!("{}", output.text()));
        assert_eq!(report["unchecked"], json!([]));
        report
    }

    fn check(&self) {
        assert_eq!(self.titledeed(&[])["findings"], json!([]));
    }

    fn check_base(&self) {
        let report = self.titledeed(&["--base", "HEAD~"]);
        let codes: Vec<_> =
            report["findings"].as_array().unwrap().iter().map(|finding| &finding["code"]).collect();
        assert_eq!(codes, ["deletes-data"]);
    }

    fn kustomize_each(&self) {
        for number in 0..self.apps {
            let mut kustomize = self.git.command("kubectl");
            kustomize.arg("kustomize").arg(format!("apps/app-{number}"));
            self.run(kustomize).ok();
        }
    }

    fn flux_local_diff(&self) {
        let mut diff = self.git.command("flux-local");
        diff.args(["diff", "hr", "--all-namespaces", "--sources", "flux-system", "--path", CLUSTER]);
        diff.arg("--path-orig").arg(self.scratch.path().join("base").join(CLUSTER));
        let shown = self.run(diff).ok();
        assert!(shown.contains("PersistentVolumeClaim"), "{shown}");
    }
}

fn write_app(git: &Git, number: usize, has_claim: bool) {
    let name = format!("app-{number}");
    let folder = format!("apps/{name}");
    let kustomization = commits::kustomization("flux-system", &name, &format!("./{folder}"), json!({}));
    git.file(&format!("{CLUSTER}/{name}.yaml"), &[kustomization]);

    let objects = |owner: &str| {
        let release = Release { namespace: name.clone(), name: owner.into() };
        Vec::from_iter((0..5).map(|position| release.object(position)))
    };
    let mut in_chart = objects("chart");
    if has_claim {
        in_chart.push(commits::claim(&name));
    }
    let helm_release = commits::release(&name, "chart", &Vec::from_iter(&in_chart), json!({}));
    git.file(&format!("{folder}/release.yaml"), &[helm_release]);
    git.file(&format!("{folder}/plain.yaml"), &objects("plain"));
    git.text(
        &format!("{folder}/kustomization.yaml"),
        "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\nresources: [plain.yaml, release.yaml]\n",
    );
}
