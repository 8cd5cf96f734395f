//! Background work must not delay a review.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};

use crate::{
    model::{cache::Update, object::NAMESPACE},
    server::admission::{Route, respond},
    testing::{app, config_map, record},
};

/// With one thread for the feed and the review, a feed that blocked on the lock would hang the review.
#[tokio::test]
async fn a_review_is_answered_while_a_sweep_holds_the_cache_and_a_feed_waits_for_it() {
    let object = config_map("ui", "settings");
    let app = Arc::new(app(&[], &[record("ui", "ui/web", 1, "deployed", &[&object])]));
    let (locked, is_locked) = std::sync::mpsc::channel();
    let (end, ended) = std::sync::mpsc::channel::<()>();
    let cache = app.cache.clone();
    let sweep = std::thread::spawn(move || {
        let _index = cache.read();
        locked.send(()).unwrap();
        ended.recv_timeout(Duration::from_secs(30))
    });
    is_locked.recv().unwrap();
    let cache = app.cache.clone();
    let feed = tokio::spawn(async move {
        cache
            .update(|index| index.put(NAMESPACE.key("", "ui"), Update::Namespace(Default::default()), 0))
            .await;
    });
    tokio::task::yield_now().await;

    let request = json!({"uid": "1", "kind": {"kind": "ConfigMap"}, "operation": "CREATE", "object": object});
    let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request});
    let deadline = tokio::time::Instant::now() + Duration::from_secs(60);
    let answer = respond(&app, Route::Mutate, review.to_string().as_bytes(), deadline).await.unwrap();
    assert!(serde_json::from_slice::<Value>(&answer).unwrap()["response"]["patch"].is_string());
    assert!(!feed.is_finished(), "the sweep still has the lock");

    end.send(()).unwrap();
    sweep.join().unwrap().unwrap();
    feed.await.unwrap();
}
