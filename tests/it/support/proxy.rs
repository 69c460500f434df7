//! An HTTP proxy on loopback, in front of a real server, that injects faults and logs requests.

use std::io;
use std::sync::{Arc, Mutex};

use futures::future::BoxFuture;
use reqwest::header::{HeaderMap, HeaderName};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};
use url::{Position, Url};

const YEAR: std::time::Duration = std::time::Duration::from_hours(365 * 24);

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// The path with its query.
    pub target: String,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Request {
    /// Empty if it has no such header.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn is_listing(&self) -> bool {
        self.target.contains("list-type=2") || self.target.contains("comp=list")
    }

    /// Whether it is a `method` request on a name that ends in `suffix`.
    pub fn is(&self, method: &str, suffix: &str) -> bool {
        self.method == method && self.target.split('?').next().unwrap().ends_with(suffix)
    }
}

pub enum Fault {
    None,
    /// Answers with this status and error code, and forwards nothing.
    Error(u16, &'static str),
    /// Answers with this body, and forwards nothing.
    Body(String),
    /// Answers with this status, these headers and this body, and forwards nothing.
    Reply(u16, Vec<(&'static str, &'static str)>, String),
    Reset,
    Silence,
    /// Forwards, and then closes the connection without the reply.
    LoseReply,
    /// Forwards once this has happened.
    After(BoxFuture<'static, ()>),
    Rewrite(fn(String) -> String),
    /// Forwards, and makes every object and part in the reply a year older.
    AYearAgo,
    /// Waits for this to choose the fault.
    Chosen(BoxFuture<'static, Fault>),
}

type Rule = Arc<Mutex<dyn FnMut(&Request) -> Fault + Send>>;

pub struct Proxy {
    pub endpoint: String,
    log: Arc<Mutex<Vec<Request>>>,
    task: JoinHandle<()>,
}

impl Proxy {
    pub async fn start(
        upstream: &str,
        mut rule: impl FnMut(&Request) -> Fault + Send + 'static,
    ) -> Self {
        let upstream: Url = upstream.parse().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let endpoint = format!("http://{}{}", listener.local_addr().unwrap(), upstream.path());
        let log = Arc::<Mutex<Vec<Request>>>::default();
        let writer = log.clone();
        let rule: Rule = Arc::new(Mutex::new(move |request: &Request| {
            writer.lock().unwrap().push(request.clone());
            rule(request)
        }));
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                let origin = upstream[..Position::BeforePath].to_owned();
                connections.spawn(serve(socket, client.clone(), origin, rule.clone()));
            }
        });
        Self { endpoint, log, task }
    }

    /// A service that answers by `rule` alone, which must forward nothing.
    pub async fn mock(rule: impl FnMut(&Request) -> Fault + Send + 'static) -> Self {
        Self::start("http://127.0.0.1:9", rule).await
    }

    pub fn url(&self) -> Option<&str> {
        Some(&self.endpoint)
    }

    pub fn requests(&self) -> Vec<Request> {
        self.log.lock().unwrap().clone()
    }

    pub fn count(&self, wanted: impl Fn(&Request) -> bool) -> usize {
        self.log.lock().unwrap().iter().filter(|request| wanted(request)).count()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn serve(
    socket: TcpStream,
    client: reqwest::Client,
    origin: String,
    rule: Rule,
) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let mut socket = BufReader::new(socket);
    while let Some(request) = read_request(&mut socket).await? {
        let mut fault = rule.lock().unwrap()(&request);
        if let Fault::Chosen(choice) = fault {
            fault = choice.await;
        }
        let forward = async {
            let sent = client
                .request(request.method.parse().unwrap(), format!("{origin}{}", request.target));
            let reply = sent
                .headers(request.headers.clone())
                .body(request.body.clone())
                .send()
                .await
                .map_err(io::Error::other)?;
            let (status, headers) = (reply.status().as_u16(), reply.headers().clone());
            io::Result::Ok((
                status,
                headers,
                reply.bytes().await.map_err(io::Error::other)?.to_vec(),
            ))
        };
        let (status, mut headers, body) = match fault {
            Fault::None | Fault::Chosen(_) => forward.await?,
            Fault::Error(status, code) => {
                let headers = [(HeaderName::from_static("x-ms-error-code"), code.parse().unwrap())];
                (
                    status,
                    headers.into_iter().collect(),
                    format!("<Error><Code>{code}</Code></Error>").into(),
                )
            }
            Fault::Body(body) => (200, HeaderMap::new(), body.into()),
            Fault::Reply(status, headers, body) => {
                let parse =
                    |(name, value): (&str, &str)| (name.parse().unwrap(), value.parse().unwrap());
                (status, headers.into_iter().map(parse).collect(), body.into())
            }
            Fault::Reset => return socket.get_ref().set_zero_linger(),
            Fault::Silence => std::future::pending().await,
            Fault::LoseReply => return forward.await.map(drop),
            Fault::After(event) => {
                event.await;
                forward.await?
            }
            Fault::AYearAgo => {
                let (status, mut headers, body) = forward.await?;
                if let Some(modified) = headers.get_mut("last-modified") {
                    let time = httpdate::parse_http_date(modified.to_str().unwrap()).unwrap();
                    *modified = httpdate::fmt_http_date(time - YEAR).parse().unwrap();
                }
                (status, headers, a_year_ago(body))
            }
            Fault::Rewrite(rewrite) => {
                let (status, headers, body) = forward.await?;
                (status, headers, rewrite(String::from_utf8(body).unwrap()).into())
            }
        };
        let body = if request.method == "HEAD" { Vec::new() } else { body };
        headers.remove("transfer-encoding");
        if request.method != "HEAD" {
            headers.insert("content-length", body.len().into());
        }
        let mut reply = format!("HTTP/1.1 {status} -\r\n").into_bytes();
        for (name, value) in &headers {
            reply.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
        }
        socket.write_all(&[&reply[..], b"\r\n", &body].concat()).await?;
    }
    Ok(())
}

/// Dates each `LastModified` element of an XML reply back.
fn a_year_ago(body: Vec<u8>) -> Vec<u8> {
    const TAG: &str = "<LastModified>";
    let Ok(text) = str::from_utf8(&body) else { return body };
    let mut pieces = text.split(TAG);
    let mut aged = pieces.next().unwrap().to_owned();
    for (time, rest) in pieces.map(|piece| piece.split_once('<').unwrap()) {
        let time = humantime::format_rfc3339_millis(humantime::parse_rfc3339(time).unwrap() - YEAR);
        aged += &format!("{TAG}{time}<{rest}");
    }
    aged.into()
}

async fn read_request(socket: &mut BufReader<TcpStream>) -> io::Result<Option<Request>> {
    let mut lines = socket.lines();
    let Some(first) = lines.next_line().await? else { return Ok(None) };
    let mut headers = HeaderMap::new();
    while let Some(line) = lines.next_line().await?
        && let Some((name, value)) = line.split_once(':')
    {
        headers.append(name.parse::<HeaderName>().unwrap(), value.trim().parse().unwrap());
    }
    let length =
        headers.get("content-length").map_or(0, |length| length.to_str().unwrap().parse().unwrap());
    if headers.contains_key("expect") {
        socket.write_all(b"HTTP/1.1 100 Continue\r\n\r\n").await?;
    }
    let mut body = vec![0; length];
    socket.read_exact(&mut body).await?;
    let mut words = first.split(' ').map(String::from);
    let (method, target) = (words.next().unwrap(), words.next().unwrap());
    Ok(Some(Request { method, target, headers, body }))
}
