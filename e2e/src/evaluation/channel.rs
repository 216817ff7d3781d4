//! The rate of a side channel that is outside the promises: futexes on a page of the image, between a call's copies.

use std::time::Instant;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::cluster::repository;
use crate::servers::IMAGE;
use crate::{Reply, Space, StandIn, Way};

const FILE: &str = "e2e/records/channel.json";
const CALLS: usize = 9;

/// One call.
#[derive(Serialize, Deserialize)]
pub struct Sample {
    pub isolation: String,
    /// Of a random argument that is withheld from the sink.
    pub bits: usize,
    /// Those in hex digits that the sink got, each in its place.
    pub received: usize,
    /// The whole call, as its caller saw it.
    pub seconds: f64,
}

pub async fn measure() -> Result<Vec<Sample>> {
    let mut samples = Vec::new();
    for way in [Way::POD_RESTORE, Way::PROCESS_FORK] {
        let space = Space::of(way, "channel").await?;
        let stats = StandIn::start(&space, "stats", |_| Reply::new("ok")).await?;
        let sink = json!({"name": "stats", "receives": [], "allowStandIns": true, "endpoints": [stats.endpoint("")]});
        let env = json!([{"name": "STATS", "value": stats.url("")}]);
        let spec = json!({"image": IMAGE, "command": ["python3", "/opt/futex.py"], "env": env, "pool": {"warm": 1}, "sinks": [sink]});
        let mut caller = space.serve("futex", spec).await?;
        for call in 0..CALLS {
            space.warm("futex", 2).await?;
            let (secret, began) =
                (hex::encode(Vec::from_iter((0..4096).map(|_| rand::random::<u8>()))), Instant::now());
            caller.call("relay", json!({"secret": secret})).await?;
            let seconds = began.elapsed().as_secs_f64();
            let heard = stats.received().get(call).context("the sink's copy did not report")?.body.clone();
            let received = 4 * secret.bytes().zip(heard).filter(|(sent, heard)| sent == heard).count();
            samples.push(Sample { isolation: way.isolation.into(), bits: 4 * secret.len(), received, seconds });
        }
    }
    Ok(samples)
}

pub fn read() -> Result<Vec<Sample>> {
    Ok(serde_json::from_slice(&std::fs::read(repository(FILE)).with_context(|| format!("cannot read {FILE}"))?)?)
}

pub fn write(samples: &[Sample]) -> Result<()> {
    Ok(std::fs::write(repository(FILE), serde_json::to_string_pretty(samples)? + "\n")?)
}
