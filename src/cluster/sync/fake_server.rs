//! A fake API server on loopback. It serves only what the feed of Secret records uses.

use std::{
    collections::{BTreeMap, VecDeque},
    convert::Infallible,
    sync::Arc,
};

use axum::body::Body;
use http::{Request, Response, header};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::watch, task::JoinSet};
use tokio_util::task::AbortOnDropHandle;

use crate::cluster::Api;

#[derive(Clone)]
pub enum StoreWrite {
    Put(Value),
    Delete(Value),
}

#[derive(Default)]
pub struct Store {
    /// Every write so far. A write's resourceVersion is its position, counted from 1.
    log: Vec<StoreWrite>,
    /// One of these happens after each page of a list, as other writers do not wait for a list to end.
    pub racing: VecDeque<StoreWrite>,
    /// While this is set, watches deliver nothing.
    pub is_held: bool,
    /// Incrementing this ends each open watch with 410 Gone.
    pub expiries: u32,
    /// Incrementing this ends each open watch as a timeout would.
    pub timeouts: u32,
    /// The names of the records that were sent whole, other than by a watch.
    pub sent_whole: Vec<String>,
    /// The bytes of each page.
    pub pages: Vec<usize>,
}

impl Store {
    pub fn write(&mut self, mut write: StoreWrite) {
        let (StoreWrite::Put(object) | StoreWrite::Delete(object)) = &mut write;
        object["metadata"]["resourceVersion"] = (self.log.len() + 1).to_string().into();
        self.log.push(write);
    }

    /// The records as they are now, by name.
    pub fn records(&self) -> BTreeMap<&str, &Value> {
        self.records_at(self.log.len())
    }

    fn records_at(&self, version: usize) -> BTreeMap<&str, &Value> {
        let mut records = BTreeMap::new();
        for write in &self.log[..version] {
            match write {
                StoreWrite::Put(object) => records.insert(name(object), object),
                StoreWrite::Delete(object) => records.remove(name(object)),
            };
        }
        records
    }

    fn page(&mut self, query: &BTreeMap<String, String>, is_metadata: bool) -> Value {
        let exact = query.get("resourceVersionMatch").map(|_| (&*query["resourceVersion"], ""));
        let start = query.get("continue").and_then(|token| token.split_once('@')).or(exact);
        let (version, after) = start.map_or((self.log.len(), ""), |(at, after)| (at.parse().unwrap(), after));
        let is_selected = |record: &Value| {
            let status = record["metadata"]["labels"]["status"].as_str().unwrap();
            let Some((_, term)) = query["labelSelector"].split_once(",status ") else { return true };
            let (operator, values) = term.split_once(' ').unwrap();
            values.split(['(', ',', ')']).any(|value| value == status) == (operator == "in")
        };
        let records = self.records_at(version).into_values();
        let mut rest = records.filter(|record| name(record) > after && is_selected(record));
        let shape = |record: &Value| {
            if is_metadata { json!({"metadata": record["metadata"]}) } else { record.clone() }
        };
        let items: Vec<_> = rest.by_ref().take(query["limit"].parse().unwrap()).map(shape).collect();
        let token =
            rest.next().map_or(String::new(), |_| format!("{version}@{}", name(items.last().unwrap())));
        drop(rest);
        if !is_metadata {
            self.sent_whole.extend(items.iter().map(|item| name(item).to_owned()));
        }
        // The version "0" means "any", and so no list may have it.
        let version = format!("{version:02}");
        let page = json!({"metadata": {"resourceVersion": version, "continue": token}, "items": items});
        self.pages.push(page.to_string().len());
        if let Some(write) = self.racing.pop_front() {
            self.write(write);
        }
        page
    }
}

fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

pub struct FakeServer {
    pub api: Api,
    pub state: Arc<watch::Sender<Store>>,
    _task: AbortOnDropHandle<()>,
}

impl FakeServer {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::new(watch::Sender::new(Store::default()));
        let shared = state.clone();
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_nodelay(true).unwrap();
                let state = shared.clone();
                let service = hyper::service::service_fn(move |request| {
                    std::future::ready(Ok::<_, Infallible>(answer(&state, &request)))
                });
                connections.spawn(
                    hyper::server::conn::http1::Builder::new()
                        .serve_connection(TokioIo::new(stream), service),
                );
            }
        });
        let api = Api::new(kube::Config::new(url.parse().unwrap())).unwrap();
        api.discover().await.unwrap();
        Self { api, state, _task: AbortOnDropHandle::new(task) }
    }
}

fn answer(state: &watch::Sender<Store>, request: &Request<Incoming>) -> Response<Body> {
    let pairs = request.uri().query().unwrap_or_default().split('&').filter_map(|pair| pair.split_once('='));
    let decoded = |text: &str| {
        percent_encoding::percent_decode_str(&text.replace('+', " ")).decode_utf8().unwrap().into_owned()
    };
    let query: BTreeMap<_, _> = pairs.map(|(name, value)| (name.to_owned(), decoded(value))).collect();
    let mut body = None;
    match request.uri().path() {
        "/readyz" | "/apis" => body = Some(json!({"items": []})),
        "/api" => {
            let kind = json!({"group": "", "version": "v1", "kind": "Secret"});
            let secrets =
                json!({"resource": "secrets", "responseKind": kind, "scope": "Namespaced", "verbs": []});
            body = Some(json!({"items": [{"versions": [{"version": "v1", "resources": [secrets]}]}]}));
        }
        _ if query.contains_key("watch") => {
            return events(state.subscribe(), query["resourceVersion"].parse().unwrap());
        }
        path if path.ends_with("/secrets") => {
            let is_metadata =
                request.headers()[header::ACCEPT].to_str().unwrap().contains("PartialObjectMetadata");
            state.send_modify(|state| body = Some(state.page(&query, is_metadata)));
        }
        path => state.send_modify(|state| {
            let name = path.rsplit('/').next().unwrap();
            body = state.records().get(name).copied().cloned();
            state.sent_whole.push(name.into());
        }),
    }
    let status = if body.is_some() { 200 } else { 404 };
    Response::builder().status(status).body(body.unwrap_or_default().to_string().into()).unwrap()
}

fn events(state: watch::Receiver<Store>, from: usize) -> Response<Body> {
    let expiries = state.borrow().expiries;
    let timeouts = state.borrow().timeouts;
    let lines = futures::stream::unfold((state, from), move |(mut receiver, position)| async move {
        let has_news = |state: &Store| {
            (state.expiries, state.timeouts) != (expiries, timeouts)
                || (!state.is_held && state.log.len() > position)
        };
        let event = match &*receiver.wait_for(has_news).await.ok()? {
            state if state.expiries != expiries => json!({"type": "ERROR", "object": {"code": 410}}),
            state if state.timeouts != timeouts => return None,
            state => match &state.log[position] {
                StoreWrite::Put(object) => json!({"type": "MODIFIED", "object": object}),
                StoreWrite::Delete(object) => json!({"type": "DELETED", "object": object}),
            },
        };
        tokio::task::yield_now().await;
        Some((Ok::<_, Infallible>(format!("{event}\n")), (receiver, position + 1)))
    });
    Response::new(Body::from_stream(lines))
}
