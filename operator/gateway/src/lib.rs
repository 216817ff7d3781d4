//! The gateway: the MCP endpoint. It keeps no state of its own, so any replica can take any request.
//!
//! | Module | Job |
//! |---|---|
//! | `tls`, `endpoint` | connections and routes |
//! | `callers`, `rate` | who is calling, what they may invoke, and how often |
//! | `rpc`, `session`, `reply` | a request's form in either era of the protocol, and its reply as JSON or as events |
//! | `mcp`, `scope` | the methods, and the catalogs behind a route |
//! | `call`, `dispatch`, `result` | a call, the node that runs it, and what the caller gets |
//! | `tally`, `traces` | a call's receipt, its line in the audit log, its metrics and its spans |
//! | `mounted` | keys that are renewed without a restart |

mod call;
mod callers;
mod dispatch;
mod endpoint;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod mcp;
mod metrics;
mod mounted;
mod rate;
mod reply;
mod result;
mod rpc;
mod scope;
mod session;
mod tally;
mod tls;
mod traces;
mod warnings;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use germline_api::{GermlineTool, watch};
use germline_rpc::client::BrokerClients;
use germline_rpc::identity::{Component, TlsIdentity};
use kube::runtime::reflector::Store;
use kube::runtime::watcher::Event;
use kube::{Api, Client};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::callers::{Callers, Logins, oidc};
use crate::mounted::Mounted;
pub use crate::tally::AUDIT;

/// How long a Service may go on sending connections to a pod that is ending.
const LAME_DUCK: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Options {
    /// The port of the MCP endpoint.
    #[arg(long, default_value_t = 8080)]
    port: u16,
    /// The folder with this component's certificate.
    #[arg(long, default_value = "/etc/germline/tls")]
    tls: PathBuf,
    /// The folder with the key that signs receipts.
    #[arg(long, default_value = "/etc/germline/receipt")]
    receipt_key: PathBuf,
    /// Also accept tokens that are good at the API server, and not only those with the audience `germline`.
    #[arg(long)]
    allow_api_server_tokens: bool,
    /// How many calls a second each caller may make at this gateway.
    #[arg(long, default_value = "1000")]
    calls_per_second: std::num::NonZeroU32,
    /// The URL at which callers reach the gateway, without `/mcp`.
    #[arg(long, value_parser = base_url)]
    external_url: Option<String>,
    /// Serve HTTPS, with the `tls.crt` and `tls.key` in this folder.
    #[arg(long)]
    certificate: Option<PathBuf>,
    #[command(flatten)]
    oidc: oidc::Options,
    #[command(flatten)]
    traces: traces::Options,
}

fn base_url(text: &str) -> Result<String, String> {
    let endpoint = germline_flow::Endpoint::parse(text).map_err(|problem| format!("it {problem}"))?;
    Ok(format!("{}{}", endpoint.origin, endpoint.prefix()))
}

struct Gateway {
    servers: Store<GermlineTool>,
    brokers: Arc<BrokerClients>,
    callers: Callers,
    rate: rate::Rate,
    /// For the requests that wait for a server.
    places: germline_rpc::wait_slots::WaitSlots,
    traces: Option<traces::Traces>,
    /// Cancelled once the gateway has been told to end.
    leaving: CancellationToken,
    external_url: Option<String>,
    certificate: Option<Mounted<tokio_rustls::TlsAcceptor>>,
    signer: Mounted<germline_receipt::Signer>,
    /// Connections, and lines on their way to the audit log. They are waited for at shutdown.
    tasks: TaskTracker,
}

/// Runs until `shutdown` and the end of the requests in flight. It cancels `ready` when it takes requests.
pub async fn run(options: Options, ready: CancellationToken, shutdown: CancellationToken) -> io::Result<()> {
    let client = Client::try_default().await.map_err(io::Error::other)?;
    let (servers, events) = watch::cache(Api::<GermlineTool>::all(client.clone()), "");
    tokio::spawn(events.for_each(|event| async move {
        if let Event::Delete(server) = event {
            metrics::METRICS.forget(&server.id());
        }
    }));
    let brokers = BrokerClients::new(Component::Gateway, TlsIdentity::Folder(options.tls), |_| {});
    tokio::spawn(brokers.clone().follow(watch::brokers(client.clone(), client.default_namespace())));
    let logins = Logins::watch(client.clone());
    let listener = germline_net::listen(options.port).await?;
    if shutdown.run_until_cancelled(servers.wait_until_ready()).await.is_none() {
        return Ok(());
    }
    brokers.settle().await;
    let callers = Callers::new(client, options.allow_api_server_tokens, oidc::Provider::new(options.oidc), logins);
    let certificate = options.certificate.map(|folder| Mounted::watch(move || tls::load(&folder))).transpose()?;
    let (signer, tasks) = (Mounted::watch(move || tally::signer(&options.receipt_key))?, TaskTracker::new());
    let closed = CancellationToken::new();
    let (traces, exporting) = traces::Traces::new(options.traces, closed.clone()).unzip();
    let exporting = exporting.map(tokio::spawn);
    let gateway = Arc::new(Gateway {
        servers,
        brokers,
        callers,
        traces,
        places: Default::default(),
        rate: rate::Rate::new(options.calls_per_second),
        leaving: shutdown.clone(),
        external_url: options.external_url,
        certificate,
        signer,
        tasks,
    });
    ready.cancel();

    let (connections, closing) = (&gateway.tasks, CancellationToken::new());
    let accepting = async {
        loop {
            connections.spawn(endpoint::serve(gateway.clone(), germline_net::accept(&listener).await, closing.clone()));
        }
    };
    tokio::select! {
        () = accepting => {}
        () = async { shutdown.cancelled().await; tokio::time::sleep(LAME_DUCK).await } => {}
    }
    drop(listener);
    closing.cancel();
    connections.close();
    connections.wait().await;
    closed.cancel();
    if let Some(exporting) = exporting {
        let _ = tokio::time::timeout(LAME_DUCK, exporting).await;
    }
    Ok(())
}
