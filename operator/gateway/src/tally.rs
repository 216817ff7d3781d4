//! The account of a call: its receipt, its line in the audit log, its metrics and its spans.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use germline_protocol::call::{Call, CallAnswer, Outcome};
use germline_protocol::evidence::{CallStarted, Revision};
use germline_protocol::grant::{self, Grant};
use germline_protocol::node::ServerId;
use germline_receipt::{RECEIPT_KEY, Receipt, SALT_KEY, SECRET, Signer, VERSION, digest};
use serde_json::Value;

use crate::Gateway;
use crate::callers::Caller;
use crate::metrics::METRICS;

/// The target of the audit log's lines, which no log level turns off.
pub const AUDIT: &str = "audit";

pub fn signer(folder: &Path) -> io::Result<Signer> {
    let path = folder.join(SECRET.1);
    let signer = std::fs::read(&path).and_then(|pem| Signer::from_pem(&pem).map_err(io::Error::other));
    signer.map_err(|error| io::Error::other(format!("the receipt key {} is unusable: {error}", path.display())))
}

/// Logs and counts a call when dropped, which a caller who leaves also brings about.
pub struct Tally {
    gateway: Arc<Gateway>,
    began: Instant,
    receipt: Receipt,
    salt: String,
    /// Once the receipt has been given to the caller.
    signed: Option<String>,
    /// Set once the request is known to be about this server.
    server: Option<ServerId>,
    trace: Option<crate::traces::Context>,
    /// From when until when it waited on its node, after `began`.
    queue: Option<[Duration; 2]>,
    /// None while the call goes on in another request.
    pub outcome: Option<Outcome>,
}

impl Tally {
    /// `route` is `NAMESPACE` or `NAMESPACE/NAME`. The call counts as refused until more is said.
    pub fn new(gateway: &Arc<Gateway>, caller: &Caller, route: String, method: Option<&str>) -> Self {
        let receipt = Receipt {
            version: VERSION,
            exact: true,
            call: format!("{:032x}", rand::random::<u128>()),
            caller: caller.name().into(),
            account: caller.actor.clone(),
            server: route,
            method: method.map(Into::into),
            copies: Some(Vec::new()),
            ..Receipt::default()
        };
        let (salt, outcome) = (format!("{:032x}", rand::random::<u128>()), Some(Outcome::Refused));
        Self {
            gateway: gateway.clone(),
            began: Instant::now(),
            receipt,
            salt,
            signed: None,
            server: None,
            trace: None,
            queue: None,
            outcome,
        }
    }

    pub fn traced(mut self, traceparent: Option<&str>) -> Self {
        self.trace = self.gateway.traces.as_ref().and_then(|traces| traces.context(traceparent));
        self
    }

    pub fn found(&mut self, server: &ServerId) {
        (self.receipt.server, self.server) = (server.to_string(), Some(server.clone()));
    }

    /// Only the spec or a data-free catalog may choose it.
    pub fn label(&mut self, label: String) {
        self.receipt.tool = Some(label);
    }

    /// Gives what all grants of the call have in common. From here on it may have run.
    pub fn send(&mut self, call: &Call) -> Grant {
        let grant = grant_for(call, self.receipt.call.clone(), self.salt.clone());
        (self.receipt.arguments, self.receipt.copies) = (Some(grant.arguments.clone()), None);
        (self.outcome, self.queue) = (Some(Outcome::Cancelled), Some([self.began.elapsed(); 2]));
        grant
    }

    pub fn begun(&mut self, begun: CallStarted) {
        // A call that is resumed did its waiting in an earlier request.
        if let Some([_, until]) = self.queue.as_mut().filter(|_| begun.call == self.receipt.call) {
            *until += begun.queued;
        }
        self.under(begun.revision);
        (self.receipt.call, self.salt, self.receipt.arguments) = (begun.call, begun.salt, Some(begun.arguments));
        (self.receipt.checkpoint, self.receipt.copies) = (begun.checkpoint, Some(begun.copies));
    }

    pub fn answered(&mut self, answer: &CallAnswer) {
        for (copy, sent) in self.receipt.copies.iter_mut().flatten().zip(&answer.sent) {
            copy.sent.clone_from(sent);
        }
    }

    /// Puts the receipt and its salt in a result's `_meta` or an error's `data`.
    pub fn close(mut self, keys: &mut Value) {
        let signed = self.sign();
        (keys[RECEIPT_KEY], keys[SALT_KEY]) = (signed.as_str().into(), self.salt.as_str().into());
        self.signed = Some(signed);
    }

    fn under(&mut self, Revision { name, image, catalog, policy }: Revision) {
        let receipt = &mut self.receipt;
        (receipt.revision, receipt.image, receipt.catalog, receipt.policy) =
            (Some(name), Some(image), Some(catalog), Some(policy));
    }

    fn sign(&mut self) -> String {
        if self.outcome == Some(Outcome::Refused) {
            self.receipt.copies = Some(Vec::new());
            if let Some(revision) = self.server.as_ref().and_then(|server| self.gateway.revision(server)) {
                self.under(revision);
            }
        }
        (self.receipt.iat, self.receipt.outcome) =
            (grant::now(), self.outcome.map_or("input_required", Outcome::name).into());
        self.gateway.signer.get().sign(&self.receipt)
    }
}

/// What a call's grants to any node have in common.
pub fn grant_for(call: &Call, id: String, salt: String) -> Grant {
    let arguments = digest::arguments(&salt, &call.arguments);
    Grant { call: id, salt, arguments, subject: Grant::subject_of(call), ..Grant::default() }
}

impl Drop for Tally {
    fn drop(&mut self) {
        let (receipt, took) = (self.signed.take().unwrap_or_else(|| self.sign()), self.began.elapsed());
        if let Some((traces, context)) = self.gateway.traces.as_ref().zip(self.trace.take()) {
            traces.record(context, &self.receipt, took, self.queue);
        }
        let Receipt { server, tool, caller, account, outcome, copies, .. } = std::mem::take(&mut self.receipt);
        let tool = tool.unwrap_or_default();
        if let Some((server, outcome)) = self.server.as_ref().zip(self.outcome)
            && self.gateway.server(server).is_some()
        {
            METRICS.call(server, &tool, outcome, took);
        }
        // After the answer has left, since the line wakes the runtime's log reader.
        self.gateway.tasks.spawn(async move {
            let pods = copies.iter().flatten().map(|copy| &*copy.pod).collect::<Vec<_>>().join(",");
            let milliseconds = took.as_millis() as u64;
            tracing::info!(target: AUDIT, server, tool, caller, outcome, milliseconds, pods, account, receipt, "call");
        });
    }
}
