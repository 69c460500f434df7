//! The one integration test binary. Tests that need a server are ignored, and carry its name;
//! `tests/run` starts the servers and runs them all.

#[macro_use]
mod support;

mod advice;
mod aimed;
mod bad_input;
mod blocked_output;
mod bounds;
mod cloud;
mod conformance;
mod crashes;
mod cron;
mod custom_provider;
mod deploy;
mod disconnect;
mod doctor;
mod faults;
mod gauges;
mod harm;
mod hold;
mod interruption;
mod js_client;
mod ls;
mod netfs;
mod outage;
mod peers;
mod prune;
mod races;
mod release;
mod released;
mod screen;
mod secrets;
mod serve;
mod show;
mod simulate;
mod snapshots;
mod soak;
mod sweep;
mod takeovers;
mod terminal;
mod tusdotnet;
mod tuspy;
mod uploads;
mod watch;
mod which_upload;
mod writers;
