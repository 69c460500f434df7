//! What several providers are built from.

pub(super) mod clock;
pub(super) mod cloud;
pub(crate) mod descriptors;
pub(super) mod flat;
pub(super) mod fs;
pub(crate) mod gate;
pub(crate) mod host;
pub(super) mod java;
pub(super) mod objects;
pub(super) mod paging;
pub(super) mod secrets;
pub(super) mod signals;
pub(crate) mod tenure;
pub(crate) mod throttle;
