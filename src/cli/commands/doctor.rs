//! `tuslock doctor`

use crate::cli::args::Thresholds;
use crate::cli::failure::{Exit, Failure};
use crate::cli::{Context, present};
use crate::engine::{self, StoreSpec};
use crate::store::{Check, ErrorKind, Status};

#[derive(clap::Args)]
pub struct Args {
    /// Also write, on scratch names: test permissions, exclusion, conditions and latency
    #[arg(long)]
    probe: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    let store = context.store(Thresholds::default())?;
    let checks = check(&args, context, &store).await?;
    context.ui.print(present::doctor::page(&store.address.to_string(), &checks, args.probe));

    let exit = context.interrupt.exit();
    match checks.into_iter().find(|check| check.status == Status::Fail) {
        None => Ok(exit),
        Some(Check { finding, fix, .. }) if context.globals.quiet => {
            Err(Failure { exit: Exit::Problem, message: finding, hint: fix.map(Into::into) })
        }
        Some(_) => Ok(exit.max(Exit::Problem)),
    }
}

async fn check(args: &Args, context: &Context, store: &StoreSpec) -> Result<Vec<Check>, Failure> {
    let progress = context.ui.progress(None);
    let open = match store.open().await {
        Ok(open) => open,
        Err(error) if error.kind() == ErrorKind::Invalid => return Err(error.into()),
        Err(error) => return Ok(vec![Check::from_error("reachable", Status::Fail, &error)]),
    };
    if args.probe {
        open.learn_clock().await.ok();
    }
    let mut checks = engine::check(&*open, store.policy).await;
    // A store that cannot be listed gets that one check, and no other.
    let is_reachable = checks.len() > 1;
    if args.probe && is_reachable {
        progress.set_message("probing");
        context.interrupt.listen()?;
        checks.extend(engine::probe(&*open).await);
    }
    Ok(checks)
}
