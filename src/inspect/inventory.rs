//! Lists kinds as metadata, and keeps the objects that have something to do with Helm.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
};

use anyhow::ensure;
use bytes::Bytes;
use futures::StreamExt;

use super::{auditor::Auditor, policy_files, probe::PARALLEL_READS, reader::Reader};
use crate::{
    assess::audit::{AuditedSpec, KINDS_READ_WHOLE, Scope},
    assess::files,
    cluster::{ApiError, Query, Resource, watch::Pages},
    findings::{Report, counted},
    model::{
        cache::Topic,
        document::Document,
        object::{Kind, Live, NAMESPACE, Object, ObjectKey},
        ownership, text,
    },
    system::progress::progress,
};

/// What listing the kinds yields, besides the objects that go into the index.
#[derive(Default)]
struct KindListing {
    count: usize,
    specs: BTreeMap<ObjectKey, AuditedSpec>,
}

impl Reader {
    /// Reads the records and all else that bears on a scope. With one namespace, it adds to the scope the
    /// objects elsewhere that its releases list.
    pub async fn read_scope(&mut self, scope: &mut Scope) -> anyhow::Result<()> {
        self.load_policies_and_deployers(&[Topic::Definitions, Topic::Remembered]).await;
        self.read_records(scope.namespace.as_deref()).await?;
        let Some(namespace) = &scope.namespace else { return Ok(()) };
        // A misspelt namespace would otherwise pass with no findings.
        let found = self.api.get_as(&NAMESPACE.key("", namespace), true).await;
        ensure!(!matches!(found, Ok(None)), "namespace {namespace} does not exist");
        scope.beyond = self.listed_in(scope).filter(|key| key.namespace() != namespace).collect();
        Ok(())
    }

    /// Audits the scope. Also returns how many objects were looked at.
    pub async fn audit(
        &mut self,
        mut scope: Scope,
        policies: &[Document],
    ) -> anyhow::Result<(Report, usize)> {
        self.read_scope(&mut scope).await?;
        if let Some(release) = &scope.release {
            ensure!(!ownership::is_gone(&self.world().view, release), "release {release} is not installed");
        }
        policy_files::put_all(&mut self.index, policies)?;
        if self.skipped_records > 0 && scope.namespace.is_none() {
            let count = counted(self.skipped_records, "object");
            self.report.note(format!(
                "skipped {count} named and labelled like release records but not readable as one"
            ));
        }
        let listed_kinds = self.read_kinds(&scope, |_| true).await;
        let mut report = self.take_report();
        let _bar = progress("Comparing releases with their objects", 1);
        let mut auditor = Auditor::new(self.api.clone(), self.setup.clone(), scope);
        auditor.specs = listed_kinds.specs;
        report.absorb(self.lend_index(async |cache| auditor.run(cache).await).await);
        Ok((report, listed_kinds.count))
    }

    fn listed_in(&self, scope: &Scope) -> impl Iterator<Item = ObjectKey> {
        let revisions = self.index.releases.iter().flat_map(|(_, history)| history.active());
        let own = revisions.filter(|active| {
            scope.namespace.as_ref().is_none_or(|only| *active.listing.release.namespace == **only)
        });
        own.flat_map(|active| &active.listing.objects).map(|listed| self.setup.discovery.resolve(&listed.key))
    }

    /// Lists every kind, since any object may name a release. Only the kinds that releases list must be readable.
    pub async fn read_owned(&mut self, scope: &Scope) {
        let kinds: BTreeSet<_> = self.listed_in(scope).map(|key| key.kind()).collect();
        self.read_kinds(scope, |kind| kinds.contains(kind)).await;
    }

    /// Lists every kind. A forbidden kind counts as not checked if `is_required`, and is otherwise only a note.
    async fn read_kinds(&mut self, scope: &Scope, is_required: impl Fn(&Kind) -> bool) -> KindListing {
        let api = self.api.clone();
        let discovery = self.api.discovery();
        let mut listed_kinds = KindListing::default();
        for group in discovery.stale_groups() {
            self.report.skip(format!("API group {group} does not answer discovery"));
        }
        // Helm cannot own what cannot be patched, and Events are many.
        let resources: Vec<_> = (discovery.resources())
            .filter(|resource| {
                ["list", "patch"].iter().all(|verb| resource.verbs.iter().any(|has| has == verb))
            })
            .filter(|resource| {
                resource.plural != "events" && (resource.namespaced || scope.namespace.is_none())
            })
            .collect();
        let bar = progress("Listing each kind", resources.len());
        let shared = RefCell::new((&mut *self, &mut listed_kinds));
        let list = async |resource: &Resource| {
            let is_whole = KINDS_READ_WHOLE.contains(&resource.kind);
            let query = Query {
                namespace: scope.namespace.clone().unwrap_or_default(),
                metadata_only: !is_whole,
                page_size: if is_whole { 50 } else { 500 },
                ..Query::metadata(resource.kind.clone())
            };
            let mut pages = Pages::new(&api, &query, resource);
            while let Some(page) = pages.next().await? {
                let (reader, listed_kinds) = &mut *shared.borrow_mut();
                for json in page {
                    reader.keep_if_relevant(listed_kinds, &resource.kind, json);
                }
            }
            Ok::<_, ApiError>(())
        };
        let lists = futures::stream::iter(&resources).map(|resource| list(resource)).buffered(PARALLEL_READS);
        let results: Vec<_> = lists.inspect(|_| bar.inc(1)).collect().await;
        drop(bar);
        let mut forbidden = BTreeSet::new();
        for (resource, listed) in resources.iter().zip(results) {
            if !is_required(&resource.kind) {
                self.tolerate(listed);
            } else if listed.as_ref().is_err_and(|error| error.code == 403) {
                forbidden.insert(resource.to_string());
            } else {
                self.report.attempt(listed);
            }
        }
        if !forbidden.is_empty() {
            self.report.skip(format!("no permission to list {}", text::listed(forbidden)));
        }
        self.read_objects(scope.beyond.iter().cloned()).await;
        listed_kinds.count += self.world().existing().count();
        listed_kinds
    }

    fn keep_if_relevant(&mut self, listed_kinds: &mut KindListing, kind: &Kind, json: Bytes) {
        listed_kinds.count += 1;
        let Ok(key) = Object::parse(&json).map(|object| object.metadata.key(kind)) else {
            return self.report.skip(format!("a {kind} has metadata that cannot be read"));
        };
        let Some(live) = self.report.attempt(Live::new(key, json).map_err(|cause| format!("{cause:#}")))
        else {
            return;
        };
        let Live { key, json, facts } = &live;
        let is_whole = KINDS_READ_WHOLE.contains(kind);
        let is_relevant = is_whole
            || facts.annotated_release().is_some()
            || facts.opted_out
            || self.index.releases.hooking(key).next().is_some()
            || self.index.settings.guards(key)
            || !self.world().view.policies().declared(key).is_empty()
            || self.index.releases.is_listed(key);
        if is_relevant && !facts.is_storage {
            self.report.attempt(files::put(&mut self.index, &Topic::Objects(kind.clone()), key, json));
            if is_whole && let Some(seen) = self.index.objects.get(key) {
                listed_kinds.specs.insert(key.clone(), AuditedSpec::read(key, seen.version, json));
            }
        }
    }
}
