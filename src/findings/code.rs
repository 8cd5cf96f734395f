//! Every kind of finding, in one table. The docs' list, SARIF's rules and `--accept` all come from it.

use std::fmt;

use serde::{Serialize, Serializer};

use crate::model::settings::Rule;

/// What a finding costs if nobody acts on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Impact {
    /// The deploy, or our own command, does not go through.
    Fails,
    /// The deploy goes through, and destroys something.
    Loses,
    Informs,
}

macro_rules! codes {
    ($($variant:ident, $name:literal, $impact:ident, $summary:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Code {
            $($variant,)*
        }

        impl Code {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            fn row(self) -> (&'static str, Impact, &'static str) {
                match self {
                    $(Self::$variant => ($name, Impact::$impact, $summary),)*
                }
            }
        }
    };
}

// The names are public and never change, so a variant that was split off keeps the name of the original.
codes! {
    Unowned, "unowned", Fails, "A release lists an object that exists without Helm's three ownership keys.";
    Orphaned, "orphaned", Fails, "An object names a release that is not installed, so no other release can have it.";
    OtherOwner, "other-owner", Fails, "Another release owns the object, lists it, or is declared for it.";
    FieldConflict, "field-conflict", Fails, "Another writer holds a field that the chart sets differently, and Helm 4 applies on the server.";
    ImmutableField, "immutable-field", Fails, "The chart changes a [field that cannot change](immutable-fields.md).";
    AlreadyExists, "already-exists", Fails, "A hook, a rollback under Helm 3, or a chart after `--create-namespace` means to create an object that is there.";
    TwiceInChart, "listed-twice", Fails, "One chart has an object twice, and Helm cannot write it the second time.";
    Rejected, "rejected", Fails, "The API server finds a write invalid, a webhook, policy or quota denies it, or you lack a right. That holds for Helm's own record too, which may also be too large.";
    KindNotServed, "kind-not-served", Fails, "The cluster lacks a kind or version of the new manifest, or of the stored one.";
    StaleManagedFields, "stale-managed-fields", Fails, "An object's `managedFields` name a CRD version that is gone, which makes a server-side apply fail.";
    StaleCrd, "stale-crd", Fails, "The chart's objects need a CRD from `crds/`, which Helm does not upgrade.";
    NamespaceMissing, "namespace-missing", Fails, "The namespace of an object or of the record will not be there in time, or is being deleted.";
    ReleaseBusy, "release-busy", Fails, "The newest revision is pending or uninstalling. `audit` and the scan report it after 15 minutes.";
    ReleaseMissing, "release-missing", Fails, "The operation needs the release to be installed.";
    ReleaseExists, "release-exists", Fails, "The operation needs the release not to be installed.";
    ReleaseGate, "release-gate", Fails, "The webhook's release gate would refuse the release.";
    Takeover, "takeover", Fails, "The webhook would refuse to let the release take an object from another.";
    ReservedIssuer, "reserved-issuer", Fails, "A ClusterIssuer has a name that a policy reserves.";
    ClaimedIssuer, "claimed-issuer", Fails, "A ClusterIssuer has a name that another release claims.";
    DuplicateHelmRelease, "duplicate-helmrelease", Fails, "Several HelmReleases that are not suspended manage one stored release.";
    TwiceInFiles, "listed-twice", Fails, "Two documents that are deployed to one cluster are the same object.";
    DuplicateRelease, "duplicate-release", Fails, "Helmfile states declare one name twice for the same namespace and kube context.";
    UndeclaredNeed, "undeclared-need", Fails, "`needs` names a release that its own Helmfile state does not declare.";
    InvalidObject, "invalid-object", Fails, "A label, or an annotation or HelmRelease field that titledeed reads, has the wrong type.";
    HelmStorage, "helm-storage", Fails, "A command was asked to change the owner of one of Helm's own records.";
    BeingDeleted, "being-deleted", Fails, "A command was asked to change an object that is being deleted.";
    RecordNotWritable, "record-not-writable", Fails, "The former release's record cannot be rewritten, so that release would still delete the objects.";
    ChangedSince, "changed-since", Fails, "Something that `undo` would put back has changed since the command wrote it.";

    DeletesData, "deletes-data", Loses, "A deploy deletes an object that [holds data](data.md), or may.";
    DeletesShipped, "deletes-shipped", Loses, "A deploy deletes an object that the chart still ships, in `crds/` or as a hook.";
    DeletesInUse, "deletes-in-use", Loses,
        "A deploy deletes a Secret or ConfigMap that its own workload still reads, or that a controller now owns.";
    RedrawsSecret, "redraws-secret", Loses,
        "A deploy replaces a password or key with a new random one, and a workload with data reads it.";
    StrandsData, "strands-data", Loses,
        "A StatefulSet gets a new name or claim template, and so starts empty beside its old volume claims.";
    AdoptsDying, "being-deleted", Loses,
        "A deploy takes over an object that is being deleted, which then vanishes.";
    StripsNamespace, "strips-namespace", Loses,
        "Helm 4's `--create-namespace` removes labels or annotations that a chart has set on the Namespace.";
    StaleCrdDrops, "stale-crd", Loses, "The cluster's CRD silently drops fields of the chart's objects, and Helm does not upgrade it from `crds/`.";
    CrdDropsFields, "crd-drops-fields", Loses, "Helm replaces a CRD by one that lacks fields which stored objects have.";
    HookReplaces, "hook-replaces", Loses, "A hook has the name of another release's object, and deletes that object when it runs.";
    FormerOwnerDeletes, "former-owner-deletes", Loses, "A release would delete an object that is not its own, on uninstall or by dropping it.";
    LeftBehind, "left-behind", Loses, "A Namespace, a CRD or an owner stays in the former release, whose uninstall would delete it with the objects that leave.";
    ReleaseTarget, "release-target", Loses, "An edit of a HelmRelease makes Flux uninstall its release as a side effect.";
    CopiedRecord, "copied-record", Loses, "A record is stored outside its release's namespace, and no HelmRelease explains that. Uninstalling the copy deletes the objects.";
    MarkNotApplied, "mark-not-applied", Loses, "A commit adds a mark that should keep data, and the deployer will not write it to the live object.";
    NotChecked, "not-checked", Loses, "`check --base` cannot tell what a change does. It exits 2, and no other code accepts it.";

    ListedByTwo, "listed-twice", Informs, "Two releases list one object.";
    Unlisted, "unlisted", Informs, "An object names a release that does not list it, and so never updates it.";
    StaleAccept, "stale-accept", Informs, "A HelmRelease still accepts `deletes-data`, so the webhook would let its next edit delete data.";
    UntrustedClaim, "untrusted-claim", Informs, "A claim is set aside, as its record is outside `--trusted-namespaces`.";
    SharedAcmeKey, "shared-acme-key", Informs, "Issuers share an ACME account key Secret. A ClusterIssuer's is taken to be in `cert-manager`.";
    MissingKeys, "missing-keys", Informs, "A ConfigMap lacks keys that its release ships.";
    WaitSetting, "wait-setting", Informs, "A HelmRelease's `disableWait` differs from its source, or the source is unclear.";
    DependsOnNoWait, "depends-on-no-wait", Informs, "`dependsOn` names a HelmRelease that does not wait, or is about to stop.";
    InvalidPolicy, "invalid-policy", Informs, "An OwnershipPolicy has an unknown field or an invalid entry.";
    InvalidWaitAnnotation, "invalid-wait-annotation", Informs, "An ApplicationDefinition's disable-wait annotation is not `true` or `false`.";
    UnreadableRecord, "unreadable-record", Informs, "A release record cannot be decoded, so its claims are unknown.";
    NotScanned, "not-scanned", Informs, "A release is past the scan's limits, so the scan cannot preview its next deploy.";
}

impl Code {
    pub fn name(self) -> &'static str {
        self.row().0
    }

    pub fn impact(self) -> Impact {
        self.row().1
    }

    pub fn summary(self) -> &'static str {
        self.row().2
    }

    /// The code with the same name as the webhook's rule. A rule without one is reported as `release-gate`.
    pub fn of_rule(rule: Rule) -> Self {
        Self::ALL.iter().copied().find(|code| code.name() == rule.name()).unwrap_or(Self::ReleaseGate)
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Serialize for Code {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_docs_list_every_finding() {
        let mut page = String::from(
            "<!-- Generated from src/findings/code.rs by `make generate`. -->\n# Findings\n\n\
             Every finding of the commands and of the webhook's scan. To turn one into a note, pass `--accept CODE` or\n\
             `--accept CODE:KIND/NAME`, or annotate the object `titledeed.dev/accept: CODE,…`.\n",
        );
        for (impact, heading) in [
            (Impact::Fails, "The deploy or the command fails"),
            (Impact::Loses, "Something is lost"),
            (Impact::Informs, "Worth mending"),
        ] {
            page += &format!("\n## {heading}\n\n| Code | Meaning |\n|---|---|\n");
            let codes = Code::ALL.iter().filter(|code| code.impact() == impact);
            page.extend(codes.map(|code| format!("| `{code}` | {} |\n", code.summary())));
        }
        crate::testing::assert_generated("docs/reference/findings.md", &page);
    }
}
