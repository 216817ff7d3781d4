//! Writes one server's status and publishes its events. It writes nothing while nothing changes.

use std::collections::BTreeMap;
use std::time::Duration;

use germline_api::{GermlineTool, GermlineToolStatus};
use germline_protocol::copying::MethodReason;
use kube::api::{Patch, PatchParams};
use kube::runtime::events::{Event, Recorder};
use kube::{Api, Client, Resource};
use serde_json::json;
use tokio::time::Instant;

use crate::nodes::observed::NodeReports;
use crate::runtime::FIELD_MANAGER;
use crate::status::events;

/// The least time between two status writes that change only the pools' counts.
const COUNTS_EVERY: Duration = Duration::from_secs(1);

/// Shared by all servers.
#[derive(Clone)]
pub struct StatusClient {
    client: Client,
    recorder: Recorder,
}

pub struct StatusWriter {
    api: StatusClient,
    written: Option<WrittenStatus>,
    /// By node, how many killed copies have been reported in events.
    killed_copies: BTreeMap<String, u64>,
}

struct WrittenStatus {
    server_uid: Option<String>,
    status: GermlineToolStatus,
    at: Instant,
}

impl StatusClient {
    pub fn new(client: Client) -> Self {
        Self { recorder: Recorder::new(client.clone(), FIELD_MANAGER.into()), client }
    }
}

impl StatusWriter {
    pub fn new(api: StatusClient) -> Self {
        Self { api, written: None, killed_copies: BTreeMap::new() }
    }

    /// The server's status, including a write that the cache may not show yet.
    pub fn latest(&self, server: &GermlineTool) -> GermlineToolStatus {
        match &self.written {
            Some(written) if written.server_uid == server.metadata.uid => written.status.clone(),
            _ => server.status.clone().unwrap_or_default(),
        }
    }

    /// If the write is put off, returns how soon it is due.
    pub async fn write(
        &mut self,
        server: &GermlineTool,
        old: &GermlineToolStatus,
        new: GermlineToolStatus,
        method: Option<&MethodReason>,
    ) -> kube::Result<Option<Duration>> {
        if new == *old {
            return Ok(None);
        }
        let age = self.written.as_ref().map_or(Duration::MAX, |written| written.at.elapsed());
        if age < COUNTS_EVERY
            && *old == (GermlineToolStatus { pools: old.pools.clone(), ready_copies: old.ready_copies, ..new.clone() })
        {
            return Ok(Some(COUNTS_EVERY - age));
        }
        let id = server.id();
        let patch = json!({
            "apiVersion": GermlineTool::api_version(&()),
            "kind": GermlineTool::kind(&()),
            "metadata": {"uid": server.metadata.uid},
            "status": new,
        });
        Api::<GermlineTool>::namespaced(self.api.client.clone(), &id.namespace)
            .patch_status(&id.name, &PatchParams::apply(FIELD_MANAGER).force(), &Patch::Apply(patch))
            .await?;
        for event in events::for_status_change(old, &new, method) {
            tracing::info!(server = %id, reason = event.reason, detail = event.note, "the status changed");
            self.publish(server, &event).await;
        }
        self.written = Some(WrittenStatus { server_uid: server.metadata.uid.clone(), status: new, at: Instant::now() });
        Ok(None)
    }

    pub async fn report_killed_copies(&mut self, server: &GermlineTool, reports: &NodeReports) {
        for (node, report) in reports {
            let reported = self.killed_copies.insert(node.clone(), report.killed).unwrap_or_default();
            if report.killed > reported {
                self.publish(server, &events::copies_killed(node, report.killed - reported)).await;
            }
        }
    }

    async fn publish(&self, server: &GermlineTool, event: &Event) {
        if let Err(error) = self.api.recorder.publish(event, &server.object_ref(&())).await {
            tracing::warn!(server = %server.id(), %error, "cannot publish an event");
        }
    }
}
