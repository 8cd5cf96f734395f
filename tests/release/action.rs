//! The shell steps of `action.yml`, run in order as a runner would run them.

use std::{collections::BTreeMap, fs};

use crate::{VERSION, commits::Git, site::*, support::*};

/// What a run of the action left behind.
struct Job {
    install: Output,
    check: Option<Output>,
    summary: String,
    runner: Runner,
}

/// The values of the `${{ … }}` expressions that are not empty, and of GitHub's own variables.
type Context<'a> = &'a [(&'a str, &'a str)];

fn run_action(site: &Site, runner: Runner, context: Context) -> Job {
    let action = read_yaml("action.yml");
    let mut context: BTreeMap<&str, &str> = context.iter().copied().collect();
    context.entry("inputs.path").or_insert(action["inputs"]["path"]["default"].as_str().unwrap());
    context.insert("github.action_repository || github.repository", REPOSITORY);

    let run_step = |name: &str| {
        let steps = action["runs"]["steps"].as_array().unwrap();
        let step = steps.iter().find(|step| step["name"] == name).unwrap();
        let added_to_path = fs::read_to_string(runner.path("GITHUB_PATH")).unwrap_or_default();
        let code = format!("PATH={}:$PATH\n{}", added_to_path.trim(), step["run"].as_str().unwrap());
        let mut shell = runner.shell(&code);
        for file in ["GITHUB_PATH", "GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY", "RUNNER_TEMP"] {
            shell.env(file, runner.path(file));
        }
        shell.env("GITHUB_ACTION_PATH", repository()).env("GITHUB_SERVER_URL", site.server.url());
        shell.envs(context.iter().filter(|(name, _)| name.starts_with("GITHUB_")));
        for (variable, value) in step["env"].as_object().unwrap() {
            let expression = value.as_str().unwrap().trim_matches(['$', '{', '}', ' ']);
            shell.env(variable, context.get(expression).unwrap_or(&""));
        }
        run(&mut shell)
    };
    let install = run_step("Install titledeed");
    let check = install.succeeded().then(|| run_step("Check the change"));
    let summary = fs::read_to_string(runner.path("GITHUB_STEP_SUMMARY")).unwrap_or_default();
    Job { install, check, summary, runner }
}

impl Job {
    #[track_caller]
    fn exits(&self, code: i32, phrase: &str) {
        self.install.ok();
        let check = self.check.as_ref().unwrap();
        assert_eq!(check.code, Some(code), "{}", check.text());
        assert!(check.text().contains(phrase), "{}", check.text());
    }

    #[track_caller]
    fn reports_the_loss(&self) {
        self.exits(1, "title=deletes-data::");
        assert!(
            self.summary.contains("deletes-data") && self.summary.contains("shop/data"),
            "{}",
            self.summary
        );
    }
}

const PULL_REQUEST: [(&str, &str); 2] = [("GITHUB_EVENT_NAME", "pull_request"), ("GITHUB_BASE_REF", "main")];

/// The commit that GitHub makes to test a branch: its merge into `onto`.
fn test_merge(origin: &Git, onto: &str, branch: &str) -> String {
    origin.git(&format!("checkout -q -b merge-of-{branch} {onto}"));
    origin.git(&format!("merge -q --no-ff --no-edit {branch}"));
    origin.git("rev-parse HEAD").trim().into()
}

#[test]
fn a_pull_request_that_deletes_data_fails_with_a_summary_and_an_annotation() {
    let site = Site::publish(&[], &[]);
    let origin = origin();
    drop_the_claim(&origin, "change", "Drop the claim");
    let merge = test_merge(&origin, "main", "change");

    run_action(&site, Runner::check_out(&origin, &merge), &PULL_REQUEST).reports_the_loss();
}

#[test]
fn a_loss_passes_when_an_earlier_commit_or_a_flag_accepts_it() {
    let site = Site::publish(&[], &[]);
    let origin = origin();
    drop_the_claim(&origin, "accepted", "Drop the claim\n\nTitledeed-Accept: deletes-data");
    let merge = test_merge(&origin, "main", "accepted");
    let job = run_action(&site, Runner::check_out(&origin, &merge), &PULL_REQUEST);
    job.exits(0, "no findings");
    assert!(job.summary.contains("shop/data"), "{}", job.summary);

    let head = drop_the_claim(&origin, "plain", "Drop the claim");
    let context = [&PULL_REQUEST[..], &[("inputs.arguments", "--accept\n  deletes-data\n")]].concat();
    run_action(&site, Runner::check_out(&origin, &head), &context).exits(0, "no findings");
}

#[test]
fn a_merge_queue_is_compared_with_its_target_branch() {
    let site = Site::publish(&[], &[]);
    let origin = origin();
    drop_the_claim(&origin, "first", "Drop the claim");
    let first = test_merge(&origin, "main", "first");
    origin.git("checkout -q -b second main");
    origin.text("NOTES.md", "Harmless.\n").commit("Add notes");
    let second = test_merge(&origin, &first, "second");

    // GitHub leaves GITHUB_BASE_REF empty in a merge queue.
    let context = [
        ("GITHUB_EVENT_NAME", "merge_group"),
        ("GITHUB_BASE_REF", ""),
        ("github.event.merge_group.base_ref", "refs/heads/main"),
    ];
    run_action(&site, Runner::check_out(&origin, &second), &context).reports_the_loss();
}

#[test]
fn a_push_is_compared_with_the_commit_before_it() {
    let site = Site::publish(&[], &[]);
    let origin = origin();
    let before = origin.git("rev-parse HEAD");
    let head = drop_the_claim(&origin, "change", "Drop the claim");
    let context = [("GITHUB_EVENT_NAME", "push"), ("github.event.before", before.trim())];

    run_action(&site, Runner::check_out(&origin, &head), &context).reports_the_loss();
}

#[test]
fn a_run_with_nothing_to_compare_fails_and_says_why() {
    let site = Site::publish(&[], &[]);
    let origin = origin();
    let head = drop_the_claim(&origin, "change", "Drop the claim");
    let zeros = "0".repeat(40);
    let cases: [(&str, Context, &str); 5] = [
        (&head, &[("GITHUB_EVENT_NAME", "schedule")], "set the input 'base'"),
        (&head, &[("GITHUB_EVENT_NAME", "push"), ("github.event.before", &zeros)], "no earlier commit"),
        (&head, &[("inputs.base", "origin/missing")], "cannot fetch the base"),
        (&head, &[("inputs.base", "main"), ("inputs.arguments", "--no-such-flag")], "--no-such-flag"),
        ("main", &PULL_REQUEST, "no change to check"),
    ];
    for (commit, context, cause) in cases {
        run_action(&site, Runner::check_out(&origin, commit), context).exits(2, cause);
    }
}

#[test]
fn a_download_that_is_damaged_or_missing_is_not_installed() {
    let site = Site::publish(&[], &[]);
    let origin = origin();
    let archive = site.files.join(format!("titledeed-{VERSION}-{}.tar.gz", platform()));

    fs::write(&archive, [fs::read(&archive).unwrap(), vec![0]].concat()).unwrap();
    let job = run_action(&site, Runner::check_out(&origin, "main"), &PULL_REQUEST);
    job.install.fails_with("but SHA256SUMS says");
    assert!(!job.runner.path("RUNNER_TEMP/titledeed/titledeed").exists());

    fs::remove_file(&archive).unwrap();
    let job = run_action(&site, Runner::check_out(&origin, "main"), &PULL_REQUEST);
    job.install.fails_with("needs the tag of a published release");
}

#[test]
fn the_cache_key_changes_only_with_the_charts() {
    let cache = tempfile::tempdir().unwrap();
    let key = || run(script("action/cache-key").arg(cache.path().join("charts"))).ok();
    assert_eq!(key(), "");

    fs::create_dir(cache.path().join("charts")).unwrap();
    assert_eq!(key(), "");

    fs::write(cache.path().join("charts/first.tgz"), "").unwrap();
    let first = key();
    assert!(first.starts_with("titledeed-charts-"), "{first}");
    assert_eq!(key(), first);

    fs::write(cache.path().join("charts/second.tgz"), "").unwrap();
    assert_ne!(key(), first);
}
