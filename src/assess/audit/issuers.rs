//! Issuers that share one ACME account key, so that each acts on the other's account.

use std::collections::BTreeMap;

use super::Audit;
use crate::{
    findings::{Code, Finding, Report},
    model::text,
};

/// Where cert-manager keeps a ClusterIssuer's Secrets unless told otherwise.
const CLUSTER_RESOURCE_NAMESPACE: &str = "cert-manager";

impl Audit<'_> {
    pub(super) fn shared_acme_keys(&self, report: &mut Report) {
        let mut users = BTreeMap::<_, Vec<_>>::new();
        for (key, spec) in self.specs {
            if let Some(secret) = &spec.acme_key {
                let namespace = match key.namespace() {
                    "" => CLUSTER_RESOURCE_NAMESPACE,
                    namespace => namespace,
                };
                users.entry((namespace, secret)).or_default().push(key);
            }
        }
        for ((_, secret), issuers) in users {
            if let [first, others @ ..] = issuers.as_slice()
                && !others.is_empty()
            {
                let why = format!(
                    "shares its ACME account key Secret {secret} with {}; give each its own",
                    text::listed(others)
                );
                report.add(Finding::on(Code::SharedAcmeKey, first, why));
            }
        }
    }
}
