//! What the release workflow checks, names and packs.

use std::{fs, process::Command};

use crate::{VERSION, site::*, support::*};

fn on_github(name: &str, server: &str) -> Command {
    let mut script = script(name);
    script.env("GITHUB_SERVER_URL", server).env("GITHUB_REPOSITORY", REPOSITORY);
    script.env("GITHUB_REF_NAME", format!("v{VERSION}"));
    script
}

#[test]
fn the_addresses_follow_from_the_repository() {
    for (server, registry) in
        [("https://github.com", "ghcr.io"), ("https://git.example.com", "containers.git.example.com")]
    {
        let image = format!("{registry}/example/titledeed");
        assert_eq!(
            run(&mut on_github("release/describe", server)).ok(),
            format!("version={VERSION}\nregistry={registry}\nimage={image}\ncharts={image}/charts\n")
        );
    }
}

#[test]
fn a_tag_of_another_version_is_not_released() {
    let mut describe = on_github("release/describe", "https://git.example.com");
    run(describe.env("GITHUB_REF_NAME", "v9.9.9")).fails_with(&format!("tag it v{VERSION}"));
}

#[test]
fn the_notes_are_one_section_of_the_changelog_with_links_to_its_tag() {
    let notes = |version| run(on_github("release/notes", "https://git.example.com").arg(version));
    let section = notes("0.2.0").ok();
    assert!(section.contains("Data fails closed") && !section.contains("\n## "), "{section}");
    let link = format!("](https://git.example.com/{REPOSITORY}/blob/v0.2.0/docs/reference/findings.md)");
    assert!(section.contains(&link), "{section}");

    notes("9.9.9").fails_with("no section for 9.9.9");
}

#[test]
fn each_platform_gets_its_own_binary_and_the_chart_names_the_image() {
    let foreign = tempfile::NamedTempFile::new().unwrap();
    fs::write(&foreign, "another platform's build").unwrap();
    let image = "registry.example.com/example/titledeed";
    let site = Site::publish(&["-i", image], &[format!("plan9-arm64={}", foreign.path().display())]);
    let shell = |code: String| run(command("bash").args(["-ec", &code]).current_dir(&site.files)).ok();

    assert_eq!(shell("sha256sum --check SHA256SUMS".into()).lines().count(), 6);
    assert_eq!(fs::read_dir(&site.files).unwrap().count(), 7);
    for (archive, member) in [
        (
            format!("titledeed-{VERSION}-plan9-arm64.tar.gz"),
            format!("titledeed-{VERSION}-plan9-arm64/titledeed"),
        ),
        (format!("titledeed-{VERSION}-helm-plugin-plan9-arm64.tgz"), "titledeed/bin/titledeed".into()),
    ] {
        assert_eq!(shell(format!("tar -xzOf {archive} {member}")), "another platform's build");
        assert!(shell(format!("tar -tvzf {archive} {member}")).starts_with("-rwxr-xr-x"));
    }
    let native = format!("titledeed-{VERSION}-helm-plugin-{}.tgz", platform());
    assert!(shell(format!("tar -xzOf {native} titledeed/bin/titledeed")).starts_with("#!/bin/sh"));

    let chart = site.files.join(format!("titledeed-{VERSION}.tgz"));
    let from_chart = run(command("helm4").args(["template", "titledeed", "-n", NAMESPACE]).arg(chart)).ok();
    let from_manifest = fs::read_to_string(site.files.join(format!("titledeed-{VERSION}.yaml"))).unwrap();
    for rendered in [from_chart, from_manifest] {
        let objects = parse_yaml(&rendered);
        let container = &find(&objects, "Deployment")["spec"]["template"]["spec"]["containers"][0];
        assert_eq!(container["image"], format!("{image}:{VERSION}"));
    }
}

#[test]
fn a_build_that_is_missing_or_of_another_version_is_not_packed() {
    let folder = tempfile::tempdir().unwrap();
    let dist = |builds: &[&str]| run(script("dist").arg("-o").arg(folder.path()).args(builds));
    dist(&["/bin/true"]).fails_with(&format!("is not version {VERSION}"));
    dist(&[env!("CARGO_BIN_EXE_titledeed"), "darwin-arm64=missing"]).fails_with("a file that exists");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}
