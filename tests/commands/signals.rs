//! A signal leaves nothing in TMPDIR, and no program of ours running.

use std::{
    fs,
    os::unix::{fs::PermissionsExt, process::ExitStatusExt},
    path::Path,
    process::Command,
};

use serde_json::json;
use tempfile::TempDir;

use crate::{common::*, support::*};

/// Writes its id to the file `waiting`, and waits.
const WAIT: &str = "echo $$ > waiting.new && mv waiting.new waiting && exec sleep 100";

fn kill(signal: i32, process: &str) -> Output {
    run(Command::new("sh").args(["-c", &format!("kill -{signal} {process}")]))
}

/// Sends the signals to `check` alone, once a program under it waits with a secret in TMPDIR.
/// `start` is how `env` sets up the signals. The last one must be what ends the command.
fn interrupt(folder: &Path, start: &str, arguments: &str, signals: &[i32]) {
    let (temporary, waiting) = (TempDir::new().unwrap(), folder.join("waiting"));
    let mut check = command("env");
    check.args(["--default-signal", start, "titledeed", "check"]).args(arguments.split(' '));
    check
        .current_dir(folder)
        .env("TMPDIR", temporary.path())
        .env("PATH", search_path(Some(folder.join("bin"))));
    for name in ["HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME", "HELMFILE_CACHE_HOME"] {
        check.env(name, folder.join(name));
    }
    check.env("HELMFILE_HELM_BINARY", "helm4");
    let mut check = Process::spawn(check, 20);
    let program = eventually_some("a program waits", || {
        check.assert_running();
        fs::read_to_string(&waiting).ok()
    });
    run(Command::new("grep").args(["-r", SECRET_VALUE]).arg(temporary.path())).ok();

    signals.iter().for_each(|signal| _ = kill(*signal, &check.id().to_string()).ok());

    assert_eq!(check.wait().signal().as_ref(), signals.last());
    let left: Vec<_> = fs::read_dir(temporary.path()).unwrap().collect();
    assert!(left.is_empty(), "{left:?}");
    assert!(!kill(0, &program).succeeded(), "the program still runs");
    fs::remove_file(waiting).unwrap();
}

#[test]
fn a_signal_removes_the_copy_of_a_kustomization_and_what_kustomize_wrote() {
    let folder = TempDir::new().unwrap();
    let generator = json!({"secretGenerator": [{"name": "a", "files": ["password"]}]});
    write(folder.path(), "kustomization.yaml", generator.to_string());
    write(folder.path(), "password", SECRET_VALUE);
    let script = format!("#!/bin/sh\ncp password \"$TMPDIR\" && {WAIT}\n");
    fs::set_permissions(write(folder.path(), "bin/kustomize", script), PermissionsExt::from_mode(0o755))
        .unwrap();
    for signal in [1, 2, 15] {
        interrupt(folder.path(), "--", ".", &[signal]);
    }
    interrupt(folder.path(), "--ignore-signal=HUP", ".", &[1, 15]);
}

#[test]
fn a_signal_removes_what_helmfile_rendered() {
    let (folder, chart) = (TempDir::new().unwrap(), Chart::new(&[data("", "a", SECRET_VALUE)]));
    // This Helm waits once it has rendered.
    let script = format!(
        "#!/bin/sh\n{} \"$@\" || exit\ncase \"$*\" in *--output-dir*) {WAIT};; esac\n",
        command("helm4").get_program().display()
    );
    fs::set_permissions(write(folder.path(), "bin/helm4", script), PermissionsExt::from_mode(0o755)).unwrap();
    let release = json!({"name": "web", "chart": chart.path(), "values": [{"password": SECRET_VALUE}]});
    write(folder.path(), "helmfile.yaml", stream(&[json!({"releases": [release]})]));
    for signal in [2, 15] {
        interrupt(folder.path(), "--", "--helmfile helmfile.yaml", &[signal]);
    }
}

#[test]
fn a_signal_stops_a_program_that_outlives_its_parent() {
    let folder = TempDir::new().unwrap();
    // As Helmfile does, this one ends at once and leaves its child running. The child makes its folder anew.
    let child = format!(
        "trap '' TERM\necho {SECRET_VALUE} > \"$TMPDIR/a\"\necho $$ > waiting.new && mv waiting.new waiting\n\
         for i in $(seq 500); do mkdir -p \"$TMPDIR\"; sleep 0.02; done\n"
    );
    write(folder.path(), "child", child);
    let script = "#!/bin/sh\nsh child > /dev/null 2>&1 &\nwait\n";
    fs::set_permissions(write(folder.path(), "bin/helmfile", script), PermissionsExt::from_mode(0o755))
        .unwrap();
    for signal in [2, 15] {
        interrupt(folder.path(), "--", "--helmfile helmfile.yaml", &[signal]);
    }
}
