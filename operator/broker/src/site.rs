//! A pod that holds many copies (`isolation: Process`), and the frozen process from which they are forked.

use std::io;
use std::path::Path;

use germline_wire::node::{Fault, Method, Pod};

use crate::copy::Recipe;
use crate::lease::Lease;
use crate::process::{Memory, Process};
use crate::saved::{Saved, rehearse};

pub struct Site {
    pub pod: Pod,
    /// With another method than `Fork`, each copy has a lease of its own on the pod.
    pub stem: Option<Stem>,
}

/// Dropping it kills all its forks.
pub struct Stem {
    lease: Lease,
    memory: Memory,
}

impl Site {
    pub async fn open(cloner: &Path, pod: Pod, recipe: Recipe) -> Result<Self, Fault> {
        let Some(saved) = recipe.germline.saved.as_ref().filter(|_| recipe.method() == Method::Fork) else {
            return Ok(Self { pod, stem: None });
        };
        let stem = Stem::grow(recipe.attach(cloner, &pod).await?, saved).await;
        Ok(Self { pod, stem: Some(stem.map_err(|error| Fault::new("ForkFailed", error))?) })
    }
}

impl Stem {
    /// Restores the germline and freezes it. A first fork, which gets only the public calls, shows that forks work and
    /// which pages they will need.
    pub async fn grow(lease: Lease, saved: &Saved) -> io::Result<Self> {
        let process = saved.wake(&lease).await?;
        lease.freeze().await?;
        let stem = Self { lease, memory: process.memory() };
        let (lease, mut first) = stem.fork(saved).await?;
        rehearse(&mut first, &saved.spec, "forked").await?;
        lease.teach().await?;
        lease.stop(Default::default()).await.map(|_| stem)
    }

    pub async fn fork(&self, saved: &Saved) -> io::Result<(Lease, Process)> {
        let (lease, stdio) = self.lease.fork().await?;
        let process = Process::new(stdio, &lease, saved.spec.http.as_ref(), self.memory.clone())?;
        Ok((lease, process))
    }
}
