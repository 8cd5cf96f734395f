//! Paged lists and watch streams.
//!
//! kube's `watcher` gives no sign when a broken watch has recovered, which the staleness gauge and
//! backfill both need, and it builds every object in full.

use std::time::Duration;

use bytes::Bytes;
use futures::{FutureExt, TryStreamExt};
use http::{Request, header};
use http_body_util::BodyExt;
use kube::client::Body;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::io::{AsyncBufRead, AsyncBufReadExt};

use super::{
    Api, ApiError, Query, Resource,
    api::{accept, within_timeout},
    list_stream::ListStream,
};

/// The server ends each watch after this long, so a longer silence is a dead connection.
const WATCH_SECONDS: u64 = 120;

/// The API server builds a page in memory, several times over, and its `limit` counts only objects. So a list
/// of whole objects starts with a small page, and sizes each further one by the largest object of the last.
const PAGE_BYTES: usize = 8 << 20;
const FIRST_PAGE_OBJECTS: usize = 8;
/// Bounds the page on which small objects give way to large ones.
const MAX_PAGE_OBJECTS: usize = 100;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Position {
    resource_version: String,
    r#continue: String,
}

#[derive(Deserialize)]
struct Positioned<'a> {
    metadata: Position,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

pub enum Event {
    Applied(Bytes),
    Deleted(Bytes),
}

/// Which state of the cluster a list shows.
enum Moment {
    Now,
    /// Whichever the API server has in its own cache.
    Cached,
    Version(String),
}

/// A list in progress.
pub struct Pages<'a> {
    api: &'a Api,
    query: &'a Query,
    resource: &'a Resource,
    next: Option<String>,
    arriving: Option<(Body, ListStream)>,
    /// How many objects to ask for next.
    limit: usize,
    /// The size of the largest object on the page that is arriving.
    largest_on_page: usize,
    objects: usize,
    bytes: usize,
    moment: Moment,
    pub resource_version: String,
}

impl<'a> Pages<'a> {
    pub fn new(api: &'a Api, query: &'a Query, resource: &'a Resource) -> Self {
        Self {
            api,
            query,
            resource,
            next: Some(String::new()),
            arriving: None,
            limit: if query.metadata_only {
                query.page_size
            } else {
                query.page_size.min(FIRST_PAGE_OBJECTS)
            },
            largest_on_page: 0,
            objects: 0,
            bytes: 0,
            moment: Moment::Now,
            resource_version: String::new(),
        }
    }

    /// Lets the API server answer from its cache, which lags as a watch does. It may then ignore the page size.
    pub fn allow_lag(self) -> Self {
        Self { moment: Moment::Cached, ..self }
    }

    /// After this list has ended, a list of other objects of the kind, as they were at the same moment.
    pub fn then(&self, query: &'a Query) -> Self {
        let next = Self::new(self.api, query, self.resource);
        // To answer with their metadata, the API server may still have to load the objects whole.
        let limit = next.limit.min(objects_per_page(self.bytes / self.objects.max(1)));
        Self { limit, moment: Moment::Version(self.resource_version.clone()), ..next }
    }

    /// The JSON of the next few objects.
    pub async fn next(&mut self) -> Result<Option<Vec<Bytes>>, ApiError> {
        let action = format!("list {}", self.resource);
        let (mut body, mut items) = match (self.arriving.take(), self.next.take()) {
            (Some(arriving), _) => arriving,
            (None, Some(token)) => (self.ask(&action, &token).await?, ListStream::default()),
            (None, None) => return Ok(None),
        };
        while let Some(frame) = within_timeout(&action, body.frame().map(Option::transpose)).await? {
            if frame.data_ref().is_some_and(|data| items.push(data)) {
                let objects = items.take();
                self.measure(&objects);
                self.arriving = Some((body, items));
                return Ok(Some(objects));
            }
        }
        let (mut objects, rest) = (items.take(), items.rest());
        let page: Positioned = serde_json::from_slice(&rest).map_err(|_| unreadable(&action))?;
        self.next = Some(page.metadata.r#continue).filter(|token| !token.is_empty());
        self.resource_version = page.metadata.resource_version;
        objects.extend(page.items.iter().flatten().map(|item| rest.slice_ref(item.get().as_bytes())));
        self.measure(&objects);
        Ok(Some(objects))
    }

    fn measure(&mut self, objects: &[Bytes]) {
        self.largest_on_page = objects.iter().map(Bytes::len).fold(self.largest_on_page, usize::max);
        self.objects += objects.len();
        self.bytes += objects.iter().map(Bytes::len).sum::<usize>();
        if !self.query.metadata_only && self.largest_on_page > 0 {
            self.limit =
                objects_per_page(self.largest_on_page).min(MAX_PAGE_OBJECTS).min(self.query.page_size);
        }
    }

    async fn ask(&mut self, action: &str, token: &str) -> Result<Body, ApiError> {
        self.largest_on_page = 0;
        let limit = self.limit.to_string();
        let mut options = vec![("limit", &*limit), ("continue", token)];
        match &self.moment {
            // A token carries its own version.
            _ if !token.is_empty() => {}
            Moment::Now => {}
            Moment::Cached => options.push(("resourceVersion", "0")),
            Moment::Version(version) => {
                options.extend([("resourceVersion", &**version), ("resourceVersionMatch", "Exact")])
            }
        }
        let accept = accept(self.query.metadata_only, "PartialObjectMetadataList");
        let request = Request::get(self.query.url(self.resource, &options)).header(header::ACCEPT, accept);
        Ok(self.api.open(action, request, Vec::new()).await?.into_body())
    }
}

fn objects_per_page(bytes_each: usize) -> usize {
    (PAGE_BYTES / bytes_each.max(1)).max(1)
}

/// The parser's own message could quote the body.
fn unreadable(action: &str) -> ApiError {
    ApiError::new(action, 0, "the answer is not the JSON expected")
}

impl Api {
    /// For small sets. A kind that is not served has no objects.
    pub async fn list(&self, query: &Query) -> Result<Vec<Bytes>, ApiError> {
        let all = async {
            let (resource, _) = self.resource("list", &query.kind)?;
            let (mut pages, mut all) = (Pages::new(self, query, &resource), Vec::new());
            while let Some(page) = pages.next().await? {
                all.extend(page);
            }
            Ok(all)
        };
        all.await.or_else(|error: ApiError| if error.is_not_found() { Ok(Vec::new()) } else { Err(error) })
    }

    /// With no `resource_version`, it starts with the objects as they are now.
    pub async fn watch(
        &self,
        query: &Query,
        resource: &Resource,
        resource_version: &str,
    ) -> Result<Watch, ApiError> {
        let (action, seconds) = (format!("watch {resource}"), WATCH_SECONDS.to_string());
        let options = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("timeoutSeconds", &seconds),
            ("resourceVersion", resource_version),
        ];
        let request = Request::get(query.url(resource, &options))
            .header(header::ACCEPT, accept(query.metadata_only, "PartialObjectMetadata"));
        let body = self.open(&action, request, Vec::new()).await?.into_body();
        let lines = Box::pin(tokio_util::io::StreamReader::new(
            body.into_data_stream().map_err(std::io::Error::other),
        ));
        Ok(Watch { lines, action, resource_version: resource_version.into() })
    }
}

pub struct Watch {
    lines: std::pin::Pin<Box<dyn AsyncBufRead + Send>>,
    action: String,
    /// Where to resume.
    pub resource_version: String,
}

impl Watch {
    /// None when the server ends the stream. An expired watch is an error with code 410.
    pub async fn next(&mut self) -> Result<Option<Event>, ApiError> {
        #[derive(Deserialize)]
        struct Line<'a> {
            r#type: &'a str,
            #[serde(borrow)]
            object: &'a RawValue,
        }
        let action = &self.action;
        loop {
            let mut buffer = Vec::new();
            let read = tokio::time::timeout(
                Duration::from_secs(WATCH_SECONDS + 10),
                self.lines.read_until(b'\n', &mut buffer),
            );
            let read = read.await.map_err(|_| ApiError::new(action, 0, "the connection went silent"))?;
            if read.map_err(|error| ApiError::transport(action, error))? == 0 {
                return Ok(None);
            }
            let buffer = Bytes::from(buffer);
            let line: Line = serde_json::from_slice(&buffer).map_err(|_| unreadable(action))?;
            let object = buffer.slice_ref(line.object.get().as_bytes());
            if line.r#type == "ERROR" {
                return Err(ApiError::refusal(action, 500, &object));
            }
            #[derive(Deserialize)]
            struct Versioned {
                metadata: Position,
            }
            let versioned: Versioned = serde_json::from_slice(&object).map_err(|_| unreadable(action))?;
            self.resource_version = versioned.metadata.resource_version;
            match line.r#type {
                "ADDED" | "MODIFIED" => return Ok(Some(Event::Applied(object))),
                "DELETED" => return Ok(Some(Event::Deleted(object))),
                _ => {}
            }
        }
    }
}
