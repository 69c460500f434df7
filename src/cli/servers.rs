//! The flags that name running servers, and the headers that those servers want.

use std::fs::File;
use std::io::Read;

use super::failure::Failure;
use crate::tus::{Endpoint, Header, Replicas};

const MAX_HEADER_FILE_BYTES: usize = 64 << 10;

/// We parse the values ourselves, because clap would quote a wrong value, and it may be a secret.
#[derive(clap::Args, Default)]
pub struct ServerFlags {
    /// The URL at which one running server creates uploads; repeat it for each replica
    #[arg(long = "server", id = "server", value_name = "URL")]
    pub urls: Vec<String>,

    /// A header for every request to those servers: 'Name: value', or @FILE with one on each line
    #[arg(long = "header", id = "header", value_name = "HEADER")]
    headers: Vec<String>,
}

impl ServerFlags {
    /// Returns the servers that the flags name, or else the `configured` ones. Returns `None` if
    /// there are none.
    pub fn replicas(&self, configured: &[Endpoint]) -> Result<Option<Replicas>, Failure> {
        let given = self.urls.iter().map(|url| url.parse()).collect::<Result<Vec<_>, _>>()?;
        let endpoints = if given.is_empty() { configured } else { &given };
        if endpoints.is_empty() && self.headers.is_empty() {
            return Ok(None);
        }
        if endpoints.is_empty() {
            return Err(Failure::usage("--header is for a running server", "add --server URL"));
        }
        let mut headers = Vec::new();
        for text in &self.headers {
            match text.trim().strip_prefix('@') {
                Some(path) => headers.extend(read_headers(path)?),
                None => headers.push(text.parse()?),
            }
        }
        Ok(Some(Replicas::new(endpoints, &headers)?))
    }

    /// Returns the flags for a command that we suggest. A header's value is left out.
    pub fn repeated(&self) -> Vec<String> {
        let hide = |header: &String| match header.split_once(':') {
            Some((name, _)) if !header.trim().starts_with('@') => format!("{name}: VALUE"),
            _ => header.clone(),
        };
        let urls = self.urls.iter().map(|url| ["--server".into(), url.clone()]);
        urls.chain(self.headers.iter().map(|it| ["--header".into(), hide(it)])).flatten().collect()
    }
}

fn read_headers(path: &str) -> Result<Vec<Header>, Failure> {
    let unusable = |why: String| {
        let message = format!("cannot read headers from {path}: {why}");
        Failure::usage(message, "the file needs one Name: value on each line")
    };
    let mut bytes = Vec::new();
    let read = |file: File| file.take(MAX_HEADER_FILE_BYTES as u64 + 1).read_to_end(&mut bytes);
    File::open(path).and_then(read).map_err(|cause| unusable(cause.to_string()))?;
    if bytes.len() > MAX_HEADER_FILE_BYTES {
        return Err(unusable("it is over 64 KiB".into()));
    }
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let lines = text.split(['\n', '\r']).filter(|line| !line.trim().is_empty());
    lines.map(|line| line.parse().map_err(|error| unusable(format!("{error}")))).collect()
}
