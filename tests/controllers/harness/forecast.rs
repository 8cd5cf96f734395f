//! What `check --base` expects of the edits that are not committed yet.

use crate::commits::Git;

/// In alphabetical order.
pub fn namespaces_of_lost_claims(git: &Git) -> Vec<String> {
    let findings = git.losses();
    let lost = findings.iter().flat_map(|finding| finding["lost"].as_array().unwrap());
    let claims = lost.filter(|object| object["kind"] == "PersistentVolumeClaim");
    let mut namespaces: Vec<String> =
        claims.map(|claim| claim["namespace"].as_str().unwrap().into()).collect();
    namespaces.sort();
    namespaces.dedup();
    namespaces
}
