//! `tuslock demo`

mod stage;

use std::path::Path;
use std::time::Duration;

use console::Style;

use self::stage::{STALLED, Stage};
use crate::cli::Cli;
use crate::cli::context::Context;
use crate::cli::failure::{Exit, Failure};

/// The pause before each step, which gives the user time to read.
const READING_TIME: Duration = Duration::from_millis(400);
/// The steps of the demo. Each step has a comment for the user, and the arguments of a command.
const STORY: [(&str, &[&str]); 8] = [
    ("A ticket says that report.pdf is stuck. Which upload is that?", &["uploads", "report"]),
    ("Who has it locked, and what else is there?", &["ls"]),
    ("Why is it stuck, and what should we do?", &["show", "report.pdf"]),
    (
        "Free it. The holder in this demo has no connection, so we need no --disconnect.",
        &["release", STALLED],
    ),
    ("Clear out the locks that a crash left.", &["sweep", "--yes"]),
    ("Where has the space gone?", &["uploads", "--summary"]),
    ("Delete what was abandoned a week ago.", &["prune", "--all", "--idle-for", "7d", "--yes"]),
    ("The live upload and the finished one were never touched.", &["uploads"]),
];

/// Runs `tuslock demo`: creates a temporary store, and runs the commands in `STORY` on it. Stops at
/// the first command that fails or is interrupted.
pub async fn run(context: &Context) -> Result<Exit, Failure> {
    let ui = &context.ui;
    context.interrupt.listen()?;
    let stage = Stage::create().await?;

    ui.say("This scratch store has five sample uploads: one is live, one has stalled, one is finished, and two were left by a crash. Their locks were made by tuslock's own engine and backdated.");
    let prompt = Style::new().bold().cyan();
    ui.say_labelled("$ ", &prompt, &format!("export TUSLOCK_STORE={}", stage.path().display()));
    ui.flush();
    let mut exit = Exit::Done;
    for (comment, words) in STORY {
        tokio::time::sleep(READING_TIME).await;
        stage.feed_the_live_upload()?;
        ui.say("");
        ui.say_labelled("# ", &Style::new().dim(), comment);
        ui.say_labelled("$ ", &prompt, &format!("tuslock {}", words.join(" ")));
        ui.flush();
        exit = step(context, stage.path(), words).await?.max(context.interrupt.exit());
        if exit != Exit::Done {
            break;
        }
    }
    stage.clear().await?;
    Ok(exit)
}

/// Runs one step of the demo on `store`, as if the user had typed `tuslock` followed by `words`.
/// Returns the exit status of that command.
async fn step(context: &Context, store: &Path, words: &[&str]) -> Result<Exit, Failure> {
    let Cli { mut globals, command } =
        Cli::read(["tuslock"].iter().chain(words), &context.registry)
            .map_err(|error| Failure::io("run the demo", error))?;
    globals.store_flags.stores = vec![store.to_string_lossy().into_owned()];
    // The demo's locks are leases, which work even where we cannot learn the type of the mount.
    globals.store_flags.given.insert("mechanism", "lease".into());
    globals.json = context.globals.json;
    globals.quiet = context.globals.quiet;
    let streams = context.ui.streams().clone();
    let step_context =
        Context::new(globals, context.registry.clone(), streams, context.interrupt.clone());
    Ok(command.execute(&step_context).await)
}
