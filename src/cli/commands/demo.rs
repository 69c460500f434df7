//! `tuslock demo`

use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use console::Style;

use crate::cli::failure::{Exit, Failure};
use crate::cli::{Cli, Context};
use crate::engine::{Guard, Locker};
use crate::lock::{Span, UploadId};
use crate::store::{Address, DiskMechanism, LockStore, Node, Options};

const LIVE: &str = "1b9d6bcd-bbfd-4b2d-9b5d-ab8dfbbd4bed";
const STALLED: &str = "85d3c383-91e2-4b68-af73-fd056aad3155";
const CRASHED: [&str; 2] =
    ["c4760a35-7c1e-4f0a-8d52-6a3f2e9b1d07", "e2f1a9b4-03d8-4c6b-a1f7-58c0d94e7b36"];
const READING_TIME: Duration = Duration::from_millis(400);
const SINCE_THE_CRASH: Duration = Duration::from_secs(47 * 60);

pub async fn run(context: &Context) -> Result<Exit, Failure> {
    context.interrupt.listen()?;
    let scratch = make_scratch().map_err(|cause| Failure::io("make a scratch store", cause))?;
    let path = scratch.path();

    let store = open(path, Duration::ZERO).await?;
    let live = hold(&store, LIVE).await?;
    let stalled = hold(&store, STALLED).await?;
    // Like a server stuck in a socket read, it lets go only when it is asked to.
    tokio::spawn(async move {
        stalled.stop_requested().await;
        stalled.release().await
    });
    stage_a_crash(path).await?;

    context.ui.say(&format!(
        "A scratch store, with locks taken by tuslock's own engine: one upload is live, one has stalled, and two were left by a crash, dated {} back.",
        Span(SINCE_THE_CRASH)
    ));
    let prompt = Style::new().bold().cyan();
    context.ui.say_labelled("$ ", &prompt, &format!("export TUSLOCK_STORE={}", path.display()));
    context.ui.flush();
    let steps: [(&str, &[&str]); 5] = [
        ("What is locked?", &["ls"]),
        ("What would a sweep remove?", &["sweep", "--dry-run"]),
        ("Free the stalled upload, so that its client can resume.", &["release", STALLED]),
        ("Clear out what the crash left.", &["sweep", "--yes"]),
        ("The live upload was never touched.", &["ls"]),
    ];
    let mut exit = Exit::Done;
    for (comment, words) in steps {
        tokio::time::sleep(READING_TIME).await;
        context.ui.say("");
        context.ui.say_labelled("# ", &Style::new().dim(), comment);
        context.ui.say_labelled("$ ", &prompt, &format!("tuslock {}", words.join(" ")));
        context.ui.flush();
        exit = step(context, path, words).await?.max(context.interrupt.exit());
        if exit != Exit::Done {
            break;
        }
    }
    live.release().await?.ok();
    Ok(exit)
}

fn make_scratch() -> std::io::Result<tempfile::TempDir> {
    let scratch = tempfile::Builder::new().prefix("tuslock-demo-").tempdir()?;
    fs::create_dir(scratch.path().join("locks"))?;
    Ok(scratch)
}

/// Runs one command as if it had been typed.
async fn step(context: &Context, store: &Path, words: &[&str]) -> Result<Exit, Failure> {
    let Cli { mut globals, command } = Cli::read(["tuslock"].iter().chain(words), context.registry)
        .map_err(|error| Failure::io("run the demo", error))?;
    globals.store_flags.stores = vec![store.to_string_lossy().into_owned()];
    globals.json = context.globals.json;
    globals.quiet = context.globals.quiet;
    let streams = context.ui.streams().clone();
    let step = Context::new(globals, context.registry, streams, context.interrupt.clone());
    Ok(step.execute(command).await)
}

/// The store as a server sees it whose clock is `behind`.
async fn open(path: &Path, behind: Duration) -> Result<Arc<dyn LockStore>, Failure> {
    let options = Options {
        mechanism: Some(DiskMechanism::Lease),
        node: Node::default().skewed(-Span(behind).millis()),
        use_store_clock: false,
        ..Options::default()
    };
    Ok(Address::Disk(path.into()).open(&options).await?)
}

fn id(text: &str) -> Result<UploadId, Failure> {
    UploadId::new(text).map_err(|cause| Failure::io("name an upload", cause))
}

async fn hold(store: &Arc<dyn LockStore>, upload: &str) -> Result<Guard, Failure> {
    let taken = Locker::new(store.clone()).try_lock(&id(upload)?).await?;
    taken.map_err(|refusal| Failure::io("lock an upload", refusal))
}

/// Holders with their clock set back die, and what they wrote is dated back to match.
async fn stage_a_crash(path: &Path) -> Result<(), Failure> {
    let store = open(path, SINCE_THE_CRASH).await?;
    let mut entries = vec![format!("{}.stop", CRASHED[0])];
    for upload in CRASHED {
        hold(&store, upload).await?.abandon().await;
        entries.extend([format!("{upload}.lock/lease.json"), format!("{upload}.lock")]);
    }
    store.request_stop(&id(CRASHED[0])?).await?;
    let then = SystemTime::now() - SINCE_THE_CRASH;
    let backdate = |entry| File::open(path.join("locks").join(entry))?.set_modified(then);
    entries.iter().try_for_each(backdate).map_err(|cause| Failure::io("date the crash back", cause))
}
