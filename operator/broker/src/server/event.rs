//! The messages that a server's task receives.

use germline_protocol::catalog::Catalog;
use germline_protocol::node::Assignment;
use tokio::sync::{mpsc, oneshot};

use crate::call::RunContext;
use crate::germline::BuildProgress;
use crate::grants::AcceptedCall;
use crate::pool::{QueuedCall, SlotEvent};

pub type ServerHandle = mpsc::UnboundedSender<TaskEvent>;

/// In each variant, `germline` is the UID of a germline's pod.
pub enum TaskEvent {
    Assign { assignment: Box<Assignment>, applied: oneshot::Sender<()> },
    Call(Box<QueuedCall>),
    GetCatalog { germline: String, reply: oneshot::Sender<Option<Catalog>> },
    Build { germline: String, progress: BuildProgress },
    Slot { germline: String, key: String, event: SlotEvent },
    Diverged { germline: String, call: Box<DivergedCall> },
    WitnessFound { germline: String, message: String },
}

/// A finished call in which these sinks did not get what the server meant to send them.
pub struct DivergedCall {
    pub call: AcceptedCall,
    pub context: RunContext,
    pub sinks: Vec<String>,
}
