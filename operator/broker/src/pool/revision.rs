//! A germline and its copies, under the policy that is assigned to it.

use std::collections::BTreeMap;
use std::sync::Arc;

use germline_flow::{CatalogKind, Policy};
use germline_protocol::call::{Call, Refusal};
use germline_protocol::catalog::{Catalog, CatalogList, MAX_NAME};
use germline_protocol::copying::Isolation;
use germline_protocol::evidence::Revision;
use germline_protocol::node::{DesiredState, GermlinePhase, GermlineReport, PolicyReview, PoolName, ReadyGermline};
use tokio_util::task::AbortOnDropHandle;

use crate::germline::build::{Germline, Progress};

use crate::pool::slots::Pools;

/// How many refusals, and how many other problems, are reported.
const MAX_REMARKS: usize = 8;

pub struct Line {
    pub duty: DesiredState,
    /// It is no longer assigned, and stays only until its calls have ended.
    pub orphaned: bool,
    pub policy: Arc<Policy>,
    /// It has only its name until there is a catalog.
    pub revision: Arc<Revision>,
    pub germline: Option<Arc<Germline>>,
    pub pools: Pools,
    pub witness: Option<String>,
    stage: GermlinePhase,
    review: PolicyReview,
    /// The pools that the policy can need for the germline's catalog, each with whether no tool needs it.
    wanted: BTreeMap<PoolName, bool>,
    _raising: AbortOnDropHandle<()>,
}

impl Line {
    pub fn new(revision: String, _raising: AbortOnDropHandle<()>) -> Self {
        let (policy, germline, pools, witness, stage, review, wanted) = Default::default();
        let revision = Revision { name: revision, ..Revision::default() }.into();
        Self {
            duty: DesiredState::Prepare,
            orphaned: false,
            policy,
            revision,
            germline,
            pools,
            witness,
            stage,
            review,
            wanted,
            _raising,
        }
    }

    /// Whether some of its copies know more than others.
    pub fn has_several_views(&self) -> bool {
        self.wanted.len() > 1
    }

    pub fn set_policy(&mut self, policy: Policy) {
        if *self.policy != policy {
            self.policy = Arc::new(policy);
            self.review();
        }
    }

    pub fn progress(&mut self, progress: Progress) {
        match progress {
            Progress::Stage(stage) => self.stage = stage,
            Progress::Up(up) => (self.stage, self.germline) = (GermlinePhase::Up(up.seed.clone()), Some(up)),
        }
        self.review();
    }

    /// Holds the policy against the catalog, whenever either has changed.
    pub fn review(&mut self) {
        let (Some(germline), policy) = (&self.germline, &self.policy) else { return };
        let Some(catalog) = germline.catalog.get() else {
            self.wanted = policy.sinks.iter().map(|sink| (sink.name.clone(), false)).collect();
            return;
        };
        let entries: Vec<_> = catalog.entries.values().cloned().collect();
        let allowed = || entries.iter().filter(|entry| policy.allows(entry));
        let tools: Vec<_> = allowed().filter(|entry| entry.kind == CatalogKind::Tool).cloned().collect();
        let refusals = allowed().filter_map(|entry| Some(policy.check_tool(entry).err()?.to_string()));
        let room = MAX_NAME - germline.server.name.len() - 1;
        let too_long = allowed()
            .filter(|entry| entry.kind != CatalogKind::Resource && !entry.completes && entry.name.len() > room)
            .map(|entry| {
                let name = if catalog.offer.private { "(private)" } else { &entry.name };
                format!(
                    "the {} {name:?} is left out of /mcp/NAMESPACE: with the server's name it is over {MAX_NAME} bytes",
                    entry.kind.name()
                )
            });
        // A server chose some of these words.
        let remarks =
            |all: Vec<String>| all.into_iter().take(MAX_REMARKS).map(|text| text.chars().take(800).collect()).collect();
        self.review = PolicyReview {
            tools: tools.len() as u32,
            refusals: remarks(refusals.filter(|_| !catalog.offer.private).collect()),
            problems: remarks(policy.unknown_names(&entries).into_iter().chain(too_long).collect()),
        };
        let awake = policy.pools(if tools.is_empty() { &entries } else { &tools });
        self.wanted = policy
            .pools(&entries)
            .into_iter()
            .map(|sink| (sink.unwrap_or_default().into(), !awake.contains(&sink)))
            .collect();
        // Guesses at what a copy put in its catalog could be tested against a digest.
        let digest = if catalog.offer.private { "private" } else { &catalog.digest };
        self.stage = GermlinePhase::Up(ReadyGermline { catalog_digest: Some(digest.into()), ..germline.seed.clone() });
        self.revision = Arc::new(Revision {
            name: self.revision.name.clone(),
            image: germline.image_id.clone(),
            catalog: digest.into(),
            policy: germline_protocol::node::policy_digest(policy),
        });
    }

    /// A copy has supplied the catalog since the last review.
    pub fn has_new_catalog(&self) -> bool {
        matches!(&self.stage, GermlinePhase::Up(seed) if seed.catalog_digest.is_none())
            && self.germline.as_ref().is_some_and(|germline| germline.catalog.get().is_some())
    }

    pub fn serving(&self) -> Option<&Arc<Germline>> {
        let is_approved =
            |germline: &Germline| germline.spec.pin.as_ref().is_none_or(|pin| *pin == self.revision.catalog);
        self.germline.as_ref().filter(|germline| {
            self.duty == DesiredState::Serve && germline.catalog.get().is_some() && is_approved(germline)
        })
    }

    pub fn public_catalog(&self) -> Option<Catalog> {
        Some(&self.germline.as_ref()?.catalog.get()?.offer).filter(|offer| !offer.private).cloned()
    }

    /// The caller's identity, if callers keep their copies.
    pub fn keeper<'a>(&self, call: &'a Call) -> Option<&'a str> {
        self.germline
            .as_ref()
            .filter(|germline| germline.spec.isolation == Isolation::Caller)
            .map(|_| &*call.asker.identity)
    }

    /// How many copies each of its pods may hold, if more than one. Known once it is up.
    pub fn per_pod(&self) -> Option<u32> {
        let spec = &self.germline.as_ref()?.spec;
        (spec.isolation == Isolation::Process).then_some(spec.max_copies)
    }

    /// The pools whose sinks have `maxConcurrent`, with that.
    pub fn limits(&self) -> impl Iterator<Item = (&PoolName, u32)> {
        self.policy.sinks.iter().filter_map(|sink| Some((&sink.name, sink.max_concurrent?)))
    }

    /// The pools from each of which the call needs one copy.
    pub fn needs(&self, call: &Call) -> Result<Vec<PoolName>, Refusal> {
        // The gateway makes a new grant when it hears of the new revision or policy.
        let is_granted = (&call.grant.revision, &call.grant.policy) == (&self.revision.name, &self.revision.policy);
        let tool = self
            .serving()
            .filter(|_| is_granted)
            .and_then(|germline| germline.catalog().entries.get(&call.subject))
            .ok_or(Refusal::NotServing)?;
        if let Some(field) = self.policy.sole.as_ref().filter(|_| call.replay.is_some()) {
            return Err(Refusal::Policy(format!(
                "with {field} nothing is withheld, and no copy can be cut off for a replay"
            )));
        }
        let (pools, answering) =
            self.policy.needs(tool, &call.arguments).map_err(|why| Refusal::Policy(why.to_string()))?;
        match call.replay.as_ref().map(|staging| staging.files_of.as_deref().unwrap_or(pools[answering])) {
            None => Ok(pools.into_iter().map(Into::into).collect()),
            Some(pool) if pools.contains(&pool) => Ok(vec![pool.into()]),
            Some(_) => Err(Refusal::Policy("the replay names a sink that does not serve this tool".into())),
        }
    }

    pub fn report(&self) -> GermlineReport {
        let (spent, draining) = self.pools.spent();
        GermlineReport {
            stage: self.stage.clone(),
            review: self.review.clone(),
            witness: self.witness.clone(),
            pools: self
                .wanted
                .iter()
                .map(|(pool, may_sleep)| (pool.clone(), self.pools.report(pool, *may_sleep)))
                .collect(),
            callers: self.pools.callers(),
            spent,
            draining,
            policies: self
                .pools
                .policies()
                .chain([&self.revision.policy])
                .filter(|digest| !digest.is_empty())
                .cloned()
                .collect(),
            drained: self.duty == DesiredState::Retire && self.pools.is_idle(),
        }
    }

    pub fn offer(&self) -> Option<Catalog> {
        let mut offer = self.serving()?.catalog().offer.clone();
        if self.serving()?.spec.pin.is_some()
            && let Some(info) = offer.server_info.as_object_mut()
        {
            // The digest does not cover these words.
            info.retain(|field, _| field == "name" || field == "version");
        }
        offer.tools.retain(|tool| self.policy.tools.allows(CatalogList::Tools.key(tool)));
        Some(offer)
    }
}
