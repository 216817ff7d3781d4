//! Finds the nodes that serve a server, and sends a call to one of them.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::{Duration, Instant};

use germline_api::{GermlineTool, READY};
use germline_wire::call::{Answer, Body, Call, Outcome, Refusal, Reply};
use germline_wire::link::{self, Broker};
use germline_wire::node::{Offer, ServerId};
use kube::runtime::reflector::ObjectRef;
use rand::seq::SliceRandom;

use crate::Gateway;

/// How long a request waits for word from a broker when the status says that the server serves. The two travel apart.
const CATCH_UP: Duration = Duration::from_secs(2);
const RECHECK: Duration = Duration::from_millis(25);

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

    pub fn offer_now(&self, server: &ServerId) -> Option<Arc<Offer>> {
        self.brokers.connected().iter().find_map(|broker| broker.offer(server))
    }

    /// The server's catalog, or why it has none.
    pub async fn offer(&self, server: &GermlineTool) -> Result<Arc<Offer>, String> {
        let (id, began, status) = (server.id(), Instant::now(), server.status.as_ref());
        let expected = status.is_some_and(|status| status.replicas > Some(0));
        loop {
            if let Some(offer) = self.offer_now(&id) {
                return Ok(offer);
            } else if !expected || began.elapsed() > CATCH_UP {
                let ready = status.and_then(|status| status.condition(READY)).filter(|ready| ready.status != "True");
                let why = ready
                    .map_or("no node serves it yet".into(), |ready| format!("{}: {}", ready.reason, ready.message));
                return Err(format!("the server {id} is not ready ({why})"));
            }
            tokio::time::sleep(RECHECK).await;
        }
    }

    /// Another node is tried only when the last has certainly not started the call.
    pub async fn dispatch(&self, call: &Call) -> Answer {
        // Not from the start: a call may have waited at a node that then stopped serving.
        let mut unserved_since = None;
        loop {
            let mut refusal = Refusal::NotServing;
            for broker in self.candidates(&call.server) {
                match broker.call(call).await {
                    Ok(Reply::Finished(answer)) => return answer,
                    Ok(Reply::NotStarted(Refusal::NotServing)) | Err(link::Error::NotSent) => {}
                    // Waiting again elsewhere would break the bound on the wait.
                    Ok(Reply::NotStarted(late @ Refusal::QueueTimeout(_))) => return failure(Outcome::Refused, late),
                    Ok(Reply::NotStarted(other)) => refusal = other,
                    Err(error @ link::Error::Lost(_)) => {
                        tracing::warn!(node = broker.node, %error, "lost a call");
                        let text =
                            "the call's node was lost, and the call may have had its effect: check before you retry";
                        return failure(Outcome::Indeterminate, text);
                    }
                }
            }
            if !matches!(refusal, Refusal::NotServing)
                || unserved_since.get_or_insert_with(Instant::now).elapsed() > CATCH_UP
            {
                return failure(Outcome::Refused, refusal);
            }
            tokio::time::sleep(RECHECK).await;
        }
    }

    /// The brokers that serve the server, those with the most ready copies to spare first.
    fn candidates(&self, server: &ServerId) -> Vec<Arc<Broker>> {
        let mut brokers = self.brokers.connected();
        brokers.retain(|broker| broker.offer(server).is_some());
        brokers.shuffle(&mut rand::rng());
        brokers.sort_by_cached_key(|broker| {
            let report = broker.report(server).unwrap_or_default();
            let pools = report.germlines.values().flat_map(|germline| germline.pools.values());
            Reverse(pools.map(|pool| i64::from(pool.ready) - i64::from(pool.queued)).sum::<i64>())
        });
        brokers
    }
}

pub fn failure(outcome: Outcome, why: impl ToString) -> Answer {
    Answer::new(outcome, Body::Failure(why.to_string()))
}
