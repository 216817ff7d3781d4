//! Starts the tasks that make a server's germlines, sites and copies. Each tells the server when it has news.

use std::sync::Arc;

use germline_protocol::node;
use tokio_util::task::AbortOnDropHandle;

use super::{Event, Server};
use crate::germline::build as germline;
use crate::pool::copy::{Copy, Recipe};
use crate::pool::revision::Line;
use crate::pool::shared_pod::Site;
use crate::pool::slots::Made;

impl Server {
    pub(super) fn raise(&self, assigned: &node::GermlineAssignment) -> Line {
        let (handle, uid) = (self.handle.clone(), assigned.pod.uid.clone());
        let tell = move |progress| _ = handle.send(Event::Germline { germline: uid.clone(), progress });
        let cloner = self.broker.options.cloner_socket.clone();
        Line::new(
            assigned.revision.clone(),
            AbortOnDropHandle::new(tokio::spawn(germline::raise(
                cloner,
                self.assignment.server.clone(),
                assigned.clone(),
                self.reach.subscribe(),
                tell,
            ))),
        )
    }

    /// Declines a pod that was made for an earlier start of the germline: its history is unknown.
    pub(super) fn make(&self, germline: &str, line: &Line, pod: &node::CopyPod) -> Option<AbortOnDropHandle<()>> {
        line.germline.as_ref().filter(|germline| germline.seed.id == pod.seed)?;
        Some(self.spawn_making(germline, line, &pod.pod.uid, &pod.pool, pod.pod.clone(), None))
    }

    pub(super) fn refill(&mut self, only: Option<&str>) {
        let (warm, max) = (self.assignment.warm, self.assignment.max.unwrap_or(u32::MAX));
        let sizes = |(uid, line): (&String, &Line)| Some((uid.clone(), (warm, line.per_pod()?.min(max))));
        for (uid, sizes) in self.lines.iter().filter_map(sizes).collect::<Vec<_>>() {
            let mut pools = std::mem::take(&mut self.lines.get_mut(&uid).expect("it was just listed").pools);
            let make = |slot: &str, pool: &str, site: &Arc<Site>| {
                self.spawn_making(&uid, &self.lines[&uid], slot, pool, site.pod.clone(), Some(site.clone()))
            };
            pools.refill(sizes, only, |pool| self.queue.demand(&uid, pool).waiting, make);
            self.lines.entry(uid).and_modify(|line| line.pools = pools);
        }
    }

    /// Makes what belongs in a slot of a germline that is up: a site, a copy in one, or the only copy of a pod.
    fn spawn_making(
        &self,
        germline: &str,
        line: &Line,
        slot: &str,
        pool: &str,
        pod: node::PodRef,
        site: Option<Arc<Site>>,
    ) -> AbortOnDropHandle<()> {
        let (broker, handle, germline, slot) = (self.broker.clone(), self.handle.clone(), germline.into(), slot.into());
        let (up, opens) = (line.germline.clone().expect("it is up"), line.per_pod().is_some() && site.is_none());
        let recipe = Recipe {
            germline: up,
            policy: line.policy.clone(),
            pool: pool.into(),
            reach: self.reach.subscribe(),
            turns: self.turns.clone(),
        };
        AbortOnDropHandle::new(tokio::spawn(async move {
            let cloner = &broker.options.cloner_socket;
            let made = match opens {
                true => Site::open(cloner, pod, recipe).await.map(|site| Made::Site(site.into())),
                false => Copy::make(cloner, pod, site, recipe).await.map(|copy| Made::Copy(copy.into())),
            };
            let _ = handle.send(Event::Made { germline, slot, made });
        }))
    }
}
