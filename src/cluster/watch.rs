//! Paged lists and watch streams.
//!
//! kube's `watcher` gives no sign when a broken watch has recovered, which the staleness gauge and
//! backfill both need, and it builds every object in full.

use std::time::Duration;

use bytes::Bytes;
use futures::{FutureExt, TryStreamExt};
use http_body_util::BodyExt;
use kube::{client::Body, core::params::VersionMatch};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::io::{AsyncBufRead, AsyncBufReadExt};

use super::{
    Api, ApiError, Query, Resource, api::within_timeout, list_stream::ListStream, request::ApiRequest,
};

/// The server ends each watch after this long, so a longer silence is a dead connection.
const WATCH_SECONDS: u32 = 120;
const LONGEST_SILENCE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 10);

/// The API server builds a page in memory, several times over, and its `limit` counts objects, not bytes. So a list of
/// whole objects starts with a small page, and sizes each later page by the largest object on the page before.
const PAGE_BYTES: usize = 8 << 20;
const FIRST_PAGE_OBJECTS: usize = 8;
/// Limits the size of a page where a run of small objects is followed by large ones.
const MAX_PAGE_OBJECTS: usize = 100;

/// The metadata that says where to continue a list or resume a watch.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ResumePoint {
    resource_version: String,
    #[serde(rename = "continue")]
    continue_token: String,
}

#[derive(Deserialize)]
struct ListPage<'a> {
    metadata: ResumePoint,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

/// One line of a watch.
#[derive(Deserialize)]
struct WatchLine<'a> {
    #[serde(rename = "type")]
    event_type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(Deserialize)]
struct WatchedObject {
    metadata: ResumePoint,
}

pub enum WatchEvent {
    Applied(Bytes),
    Deleted(Bytes),
}

/// Which state of the cluster a list shows.
enum Freshness {
    Latest,
    /// Whichever state the API server has in its own cache.
    Cached,
    AtVersion(String),
}

/// A list in progress.
pub struct Pages<'a> {
    api: &'a Api,
    query: &'a Query,
    resource: &'a Resource,
    /// The token of the next page, which is empty for the first. None once the last page has been asked for.
    continue_token: Option<String>,
    /// The page whose body has been read in part.
    current_page: Option<(Body, ListStream)>,
    /// How many objects to ask for next.
    limit: usize,
    /// The size of the largest object on the current page.
    largest_on_page: usize,
    objects_seen: usize,
    bytes_seen: usize,
    freshness: Freshness,
    pub resource_version: String,
}

impl<'a> Pages<'a> {
    pub fn new(api: &'a Api, query: &'a Query, resource: &'a Resource) -> Self {
        let limit =
            if query.metadata_only { query.page_size } else { query.page_size.min(FIRST_PAGE_OBJECTS) };
        Self {
            api,
            query,
            resource,
            continue_token: Some(String::new()),
            current_page: None,
            limit,
            largest_on_page: 0,
            objects_seen: 0,
            bytes_seen: 0,
            freshness: Freshness::Latest,
            resource_version: String::new(),
        }
    }

    /// Lets the API server answer from its cache, which lags as a watch does. It may then ignore the page size.
    pub fn allow_lag(self) -> Self {
        Self { freshness: Freshness::Cached, ..self }
    }

    /// Once this list has ended, starts another list of the same kind at the same resourceVersion.
    pub fn at_same_version(&self, query: &'a Query) -> Self {
        let next = Self::new(self.api, query, self.resource);
        // Even for a list of metadata, the API server may have to load the whole objects.
        let mean_bytes = self.bytes_seen / self.objects_seen.max(1);
        let limit = next.limit.min(objects_per_page(mean_bytes));
        Self { limit, freshness: Freshness::AtVersion(self.resource_version.clone()), ..next }
    }

    /// The JSON of the next few objects, or None at the end of the list.
    pub async fn next(&mut self) -> Result<Option<Vec<Bytes>>, ApiError> {
        let action = format!("list {}", self.resource);
        let (mut body, mut stream) = match self.current_page.take() {
            Some(page) => page,
            None => {
                let Some(token) = self.continue_token.take() else { return Ok(None) };
                (self.request_page(&action, &token).await?, ListStream::default())
            }
        };
        while let Some(frame) = within_timeout(&action, body.frame().map(Option::transpose)).await? {
            let Some(data) = frame.data_ref() else { continue };
            let has_batch = stream.push(data);
            if has_batch {
                let objects = stream.take();
                self.adjust_limit(&objects);
                self.current_page = Some((body, stream));
                return Ok(Some(objects));
            }
        }

        let mut objects = stream.take();
        let rest = stream.rest();
        let page: ListPage = serde_json::from_slice(&rest).map_err(|_| unexpected_json(&action))?;
        if !page.metadata.continue_token.is_empty() {
            self.continue_token = Some(page.metadata.continue_token);
        }
        self.resource_version = page.metadata.resource_version;
        objects.extend(page.items.iter().flatten().map(|item| rest.slice_ref(item.get().as_bytes())));
        self.adjust_limit(&objects);
        Ok(Some(objects))
    }

    /// Sizes the next page by the objects that have arrived.
    fn adjust_limit(&mut self, objects: &[Bytes]) {
        for object in objects {
            self.largest_on_page = self.largest_on_page.max(object.len());
            self.objects_seen += 1;
            self.bytes_seen += object.len();
        }
        if !self.query.metadata_only && self.largest_on_page > 0 {
            self.limit =
                objects_per_page(self.largest_on_page).min(MAX_PAGE_OBJECTS).min(self.query.page_size);
        }
    }

    async fn request_page(&mut self, action: &str, token: &str) -> Result<Body, ApiError> {
        self.largest_on_page = 0;
        let mut params = self.query.list_params().limit(u32::try_from(self.limit).unwrap_or(u32::MAX));
        // A continue token carries its own resourceVersion.
        let is_first_page = token.is_empty();
        if !is_first_page {
            params = params.continue_token(token);
        } else if let Freshness::AtVersion(version) = &self.freshness {
            params = params.at(version).matching(VersionMatch::Exact);
        }
        let built = self.resource.collection(&self.query.namespace).list(&params);
        let mut request = ApiRequest::new(action, built)?.accept_list(self.query.metadata_only);
        if is_first_page && matches!(self.freshness, Freshness::Cached) {
            // kube sends this version only without a limit, but an API server with no cache needs the limit.
            request = request.with_parameter("resourceVersion=0")?;
        }
        Ok(self.api.open(&request).await?.into_body())
    }
}

fn objects_per_page(bytes_each: usize) -> usize {
    (PAGE_BYTES / bytes_each.max(1)).max(1)
}

/// The parser's own message is left out, because it could quote the body.
fn unexpected_json(action: &str) -> ApiError {
    ApiError::new(action, 0, "the answer is not the JSON expected")
}

impl Api {
    /// Returns all the objects at once, so it suits only small sets. A kind that is not served has no objects.
    pub async fn list(&self, query: &Query) -> Result<Vec<Bytes>, ApiError> {
        let read_all = async {
            let (resource, _) = self.resource("list", &query.kind)?;
            let mut pages = Pages::new(self, query, &resource);
            let mut objects = Vec::new();
            while let Some(page) = pages.next().await? {
                objects.extend(page);
            }
            Ok::<_, ApiError>(objects)
        };
        match read_all.await {
            Err(error) if error.is_not_found() => Ok(Vec::new()),
            result => result,
        }
    }

    /// With an empty `resource_version`, the watch starts with the objects as they are now.
    pub async fn watch(
        &self,
        query: &Query,
        resource: &Resource,
        resource_version: &str,
    ) -> Result<Watch, ApiError> {
        let action = format!("watch {resource}");
        let params = query.watch_params().timeout(WATCH_SECONDS);
        let built = resource.collection(&query.namespace).watch(&params, resource_version);
        let request = ApiRequest::new(&action, built)?.accept_object(query.metadata_only);
        let chunks = self.open(&request).await?.into_body().into_data_stream();
        let lines = Box::pin(tokio_util::io::StreamReader::new(chunks.map_err(std::io::Error::other)));
        Ok(Watch { lines, action, resource_version: resource_version.into() })
    }
}

/// An open watch.
pub struct Watch {
    lines: std::pin::Pin<Box<dyn AsyncBufRead + Send>>,
    action: String,
    /// The version from which the next watch can resume.
    pub resource_version: String,
}

impl Watch {
    /// None when the server ends the stream. An expired watch is an error with code 410.
    pub async fn next(&mut self) -> Result<Option<WatchEvent>, ApiError> {
        while let Some(json) = self.read_line().await? {
            let action = &self.action;
            let line: WatchLine = serde_json::from_slice(&json).map_err(|_| unexpected_json(action))?;
            let object = json.slice_ref(line.object.get().as_bytes());
            if line.event_type == "ERROR" {
                return Err(ApiError::refusal(action, 500, &object));
            }
            let watched: WatchedObject =
                serde_json::from_slice(&object).map_err(|_| unexpected_json(action))?;
            self.resource_version = watched.metadata.resource_version;
            match line.event_type {
                "ADDED" | "MODIFIED" => return Ok(Some(WatchEvent::Applied(object))),
                "DELETED" => return Ok(Some(WatchEvent::Deleted(object))),
                // A bookmark only moves the resource version on.
                _ => {}
            }
        }
        Ok(None)
    }

    async fn read_line(&mut self) -> Result<Option<Bytes>, ApiError> {
        let mut line = Vec::new();
        match tokio::time::timeout(LONGEST_SILENCE, self.lines.read_until(b'\n', &mut line)).await {
            Ok(Ok(0)) => Ok(None),
            Ok(Ok(_)) => Ok(Some(line.into())),
            Ok(Err(error)) => Err(ApiError::transport(&self.action, error)),
            Err(_) => Err(ApiError::new(&self.action, 0, "the connection went silent")),
        }
    }
}
