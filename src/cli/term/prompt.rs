//! A yes/no prompt on the terminal, which a signal can interrupt.

use std::io::{self, IsTerminal};

use console::Term;
use nix::sys::termios::{SetArg, tcgetattr, tcsetattr};
use tokio::task::spawn_blocking;

use super::{Ui, width_of};
use crate::cli::failure::Failure;
use crate::cli::interrupt::Interrupt;
use crate::cli::present::text;

const ROOM_FOR_THE_ANSWER: usize = " [y/N] yes ".len();
const SHOW_CURSOR: &str = "\x1b[?25h";

/// The keys that answer a question.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keys {
    LetterAndEnter,
    /// `y` or `n` alone, as on a screen where every other key acts at once too.
    Letter,
}

impl Ui {
    /// Whether we can prompt the operator, which needs a terminal on both stdin and stderr.
    pub fn can_ask(&self) -> bool {
        io::stdin().is_terminal() && io::stderr().is_terminal()
    }

    /// Asks a yes/no question, and returns `Some(true)` if the answer is yes. Returns `None` unless
    /// both stdin and stderr are terminals. If a signal interrupts the prompt, the answer counts as
    /// "no".
    pub async fn confirm(
        &self,
        question: String,
        interrupt: &Interrupt,
    ) -> Result<Option<bool>, Failure> {
        self.confirm_by(Keys::LetterAndEnter, question, interrupt).await
    }

    /// Like [`Ui::confirm`], with a choice of how the operator answers.
    pub async fn confirm_by(
        &self,
        keys: Keys,
        question: String,
        interrupt: &Interrupt,
    ) -> Result<Option<bool>, Failure> {
        if !self.can_ask() {
            return Ok(None);
        }
        // Catch signals first. If a signal killed us during the prompt, the terminal would stay in
        // raw mode.
        interrupt.listen()?;
        // The prompt redraws only one line, so we print the start of a long question ourselves.
        let width =
            width_of(&Term::stderr()).map(|width| width.saturating_sub(ROOM_FOR_THE_ANSWER));
        let mut lines = text::wrap(&question, width);
        let question = lines.pop().unwrap_or_default();
        // Write all earlier output first, so that the question appears after it.
        self.deliver().ok();
        lines.into_iter().for_each(|line| self.streams.send_message(line + "\n"));
        self.streams.deliver_messages();
        let settings = tcgetattr(io::stdin());
        let prompt = spawn_blocking(move || {
            let prompt = dialoguer::Confirm::new().with_prompt(question).default(false);
            prompt.wait_for_newline(keys == Keys::LetterAndEnter).interact_opt()
        });
        let answer = interrupt.token().run_until_cancelled(prompt).await;
        // An interrupted prompt leaves the terminal in raw mode with a hidden cursor, so restore
        // both.
        if let Ok(settings) = settings {
            tcsetattr(io::stdin(), SetArg::TCSANOW, &settings).ok();
        }
        self.streams.send_message(SHOW_CURSOR.into());
        // The answer is yes only if the operator chose yes. A signal, a panic in the prompt's
        // thread, or a terminal error counts as no.
        Ok(Some(matches!(answer, Some(Ok(Ok(Some(true)))))))
    }
}
