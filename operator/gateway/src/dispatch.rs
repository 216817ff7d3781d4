//! Finds the nodes that serve a server, and sends a call to one of them.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::{Duration, Instant};

use germline_api::{GermlineTool, GermlineToolStatus, READY, RECONCILING, STALLED};
use germline_protocol::call::{
    AnswerBody, Call, CallAnswer, CallEvent, CallReply, Control, DO_NOT_RETRY, Outcome, Refusal,
};
use germline_protocol::catalog::Catalog;
use germline_protocol::evidence::Revision;
use germline_protocol::fault::Reason;
use germline_protocol::grant;
use germline_protocol::node::{PoolReport, ServerId};
use germline_rpc::client::{BrokerClient, CallEvents};
use kube::runtime::reflector::ObjectRef;
use rand::seq::SliceRandom;
use tokio::sync::OwnedSemaphorePermit;

use crate::Gateway;

/// How long a request waits for word from a broker when the status says that the server serves. The two travel apart.
const CATCH_UP: Duration = Duration::from_secs(2);
/// How long a call waits for a server that is on its way, as during an upgrade or a drain.
const RECOVERY: Duration = Duration::from_secs(30);
/// How many of one namespace's may do so at a gateway.
const PLACES: usize = 256;
/// The reasons for which a server with no copy is not about to get one.
const NO_ROOM: [Reason; 3] = [Reason::NodeFull, Reason::Unschedulable, Reason::WriteRefused];

/// A call that a node has taken.
pub struct Started {
    pub node: String,
    pub event: CallEvent,
    pub events: CallEvents,
}

impl Gateway {
    pub fn server(&self, id: &ServerId) -> Option<Arc<GermlineTool>> {
        self.servers.get(&ObjectRef::new(&id.name).within(&id.namespace))
    }

    /// Sorted by name.
    pub fn servers_in(&self, namespace: &str) -> Vec<Arc<GermlineTool>> {
        let mut servers = self.servers.state();
        servers.retain(|server| server.metadata.namespace.as_deref() == Some(namespace));
        servers.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
        servers
    }

    pub fn offer_now(&self, server: &ServerId) -> Option<Arc<Catalog>> {
        self.brokers.connected().iter().find_map(|broker| broker.offer(server))
    }

    /// The revision that serves, for the receipt of a call that no node began.
    pub fn revision(&self, server: &ServerId) -> Option<Revision> {
        self.brokers.connected().iter().find_map(|broker| broker.report(server)?.serving.clone())
    }

    /// The server's catalog, or why it has none. It waits only for word from a broker that serves it.
    pub async fn offer(&self, server: &GermlineTool) -> Result<Arc<Catalog>, String> {
        let is_served = server.status.as_ref().is_some_and(|status| status.replicas > Some(0));
        self.offer_within(server, |_| if is_served { CATCH_UP } else { Duration::ZERO }).await
    }

    /// The same, but it waits for a server that is on its way, and gives up at once on one that has no room.
    pub async fn offer_in_time(&self, server: &GermlineTool) -> Result<Arc<Catalog>, String> {
        if server.status.as_ref().is_some_and(has_no_room) {
            return Err(not_ready(server));
        }
        let is_expected = server.status.as_ref().is_none_or(|status| status.replicas > Some(0));
        let (least, mut place) = (if is_expected { CATCH_UP } else { Duration::ZERO }, None);
        self.offer_within(server, |id| if self.may_wait(id, &mut place) { RECOVERY } else { least }).await
    }

    async fn offer_within(
        &self,
        server: &GermlineTool,
        mut patience: impl FnMut(&ServerId) -> Duration,
    ) -> Result<Arc<Catalog>, String> {
        let (id, began) = (server.id(), Instant::now());
        loop {
            if let Some(offer) = self.offer_now(&id) {
                return Ok(offer);
            } else if began.elapsed() >= patience(&id) {
                return Err(not_ready(self.server(&id).as_deref().unwrap_or(server)));
            }
            pause(began).await;
        }
    }

    /// Whether the server is on its way, and the request has one of its namespace's places to wait in.
    fn may_wait(&self, server: &ServerId, place: &mut Option<OwnedSemaphorePermit>) -> bool {
        let is_on_its_way = |status: &GermlineToolStatus| status.replicas > Some(0) || status.holds(RECONCILING);
        let waits = self.server(server).is_some_and(|server| server.status.as_ref().is_some_and(is_on_its_way));
        *place = waits.then(|| place.take().or_else(|| self.places.take(&server.namespace, PLACES))).flatten();
        place.is_some()
    }

    /// What the copies that could not be made said, which only callers may hear.
    pub fn private_words(&self, server: &ServerId) -> String {
        let words = |broker: &Arc<BrokerClient>| {
            let report = broker.report(server)?;
            let mut pools = report.germlines.values().flat_map(|germline| germline.pools.values());
            pools.find_map(|pool| Some(pool.fault.as_ref()?.private.clone()))
        };
        self.brokers.connected().iter().find_map(words).unwrap_or_default()
    }

    pub fn broker(&self, node: &str) -> Option<Arc<BrokerClient>> {
        self.brokers.connected().into_iter().find(|broker| broker.node == node)
    }

    pub async fn tell_all(&self, control: &Control) {
        futures::future::join_all(self.brokers.connected().iter().map(|broker| broker.control(control))).await;
    }

    /// Sends the call to the node at which it `waits`, or else to one that serves it. Another is tried only when the
    /// last has certainly not started the call. The error is a refusal, or the answer to a call that was lost.
    pub async fn dispatch(&self, call: &mut Call, waits: Option<&str>) -> Result<Started, Result<CallAnswer, Refusal>> {
        // Not from the start: a call may have waited at a node that then stopped serving.
        let (mut unserved_since, mut place) = (None, None);
        loop {
            let (mut refusal, brokers) = match waits {
                Some(node) => (Refusal::UnknownHandle, self.broker(node).into_iter().collect()),
                None => (Refusal::NotServing, self.candidates(call)),
            };
            for broker in brokers {
                renew_grant(call, &broker);
                let begun = async {
                    let mut events = broker.call(call).await?;
                    Ok((events.next().await?, events))
                };
                match begun.await {
                    Ok((CallEvent::Reply(CallReply::NotStarted(Refusal::NotServing)), _))
                    | Err(germline_rpc::client::RpcError::NotSent) => {}
                    Ok((CallEvent::Reply(CallReply::NotStarted(used @ Refusal::GrantUsed)), _)) => {
                        return Err(Ok(lost(&broker.node, &used)));
                    }
                    // Waiting again elsewhere would break the bound on the wait.
                    Ok((CallEvent::Reply(CallReply::NotStarted(late @ Refusal::QueueTimeout(_))), _)) => {
                        return Err(Err(late));
                    }
                    // Every gateway passes over such a node, so a new caller still gets only one copy.
                    Ok((CallEvent::Reply(CallReply::NotStarted(broken @ Refusal::Broken(_))), _))
                        if !keeps_for(&broker, call) =>
                    {
                        refusal = broken;
                    }
                    Ok((CallEvent::Reply(CallReply::NotStarted(other)), _)) if self.keeps_copies(call) => {
                        return Err(Err(other));
                    }
                    Ok((CallEvent::Reply(CallReply::NotStarted(other)), _)) => refusal = other,
                    Ok((event, events)) => return Ok(Started { node: broker.node.clone(), event, events }),
                    Err(error) => return Err(Ok(lost(&broker.node, &error))),
                }
            }
            if !matches!(refusal, Refusal::NotServing) {
                return Err(Err(refusal));
            }
            let since = *unserved_since.get_or_insert_with(Instant::now);
            let patience = if self.may_wait(&call.server, &mut place) { RECOVERY } else { CATCH_UP };
            if since.elapsed() > patience {
                return Err(Err(refusal));
            }
            pause(since).await;
        }
    }

    fn keeps_copies(&self, call: &Call) -> bool {
        self.server(&call.server).is_some_and(|server| server.spec.keep().is_some())
    }

    /// The brokers that serve the server, those with the most ready copies to spare first.
    ///
    /// If callers keep copies, the one that has the caller's comes first, and all gateways agree on the order of the rest.
    fn candidates(&self, call: &Call) -> Vec<Arc<BrokerClient>> {
        let (mut brokers, identity) = (self.brokers.connected(), &call.asker.identity);
        let report = |broker: &BrokerClient| broker.report(&call.server).unwrap_or_default();
        brokers.retain(|broker| broker.offer(&call.server).is_some());
        if self.keeps_copies(call) {
            brokers.sort_by_cached_key(|broker| {
                (!keeps_for(broker, call), germline_protocol::digest(&(identity, &broker.node)))
            });
            return brokers;
        }
        let is_kept_warm = self.server(&call.server).is_some_and(|server| server.spec.pool.warm > 0);
        brokers.shuffle(&mut rand::rng());
        brokers.sort_by_cached_key(|broker| {
            let report = report(broker);
            let pools = report.germlines.values().flat_map(|germline| germline.pools.values());
            let has = |test: fn(&PoolReport) -> bool| report.germlines.values().any(|one| one.has_pools(test));
            let spare = pools.map(|pool| i64::from(pool.ready) - i64::from(pool.queued)).sum::<i64>();
            // A node that can make no copy has no queue either, until calls come.
            Reverse((has(|pool| pool.proven), is_kept_warm && has(|pool| pool.ready + pool.busy > 0), spare))
        });
        brokers
    }
}

/// Whether the broker has a copy of this caller's.
fn keeps_for(broker: &BrokerClient, call: &Call) -> bool {
    let report = broker.report(&call.server).unwrap_or_default();
    report.germlines.values().any(|germline| germline.callers.contains(&call.asker.identity))
}

fn has_no_room(status: &GermlineToolStatus) -> bool {
    let is_empty = status.replicas == Some(0) && status.ready_copies == Some(0);
    is_empty && status.holds(STALLED) && status.reason(STALLED).is_some_and(|reason| NO_ROOM.contains(&reason))
}

async fn pause(waiting_since: Instant) {
    tokio::time::sleep((waiting_since.elapsed() / 8).clamp(Duration::from_millis(25), Duration::from_millis(250)))
        .await;
}

fn not_ready(server: &GermlineTool) -> String {
    let ready = server.status.as_ref().filter(|status| !status.holds(READY)).and_then(|status| status.condition(READY));
    let why = ready.map_or("no node serves it yet".into(), |ready| format!("{}: {}", ready.reason, ready.message));
    format!("the server {} is not ready ({why})", server.id())
}

/// Makes the call's grant a new one, for this broker and the revision that it serves.
fn renew_grant(call: &mut Call, broker: &BrokerClient) {
    let report = broker.report(&call.server).unwrap_or_default();
    let serving = report.serving.clone().unwrap_or_default();
    let grant = &mut call.grant;
    (grant.id, grant.expires, grant.broker) =
        (rand::random(), grant::now() + grant::LIFE.as_secs(), report.broker.clone());
    (grant.revision, grant.policy) = (serving.name, serving.policy);
}

pub fn lost(node: &str, error: &impl std::fmt::Display) -> CallAnswer {
    tracing::warn!(node, %error, "lost a call");
    failure(
        Outcome::Indeterminate,
        format!("the call's node was lost, and the call may have had its effect: {DO_NOT_RETRY}"),
    )
}

pub fn failure(outcome: Outcome, why: impl ToString) -> CallAnswer {
    CallAnswer::new(outcome, AnswerBody::Failure(why.to_string()))
}
