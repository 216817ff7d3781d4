//! Checks each revision of a server against the namespace's GermlinePolicies, other servers' claims, the required
//! image signatures and the proven leaks. It also chooses the earlier spec that serves in place of a quarantined one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use germline_api::{GermlineTool, GermlineToolSpec, GermlineToolStatus, ImageStatus, ProvenLeak, labels};
use germline_protocol::fault::{Fault, Reason};
use germline_protocol::node::{GermlinePhase, Report};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use tokio::time::Instant;

use crate::admission::claim_sharing::DeniedClaims;
use crate::admission::history::SpecHistory;
use crate::admission::image::{AdmissionVerdict, ImageVerifier, digest_of};
use crate::admission::leaks::ProvenLeaks;
use crate::admission::policy::NamespacePolicies;
use crate::pod_info::{exact_image, label, spec_of};

/// How long the calls of a denied germline get to finish. `spec.timeout` is not used, because the spec's author chose
/// it.
const GRACE_PERIOD: Duration = Duration::from_secs(20);

pub struct RevisionChecker {
    images: ImageVerifier,
    /// These two start from the status and then run ahead of it, so that a failed write of the status loses nothing.
    leaks: ProvenLeaks,
    history: SpecHistory,
    /// By the UID of a germline's pod, for as long as that or any of its copies' pods exists.
    germlines: BTreeMap<String, CheckedGermline>,
}

struct CheckedGermline {
    spec: GermlineToolSpec,
    spec_digest: String,
    revision: String,
    /// The leak that its broker reports.
    witness: Option<String>,
    /// The digest of the catalog that it first started with.
    first_catalog: Option<String>,
    denied_since: Option<Instant>,
}

/// The result of the checks. Germlines are identified by the UID of their pod.
#[derive(Default)]
pub struct Admission {
    /// Whether the current spec may run.
    pub verdict: AdmissionVerdict,
    /// The current spec's image by digest, once that is known.
    pub image: Option<String>,
    /// For `status.images`.
    pub images: Vec<ImageStatus>,
    /// The germlines that may take no more calls.
    pub denied: BTreeSet<String>,
    /// The denied germlines whose grace period is over.
    pub overdue: BTreeSet<String>,
    /// The digest of the only catalog that each germline may serve.
    pub pinned_catalogs: BTreeMap<String, String>,
    /// The germlines against which a proof would not count.
    pub exempt_from_search: BTreeSet<String>,
    /// The leak for which the current spec is quarantined.
    pub quarantine: Option<ProvenLeak>,
    /// Set from the start of a quarantine until the current spec serves.
    pub fallback: Option<FallbackSpec>,
    pub leaks: ProvenLeaks,
    pub history: SpecHistory,
}

/// An earlier spec that may serve in place of a quarantined one.
pub struct FallbackSpec {
    pub spec: GermlineToolSpec,
    pub resolved: ImageStatus,
    /// The digest of the catalog that it served before.
    catalog: Option<String>,
    /// The registry has not yet answered for a signature that has become required.
    pub is_verifying: bool,
}

impl RevisionChecker {
    pub fn new(images: ImageVerifier, status: &GermlineToolStatus) -> Self {
        let (leaks, history) = (ProvenLeaks(status.leaks.clone()), SpecHistory(status.history.clone()));
        Self { images, leaks, history, germlines: BTreeMap::new() }
    }

    /// Records the spec, the image, the first catalog and the witness of each germline.
    pub fn observe(&mut self, pods: &[Arc<Pod>], reports: &BTreeMap<String, Arc<Report>>) {
        let uids: BTreeSet<_> =
            pods.iter().flat_map(|pod| pod.annotations().get(labels::PARENT).or(pod.metadata.uid.as_ref())).collect();
        self.germlines.retain(|uid, _| uids.contains(uid));
        for (pod, (uid, spec)) in pods.iter().filter_map(|pod| Some((pod, pod.uid().zip(spec_of(pod))?))) {
            exact_image(pod).into_iter().for_each(|image| self.images.observe(&spec, image));
            let catalog = reports.values().find_map(|report| match &report.germlines.get(&uid)?.phase {
                GermlinePhase::Up(started) => started.catalog_digest.clone(),
                _ => None,
            });
            let germline = self.germlines.entry(uid).or_insert_with(|| CheckedGermline {
                spec_digest: spec.digest(),
                spec,
                revision: label(pod, labels::REVISION).into(),
                witness: None,
                first_catalog: None,
                denied_since: None,
            });
            germline.first_catalog = germline.first_catalog.take().or(catalog);
        }
        for (uid, germline) in &mut self.germlines {
            germline.witness = reports.values().find_map(|report| report.germlines.get(uid)?.witness.clone());
        }
    }

    /// `revision` is the revision of the current spec.
    pub fn decide(
        &mut self,
        server: &GermlineTool,
        revision: &str,
        status: &GermlineToolStatus,
        pods: &[Arc<Pod>],
        policies: &NamespacePolicies,
        denied_claims: &DeniedClaims,
    ) -> Admission {
        let (spec, current) = (&server.spec, server.spec.digest());
        self.record_leaks(server, &current, status);
        self.record_history(spec, &current, status);

        let check = |images: &mut ImageVerifier, spec: &GermlineToolSpec| {
            let leak = self.leaks.unreleased(&spec.digest());
            let denial = (leak.map(|leak| Fault::new(Reason::Quarantined, &leak.message)))
                .or_else(|| policies.denial(spec, &spec.policy("").unwrap_or_default()))
                .or_else(|| denied_claims.denial(spec));
            denial.map_or_else(|| images.verify(spec, policies), AdmissionVerdict::Refused)
        };
        let (mut checked, mut fallback) = (BTreeSet::new(), None);
        if self.needs_fallback(&current, revision, status) {
            let mut candidates = self.history.specs().filter(|(_, earlier)| earlier.revision() != spec.revision());
            fallback = candidates.find_map(|(served, spec)| {
                checked.insert(served.resolved.spec.clone());
                self.images.restore(&served.resolved);
                let is_verifying = match check(&mut self.images, &spec) {
                    AdmissionVerdict::Refused(_) => return None,
                    verdict => matches!(verdict, AdmissionVerdict::Pending),
                };
                let (resolved, catalog) = (served.resolved.clone(), served.catalog_digest.clone());
                Some(FallbackSpec { spec, resolved, catalog, is_verifying })
            });
        }

        // Each revision is checked by its own spec, so that a harmless edit cannot keep a denied revision running.
        let specs = self.germlines.values().map(|germline| (germline.spec_digest.clone(), &germline.spec));
        let specs: BTreeMap<_, _> = specs.chain([(current.clone(), spec)]).collect();
        checked.extend(specs.keys().cloned());
        self.images.retain(&checked);
        let mut verdicts: BTreeMap<_, _> =
            specs.into_iter().map(|(digest, spec)| (digest, check(&mut self.images, spec))).collect();

        let image = self.images.of(spec).map(Into::into);
        let mut admission = Admission { image, images: self.images.status(), ..Admission::default() };
        let fallback_digest = fallback.as_ref().map(|fallback| &*fallback.resolved.spec);
        for (uid, germline) in &mut self.germlines {
            let pod = pods.iter().find(|pod| pod.metadata.uid.as_ref() == Some(uid));
            let images = pod.and_then(|pod| exact_image(pod)).zip(self.images.of(&germline.spec));
            // A revision is a short digest, so an author can find another spec with the current revision.
            let is_collision =
                germline.spec_digest != current && pod.is_some_and(|pod| label(pod, labels::REVISION) == revision);
            let is_denied = matches!(verdicts[&germline.spec_digest], AdmissionVerdict::Refused(_))
                || images.is_some_and(|(own, resolved)| digest_of(own) != digest_of(resolved))
                || is_collision;
            germline.denied_since = is_denied.then(|| germline.denied_since.unwrap_or_else(Instant::now));
            admission.denied.extend(is_denied.then(|| uid.clone()));
            admission
                .overdue
                .extend(germline.denied_since.filter(|since| since.elapsed() > GRACE_PERIOD).map(|_| uid.clone()));
            // A germline from before `catalogDigest` was set must not restart with a catalog that nobody has seen.
            let own_fallback = fallback.as_ref().filter(|fallback| fallback.resolved.spec == germline.spec_digest);
            let seen = own_fallback.and_then(|fallback| fallback.catalog.clone()).or(germline.first_catalog.clone());
            let pin = germline.spec.pin().or(seen.filter(|_| spec.catalog_digest.is_some()));
            admission.pinned_catalogs.extend(pin.map(|pin| (uid.clone(), pin)));
            if !germline.is_accountable(spec, &current, fallback_digest) {
                admission.exempt_from_search.insert(uid.clone());
            }
        }
        Admission {
            verdict: verdicts.remove(&current).expect("the current spec was checked"),
            quarantine: self.leaks.unreleased(&current).cloned(),
            fallback,
            leaks: self.leaks.clone(),
            history: self.history.clone(),
            ..admission
        }
    }

    /// `current` is the digest of the current spec.
    fn record_leaks(&mut self, server: &GermlineTool, current: &str, status: &GermlineToolStatus) {
        let fallback = status.fallback.as_ref().map(|fallback| &*fallback.spec);
        for germline in self.germlines.values() {
            if let Some(witness) = &germline.witness
                && let Some(resolved) = self.images.resolved(&germline.spec_digest)
                && germline.is_accountable(&server.spec, current, fallback)
            {
                self.leaks.record(resolved, witness, current);
            }
        }
        if let Some(id) = server.annotations().get(labels::RELEASE) {
            self.leaks.release(id);
        }
    }

    /// Remembers the spec that served last, once its pods are about to go. The status of a server that has never been
    /// edited therefore holds no spec. A quarantined spec takes no place in the history.
    fn record_history(&mut self, spec: &GermlineToolSpec, current: &str, status: &GermlineToolStatus) {
        let is_good = |spec: &str| self.leaks.unreleased(spec).is_none();
        self.history.0.retain(|served| is_good(&served.resolved.spec));
        if let Some(served) = self.germlines.values().find(|germline| germline.has_served(status))
            && (served.spec_digest != current || spec.replicas == 0)
            && is_good(&served.spec_digest)
            && let Some(resolved) = self.images.resolved(&served.spec_digest)
        {
            self.history.record(&served.spec, resolved, served.first_catalog.as_deref());
        }
    }

    /// Whether the current spec is quarantined, or follows a quarantined one and does not serve yet.
    fn needs_fallback(&self, current: &str, revision: &str, status: &GermlineToolStatus) -> bool {
        let is_quarantined = |spec: &str| self.leaks.unreleased(spec).is_some();
        let follows_quarantine = status.fallback.as_ref().is_some_and(|fallback| fallback.spec != current)
            || self.germlines.values().any(|one| one.has_served(status) && is_quarantined(&one.spec_digest));
        is_quarantined(current) || (follows_quarantine && status.revision.as_deref() != Some(revision))
    }
}

impl CheckedGermline {
    fn has_served(&self, status: &GermlineToolStatus) -> bool {
        status.revision.as_ref() == Some(&self.revision)
    }

    /// Whether a proof against it counts. During a rollout, an edit may withhold data that the previous revision was
    /// allowed to send, and that is no leak. The fallback has no such excuse, because it may serve for a long time.
    fn is_accountable(&self, spec: &GermlineToolSpec, current: &str, fallback: Option<&str>) -> bool {
        self.spec_digest == current
            || fallback == Some(&self.spec_digest)
            || self.spec.policy("").ok() == spec.policy("").ok()
    }
}

impl Admission {
    pub fn refusal(&self) -> Option<&Fault> {
        match &self.verdict {
            AdmissionVerdict::Refused(fault) => Some(fault),
            AdmissionVerdict::Admitted | AdmissionVerdict::Pending => None,
        }
    }
}
