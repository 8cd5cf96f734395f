//! Accepts connections, times out slow and idle ones, and drains on shutdown.

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::Router;
use http::{HeaderValue, Request, Version, header};
use hyper::body::Incoming;
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use parking_lot::Mutex;
use rustls::server::ResolvesServerCert;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
    sync::Semaphore,
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower::ServiceExt;

/// How long a client has for the TLS handshake, and then again for its first request's headers.
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// How long an idle connection stays open. This is longer than the API server's own 90 s. If we closed first, a review
/// sent at that moment would fail, because Go does not retry a POST.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// How long the requests under way get to finish when a connection is closing.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_CONNECTIONS: usize = 1024;

/// The two steps of a shutdown.
#[derive(Clone, Default)]
pub struct Shutdown {
    /// The replica is no longer ready, but still serves, because a Service takes a while to drop a pod.
    pub leaving: CancellationToken,
    /// The listeners stop accepting, and open connections are drained.
    pub closing: CancellationToken,
}

pub fn acceptor(certificate: Arc<dyn ResolvesServerCert>) -> Result<TlsAcceptor, rustls::Error> {
    let builder =
        rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let mut config =
        builder.with_safe_default_protocol_versions()?.with_no_client_auth().with_cert_resolver(certificate);
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

/// Returns once `shutdown.closing` has fired and every connection has ended.
pub async fn serve(listener: TcpListener, tls: Option<TlsAcceptor>, router: Router, shutdown: Shutdown) {
    let connections = TaskTracker::new();
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let accept = || async { (slots.clone().acquire_owned().await, listener.accept().await) };
    while let Some((slot, accepted)) = shutdown.closing.run_until_cancelled(accept()).await {
        let stream = match accepted {
            Ok((stream, _)) => stream,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let _ = stream.set_nodelay(true);
        let tls = tls.clone();
        let router = router.clone();
        let shutdown = shutdown.clone();
        connections.spawn(async move {
            let _slot = slot;
            let Some(tls) = tls else { return connection(stream, router, shutdown).await };
            match timeout(FIRST_REQUEST_TIMEOUT, tls.accept(stream)).await {
                Ok(Ok(stream)) => connection(stream, router, shutdown).await,
                Ok(Err(error)) => tracing::debug!(%error, "TLS handshake failed"),
                Err(_) => tracing::debug!("TLS handshake timed out"),
            }
        });
    }
    drop(listener);
    connections.close();
    connections.wait().await;
}

async fn connection(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    router: Router,
    shutdown: Shutdown,
) {
    let last_request = Arc::new(Mutex::new(None));
    let last_request_of_service = last_request.clone();
    let leaving = shutdown.leaving.clone();
    let service = hyper::service::service_fn(move |request: Request<Incoming>| {
        *last_request_of_service.lock() = Some(Instant::now());
        // Closing an idle connection can race with the client's next request. Asking the client to close it cannot.
        let close = leaving.is_cancelled() && request.version() < Version::HTTP_2;
        let response = router.clone().oneshot(request);
        async move {
            let mut response = response.await?;
            if close {
                response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(response)
        }
    });
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().max_buf_size(64 << 10).http2().max_concurrent_streams(64);
    let mut serving = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));

    let idle = async {
        sleep(FIRST_REQUEST_TIMEOUT).await;
        let expiry =
            || last_request.lock().map(|at| at + IDLE_TIMEOUT).filter(|expiry| *expiry > Instant::now());
        while let Some(expiry) = expiry() {
            sleep_until(expiry).await;
        }
    };
    tokio::select! {
        _ = &mut serving => return,
        () = idle => if last_request.lock().is_none() { return },
        () = shutdown.closing.cancelled() => {}
    }
    serving.as_mut().graceful_shutdown();
    let _ = timeout(DRAIN_TIMEOUT, serving).await;
}

#[cfg(test)]
mod tests {
    use super::*;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    /// How long the server keeps a connection on which the client sends `bytes` and no more.
    async fn lifetime(bytes: &[u8]) -> Duration {
        let (mut client, server) = tokio::io::duplex(4096);
        let start = Instant::now();
        tokio::spawn(connection(server, Router::new(), Shutdown::default()));
        client.write_all(bytes).await.unwrap();
        client.read_to_end(&mut Vec::new()).await.unwrap();
        start.elapsed()
    }

    #[tokio::test(start_paused = true)]
    async fn slow_and_idle_clients_are_dropped() {
        assert_eq!(lifetime(b"").await, FIRST_REQUEST_TIMEOUT);
        assert_eq!(lifetime(b"POST /mutate HTTP/1.1\r\nHo").await, FIRST_REQUEST_TIMEOUT);
        assert_eq!(lifetime(b"GET / HTTP/1.1\r\n\r\n").await, IDLE_TIMEOUT);
        assert!(lifetime(b"GET / HTTP/1.1\r\n\r\nGET / HT").await <= IDLE_TIMEOUT + DRAIN_TIMEOUT);
    }
}
