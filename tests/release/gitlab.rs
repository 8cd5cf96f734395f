//! The `script` of the GitLab example. Its `before_script` downloads Helm and kubectl, and is not run.

use crate::{VERSION, commits::Git, site::*, support::*};

fn run_job(site: &Site, origin: &Git, commit: &str) -> Output {
    let job = read_yaml("docs/examples/gitlab-ci.yml")["titledeed"].take();
    assert_eq!(job["variables"]["VERSION"], VERSION);
    assert_eq!(job["variables"]["GIT_DEPTH"], "0");
    let runner = Runner::check_out(origin, commit);
    run(&mut runner.shell("git fetch -q --unshallow origin")).ok();

    let lines: Vec<_> = job["script"].as_array().unwrap().iter().map(|line| line.as_str().unwrap()).collect();
    let mut shell = runner.shell(&lines.join("\n"));
    shell.env("VERSION", VERSION).env("PLATFORM", platform());
    shell.env("TITLEDEED_REPOSITORY", format!("{}/{REPOSITORY}", site.server.url()));
    shell.env("CI_PROJECT_DIR", runner.path("checkout")).env("CI_MERGE_REQUEST_TARGET_BRANCH_NAME", "main");
    shell.env("TITLEDEED_CACHE_DIR", runner.path("checkout/.cache/titledeed"));
    run(&mut shell)
}

#[test]
fn a_merge_request_fails_only_if_it_deletes_data() {
    let site = Site::publish(&[], &[]);
    let origin = origin();
    let harmful = drop_the_claim(&origin, "harmful", "Drop the claim");
    origin.git("checkout -q -b harmless main");
    let harmless = origin.text("NOTES.md", "Harmless.\n").commit("Add notes");

    run_job(&site, &origin, &harmful).fails_with("deletes-data");
    run_job(&site, &origin, &harmless).ok();
}
