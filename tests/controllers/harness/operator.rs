//! The Flux Operator, which runs ResourceSets.

use super::account;
use crate::support::*;

pub const OPERATOR_VERSION: &str = "fluxcd.controlplane.io/v1";

/// Starts the operator with stand-ins for its CRDs. It runs until the result is dropped.
pub fn flux_operator(cluster: &Cluster) -> Process {
    let kinds = ["FluxInstance", "FluxReport", "ResourceSet", "ResourceSetInputProvider"];
    cluster.install_crds(&kinds.map(|kind| crd(OPERATOR_VERSION, kind, "Namespaced")));
    let mut operator = account::administrator(cluster, "flux-system", "flux-operator");
    // "0" turns a port off.
    operator.args([
        "--metrics-addr=0",
        "--health-addr=0",
        "--web-server-port=0",
        "--enable-leader-election=false",
    ]);
    // It refuses to start in any other mode.
    operator.env("GODEBUG", "fips140=on");
    Process::spawn(operator, 20)
}
