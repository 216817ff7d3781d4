//! The unsafe ways to run a server: supergateway, with one shared process or with a process for each call.
//!
//! The server runs from the same image's files as Germline's copies. The peer listens on loopback, and pays for no
//! Service, authentication, container or confinement.

use std::net::{Ipv4Addr, TcpListener};

use anyhow::{Context, Result};
use germline_e2e::node::{self, HostProcess};
use germline_e2e::{Daemon, TestClient, TestNamespace, cluster};
use serde_json::json;
use tokio::process::Command;

use crate::subject::BenchServer;

/// Marks the peers' servers in the machine's process list.
const MARK: &str = "GERMLINE_PEER=1";
/// As many as a germline gets at most.
const WARM_UP_CALLS: usize = 1000;

pub struct PeerGateway {
    pub caller: TestClient,
    _daemon: Daemon,
}

impl PeerGateway {
    pub async fn shared(space: &TestNamespace, subject: &BenchServer) -> Result<Self> {
        let mut peer = Self::start(space, subject, &["--stateful"]).await?;
        peer.caller = peer.caller.session(json!({})).await?;
        peer.caller.post(json!({"jsonrpc": "2.0", "method": "notifications/initialized"})).await?;
        for _ in 0..WARM_UP_CALLS {
            subject.call.time(&mut peer.caller).await?;
        }
        Ok(peer)
    }

    pub async fn per_call(space: &TestNamespace, subject: &BenchServer) -> Result<Self> {
        let mut peer = Self::start(space, subject, &[]).await?;
        subject.call.time(&mut peer.caller).await.map(|_| peer)
    }

    async fn start(space: &TestNamespace, subject: &BenchServer, flags: &[&str]) -> Result<Self> {
        let placeholder = placeholder(space, subject).await?;
        let (image, pid) = (placeholder.read("environ"), placeholder.field("status", "Pid"));
        let own: Vec<_> = subject.env.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let variables = image.split_terminator('\0').chain(own.iter().map(String::as_str));
        let words = ["exec", "env", "-i", MARK].into_iter().chain(variables).chain(["nsenter", "-m", "-p", "-t", &pid]);
        let words = words.chain(subject.command.iter().copied());
        let server = words.map(|word| format!("'{}'", word.replace('\'', r"'\''"))).collect::<Vec<_>>().join(" ");

        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        let mut command = Command::new(cluster::tool("node")?);
        command.arg(cluster::home("cache/peer/node_modules/.bin/supergateway")?).args(flags);
        command.args(["--stdio", &server, "--outputTransport", "streamableHttp", "--logLevel", "none"]);
        let daemon = Daemon::start(command.args(["--port", &address.port().to_string()]), address).await?;
        Ok(Self { caller: TestClient::at(&format!("http://{address}/mcp"))?, _daemon: daemon })
    }

    /// The server of the only peer that runs.
    pub fn server(&self) -> Result<HostProcess> {
        let is_it =
            |process: &HostProcess| process.read("environ").contains(MARK) && !process.command().starts_with("nsenter");
        node::all().filter(is_it).last().context("the peer has no server")
    }
}

/// The process of the subject's germline pod, whose mount namespace has the image.
pub async fn placeholder(space: &TestNamespace, subject: &BenchServer) -> Result<HostProcess> {
    let pod = space.pods(subject.name, "germline").await?.pop().context("the subject is not served")?;
    node::process(&pod, "/.germline/pod/hold")
}
