//! Stands in for the transport in a build without the feature `http`.

use std::time::Duration;

use super::replica::{Reply, Request};
use crate::error::Result;
use crate::providers::bucket::missing_feature;

#[derive(Clone, Debug)]
pub(super) struct Transport;

impl Transport {
    pub fn new() -> Result<Self> {
        Err(missing_feature("http"))
    }

    pub async fn send(&self, _: Request, _: Duration) -> Result<Option<Reply>> {
        Err(missing_feature("http"))
    }
}
