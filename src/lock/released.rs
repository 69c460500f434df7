//! The library's diagnosis, whose variants are fixed. It is derived here and nowhere else.

use std::time::Duration;

use super::{FullDiagnosis, InfoDamage, Owner, Trouble};

/// A fault of the store that servers report as 423, with no lock present.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ailment {
    /// The file system has no free inode.
    NoInodes,
    /// The server's user cannot write a folder. This says which, with its owner and mode.
    NotWritable(String),
}

/// The one answer to "why is this upload stuck?".
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Diagnosis {
    /// It is held, and bytes are arriving.
    Uploading,
    /// Its holder is alive, but no bytes have arrived for this long.
    Stalled(Duration),
    /// It is held, and there is no telling whether bytes are arriving, or none are due.
    Held,
    /// Its holder has stopped renewing, and it will be free in this time.
    HolderDead(Duration),
    /// Its holder has ignored a stop signal for this long.
    StopIgnored(Duration),
    /// These operators hold it.
    OperatorHold(Vec<Owner>),
    /// Its lease ends implausibly late: in this time, or never.
    FarExpiry(Option<Duration>),
    /// A foreign entry stands where its lock would go.
    Obstructed,
    /// Its lock cannot be read, or cannot be judged from here.
    Unknown,
    /// It is not locked, but servers cannot lock it.
    Ailing(Ailment),
    /// It is not locked, but servers cannot read its info file.
    InfoDamaged(InfoDamage),
    /// Nothing stands in a server's way.
    NotLocked,
}

impl From<&FullDiagnosis> for Diagnosis {
    fn from(full: &FullDiagnosis) -> Self {
        match full {
            FullDiagnosis::Uploading => Self::Uploading,
            FullDiagnosis::Stalled(idle) => Self::Stalled(*idle),
            FullDiagnosis::Held
            | FullDiagnosis::Suspended
            | FullDiagnosis::Processing(_)
            | FullDiagnosis::Unattended
            | FullDiagnosis::Orphaned => Self::Held,
            FullDiagnosis::HolderDead(left) => Self::HolderDead(*left),
            FullDiagnosis::StopIgnored(age) => Self::StopIgnored(*age),
            FullDiagnosis::OperatorHold(owners) => Self::OperatorHold(owners.clone()),
            FullDiagnosis::FarExpiry(left) => Self::FarExpiry(*left),
            FullDiagnosis::Obstructed => Self::Obstructed,
            FullDiagnosis::Unknown | FullDiagnosis::Unseen(_) => Self::Unknown,
            FullDiagnosis::Troubled(trouble) => {
                trouble.ailment().map_or(Self::NotLocked, Self::Ailing)
            }
            FullDiagnosis::InfoDamaged(damage) => Self::InfoDamaged(*damage),
            FullDiagnosis::OffsetMismatch(_)
            | FullDiagnosis::NoSuchUpload
            | FullDiagnosis::NotLocked => Self::NotLocked,
        }
    }
}

impl Trouble {
    pub fn ailment(&self) -> Option<Ailment> {
        match self {
            Self::NoInodes => Some(Ailment::NoInodes),
            Self::NoSpace => None,
            Self::NotWritable { why, .. } => Some(Ailment::NotWritable(why.clone())),
        }
    }
}

impl From<Ailment> for Trouble {
    fn from(ailment: Ailment) -> Self {
        match ailment {
            Ailment::NoInodes => Self::NoInodes,
            Ailment::NotWritable(why) => Self::NotWritable { why, fix: None },
        }
    }
}
