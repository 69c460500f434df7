//! The providers that come with tuslock: one module for each kind of server.

pub mod bucket;
pub mod flat;
pub mod java;
pub mod tusd;
pub mod tusdotnet;
pub mod tuspy;
