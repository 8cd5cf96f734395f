//! Reads many whole objects with one list. A GET for each costs the API server about ten times as much.

use std::collections::HashMap;

use bytes::Bytes;
use serde_json::json;

use super::{Api, ApiError, Query, Resource, watch::Pages};
use crate::model::object::{Object, ObjectKey};

/// Objects that have been read ahead of need. It may lack any object, so [`Self::get`] falls back on a GET.
#[derive(Default)]
pub struct Prefetched {
    objects: HashMap<ObjectKey, Bytes>,
    bytes: usize,
}

impl Prefetched {
    /// Lists the objects of `query` in full, and stops before they take more than `max_bytes`.
    pub async fn list(api: &Api, query: Query, max_bytes: usize) -> Self {
        let mut prefetched = Self::default();
        // After an error, the remaining objects are read one by one. If the fault lasts, those reads report it.
        let _ = prefetched.add_pages(api, &Query { metadata_only: false, ..query }, max_bytes).await;
        prefetched
    }

    async fn add_pages(&mut self, api: &Api, query: &Query, max_bytes: usize) -> Result<(), ApiError> {
        let (resource, _) = api.resource("list", &query.kind)?;
        let mut pages = Pages::new(api, query, &resource);
        while let Some(page) = pages.next().await? {
            for item in page {
                let Some((key, json)) = as_object(&resource, &item) else { continue };
                if self.bytes + json.len() > max_bytes {
                    return Ok(());
                }
                self.bytes += json.len();
                self.objects.insert(key, json);
            }
        }
        Ok(())
    }

    /// Like [`Api::get`], but makes no request for an object that has been listed.
    pub async fn get(&self, api: &Api, key: &ObjectKey) -> Result<Option<Bytes>, ApiError> {
        match self.objects.get(key) {
            Some(json) => Ok(Some(json.clone())),
            None => api.get(key).await,
        }
    }
}

/// An item of a list, as a GET would return it. The items of a built-in kind lack their `apiVersion` and `kind`.
fn as_object(resource: &Resource, item: &[u8]) -> Option<(ObjectKey, Bytes)> {
    let object = Object::parse(item).ok()?;
    let key = object.metadata.key(&resource.kind);
    if !object.api_version.is_empty() {
        return Some((key, Bytes::copy_from_slice(item)));
    }
    let start =
        format!(r#"{{"apiVersion":{},"kind":{},"#, json!(resource.api_version()), json!(key.kind_name()));
    let fields = item.strip_prefix(b"{")?;
    Some((key, [start.as_bytes(), fields].concat().into()))
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::{
        cluster::sync::fake_server::{FakeServer, StoreWrite},
        model::object::SECRET,
    };

    fn item(name: &str) -> Value {
        json!({"metadata": {"namespace": "ui", "name": name, "labels": {"status": "deployed"}}})
    }

    /// Prefetches from the Secrets `a`, `b` and `c`. Returns what `get` gives for each of those and for a missing one,
    /// and the names for which it made a request.
    async fn get_all(max_bytes: usize) -> (Vec<Option<Value>>, Vec<String>) {
        let server = FakeServer::start().await;
        for name in ["a", "b", "c"] {
            server.state.send_modify(|state| state.write(StoreWrite::Put(item(name))));
        }
        let query = Query { labels: "owner=helm".into(), page_size: 2, ..Query::metadata(SECRET) };
        let prefetched = Prefetched::list(&server.api, query, max_bytes).await;
        server.state.send_modify(|state| state.sent_whole.clear());

        let mut objects = Vec::new();
        for name in ["a", "b", "c", "missing"] {
            let json = prefetched.get(&server.api, &SECRET.key("ui", name)).await.unwrap();
            objects.push(json.map(|json| serde_json::from_slice(&json).unwrap()));
        }
        let requested = server.state.borrow().sent_whole.clone();
        (objects, requested)
    }

    #[tokio::test]
    async fn a_listed_object_needs_no_request_and_has_its_kind() {
        let (objects, requested) = get_all(usize::MAX).await;
        assert_eq!(requested, ["missing"]);
        let mut expected = item("c");
        json_patch::merge(&mut expected, &json!({"apiVersion": "v1", "kind": "Secret"}));
        expected["metadata"]["resourceVersion"] = "3".into();
        assert_eq!(objects[2..], [Some(expected), None]);
    }

    #[tokio::test]
    async fn objects_past_the_limit_are_read_one_by_one() {
        let room_for_one = 200;
        let (objects, requested) = get_all(room_for_one).await;
        assert_eq!(requested, ["b", "c", "missing"]);
        assert_eq!(objects.iter().flatten().count(), 3);
    }
}
