//! Commits to a real Git repository under Flux: `check --base` foretells each loss, and its advice loses nothing.

use crate::{commits::*, harness::*};

/// The namespace of each finding.
fn foretold(git: &Git) -> Vec<String> {
    let losses = git.losses();
    let mut namespaces: Vec<String> =
        losses.iter().map(|it| it["object"]["namespace"].as_str().unwrap().into()).collect();
    namespaces.sort();
    namespaces
}

#[test]
fn each_foretold_loss_happens_and_the_advised_commits_lose_nothing() {
    let fleet = Fleet::start();
    let git = &fleet.git;
    let [harm, safe] = ["harm", "safe"]
        .map(|side| CASES.map(|name| (format!("{side}-{name}"), case(name, &format!("{side}-{name}")))));
    fleet.namespace("other");
    for (namespace, case) in harm.iter().chain(&safe) {
        fleet.namespace(namespace);
        git.deploy(namespace, &case.start);
    }
    fleet.merge();
    let uids = || safe.each_ref().map(|(namespace, _)| identity(&fleet, &claim(namespace)).expect(namespace));
    let before = uids();

    harm.iter().for_each(|(namespace, case)| _ = git.deploy(namespace, &case.harmful));
    let mut harmed = harm.each_ref().map(|(namespace, _)| namespace.clone());
    harmed.sort();
    assert_eq!(foretold(git), harmed);
    fleet.merge();
    harmed.iter().for_each(|namespace| _ = until(&fleet, &claim(namespace), "is deleted", is_deleted));

    for step in 0..2 {
        safe.iter().for_each(|(namespace, case)| _ = git.deploy(namespace, &case.safe[step]));
        assert_eq!(foretold(git), [""; 0]);
        fleet.merge();
    }
    assert_eq!(uids(), before);
}
