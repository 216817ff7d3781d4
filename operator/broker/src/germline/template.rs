//! A finished germline: everything that is needed to make copies of a server.

use std::sync::{Arc, OnceLock};

use germline_egress::EgressCa;
use germline_flow::Sink;
use germline_protocol::cloner::Launch;
use germline_protocol::copying::CopyMethod;
use germline_protocol::node::{ProcessSpec, ReadyGermline, ServerId};
use tokio::sync::OnceCell;

use super::catalog::IndexedCatalog;
use super::checkpoint::CheckpointedServer;
use crate::cloner::PodLease;

pub struct Germline {
    pub server: ServerId,
    /// What the controller is told about it.
    pub status: ReadyGermline,
    /// If the server needs its sink to start, this is empty until the first copy has listed the catalog.
    pub catalog: OnceLock<IndexedCatalog>,
    /// Signs the certificates that copies see for their sinks.
    pub ca: Arc<EgressCa>,
    pub spec: ProcessSpec,
    pub image_id: String,
    /// Starts a copy with the method `Restart`.
    pub launch: Launch,
    /// If the server needs its sink to start: what it wrote to stderr without the sink, as the end of a message.
    pub stderr_without_sink: String,
    /// Set if the checkpoint can be restored.
    pub checkpoint: Option<CheckpointedServer>,
    /// Found by a trial, before the first copy with a writable volume is made.
    pub exit_trigger: OnceCell<ExitTrigger>,
    /// For sinks with no `Plain` credential.
    pub(super) method: CopyMethod,
    /// The cloner keeps the checkpoint for as long as this lease is open.
    pub(super) _lease: PodLease,
}

/// What makes a server exit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ExitTrigger {
    StdinClosed,
    Sigterm,
    /// The server is PID 1 of its namespace, so SIGTERM does nothing unless the server handles it.
    Nothing,
}

impl Germline {
    /// Panics if the catalog is not known yet. It is known for any germline that takes calls.
    pub fn catalog(&self) -> &IndexedCatalog {
        self.catalog.get().expect("only a germline with a catalog takes calls")
    }

    /// How a sink's copies are made. A `Plain` credential must be in the process from its start, so it needs a restart.
    pub fn method(&self, sink: Option<&Sink>) -> CopyMethod {
        let has_plain_credential = sink.is_some_and(|sink| sink.plain().next().is_some());
        if has_plain_credential { CopyMethod::Restart } else { self.method }
    }
}
