//! What every command prints, on which stream, and how it exits. `expected/` has the transcripts.

mod cloud;
mod doctor;
mod hold;
mod ls;
mod masks;
mod plant;
mod release;
mod show;
mod simulate;
mod stores;
mod sweep;
mod transcript;
mod watch;
