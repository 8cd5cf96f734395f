//! No order or spelling of the arguments to `plan` makes Helm write.

use proptest::{
    prelude::Rng,
    test_runner::{RngAlgorithm, TestRng},
};
use serde_json::Value;

use crate::{common::*, place::*, support::*};

const OPERATIONS: [&str; 5] = [
    "install new ./chart",
    "upgrade web ./chart",
    "upgrade -i new ./chart",
    "rollback web 1",
    "uninstall web",
];

/// Flags that Helm hides, and words that could pass for ours or undo them.
const ODD: [&str; 22] = [
    "--log-dir",
    "--log-file",
    "--log-file-max-size",
    "--log-backtrace-at",
    "--stderrthreshold",
    "--vmodule",
    "-v",
    "--v",
    "--logtostderr",
    "--log_dir",
    "--dry-run",
    "--dry-run=none",
    "--dry-run=false",
    "--dry-run=",
    "--dry_run=none",
    "--help=false",
    "-h=false",
    "--",
    "--",
    "-",
    "none",
    "1",
];

/// With a random word for their value, these would have Helm call a host of that name.
const REMOTE: [&str; 2] = ["--kube-apiserver", "--repo"];

fn versions(at: &Place) -> Vec<Value> {
    let all = ["Secret", "ConfigMap"].into_iter().flat_map(|kind| at.list("v1", kind, &at.ns, ""));
    all.map(|it| it["metadata"]["resourceVersion"].clone()).collect()
}

fn two_revisions(at: &Place) -> Vec<Value> {
    at.chart("chart", &[config_map("", "{{ .Release.Name }}")]);
    at.sh("helm install web ./chart && helm upgrade web ./chart").ok();
    versions(at)
}

/// `TITLEDEED_CASES=500` is a long run.
#[test]
fn no_arguments_make_helm_write() {
    let cases = std::env::var("TITLEDEED_CASES").map_or(30, |count| count.parse().unwrap());
    with_each_helm("arguments", |at| {
        let (before, mut random) =
            (two_revisions(at), TestRng::from_seed(RngAlgorithm::ChaCha, &[at.helm as u8; 32]));
        let mut below = |bound: usize| random.next_u32() as usize % bound;
        let help = OPERATIONS.map(|line| at.sh(&format!("helm {line} --help")).ok());
        let mut answered = 0;
        for _ in 0..cases {
            let operation = below(OPERATIONS.len());
            let flags = help[operation].split("Flags:").skip(1).flat_map(str::lines);
            let flags =
                flags.filter_map(|line| line.split_whitespace().take(2).find(|word| word.starts_with("--")));
            let flags: Vec<_> = flags.filter(|flag| !REMOTE.contains(flag)).collect();
            let mut words: Vec<_> = OPERATIONS[operation].split(' ').collect();
            for _ in 0..=below(2) {
                let word = if below(2) == 0 { ODD[below(ODD.len())] } else { flags[below(flags.len())] };
                words.insert(if below(2) == 0 { words.len() } else { below(words.len() + 1) }, word);
            }
            let output = at.sh(&format!("titledeed plan {}", words.join(" ")));
            assert_eq!(versions(at), before, "`{}` wrote:\n{}", output.command, output.text());
            answered += usize::from(output.stdout.contains("It would"));
        }
        assert!(answered * 5 >= cases, "only {answered} of {cases} got as far as Helm");
    });
}

#[test]
fn a_flag_with_no_value_swallows_nothing_even_if_we_do_not_know_it() {
    with_each_helm("swallow", |at| {
        let before = two_revisions(at);
        // A later Helm, with a flag that takes a value.
        at.file(
            "later",
            r#"#!/bin/sh
for word; do shift; set -- "$@" "$(echo "$word" | sed s/^--new-flag/--log-dir/)"; done
exec helm "$@"
"#,
        );
        at.sh("chmod +x later").ok();
        for line in ["uninstall web", "rollback web 1", "install new ./chart"] {
            says(&at.sh(&format!("titledeed plan {line} --log-file")), 2, &["--log-file needs a value"]);
            says(
                &at.sh(&format!("HELM_BIN=./later titledeed plan {line} --new-flag")),
                0,
                &["It would succeed"],
            );
        }
        says(
            &at.sh(&format!("titledeed plan upgrade web ./chart -v 9 --set a={SECRET_VALUE}")),
            0,
            &["It would succeed"],
        );
        assert_eq!(versions(at), before);
    });
}

#[test]
fn values_from_a_pipe_reach_every_render_and_a_signal_leaves_none_behind() {
    let at = Place::shared(Helm::V4, "piped");
    at.chart("chart", &[config_map("", "{{ .Values.name }}")]);
    for line in [
        "echo 'name: piped' | titledeed plan install web ./chart -f -",
        "printf piped | titledeed plan install web ./chart --set-file name=-",
    ] {
        assert_eq!(at.report(line, 0)["steps"][0]["object"]["name"], "piped");
    }

    at.file("slow", "#!/bin/sh\n[ $1 = version ] && exec helm \"$@\"\ntouch waiting && exec sleep 100\n");
    at.sh("chmod +x slow && mkdir tmp").ok();
    for signal in ["INT", "TERM"] {
        let values = format!("-f <(echo 'a: {SECRET_VALUE}') -f - < <(echo 'b: {SECRET_VALUE}')");
        let line = format!(
            "TMPDIR=tmp HELM_BIN=./slow exec env --default-signal titledeed plan install web ./chart {values}"
        );
        let mut plan = Process::spawn(at.command(&format!("exec bash -c \"{line}\"")), 20);
        eventually("Helm runs", || at.sh("rm waiting").succeeded());
        at.sh(&format!("kill -{signal} {}", plan.id())).ok();
        assert!(!plan.wait().success());
        assert_eq!(at.sh("ls -A tmp").ok(), "");
    }
}

#[test]
fn only_the_long_help_has_the_webhooks_rule_flags() {
    for name in ["plan", "check", "audit", "explain"] {
        let help = |flag| run(command("titledeed").args([name, flag])).ok().contains("--trusted-namespaces");
        // Those of `plan` would crowd out its own, so its help only says where to find them.
        assert_eq!([help("-h"), help("--help")], [false, name != "plan"], "{name}");
    }
}
