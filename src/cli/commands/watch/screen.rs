//! `watch` on a terminal: polls and keys come in, and frames go out.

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
use crate::engine::{Poll, Tracked, Tracker};

/// One store's polls, with the uploads behind its locks.
struct Feed {
    /// Its place among the stores.
    index: usize,
    store: Watched,
    tracker: Tracker,
}

impl Feed {
    async fn poll(mut self) -> Result<(Self, Poll, Vec<Tracked>), Failure> {
        let (store, changes) = self.store.poll().await?;
        let mut rows = Vec::new();
        if changes.events.is_ok() {
            rows = self.tracker.update(&store.view, store.watcher.standing()).await;
        }
        Ok((Self { store, ..self }, changes, rows))
    }
}

pub async fn run(
    context: &Context,
    specs: &[StoreSpec],
    stores: Vec<Watched>,
) -> Result<(), Failure> {
    let mut parts = Vec::new();
    for store in &stores {
        parts.push(StorePart::new(store.view.profile().address.clone(), store.doubt().await));
    }
    let mut board = Board::new(parts);
    let feeds = stores.into_iter().enumerate();
    let feeds = feeds.map(|(index, store)| Feed { index, store, tracker: Tracker::default() });
    let mut polls: FuturesUnordered<_> = feeds.map(Feed::poll).collect();
    let mut diagnosis = FuturesUnordered::new();

    context.interrupt.listen_for(&[&ENDING[..], &[Signal::SIGQUIT]].concat())?;
    let stop = context.interrupt.token();
    let mut screen = Screen::take(&context.ui).map_err(unusable)?;
    loop {
        screen.draw(|frame| board.draw(frame)).map_err(unusable)?;
        let event = tokio::select! {
            biased;
            () = stop.cancelled() => return Ok(()),
            event = screen.next_event() => event.map_err(unusable)?,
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
                killpg(getpgrp(), Signal::SIGTSTP).ok();
                screen = Screen::take(&context.ui).map_err(unusable)?;
            }
            // It runs off the screen, so that its question and its answer are the command's own.
            Some(Request::Release { subject, holder, disconnects }) => {
                drop(screen);
                let spec = &specs[subject.store];
                let released =
                    release::run_for_a_key(context, spec, &subject.id, holder, disconnects);
                if let Err(failure) = released.await {
                    context.ui.report(&failure);
                }
                context.ui.say("Press any key to go on.");
                let Some(pressed) = stop.run_until_cancelled(context.ui.any_key()).await else {
                    return Ok(());
                };
                pressed.map_err(unusable)?;
                screen = Screen::take(&context.ui).map_err(unusable)?;
            }
        }
    }
}

fn unusable(cause: io::Error) -> Failure {
    Failure::io("use the terminal", cause)
}
