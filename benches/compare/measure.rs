//! Timing a process, and printing a result.

use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs};

use serde_json::Value;

pub const ROUNDS: usize = 3;

pub struct Run {
    pub time: Duration,
    pub first_line: Duration,
    pub peak_mb: f64,
    /// How often the counted text was on stdout.
    pub count: usize,
    pub last_line: String,
}

impl Run {
    /// A field of tuslock's closing summary.
    pub fn summary(&self, field: &str) -> usize {
        serde_json::from_str::<Value>(&self.last_line).unwrap()[field].as_u64().unwrap() as usize
    }
}

/// The binary that `TUSLOCK_BENCH_BINARY` names, such as one from `dist/build`, or else Cargo's.
pub fn binary() -> OsString {
    env::var_os("TUSLOCK_BENCH_BINARY").unwrap_or(env!("CARGO_BIN_EXE_tuslock").into())
}

pub fn tuslock(args: &str) -> Command {
    let mut command = Command::new(binary());
    command.args(args.split_whitespace());
    command
}

pub fn shell(script: &str) -> Command {
    let mut command = Command::new("bash");
    command.args(["-o", "pipefail", "-c", script]);
    command
}

/// Runs a command that must succeed, and counts `text` in its output.
pub fn run(mut command: Command, text: &str) -> Run {
    let started = Instant::now();
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut output = BufReader::with_capacity(1 << 16, child.stdout.take().unwrap());
    let mut run = Run {
        time: Duration::ZERO,
        first_line: Duration::MAX,
        peak_mb: 0.0,
        count: 0,
        last_line: String::new(),
    };
    let mut line = String::new();
    for number in 0.. {
        line.clear();
        if output.read_line(&mut line).unwrap() == 0 {
            break;
        }
        // The kernel keeps the peak, so a look now and then sees all but the last moment.
        if number % 2000 == 0 {
            run.first_line = run.first_line.min(started.elapsed());
            run.peak_mb = peak_mb(child.id()).unwrap_or(run.peak_mb);
        }
        run.count += line.matches(text).count();
        std::mem::swap(&mut run.last_line, &mut line);
    }
    assert!(child.wait().unwrap().success(), "{command:?} failed");
    Run { time: started.elapsed(), ..run }
}

pub fn peak_mb(pid: u32) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let kilobytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(kilobytes.trim().strip_suffix(" kB")?.parse::<f64>().ok()? * 1024.0 / 1e6)
}

pub fn median(times: impl IntoIterator<Item = Duration>) -> Duration {
    let mut times = Vec::from_iter(times);
    times.sort();
    times[times.len() / 2]
}

pub fn report(job: &str, figures: &str, goal: &str, is_met: bool) {
    println!("{}  {job}: {figures} (goal: {goal})", if is_met { "met " } else { "MISS" });
}

/// `pairs` are our time and the peer's in each round. Ours may be `limit` times theirs.
pub fn compare(job: &str, peer: &str, pairs: &[(Duration, Duration)], limit: f64) {
    let (ours, theirs) = (median(pairs.iter().map(|it| it.0)), median(pairs.iter().map(|it| it.1)));
    let ratio = ours.div_duration_f64(theirs);
    let figures = format!("{ours:.2?} against {theirs:.2?} for {peer}, ratio {ratio:.3}");
    report(job, &figures, &format!("at most {limit:.3}"), ratio <= limit);
}

/// A lease as Java writes it, which expired at `expires_at`.
pub fn lease(id: &str, expires_at: u64) -> String {
    let acquired_at = expires_at - 30_000;
    format!(
        r#"{{"holderId":"{id}","requestUri":"/files/upload/{id}","leaseDurationMs":30000,"acquiredAt":{acquired_at},"expiresAt":{expires_at},"lockPath":"/srv/tus/locks/{id}.lock","stopPath":"/srv/tus/locks/{id}.stop"}}"#
    )
}

pub const LONG_AGO: u64 = 1_700_000_000_000;

/// The same random-looking ids each time.
pub fn ids(count: usize) -> impl Iterator<Item = String> {
    let mut dice = fastrand::Rng::with_seed(1);
    (0..count).map(move |_| uuid::Uuid::from_u128(dice.u128(..)).to_string())
}
