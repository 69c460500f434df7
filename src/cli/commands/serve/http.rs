//! The HTTP server for `/metrics` and `/healthz`. Both pages are built from data in memory, so an
//! HTTP request never causes a request to a store.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::{Body, Incoming};
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, yield_now};
use tokio::time::{sleep, timeout};

use super::job::Task;
use crate::cli::metrics::Metrics;

/// The time limit for reading a request and sending its response.
const TIME_LIMIT: Duration = Duration::from_secs(5);
const MAX_REQUEST_BYTES: usize = 16 << 10;
const MAX_CONNECTIONS: usize = 32;
const PAUSE_AFTER_A_FAILURE: Duration = Duration::from_millis(100);

/// The data from which the HTTP pages are built.
pub struct Site {
    pub metrics: Mutex<Metrics>,
    /// The number of stores that are scanned.
    pub stores: usize,
}

/// Accepts connections forever, and answers one request on each.
pub async fn answer_all(listener: TcpListener, site: Arc<Site>) {
    let mut connections = VecDeque::<JoinHandle<()>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(PAUSE_AFTER_A_FAILURE).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        // If we already have `MAX_CONNECTIONS`, close the oldest connection. Otherwise idle
        // connections could prevent Prometheus from reading the metrics.
        if connections.len() == MAX_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
            oldest.await.ok();
        }
        connections.push_back(tokio::spawn(answer(stream, site.clone())));
        // Give the new task a chance to run before we accept the next connection.
        yield_now().await;
    }
}

/// Answers one HTTP request on the connection, and closes the connection. Gives up after
/// `TIME_LIMIT`.
async fn answer(stream: TcpStream, site: Arc<Site>) {
    let service = service_fn(|request| ready(Ok::<_, Infallible>(site.page(&request))));
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(MAX_REQUEST_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    timeout(TIME_LIMIT, connection).await.ok();
}

impl Site {
    /// Returns the page for the request's path, or an error response if the path is unknown, the
    /// method is not GET, or the request has a body.
    fn page(&self, request: &Request<Incoming>) -> Response<Full<Bytes>> {
        let page = match request.uri().path() {
            "/metrics" => Self::metrics,
            "/healthz" => Self::health,
            _ => return text(StatusCode::NOT_FOUND, "there are only /metrics and /healthz\n"),
        };
        if request.method() != Method::GET {
            let mut refusal = text(StatusCode::METHOD_NOT_ALLOWED, "only GET is allowed\n");
            refusal.headers_mut().insert(ALLOW, HeaderValue::from_static("GET"));
            return refusal;
        }
        if !request.body().is_end_stream() {
            return text(StatusCode::PAYLOAD_TOO_LARGE, "a request must not have a body\n");
        }
        page(self)
    }

    /// Returns the `/metrics` page, in the Prometheus text format.
    fn metrics(&self) -> Response<Full<Bytes>> {
        match self.metrics.lock().render() {
            Ok(metrics) => response(StatusCode::OK, prometheus::TEXT_FORMAT, metrics),
            Err(error) => text(StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")),
        }
    }

    /// Returns the `/healthz` page: 200 if the last scan of every store succeeded, and otherwise
    /// 503.
    fn health(&self) -> Response<Full<Bytes>> {
        let healthy = self.metrics.lock().successes(Task::Scan.command());
        if healthy == self.stores {
            return text(StatusCode::OK, "ok\n");
        }
        let why = format!("the last scan succeeded on {healthy} of {} stores\n", self.stores);
        text(StatusCode::SERVICE_UNAVAILABLE, why)
    }
}

/// Builds a plain-text response.
fn text(status: StatusCode, body: impl Into<Bytes>) -> Response<Full<Bytes>> {
    response(status, "text/plain; charset=utf-8", body)
}

/// Builds a response with this status, content type and body.
fn response(
    status: StatusCode,
    content_type: &'static str,
    body: impl Into<Bytes>,
) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
