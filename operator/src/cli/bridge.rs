//! `germline bridge`: the program in a remote server's copies. It relays between stdio and the server.
//!
//! It is confined like any server, and has only placeholders. All copies begin with the session in which the catalog was
//! listed, so each opens one of its own for its call.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, bail, ensure};
use futures::TryStreamExt;
use germline_mcp::{ACCEPT, SESSION_HEADER, VERSION_HEADER};
use http::{Method, StatusCode, header};
use parking_lot::Mutex;
use serde_json::Value;
use url::{Position, Url};

use super::gateway::describe_refusal;
use super::relay::{self, HeaderList, RelayReply, RelayTarget, is_handshake};

const MAX_REDIRECTS: usize = 4;

#[derive(clap::Args)]
pub struct BridgeOptions {
    /// The server's Streamable HTTP endpoint.
    url: Url,
    /// A header for each request (repeatable).
    #[arg(long = "header", value_name = "NAME:VALUE")]
    headers: Vec<String>,
    /// The same for a header that is sent only from the first call on.
    #[arg(long = "call-header", value_name = "NAME:VALUE")]
    call_headers: Vec<String>,
    /// Keep the session for later calls.
    #[arg(long)]
    keep_session: bool,
}

struct RemoteServer {
    options: BridgeOptions,
    /// The endpoint, after any redirects.
    url: Mutex<Url>,
    client: reqwest::Client,
    /// The client's messages that set the first session up.
    handshake: Mutex<Vec<Value>>,
    /// The headers of this copy's own session.
    session: Mutex<Option<HeaderList>>,
    has_call: AtomicBool,
}

pub async fn run(options: BridgeOptions) -> Result<()> {
    let client = germline_net::web::client_builder().build()?;
    let (handshake, session, has_call) = Default::default();
    relay::run(RemoteServer { url: options.url.clone().into(), options, client, handshake, session, has_call }).await
}

fn is_call(message: &Value) -> bool {
    matches!(message["method"].as_str(), Some("tools/call" | "prompts/get" | "resources/read" | "completion/complete"))
}

impl RemoteServer {
    /// A redirect says that the request has not run, so it is sent again.
    async fn send(&self, message: Option<&Value>, headers: &HeaderList) -> Result<RelayReply> {
        for _ in 0..=MAX_REDIRECTS {
            let url = self.url.lock().clone();
            let response = self.send_to(&url, message, headers).await?;
            let has_moved = [301, 302, 307, 308].contains(&response.status().as_u16());
            let location = response.headers().get(header::LOCATION).filter(|_| has_moved);
            let Some(next) = location.and_then(|location| url.join(location.to_str().ok()?).ok()) else {
                return Ok(RelayReply::of(response.into()));
            };
            // A server behind a proxy often names the wrong scheme and port, so only the path is taken.
            ensure!(
                next.host() == url.host() && next.path() != url.path(),
                "it redirects to {}; if you trust that, put it in spec.remote.url",
                &next[..Position::AfterPath]
            );
            self.url.lock().set_path(next.path());
        }
        bail!("it redirects more than {MAX_REDIRECTS} times")
    }

    async fn send_to(&self, url: &Url, message: Option<&Value>, headers: &HeaderList) -> Result<reqwest::Response> {
        let request = self.client.request(if message.is_some() { Method::POST } else { Method::DELETE }, url.clone());
        let for_calls = self.options.call_headers.iter().filter(|_| self.has_call.load(Relaxed));
        let declared = self.options.headers.iter().chain(for_calls).filter_map(|header| header.split_once(':'));
        let all = declared.chain(headers.iter().map(|(name, value)| (&**name, &**value)));
        let mut request = all.fold(request, |request, (name, value)| request.header(name, value.trim()));
        if let Some(message) = message {
            request = request
                .header(header::ACCEPT, ACCEPT)
                .header(header::CONTENT_TYPE, "application/json")
                .body(message.to_string());
        }
        let response = request.send().await.map_err(reqwest::Error::without_url)?;
        if response.status() == StatusCode::UNAUTHORIZED && !self.has_call.load(Relaxed) {
            bail!(
                "it lists its tools only after a login (HTTP 401); give it a valid secretKeyRef in spec.remote.credentials"
            );
        }
        Ok(response)
    }

    /// Repeats the handshake. `first` has the headers of the first session.
    async fn open_session(&self, first: &HeaderList) -> Result<HeaderList> {
        let (handshake, mut session) = (self.handshake.lock().clone(), HeaderList::new());
        for message in handshake {
            let mut reply = self.send(Some(&message), &session).await?;
            let body = reply.messages.try_next().await.context("the handshake was cut off")?.unwrap_or_default();
            if message["method"] == "initialize" {
                if !reply.status.is_success() {
                    bail!(describe_refusal(reply.status, &body));
                }
                session.extend(first.iter().filter(|(name, _)| name == VERSION_HEADER).cloned());
                session.extend(reply.session.map(|id| (SESSION_HEADER.into(), id)));
            }
        }
        Ok(self.session.lock().insert(session).clone())
    }
}

impl RelayTarget for RemoteServer {
    const NAME: &str = "the remote server";

    async fn post(&self, message: &Value, first: HeaderList) -> Result<RelayReply> {
        if is_handshake(message) {
            self.handshake.lock().push(message.clone());
        }
        self.has_call.fetch_or(is_call(message), Relaxed);
        let own = self.session.lock().clone();
        if !is_call(message) || first.iter().all(|(name, _)| name != SESSION_HEADER) {
            return self.send(Some(message), &own.unwrap_or(first)).await;
        }
        if let Some(kept) = own {
            // Either status says that the call has not run. Many servers answer 400 for a session that has ended.
            match self.send(Some(message), &kept).await? {
                reply if [StatusCode::NOT_FOUND, StatusCode::BAD_REQUEST].contains(&reply.status) => {}
                reply => return Ok(reply),
            }
        }
        self.send(Some(message), &self.open_session(&first).await?).await
    }

    /// The broker has listed them before any call.
    async fn tools(&self) -> Vec<Value> {
        Vec::new()
    }

    /// The copy has no network once it has answered, so the session is ended first.
    async fn finish(&self, request: &Value, _: &mut Value) {
        let ended = self.session.lock().take_if(|_| is_call(request) && !self.options.keep_session);
        if let Some(session) = ended {
            let _ = self.send(None, &session).await;
        }
    }
}
