//! Gets the examples' replies from real hosts, if the user has named them.
//!
//! The server itself never reaches a host. This command sends a recorded request from the user's machine, and gives the
//! reply to the next run. So each request is sent once, and the variations of an example send nothing.

use anyhow::{Context, Result, ensure};
use germline_flow::{Credential, Delivery, Origin};
use germline_learn::{ExampleCall, Examples};
use germline_protocol::recording::{RecordedRequest, Recording, StubReply};
use http_body_util::{BodyExt, Limited};
use serde_json::Value;

use super::real_secrets::RealSecrets;

const MAX_REQUESTS: usize = 32;
const MAX_REPLY_BYTES: usize = 1 << 20;
const TIMEOUT: std::time::Duration = std::time::Duration::from_secs(30);

#[derive(clap::Args)]
pub struct RealHostOptions {
    /// Really send the examples' GET and HEAD requests to this host (repeatable), from this machine. Each credential is
    /// taken from the environment variable of its name.
    #[arg(long, value_name = "HOST")]
    read_from: Vec<String>,
    /// Like --read-from, but also send the examples' writes.
    #[arg(long, value_name = "HOST")]
    write_to: Vec<String>,
}

impl RealHostOptions {
    pub fn hosts(&self) -> impl Iterator<Item = &String> {
        self.read_from.iter().chain(&self.write_to)
    }

    fn allows(&self, request: &RecordedRequest) -> bool {
        let is_among = |hosts: &[String]| {
            let origin = Origin::of(&request.origin);
            hosts.iter().any(|host| origin.is_some() && Origin::of(host) == origin)
        };
        let names = request.headers.iter().map(|(name, _)| name.as_str());
        let is_read = request.body.is_empty() && !germline_egress::can_write(&request.method, &request.query, names);
        is_among(&self.write_to) || (is_read && is_among(&self.read_from))
    }

    pub async fn add_replies(
        &self,
        examples: &mut Examples,
        credentials: &[Credential],
        record: &impl AsyncFn(&ExampleCall, Vec<StubReply>) -> Result<Recording>,
    ) -> Result<()> {
        let hosts = self.hosts().filter_map(|host| Origin::of(host)).map(|origin| origin.host).collect();
        let (mut alike, mut secrets) =
            (Vec::new(), RealSecrets::new(credentials, hosts, |name| std::env::var(name).ok())?);
        for call in examples.calls.iter().filter(|_| self.hosts().next().is_some()) {
            // Counted by position and not by URL, so that a write with a new id in each run is still sent only once.
            for sent in 0.. {
                let requests = record(call, examples.replies.iter().chain(&alike).cloned().collect()).await?.requests;
                let Some(request) = requests.iter().filter(|request| self.allows(request)).nth(sent) else { break };
                ensure!(
                    sent < MAX_REQUESTS,
                    "the example for {} makes more than {MAX_REQUESTS} real requests",
                    call.tool
                );
                if !examples.replies.iter().any(|stub| stub.answers(request)) {
                    let reply = send(request, &mut secrets).await;
                    let reply = reply.with_context(|| {
                        format!("cannot send {} {}{}", request.method, request.origin, request.path)
                    })?;
                    alike.push(StubReply { request: generalize(&reply.request, call), ..reply.clone() });
                    examples.replies.push(reply);
                }
            }
        }
        examples.replies.extend(alike);
        Ok(())
    }
}

/// Lets a reply also answer the same request with other arguments.
fn generalize(line: &str, call: &ExampleCall) -> String {
    let arguments = Value::from(call.arguments.clone()).to_string();
    let is_data = |segment: &str| {
        !segment.is_empty() && (arguments.contains(segment) || segment.contains(|c: char| c.is_ascii_digit()))
    };
    let segments = line.split('/').enumerate().map(|(index, one)| if index > 0 && is_data(one) { "*" } else { one });
    segments.collect::<Vec<_>>().join("/")
}

async fn send(request: &RecordedRequest, secrets: &mut RealSecrets) -> Result<StubReply> {
    let host = Origin::of(&request.origin).context("it has no host")?.host;
    let swap_fields = |text: &str, place| secrets.swap_fields(&host, text, place);
    let query = if request.query.is_empty() {
        String::new()
    } else {
        format!("?{}", swap_fields(&request.query, Delivery::Query))
    };
    let client = germline_net::web::client_builder().timeout(TIMEOUT).build()?;
    let mut builder = client.request(request.method.parse()?, format!("{}{}{query}", request.origin, request.path));
    let (mut body, mut hidden) = (request.body.clone(), secrets.pairs());
    for (name, value) in &request.headers {
        let real = secrets.swap_header(&host, name, value);
        hidden.push((value.trim_start_matches("Basic ").into(), real.trim_start_matches("Basic ").into()));
        if name == "content-type" && value.starts_with("application/x-www-form-urlencoded") {
            body = swap_fields(&String::from_utf8_lossy(&body), Delivery::Form).into();
        }
        if !["host", "content-length", "accept-encoding"].contains(&&**name) {
            builder = builder.header(name, real);
        }
    }
    eprintln!("Sending {} {}{}", request.method, request.origin, crate::cli::printable(&request.path));
    let response = http::Response::from(builder.body(body).send().await.map_err(|error| error.without_url())?);
    let status = Some(response.status().as_u16());
    let bytes = Limited::new(response.into_body(), MAX_REPLY_BYTES)
        .collect()
        .await
        .map_err(anyhow::Error::from_boxed)?
        .to_bytes();
    // Parsed first, so that an escape cannot hide a secret that the host has echoed.
    let text = germline_protocol::json::parse(&bytes)
        .map_or_else(|_| String::from_utf8_lossy(&bytes).into(), |json| json.to_string());
    let text =
        hidden.iter().filter(|(fake, real)| fake != real).fold(text, |text, (fake, real)| text.replace(real, fake));
    let mut body = germline_protocol::json::parse(&text).unwrap_or(text.into());
    secrets.hide_tokens(&mut body);
    let operation =
        germline_protocol::json::parse(&request.body).ok().and_then(|body| body.get("query").map(Value::to_string));
    Ok(StubReply {
        request: format!("{} {}", request.method, request.path),
        host: Some(host.to_string()),
        containing: operation.filter(|text| String::from_utf8_lossy(&request.body).contains(text)),
        status,
        body,
    })
}
