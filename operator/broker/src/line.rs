//! A germline and its copies, under the policy that is assigned to it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use germline_flow::Policy;
use germline_wire::call::{Call, Refusal};
use germline_wire::node::{Duty, GermlineReport, Offer, PoolName, Review, Stage};
use tokio_util::task::AbortOnDropHandle;

use crate::germline::{Germline, Progress};
use crate::mcp;
use crate::pool::Pools;

/// How many refusals, and how many unknown names, are reported.
const MAX_REMARKS: usize = 8;

pub struct Line {
    pub duty: Duty,
    /// It is no longer assigned, and stays only until its calls have ended.
    pub orphaned: bool,
    pub policy: Arc<Policy>,
    pub germline: Option<Arc<Germline>>,
    pub pools: Pools,
    pub witness: Option<String>,
    stage: Stage,
    review: Review,
    /// The pools that the policy can need for the germline's tools.
    wanted: BTreeSet<PoolName>,
    _raising: AbortOnDropHandle<()>,
}

impl Line {
    pub fn new(_raising: AbortOnDropHandle<()>) -> Self {
        let (policy, germline, pools, witness, stage, review, wanted) = Default::default();
        Self { duty: Duty::Prepare, orphaned: false, policy, germline, pools, witness, stage, review, wanted, _raising }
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
            Progress::Up(up) => (self.stage, self.germline) = (Stage::Up(up.seed.clone()), Some(up)),
        }
        self.review();
    }

    fn review(&mut self) {
        let Some(germline) = &self.germline else { return };
        let catalog: Vec<_> = germline.tools.values().cloned().collect();
        let allowed = || catalog.iter().filter(|tool| self.policy.tools.allows(&tool.name));
        let refusals = allowed().filter_map(|tool| Some(self.policy.check_tool(tool).err()?.to_string()));
        // A server chose some of these words.
        let remarks =
            |all: Vec<String>| all.into_iter().take(MAX_REMARKS).map(|text| text.chars().take(800).collect()).collect();
        self.review = Review {
            tools: allowed().count() as u32,
            refusals: remarks(refusals.collect()),
            unknown_names: remarks(self.policy.unknown_names(&catalog)),
        };
        self.wanted = self.policy.pools(&catalog).into_iter().map(|sink| sink.unwrap_or_default().into()).collect();
    }

    pub fn serving(&self) -> Option<&Arc<Germline>> {
        self.germline.as_ref().filter(|_| self.duty == Duty::Serve)
    }

    /// The pools from each of which the call needs one copy.
    pub fn needs(&self, call: &Call) -> Result<Vec<PoolName>, Refusal> {
        let tool = self.serving().and_then(|germline| germline.tools.get(&call.tool)).ok_or(Refusal::NotServing)?;
        let (pools, answering) =
            self.policy.needs(tool, &call.arguments).map_err(|why| Refusal::Policy(why.to_string()))?;
        match call.replay.as_ref().map(|staging| staging.files_of.as_deref().unwrap_or(pools[answering])) {
            None => Ok(pools.into_iter().map(Into::into).collect()),
            Some(pool) if pools.contains(&pool) => Ok(vec![pool.into()]),
            Some(_) => Err(Refusal::Policy("the replay names a sink that does not serve this tool".into())),
        }
    }

    pub fn report(&self) -> GermlineReport {
        GermlineReport {
            stage: self.stage.clone(),
            review: self.review.clone(),
            witness: self.witness.clone(),
            pools: self.wanted.iter().map(|pool| (pool.clone(), self.pools.report(pool))).collect::<BTreeMap<_, _>>(),
            spent: self.pools.spent(),
            drained: self.duty == Duty::Retire && self.pools.is_idle(),
        }
    }

    pub fn offer(&self) -> Option<Offer> {
        let mut offer = self.serving()?.catalog.clone();
        offer.tools.retain(|tool| self.policy.tools.allows(mcp::tool_name(tool)));
        Some(offer)
    }
}
