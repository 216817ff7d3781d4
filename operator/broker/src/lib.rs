//! The broker: keeps a node's copies ready, and runs calls on them. It has no privileges and no Kubernetes client.
//!
//! Each server has one task, its `server::Server`, which owns all state about it: its germlines, their pods and the
//! queue of calls. Slow work runs in other tasks and comes back as events:
//!
//! | Module | Job |
//! |---|---|
//! | `service`, `grants`, `presence` | the routes that the controller and the gateways call, and whether a call may run |
//! | `server`, `line`, `pool`, `queue`, `kept` | which pod is in which state, and which call gets which copies |
//! | `germline`, `launch`, `start`, `catalog`, `saved` | start the server, read its catalog, checkpoint it |
//! | `copy`, `site`, `materials`, `life`, `ending` | make a copy in a pod, and spend it on one call |
//! | `turns` | which copies run, and which are frozen |
//! | `call`, `outcome`, `evidence`, `search` | run a call's copies together; describe them for its receipt; look for a witness if they diverged |
//! | `process`, `stdio`, `web`, `mcp`, `exchange` | talk to a confined process |
//! | `voice`, `desk` | talk to the caller while a call runs |
//! | `lease` | talk to the cloner |

mod call;
mod caller;
mod cloner;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod germline;
mod grants;
mod mcp;
mod metrics;
mod pool;
mod scheduler;
mod server;
mod service;

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

use germline_protocol::call::{Call, CallReply, Refusal};
use germline_protocol::catalog::Catalog;
use germline_protocol::node::{Report, ServerId};
use germline_rpc::client;
use germline_rpc::identity::TlsIdentity;
use germline_rpc::table::Table;
use parking_lot::Mutex;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::caller::CallUpdate;
use crate::caller::pending_input::Desk;

#[derive(clap::Args)]
pub struct Options {
    /// The cloner's socket.
    #[arg(long, default_value = "/run/germline/cloner.sock")]
    cloner_socket: PathBuf,
    /// The folder with this component's certificate.
    #[arg(long, default_value = "/etc/germline/tls")]
    tls: PathBuf,
    /// How many calls to one server may wait for a copy on this node.
    #[arg(long, default_value_t = 64)]
    queue_length: usize,
    /// How many calls to all servers of one namespace may wait on this node.
    #[arg(long, default_value_t = 256)]
    namespace_queue_length: usize,
    /// How long a call may wait for a copy, in seconds.
    #[arg(long, default_value_t = 30)]
    queue_timeout: u64,
    /// For how many seconds after its start it reports not ready while replicated servers are starting.
    #[arg(long, default_value_t = 90)]
    warm_up: u64,
}

struct Broker {
    options: Options,
    servers: Mutex<BTreeMap<ServerId, server::Handle>>,
    reports: Table<Report>,
    offers: Table<Catalog>,
    desk: Arc<Desk>,
    grants: grants::Grants,
    controller: Arc<server::controller_connections::Presence>,
    /// Cancelled when a controller has assigned the node's replicated servers.
    welcomed: CancellationToken,
    places: germline_rpc::wait_slots::WaitSlots,
    /// Calls that have been taken, and are waited for at shutdown.
    calls: TaskTracker,
}

impl Broker {
    /// Queues a call. Dropping the receiver cancels it.
    fn call(&self, call: Call) -> mpsc::Receiver<CallUpdate> {
        let (reply, said) = mpsc::channel(3);
        match self.servers.lock().get(&call.server).filter(|_| !self.calls.is_closed()) {
            Some(server) => {
                let waiter = pool::queue::Waiter {
                    call,
                    reply,
                    since: Instant::now(),
                    tracked: self.calls.token(),
                    place: None,
                };
                let _ = server.send(server::Event::Call(Box::new(waiter)));
            }
            None => _ = reply.try_send(CallUpdate::Reply(CallReply::NotStarted(Refusal::NotServing))),
        }
        said
    }

    /// Waits until a controller has assigned this node's servers, and the replicated ones can serve. A rollout then
    /// goes on to the next node, which may have their other replicas.
    async fn warmed_up(&self) {
        self.welcomed.cancelled().await;
        while self.reports.any(|report| report.is_warming) {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}

/// Runs until `shutdown` and the end of the calls in flight, or until the cloner ends. It takes requests at once, and
/// cancels `ready` when it has warmed up.
pub async fn run(options: Options, ready: CancellationToken, shutdown: CancellationToken) -> io::Result<()> {
    let mut cloner = loop {
        match UnixStream::connect(&options.cloner_socket).await {
            Ok(connection) => break connection,
            Err(_) if shutdown.is_cancelled() => return Ok(()),
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    };
    let listener = germline_net::listen(client::PORT).await?;
    let identity = TlsIdentity::Folder(options.tls.clone());
    let (reports, offers, desk, controller, welcomed, places) = Default::default();
    let broker = Arc::new(Broker {
        options,
        servers: Mutex::default(),
        reports,
        offers,
        desk,
        controller,
        welcomed,
        places,
        grants: grants::Grants::new(),
        calls: TaskTracker::new(),
    });
    let warming = broker.clone();
    tokio::spawn(async move {
        let _ = tokio::time::timeout(Duration::from_secs(warming.options.warm_up), warming.warmed_up()).await;
        ready.cancel();
    });

    let drained = async {
        shutdown.cancelled().await;
        broker.calls.close();
        broker.servers.lock().keys().for_each(|server| broker.offers.set(server, None));
        broker.calls.wait().await;
        // Lets the last answers leave, and those calls be refused that gateways sent before they heard.
        tokio::time::sleep(Duration::from_secs(1)).await;
    };
    tokio::select! {
        () = drained => Ok(()),
        () = service::serve(broker.clone(), listener, identity) => Ok(()),
        // Every copy has died with it. A new broker knows no pod, so all of them count as used.
        _ = cloner.read_u8() => if shutdown.is_cancelled() { Ok(()) } else { Err(io::Error::other("the cloner ended")) },
    }
}
