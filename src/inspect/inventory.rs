//! Lists kinds as metadata, and keeps the objects that have something to do with Helm.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
};

use anyhow::ensure;
use bytes::Bytes;
use futures::StreamExt;

use super::{auditor::Auditor, probe::PARALLEL_READS, reader::Reader, rendered};
use crate::{
    assess::audit::{Scope, Spec, WHOLE},
    cluster::{ApiError, Query, Resource, watch::Pages},
    findings::{Report, counted},
    model::{
        cache::Topic,
        entry::Document,
        object::{Kind, Live, NAMESPACE, Object, ObjectKey},
        ownership, text,
    },
    system::progress::progress,
};

#[derive(Default)]
struct Inventory {
    count: usize,
    specs: BTreeMap<ObjectKey, Spec>,
}

impl Reader {
    /// Reads the records and all else that bears on a scope. With one namespace, it adds to the scope the
    /// objects elsewhere that its releases list.
    pub async fn read_scope(&mut self, scope: &mut Scope) -> anyhow::Result<()> {
        self.load_policies_and_deployers(&[Topic::Definitions, Topic::Remembered]).await;
        self.read_records(scope.namespace.as_deref()).await?;
        let Some(namespace) = &scope.namespace else { return Ok(()) };
        // A misspelt name would otherwise be clean.
        let found = self.api.get_as(&NAMESPACE.key("", namespace), true).await;
        ensure!(!matches!(found, Ok(None)), "namespace {namespace} does not exist");
        scope.beyond = self.listed_in(scope).filter(|key| key.namespace() != namespace).collect();
        Ok(())
    }

    /// Also returns how many objects it looked at.
    pub async fn audit(
        &mut self,
        mut scope: Scope,
        policies: &[Document],
    ) -> anyhow::Result<(Report, usize)> {
        self.read_scope(&mut scope).await?;
        if let Some(release) = &scope.release {
            ensure!(!ownership::is_gone(&self.world().view, release), "release {release} is not installed");
        }
        rendered::put_policies(&mut self.index, policies)?;
        if self.skipped_records > 0 && scope.namespace.is_none() {
            let count = counted(self.skipped_records, "object");
            self.report.note(format!(
                "skipped {count} named and labelled like release records but not readable as one"
            ));
        }
        let inventory = self.read_kinds(&scope, |_| true).await;
        let mut report = self.take_report();
        let _bar = progress("Comparing releases with their objects", 1);
        let mut auditor = Auditor::new(self.api.clone(), self.setup.clone(), scope);
        auditor.specs = inventory.specs;
        report.absorb(self.lend_index(async |cache| auditor.run(cache).await).await);
        Ok((report, inventory.count))
    }

    fn listed_in(&self, scope: &Scope) -> impl Iterator<Item = ObjectKey> {
        let revisions = self.index.releases.iter().flat_map(|(_, history)| history.active());
        let own = revisions.filter(|active| {
            scope.namespace.as_ref().is_none_or(|only| *active.listing.release.namespace == **only)
        });
        own.flat_map(|active| &active.listing.objects).map(|listed| self.setup.discovery.resolve(&listed.key))
    }

    /// Any kind may have objects that name a release, but only those that releases list must be readable.
    pub async fn read_owned(&mut self, scope: &Scope) {
        let kinds: BTreeSet<_> = self.listed_in(scope).map(|key| key.kind()).collect();
        self.read_kinds(scope, |kind| kinds.contains(kind)).await;
    }

    async fn read_kinds(&mut self, scope: &Scope, needs: impl Fn(&Kind) -> bool) -> Inventory {
        let api = self.api.clone();
        let discovery = self.api.discovery();
        let mut inventory = Inventory::default();
        discovery
            .stale_groups()
            .for_each(|group| self.report.skip(format!("API group {group} does not answer discovery")));
        // Helm cannot own what cannot be patched, and Events are many.
        let resources: Vec<_> = (discovery.resources())
            .filter(|it| ["list", "patch"].iter().all(|verb| it.verbs.iter().any(|has| has == verb)))
            .filter(|it| it.plural != "events" && (it.namespaced || scope.namespace.is_none()))
            .collect();
        let bar = progress("Listing each kind", resources.len());
        let shared = RefCell::new((&mut *self, &mut inventory));
        let list = async |resource: &Resource| {
            let is_whole = WHOLE.contains(&resource.kind);
            let query = Query {
                namespace: scope.namespace.clone().unwrap_or_default(),
                metadata_only: !is_whole,
                page_size: if is_whole { 50 } else { 500 },
                ..Query::metadata(resource.kind.clone())
            };
            let mut pages = Pages::new(&api, &query, resource);
            while let Some(page) = pages.next().await? {
                let (reader, inventory) = &mut *shared.borrow_mut();
                page.into_iter().for_each(|json| reader.keep(inventory, &resource.kind, json));
            }
            Ok::<_, ApiError>(())
        };
        let lists = futures::stream::iter(&resources).map(|resource| list(resource)).buffered(PARALLEL_READS);
        let results: Vec<_> = lists.inspect(|_| bar.inc(1)).collect().await;
        drop(bar);
        let mut forbidden = BTreeSet::new();
        for (resource, listed) in resources.iter().zip(results) {
            match listed {
                listed if !needs(&resource.kind) => _ = self.tolerate(listed),
                Err(error) if error.code == 403 => _ = forbidden.insert(resource.to_string()),
                listed => _ = self.report.attempt(listed),
            }
        }
        if !forbidden.is_empty() {
            self.report.skip(format!("no permission to list {}", text::listed(forbidden)));
        }
        self.read_objects(scope.beyond.iter().cloned()).await;
        inventory.count += self.world().existing().count();
        inventory
    }

    fn keep(&mut self, inventory: &mut Inventory, kind: &Kind, json: Bytes) {
        inventory.count += 1;
        let Ok(key) = Object::parse(&json).map(|object| object.metadata.key(kind)) else {
            return self.report.skip(format!("a {kind} has metadata that cannot be read"));
        };
        let Some(live) = self.report.attempt(Live::new(key, json).map_err(|cause| format!("{cause:#}")))
        else {
            return;
        };
        let Live { key, json, facts } = &live;
        let is_whole = WHOLE.contains(kind);
        let matters = is_whole
            || facts.annotated_release().is_some()
            || facts.opted_out
            || self.index.releases.hooking(key).next().is_some()
            || self.index.settings.guards(key)
            || !self.world().view.policies().declared(key).is_empty()
            || self.index.releases.is_listed(key);
        if matters && !facts.is_storage {
            self.report.attempt(rendered::put(&mut self.index, &Topic::Objects(kind.clone()), key, json));
            let version = self.index.objects.get(key).filter(|_| is_whole).map(|seen| seen.version);
            inventory.specs.extend(version.map(|version| (key.clone(), Spec::read(key, version, json))));
        }
    }
}
