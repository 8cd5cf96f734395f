//! A published release, and a repository with a change to check.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;
use tempfile::TempDir;

use crate::{
    VERSION,
    commits::{Git, claim},
    support::*,
};

pub const REPOSITORY: &str = "Example/titledeed";

pub fn script(name: &str) -> Command {
    let mut script = command("bash");
    script.arg(repository().join("scripts").join(name));
    script
}

pub fn read_yaml(file: &str) -> Value {
    parse_yaml(&fs::read_to_string(repository().join(file)).unwrap()).remove(0)
}

/// This machine's OS-ARCH.
pub fn platform() -> String {
    run(&mut script("platform")).ok().trim().into()
}

/// The files of `scripts/dist`, served at the paths of a GitHub release.
pub struct Site {
    pub server: FileServer,
    pub files: PathBuf,
    _folder: TempDir,
}

impl Site {
    /// `arguments` go to `scripts/dist` before the binary, and `other_builds` after it.
    pub fn publish(arguments: &[&str], other_builds: &[String]) -> Self {
        let folder = TempDir::new().unwrap();
        let files = folder.path().join(format!("{REPOSITORY}/releases/download/v{VERSION}"));
        let binary = launcher(folder.path());
        run(script("dist").args(arguments).arg("-o").arg(&files).arg(binary).args(other_builds)).ok();
        Self { server: FileServer::start(folder.path().into()), files, _folder: folder }
    }
}

/// A small program that runs the debug build, which would take seconds to compress.
fn launcher(folder: &Path) -> PathBuf {
    let path = folder.join("launcher");
    fs::write(&path, format!("#!/bin/sh\nexec '{}' \"$@\"\n", env!("CARGO_BIN_EXE_titledeed"))).unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    path
}

/// A Flux repository whose branch `main` deploys the PVC `shop/data`.
pub fn origin() -> Git {
    let origin = Git::new();
    origin.git("config user.name test");
    origin.git("config user.email test@example.invalid");
    // GitHub and GitLab serve any commit by its hash.
    origin.git("config uploadpack.allowAnySHA1InWant true");
    origin.deploy("shop", &[vec![claim("shop")], vec![]]).commit("Deploy the shop");
    origin
}

/// Commits the removal of the PVC on a new branch, and then a harmless change. Returns the last commit.
pub fn drop_the_claim(origin: &Git, branch: &str, message: &str) -> String {
    origin.git(&format!("checkout -q -b {branch} main"));
    origin.deploy("shop", &[vec![], vec![]]).commit(message);
    origin.text("README.md", "The shop.\n").commit("Describe the shop")
}

/// A runner's folder, in which `checkout/` has one commit of `origin` and no branch, as actions/checkout leaves it.
pub struct Runner(TempDir);

impl Runner {
    pub fn check_out(origin: &Git, commit: &str) -> Self {
        let runner = Self(TempDir::new().unwrap());
        fs::create_dir(runner.path("checkout")).unwrap();
        let steps = r#"git init -q && git remote add origin "file://$0" &&
            git fetch -q --depth 1 origin "$1" && git checkout -q --detach FETCH_HEAD"#;
        run(runner.shell(steps).arg(origin.path()).arg(commit)).ok();
        runner
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Runs in the checkout, with Helm and kubectl but no titledeed on PATH.
    pub fn shell(&self, steps: &str) -> Command {
        let mut shell = command("bash");
        shell.args(["-e", "-o", "pipefail", "-c", steps]).current_dir(self.path("checkout"));
        shell.env("PATH", format!("{}/.tools/bin:/usr/bin:/bin", repository().display()));
        shell.env("HOME", self.0.path()).env("TMPDIR", self.0.path()).env("HELM_BIN", "helm4");
        shell.env("GIT_CONFIG_NOSYSTEM", "1").env_remove("XDG_CACHE_HOME");
        shell
    }
}
