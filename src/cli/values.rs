//! The flag values for the library's enums, and the help text of each value.

use clap::ValueEnum;
use clap::builder::PossibleValue;

use crate::engine::uploads::UploadState;
use crate::lock::{Kind, Mode, State};

/// Implements clap's `ValueEnum` for an enum, with the given help text for each variant.
macro_rules! value_enum {
    ($type:ty { $($variant:ident: $help:literal,)* }) => {
        impl ValueEnum for $type {
            fn value_variants<'a>() -> &'a [Self] {
                &[$(Self::$variant),*]
            }

            fn to_possible_value(&self) -> Option<PossibleValue> {
                let help = match self {
                    $(Self::$variant => $help,)*
                };
                Some(PossibleValue::new(self.as_str()).help(help))
            }
        }
    };
}

value_enum!(State {
    Held: "Locked: a server could not take this lock now",
    Free: "A lock that nobody holds, written recently",
    Pending: "A recent stop signal, mutex or leftover",
    Stale: "Old and unused; sweep removes only this state",
    Unknown: "Could not be read, or cannot be judged from here",
    Foreign: "Something that servers do not write",
});

value_enum!(Kind {
    Lock: "A lock on an upload",
    Stop: "A request to the holder to release its lock",
    Mutex: "A short-lived guard that a server takes while it changes a lock",
    Leftover: "A staging, evicting or temporary entry",
    Foreign: "Something that servers do not write",
});

value_enum!(Mode {
    Read: "Share with readers and with one hold in option mode",
    Option: "Share with readers, and reserve the next write",
    Write: "Share with nobody",
});

value_enum!(UploadState {
    Stalled: "Locked, and no bytes have arrived for 10s",
    Unknown: "Could not be read, or its lock cannot be judged from here",
    Held: "Locked, and progress cannot be seen or is not expected",
    Uploading: "Locked, and bytes are arriving",
    OffsetMismatch: "Its data is longer than the saved offset, and the server will not fix that",
    Damaged: "Its info file is unusable",
    NoData: "Its info is there, but its bytes were moved or lost",
    Unassembled: "The server never finished joining its parts",
    Paused: "Not complete, and no request is using it",
    Unfinished: "Not complete, and whether a request is using it cannot be seen",
    Complete: "Every byte has arrived",
});
