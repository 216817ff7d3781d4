//! Leader election, so that only one of several controllers acts.
//!
//! `kube_lease_manager` renews and releases the Lease. Its way of acquiring one compares the clocks of different nodes,
//! and clears an expired Lease without a precondition, so this module takes the Lease itself. The crate also does not
//! tell a leader that renewals are failing. So the Lease is read every second, and two rules apply that depend only on
//! each process's monotonic clock:
//!
//! - The leader acts only for [`CONFIRMED_FOR`] after a read that showed it as the holder.
//! - A controller that takes the Lease from another one waits for [`CONFIRMED_FOR`] before it acts. There is no wait
//!   if the last leader released the Lease.
//!
//! The leader renews the Lease only while another controller's pod exists, so an idle installation with one controller
//! writes nothing. That Lease looks expired to a new controller, so a controller takes over only after it has itself
//! seen the Lease unchanged for [`LEASE_DURATION`].

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ListParams, Patch};
use kube::{Api, Client, Resource, ResourceExt};
use kube_lease_manager::{LeaseCreateMode, LeaseManager, LeaseManagerBuilder};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::error::ControllerError;

const READ_EVERY: Duration = Duration::from_secs(1);
const RENEW_EVERY: Duration = Duration::from_secs(2);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(4);
const LEASE_DURATION: Duration = Duration::from_secs(10);
const CONFIRMED_FOR: Duration = Duration::from_secs(5);
/// How long a leader that has stopped acting tries to recover. It must then exit and close its connections, because a
/// primary node goes on admitting `maxConcurrent` calls while any controller is connected to its broker.
const GIVE_UP_AFTER: Duration = Duration::from_secs(15);
const CONTROLLER_PODS: &str = "app.kubernetes.io/name=germline,app.kubernetes.io/component=controller";

/// Until when this controller may act.
#[derive(Clone)]
pub struct Leadership(Option<watch::Receiver<Instant>>);

impl Leadership {
    pub fn without_election() -> Self {
        Self(None)
    }

    pub fn is_leader(&self) -> bool {
        self.0.as_ref().is_none_or(|until| Instant::now() < *until.borrow())
    }

    /// Returns once this controller may act.
    pub async fn wait(&self) {
        if let Some(mut until) = self.0.clone()
            && until.wait_for(|until| Instant::now() < *until).await.is_err()
        {
            std::future::pending().await
        }
    }
}

pub struct LeaderElection {
    client: Client,
    /// The name of the Lease, and of the Deployment that owns it.
    name: String,
    pod: String,
    leader_until: watch::Sender<Instant>,
}

/// The Lease as it was last read.
struct SeenLease {
    holder: Option<String>,
    version: Option<String>,
    unchanged_since: Instant,
}

impl LeaderElection {
    pub fn new(client: Client, name: String, pod: String) -> Self {
        Self { client, name, pod, leader_until: watch::Sender::new(Instant::now()) }
    }

    pub fn leadership(&self) -> Leadership {
        Leadership(Some(self.leader_until.subscribe()))
    }

    /// Returns once this controller has been the leader and no longer is. Cancels `standing_by` if another one leads.
    pub async fn run(&self, standing_by: &CancellationToken) {
        let mut seen = SeenLease { holder: None, version: None, unchanged_since: Instant::now() };
        let manager = self.acquire(&mut seen, standing_by).await;
        tracing::info!("this controller is the leader");
        self.lead(&mut seen, Arc::new(manager)).await;
    }

    /// Lets the next controller start at once. This one must have stopped acting.
    pub async fn release(&self) {
        if self.leadership().is_leader() {
            attempt(async { Ok(self.manager().await?.release().await?) }).await;
        }
    }

    async fn acquire(&self, seen: &mut SeenLease, standing_by: &CancellationToken) -> LeaseManager {
        // The last leader fell silent, so it may not know that it has been replaced.
        let mut is_takeover = false;
        loop {
            is_takeover |= seen.unchanged_since.elapsed() >= CONFIRMED_FOR;
            let round = async {
                let has_changed = self.read(seen).await?;
                let is_taken = seen.holder.as_ref().is_some_and(|holder| *holder != self.pod);
                if is_taken && seen.unchanged_since.elapsed() < LEASE_DURATION {
                    is_takeover &= !has_changed;
                    standing_by.cancel();
                    return Ok(None);
                }
                self.take(seen).await?;
                let manager = self.manager().await?;
                Ok(manager.changed().await?.then_some(manager))
            };
            if let Some(manager) = attempt(round).await.flatten() {
                if is_takeover {
                    sleep(CONFIRMED_FOR).await;
                }
                return manager;
            }
            sleep(READ_EVERY).await;
        }
    }

    /// Writes this pod in as the holder. Fails with a conflict if the Lease has changed since it was `seen`.
    async fn take(&self, seen: &SeenLease) -> kube::Result<Lease> {
        let now = MicroTime(Timestamp::now());
        let patch = json!({
            "metadata": {"resourceVersion": seen.version},
            "spec": {
                "holderIdentity": self.pod, "acquireTime": now, "renewTime": now,
                "leaseDurationSeconds": LEASE_DURATION.as_secs(),
            },
        });
        let leases = Api::default_namespaced(self.client.clone());
        leases.patch(&self.name, &Default::default(), &Patch::Merge(patch)).await
    }

    async fn lead(&self, seen: &mut SeenLease, manager: Arc<LeaseManager>) {
        let mut renewal = None;
        self.leader_until.send_replace(Instant::now());
        while self.leader_until.borrow().elapsed() <= GIVE_UP_AFTER {
            let asked = Instant::now();
            let round = async { Ok((self.read(seen).await?, self.is_only_controller().await?)) };
            if let Some((was_renewed, is_only_controller)) = attempt(round).await {
                if seen.holder.as_ref() != Some(&self.pod) {
                    break;
                }
                if was_renewed || is_only_controller {
                    self.leader_until.send_replace(asked + CONFIRMED_FOR);
                }
                let start = || AbortOnDropHandle::new(tokio::spawn(renew(manager.clone())));
                renewal = (!is_only_controller).then(|| renewal.take().unwrap_or_else(start));
            }
            sleep(READ_EVERY).await;
        }
    }

    /// Reads the Lease into `seen`, and returns whether it has changed.
    async fn read(&self, seen: &mut SeenLease) -> kube::Result<bool> {
        let leases = Api::<Lease>::default_namespaced(self.client.clone());
        let lease = match leases.get_opt(&self.name).await? {
            Some(lease) => lease,
            // The manager would create it with no owner, and it would outlive an uninstall.
            None => {
                let owner = Api::<Deployment>::default_namespaced(self.client.clone()).get(&self.name).await?;
                let mut lease = Lease::default();
                lease.metadata.name = Some(self.name.clone());
                lease.owner_references_mut().extend(owner.owner_ref(&()));
                leases.create(&Default::default(), &lease).await?
            }
        };
        let (version, holder) = (lease.resource_version(), lease.spec.and_then(|spec| spec.holder_identity));
        let has_changed = version != seen.version;
        if has_changed {
            *seen = SeenLease { holder, version, unchanged_since: Instant::now() };
        }
        Ok(has_changed)
    }

    async fn is_only_controller(&self) -> kube::Result<bool> {
        let live = ListParams::default().labels(CONTROLLER_PODS).fields("status.phase!=Failed,status.phase!=Succeeded");
        let pods = Api::<Pod>::default_namespaced(self.client.clone()).list_metadata(&live).await?;
        Ok(pods.iter().all(|pod| pod.name_any() == self.pod))
    }

    async fn manager(&self) -> kube_lease_manager::Result<LeaseManager> {
        LeaseManagerBuilder::new(self.client.clone(), &self.name)
            .with_namespace(self.client.default_namespace())
            .with_create_mode(LeaseCreateMode::UseExistent)
            .with_parameters(kube_lease_manager::LeaseParams::new(
                &self.pod,
                LEASE_DURATION.as_secs(),
                (LEASE_DURATION - RENEW_EVERY).as_secs(),
            ))
            .build()
            .await
    }
}

/// Renews the Lease until another controller holds it.
async fn renew(manager: Arc<LeaseManager>) {
    loop {
        // `changed` returns only on a change of holder or an error. The timeout frees it from a request that hangs.
        match timeout(REQUEST_TIMEOUT, manager.changed()).await {
            Ok(Ok(false)) => return,
            Ok(Ok(true)) | Err(_) => {}
            Ok(Err(error)) => {
                tracing::warn!(%error, "cannot renew the Lease");
                sleep(READ_EVERY).await;
            }
        }
    }
}

/// Limits the time of some requests, and logs their failure.
async fn attempt<T>(requests: impl Future<Output = Result<T, ControllerError>>) -> Option<T> {
    let result = timeout(REQUEST_TIMEOUT, requests).await;
    let result = result.inspect_err(|_| tracing::warn!("a step of the leader election timed out")).ok()?;
    result.inspect_err(|error| tracing::warn!(%error, "a step of the leader election failed")).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tokio::task::JoinHandle;

    use super::*;
    use crate::testing::api_server::{Access, FakeApiServer, SYSTEM};

    const SECOND: Duration = Duration::from_secs(1);
    const NAME: &str = "germline-controller";

    struct Candidate {
        election: Arc<LeaderElection>,
        standing_by: CancellationToken,
        access: Arc<parking_lot::Mutex<Access>>,
        task: JoinHandle<()>,
    }

    impl Candidate {
        async fn start(api: &FakeApiServer, pod: &str) -> Self {
            let labels = json!({"app.kubernetes.io/name": "germline", "app.kubernetes.io/component": "controller"});
            api.put::<Pod>(SYSTEM, pod, json!({"metadata": {"labels": labels}}));
            let (access, standing_by) = (Arc::default(), CancellationToken::new());
            let election = Arc::new(LeaderElection::new(api.client_with(Arc::clone(&access)), NAME.into(), pod.into()));
            let (running, token) = (election.clone(), standing_by.clone());
            let task = tokio::spawn(async move { running.run(&token).await });
            sleep(SECOND / 4).await;
            Self { election, standing_by, access, task }
        }

        fn is_leader(&self) -> bool {
            self.election.leadership().is_leader()
        }

        /// How long it takes to become the leader. `other` must not lead at the same time.
        async fn replaces(&self, other: &Self) -> Duration {
            let began = Instant::now();
            timeout(SECOND * 60, self.election.leadership().wait()).await.unwrap();
            assert!(!other.is_leader());
            began.elapsed()
        }
    }

    /// The lease manager reads the wall clock, which does not advance with paused time.
    fn backdate_lease(api: &FakeApiServer) {
        api.put::<Lease>(SYSTEM, NAME, json!({"spec": {"renewTime": "2001-01-01T00:00:00.000000Z"}}));
    }

    #[tokio::test(start_paused = true)]
    async fn a_lone_leader_writes_nothing_and_keeps_the_lease_when_a_second_controller_comes() {
        let api = FakeApiServer::new();
        let first = Candidate::start(&api, "first").await;
        assert_eq!(api.list::<Lease>()[0].owner_references()[0].name, NAME);
        api.take_writes();
        sleep(SECOND * 60).await;
        assert_eq!((first.is_leader(), api.take_writes()), (true, vec![]));

        backdate_lease(&api);
        let second = Candidate::start(&api, "second").await;
        for _ in 0..240 {
            assert!(first.is_leader() && !second.is_leader() && second.standing_by.is_cancelled());
            sleep(SECOND / 4).await;
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_released_lease_is_taken_at_once_and_a_standby_releases_nothing() {
        let api = FakeApiServer::new();
        let (first, second) = (Candidate::start(&api, "first").await, Candidate::start(&api, "second").await);
        backdate_lease(&api);
        second.election.release().await;
        sleep(SECOND * 30).await;
        assert!(first.is_leader());
        first.task.abort();
        first.election.release().await;
        timeout(READ_EVERY * 2, second.election.leadership().wait()).await.unwrap();
    }

    #[tokio::test(start_paused = true)]
    async fn a_leader_that_cannot_renew_stops_before_another_starts_and_then_exits() {
        for access in [Access::Hangs, Access::ReadOnly] {
            let api = FakeApiServer::new();
            let (first, second) = (Candidate::start(&api, "first").await, Candidate::start(&api, "second").await);
            sleep(SECOND * 5).await;
            *first.access.lock() = access;
            backdate_lease(&api);
            assert!((15..=18).contains(&second.replaces(&first).await.as_secs()));
            timeout(SECOND * 15, first.task).await.unwrap().unwrap();
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_dead_leader_whose_clock_was_ahead_is_replaced_as_soon_as_any_other() {
        let api = FakeApiServer::new();
        let (first, second) = (Candidate::start(&api, "first").await, Candidate::start(&api, "second").await);
        first.task.abort();
        api.put::<Lease>(SYSTEM, NAME, json!({"spec": {"renewTime": "2999-01-01T00:00:00.000000Z"}}));
        assert!((15..=18).contains(&second.replaces(&first).await.as_secs()));
    }

    #[tokio::test(start_paused = true)]
    async fn a_lease_that_has_changed_since_it_was_read_is_not_taken() {
        let api = FakeApiServer::new();
        let (_first, second) = (Candidate::start(&api, "first").await, Candidate::start(&api, "second").await);
        let mut seen = SeenLease { holder: None, version: None, unchanged_since: Instant::now() };
        second.election.read(&mut seen).await.unwrap();
        backdate_lease(&api);
        assert!(matches!(second.election.take(&seen).await, Err(kube::Error::Api(status)) if status.code == 409));
    }

    #[tokio::test(start_paused = true)]
    async fn a_leader_that_does_not_know_of_its_successor_has_stopped_when_that_starts() {
        let api = FakeApiServer::new();
        let (first, second) = (Candidate::start(&api, "first").await, Candidate::start(&api, "second").await);
        // The first controller sees no other pod, so it acts without renewing.
        api.delete::<Pod>(SYSTEM, "second");
        sleep(SECOND * 2).await;
        backdate_lease(&api);
        second.replaces(&first).await;
    }

    #[tokio::test(start_paused = true)]
    async fn a_leader_pauses_during_a_short_outage_and_then_goes_on() {
        let api = FakeApiServer::new();
        let leader = Candidate::start(&api, "first").await;
        *leader.access.lock() = Access::Hangs;
        sleep(SECOND * 8).await;
        assert!(!leader.is_leader());
        *leader.access.lock() = Access::Full;
        timeout(SECOND * 6, leader.election.leadership().wait()).await.unwrap();
    }
}
