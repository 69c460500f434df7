//! The full-screen mode of `watch`. An event loop handles key presses and the results of polls
//! (repeated reads of each store), and redraws the screen after each of them.

use std::io;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::getpgrp;

use super::Watched;
use super::board::{Board, Request, StorePart};
use crate::cli::commands::{release, show};
use crate::cli::context::Context;
use crate::cli::failure::Failure;
use crate::cli::interrupt::ENDING;
use crate::cli::settings::StoreSpec;
use crate::cli::term::Screen;
use crate::engine::uploads::{Tracked, Tracker};
use crate::engine::watch::Poll;

/// Polls one store, and tracks the uploads that are locked in it.
struct Feed {
    /// The store's index in the list of watched stores.
    index: usize,
    store: Watched,
    tracker: Tracker,
}

impl Feed {
    /// Waits for the store's next poll. Returns `self`, the poll's result, and one table row for
    /// each upload that is locked or has failed silently. There are no rows if the poll failed.
    async fn poll(mut self) -> Result<(Self, Poll, Vec<Tracked>), Failure> {
        let (store, changes) = self.store.poll().await?;
        let mut rows = Vec::new();
        if changes.events.is_ok() {
            // `standing` returns what the poll saw: the held locks, and the stop signals (requests
            // to release a lock).
            rows = self.tracker.update(&store.view, store.watcher.standing()).await;
            let row_of = |status| Tracked { status, rate: None, is_stop_requested: false };
            rows.extend(store.watcher.failures().cloned().map(row_of));
        }
        Ok((Self { store, ..self }, changes, rows))
    }
}

/// Shows the full-screen display, and handles keys and poll results until the user quits. `specs`
/// and `stores` list the same stores in the same order.
pub async fn run(
    context: &Context,
    specs: &[StoreSpec],
    stores: Vec<Watched>,
) -> Result<(), Failure> {
    let mut parts = Vec::new();
    for store in &stores {
        let doubt = store.missing_evidence().map(|it| format!("{}: {}", it.why, it.advice()));
        parts.push(StorePart::new(store.view.profile().name.clone(), doubt));
    }
    let mut board = Board::new(parts);
    let feeds = stores.into_iter().enumerate();
    let feeds = feeds.map(|(index, store)| Feed { index, store, tracker: Tracker::default() });
    let mut polls: FuturesUnordered<_> = feeds.map(Feed::poll).collect();
    // This set contains at most one future: the one that loads the diagnosis of an upload.
    let mut diagnosis = FuturesUnordered::new();

    context.interrupt.listen_for(&[&ENDING[..], &[Signal::SIGQUIT]].concat())?;
    let stop = context.interrupt.token();
    let mut screen = Screen::take(&context.ui).map_err(terminal_failure)?;
    loop {
        screen.draw(|frame| board.draw(frame)).map_err(terminal_failure)?;
        let event = tokio::select! {
            biased;
            () = stop.cancelled() => return Ok(()),
            event = screen.next_event() => event.map_err(terminal_failure)?,
            Some(page) = diagnosis.next() => {
                board.show(page);
                continue;
            }
            Some(polled) = polls.next() => {
                let (feed, changes, rows) = polled?;
                board.update(feed.index, &changes, rows);
                polls.push(feed.poll());
                continue;
            }
        };
        match board.handle(event) {
            None => {}
            Some(Request::Quit) => return Ok(()),
            Some(Request::Diagnose(subject)) => {
                diagnosis.clear();
                diagnosis.push(show::page_of(context, &specs[subject.store], subject.id));
            }
            Some(Request::Suspend) => {
                drop(screen);
                // This call suspends the process, and returns when the shell continues it.
                killpg(getpgrp(), Signal::SIGTSTP).ok();
                screen = Screen::take(&context.ui).map_err(terminal_failure)?;
            }
            // Leave the full-screen display first, so that `release` can ask for confirmation and
            // print its result in the usual way.
            Some(Request::Release { uploads, holder, disconnects }) => {
                drop(screen);
                for (store, ids) in uploads.iter().take_while(|_| !stop.is_cancelled()) {
                    let (spec, holder) = (&specs[*store], holder.clone());
                    let released = release::run_for_a_key(context, spec, ids, holder, disconnects);
                    if let Err(failure) = released.await {
                        context.ui.report(&failure);
                    }
                }
                context.ui.say("Press any key to continue.");
                let Some(pressed) = stop.run_until_cancelled(context.ui.any_key()).await else {
                    return Ok(());
                };
                pressed.map_err(terminal_failure)?;
                screen = Screen::take(&context.ui).map_err(terminal_failure)?;
            }
        }
    }
}

/// Converts an I/O error of the terminal into a failure of the command.
fn terminal_failure(cause: io::Error) -> Failure {
    Failure::io("use the terminal", cause)
}
