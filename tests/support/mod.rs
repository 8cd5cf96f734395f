//! A real control plane on loopback, and titledeed running against it as the chart would run it.
//!
//! ```ignore
//! let cluster = Cluster::start();
//! let titledeed = cluster.titledeed(json!({"onTakeover": "deny"}));
//! cluster.namespace("ui");
//! let chart = Chart::new(&[config_map("ui", "settings")]);
//! cluster.helm(Helm::V4, &["install", "web", chart.path(), "-n", "ui"]).ok();
//! let stored = cluster.manager("operator").replace(&config_map("ui", "settings")).ok();
//! assert_eq!(owner(&stored).as_deref(), Some("ui/web"));
//! assert_eq!(titledeed.metric("titledeed_decisions_total", &[("rule", "preserve")]), 1.0);
//! ```

// Each test crate uses its own part of this module, and a test fails by panicking.
#![allow(dead_code, unused_imports)]
#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod api;
mod chart;
mod cluster;
mod control_plane;
mod crds;
mod file_server;
mod git_ops;
mod metrics;
mod objects;
mod pki;
mod pool;
mod process;
mod proxy;
mod records;
mod server;
mod titledeed;
mod wait;

pub use api::{ADMIN_TOKEN, Api, Reply};
pub use chart::{Chart, Helm, find, parse_yaml, render, try_render};
pub use cluster::{Cluster, ClusterOptions};
pub use crds::{crd, helm_release_crd};
pub use file_server::{FileServer, digest};
pub use git_ops::{GitOps, Tool};
pub use metrics::Metrics;
pub use objects::{
    claim_deleting_set, claim_of, cluster_issuer, cluster_role, config_map, deployment, helm_release, merged,
    object, owned_by, owner, policy, pvc, service,
};
pub use pki::{Authority, Pair};
pub use process::{Output, Process, command, free_port, repository, run, search_path};
pub use proxy::Proxy;
pub use records::{ago, release_in};
pub use server::Server;
pub use titledeed::{NAMESPACE, Titledeed, container_args, is_webhook_configuration};
pub use wait::{eventually, eventually_some, within};
