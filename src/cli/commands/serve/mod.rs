//! `tuslock serve` counts the locks of each store on a timer (a scan), and serves the counts as
//! metrics. It can also remove locks and other entries that are no longer in use (a sweep).

mod http;
mod job;

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use rustix::net::sockopt::set_ipv6_v6only;
use serde_json::json;
use tokio::net::{TcpListener, TcpSocket};

use self::http::Site;
use self::job::{Job, Task};
use crate::cli::args::{self, Thresholds};
use crate::cli::audit::Audit;
use crate::cli::context::Context;
use crate::cli::failure::{Exit, Failure};
use crate::cli::settings::Use;

/// How many connections may wait to be accepted.
const BACKLOG: u32 = 128;

#[derive(clap::Args)]
pub struct Args {
    /// The address to listen on; :PORT listens on every network interface
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9747", value_parser = address)]
    listen: SocketAddr,

    /// The time between scans
    #[arg(long, value_name = "T", default_value = "15s", value_parser = args::positive_duration)]
    interval: Duration,

    /// The time between two counts of the uploads; each count reads every upload
    #[arg(long, value_name = "T", default_value = "5m", value_parser = args::positive_duration)]
    uploads_every: Duration,

    /// Also sweep at this interval [default: never]
    #[arg(long, value_name = "T", value_parser = args::positive_duration)]
    sweep_every: Option<Duration>,

    /// Remove at most N stale entries in each sweep of a store
    #[arg(long, value_name = "N", requires = "sweep_every")]
    max_delete: Option<u64>,

    #[command(flatten)]
    thresholds: Thresholds,
}

/// Parses `--listen`. A port alone means localhost, and `:PORT` means every interface.
fn address(text: &str) -> Result<SocketAddr, &'static str> {
    const FORM: &str = "write it like 127.0.0.1:9747, [::1]:9747 or :9747";
    let text = text.trim();
    let (host, port) = match text.rsplit_once(':') {
        None => (Ipv4Addr::LOCALHOST, text),
        Some(("localhost", port)) => (Ipv4Addr::LOCALHOST, port),
        Some(("", port)) => return format!("[::]:{port}").parse().map_err(|_| FORM),
        Some(_) => return text.parse().map_err(|_| FORM),
    };
    Ok(SocketAddr::from((host, port.parse().map_err(|_| FORM)?)))
}

/// Runs `tuslock serve`: scans the stores on a timer, sweeps them if asked, and serves the metrics
/// over HTTP until a signal stops the process.
pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    let stores = context
        .stores(Use {
            changes: args.sweep_every.is_some(),
            thresholds: args.thresholds,
            ..Use::default()
        })
        .await?;
    if args.sweep_every.is_some() {
        Audit::check(context)?;
    }
    let listener = listen(args.listen, context).await?;
    let site = Arc::new(Site { metrics: Mutex::default(), stores: stores.len() });

    let mut schedule = vec![(Task::Scan, args.interval), (Task::CountUploads, args.uploads_every)];
    let sweep = Task::Sweep { max_delete: args.max_delete };
    schedule.extend(args.sweep_every.map(|period| (sweep, period)));
    // Each job has its own timer, so that a store that hangs does not delay the other stores.
    let mut jobs = Vec::new();
    for spec in &stores {
        for &(task, period) in &schedule {
            jobs.push(Job::new(context, spec, task).repeat(period, &site.metrics));
        }
    }
    let answering = tokio::spawn(http::answer_all(listener, site.clone()));
    join_all(jobs).await;
    answering.abort();
    Ok(Exit::Done)
}

/// Binds the HTTP socket, starts to handle signals such as Ctrl-C, and prints the bound address.
async fn listen(address: SocketAddr, context: &Context) -> Result<TcpListener, Failure> {
    let failed = |cause| {
        let message = format!("cannot listen on {address}: {cause}");
        Failure::new(Exit::Incomplete, message, "choose another address with --listen")
    };
    let listener = bind(address).await.map_err(failed)?;
    let address = listener.local_addr().map_err(failed)?;
    context.interrupt.listen()?;
    context.ui.say(&format!("Serving http://{address}/metrics"));
    context.ui.json(&json!({"type": "listening", "address": address}));
    context.ui.flush();
    Ok(listener)
}

/// Binds the socket. `[::]` accepts IPv4 too, and only IPv4 on a system that has no IPv6.
async fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    if address.ip() != Ipv6Addr::UNSPECIFIED {
        return TcpListener::bind(address).await;
    }
    let Ok(socket) = TcpSocket::new_v6() else {
        return TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await;
    };
    set_ipv6_v6only(&socket, false)?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_empty_host_means_every_interface() {
        for (typed, meant) in [
            ("80", "127.0.0.1:80"),
            (" localhost:80", "127.0.0.1:80"),
            (":80", "[::]:80"),
            ("[::1]:80", "[::1]:80"),
        ] {
            assert_eq!(address(typed).unwrap().to_string(), meant);
        }
        assert!(address("example.org:80").is_err() && address("").is_err());
    }
}
