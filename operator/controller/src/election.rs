//! Lets one controller of several act, by means of a Lease.
//!
//! The holder renews the Lease only while another controller's pod exists, so a lone one writes nothing. That is safe
//! because a rival takes over only after it has itself seen the Lease unchanged for [`DURATION`], and the holder acts
//! only for [`TRUSTED`] after it last renewed or saw no rival.

use std::time::{Duration, Instant};

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::ListParams;
use kube::{Api, Client, Resource, ResourceExt};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::Error;

const DURATION: Duration = Duration::from_secs(15);
const TRUSTED: Duration = Duration::from_secs(10);
/// How long after that it keeps its connections to the brokers. They take those as a sign that their leads stand.
const LINGERS: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(2);
const RIVALS: &str = "app.kubernetes.io/name=germline,app.kubernetes.io/component=controller";

/// Until when this controller may act. With no election it always may.
#[derive(Clone, Default)]
pub struct Mandate(Option<watch::Receiver<Instant>>);

impl Mandate {
    pub fn is_held(&self) -> bool {
        self.0.as_ref().is_none_or(|until| Instant::now() < *until.borrow())
    }

    pub async fn held(&self) {
        if let Some(mut until) = self.0.clone()
            && until.wait_for(|until| Instant::now() < *until).await.is_err()
        {
            std::future::pending().await
        }
    }
}

pub struct Election {
    client: Client,
    /// Of the Lease, and of the Deployment that owns it.
    name: String,
    pod: String,
    until: watch::Sender<Instant>,
}

impl Election {
    pub fn new(client: Client, name: String, pod: String) -> Self {
        Self { client, name, pod, until: watch::Sender::new(Instant::now()) }
    }

    pub fn mandate(&self) -> Mandate {
        Mandate(Some(self.until.subscribe()))
    }

    /// Ends when another controller has taken over from this one, or may have. It cancels `standing_by` if another leads.
    pub async fn run(&self, standing_by: &CancellationToken) -> Error {
        let (mut has_led, mut seen) = (false, (None, Instant::now()));
        loop {
            let asked = Instant::now();
            match tokio::time::timeout(RETRY * 2, self.leads(&mut seen)).await {
                Ok(Ok(true)) => {
                    if !std::mem::replace(&mut has_led, true) {
                        tracing::info!("this controller leads");
                    }
                    self.until.send_replace(asked + TRUSTED);
                }
                Ok(Ok(false)) if has_led => return Error::Deposed,
                Ok(Ok(false)) => standing_by.cancel(),
                Ok(Err(error)) => tracing::warn!(%error, "cannot take part in the election"),
                Err(_) => tracing::warn!("cannot take part in the election: the API server does not answer"),
            }
            if has_led && self.until.borrow().elapsed() > LINGERS {
                return Error::Deposed;
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    /// Spares the next controller its wait. This one must have stopped acting.
    pub async fn resign(&self) {
        let resigned = async {
            let mut lease = self.leases().get(&self.name).await?;
            if lease.spec.take().and_then(|spec| spec.holder_identity).as_ref() == Some(&self.pod) {
                self.leases().replace(&self.name, &Default::default(), &lease).await?;
            }
            kube::Result::<()>::Ok(())
        };
        let _ = tokio::time::timeout(RETRY, resigned).await;
    }

    fn leases(&self) -> Api<Lease> {
        Api::default_namespaced(self.client.clone())
    }

    /// `seen` is the Lease's latest version, and since when this controller has known it. A racing writer gets a conflict.
    async fn leads(&self, seen: &mut (Option<String>, Instant)) -> kube::Result<bool> {
        let mut lease = self.leases().get_opt(&self.name).await?.unwrap_or_default();
        if lease.resource_version() != seen.0 {
            *seen = (lease.resource_version(), Instant::now());
        }
        match lease.spec.take().and_then(|spec| spec.holder_identity) {
            Some(holder) if holder == self.pod => {
                let pods = Api::<Pod>::default_namespaced(self.client.clone());
                let rivals =
                    ListParams::default().labels(RIVALS).fields("status.phase!=Failed,status.phase!=Succeeded");
                if pods.list_metadata(&rivals).await?.iter().all(|pod| pod.name_any() == self.pod) {
                    return Ok(true);
                }
            }
            Some(_) if seen.1.elapsed() < DURATION => return Ok(false),
            _ => {}
        }
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.pod.clone()),
            lease_duration_seconds: Some(DURATION.as_secs() as i32),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..LeaseSpec::default()
        });
        if lease.metadata.name.replace(self.name.clone()).is_some() {
            return self.leases().replace(&self.name, &Default::default(), &lease).await.map(|_| true);
        }
        let owner = Api::<Deployment>::default_namespaced(self.client.clone()).get(&self.name).await?;
        lease.owner_references_mut().extend(owner.owner_ref(&()));
        self.leases().create(&Default::default(), &lease).await.map(|_| true)
    }
}
