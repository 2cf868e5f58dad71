//! The HTTP endpoint that readiness probes and Prometheus call.

use std::future::ready;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::header::CONTENT_TYPE;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::TcpListener;

use super::metrics::Page;
use super::net::{self, Doorway};

/// Anyone may connect, so nobody may stay.
const PATIENCE: Duration = Duration::from_secs(2);
/// Nor may anyone keep a server busy with counting.
const METRICS_LIFETIME: Duration = Duration::from_secs(1);

/// Answers `GET /ready` with 200, or with 503 and the reason that `readiness` gives, and
/// `GET /metrics` with what `measure` writes.
pub async fn serve(
    listener: TcpListener,
    readiness: impl Fn() -> Result<(), String> + Send + Sync + 'static,
    measure: impl Fn(&mut Page) + Send + Sync + 'static,
) {
    let latest = Mutex::new((Instant::now(), String::new()));
    let metrics = move || {
        let (due, text) = &mut *latest.lock();
        if *due <= Instant::now() {
            let mut page = Page::default();
            measure(&mut page);
            (*due, *text) = (Instant::now() + METRICS_LIFETIME, page.0);
        }
        text.clone()
    };
    let answer = Arc::new(move |path: &str| match (path, readiness()) {
        ("/ready", Ok(())) => (StatusCode::OK, "ready".to_owned()),
        ("/ready", Err(reason)) => (StatusCode::SERVICE_UNAVAILABLE, reason),
        ("/metrics", _) => (StatusCode::OK, metrics()),
        _ => (StatusCode::NOT_FOUND, String::new()),
    });
    let doorway = Doorway::default();
    loop {
        let (stream, peer) = net::accept(&listener, net::Callers::Peers).await;
        let (Some(entry), answer) = (doorway.enter(peer), answer.clone()) else { continue };
        let service = service_fn(move |request: Request<_>| {
            let (status, body) = answer(request.uri().path());
            let response = Response::builder().header(CONTENT_TYPE, "text/plain; version=0.0.4");
            ready(Ok::<_, !>(response.status(status).body(body).expect("it is valid")))
        });
        let mut server = http1::Builder::new();
        let served = server.keep_alive(false).serve_connection(TokioIo::new(stream), service);
        tokio::spawn(async move { (tokio::time::timeout(PATIENCE, served).await, entry) });
    }
}
