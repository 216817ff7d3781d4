//! Tests on the real cluster that can share it. Each works in a namespace of its own.

mod admission;
mod attacks;
mod calls;
mod ceiling;
mod channels;
mod claims;
mod clients;
mod commands;
mod confinement;
mod credentials;
mod egress;
mod endings;
mod evaluation;
mod faults;
mod forks;
mod gateway;
mod grants;
mod input;
mod lifecycle;
mod limits;
mod memory;
mod monitoring;
mod open_hosts;
mod people;
mod pins;
mod platforms;
mod pools;
mod protocol;
mod published;
mod randomness;
mod receipts;
mod results;
mod secrets;
mod signatures;
mod start;
mod state;
mod streams;
mod views;

use anyhow::Result;
use germline_e2e::{Caller, Received, Reply, Space, StandIn, Way, assert_has, servers, unique};
use serde_json::{Value, json};

/// The probe as the server `probe`, with a credentialed sink at a stand-in.
struct Sinked {
    space: Space,
    api: StandIn,
    secret: String,
    caller: Caller,
}

impl Sinked {
    async fn start(test: &str, prefix: &str, more: Value, reply: fn(&Received) -> Reply) -> Result<Self> {
        Self::of(Way::POD_RESTORE, test, prefix, more, reply).await
    }

    async fn of(way: Way, test: &str, prefix: &str, more: Value, reply: fn(&Received) -> Reply) -> Result<Self> {
        let (space, secret) = (Space::of(way, test).await?, unique("secret"));
        let api = StandIn::start(&space, "api", reply).await?;
        space.secret("api", &secret).await?;
        let caller =
            space.serve("probe", servers::with(servers::probe(json!({"sinks": [api.sink(prefix)]})), more)).await?;
        Ok(Self { space, api, secret, caller })
    }

    /// Python that names the stand-in `API`, and the header with the placeholder `AUTH`.
    fn code(&self, code: &str) -> String {
        format!("API = {:?}\nAUTH = {{'Authorization': 'Bearer ' + os.environ['TOKEN']}}\n{code}", self.api.url(""))
    }

    async fn run(&mut self, code: &str) -> Result<germline_e2e::Answer> {
        self.caller.run(&self.code(code)).await
    }
}

fn ok(_: &Received) -> Reply {
    Reply::new("ok")
}

/// The text of an error that must happen.
#[track_caller]
fn refusal<T: std::fmt::Debug>(result: Result<T>) -> String {
    format!("{:#}", result.expect_err("it should have been refused"))
}
