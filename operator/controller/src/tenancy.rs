//! Keeps two servers from sharing a folder of a claim that one of them writes, which would join their sinks. It does no I/O.
//!
//! A server may make pods only with uses that it has been granted. A use is granted only if it conflicts with nothing
//! that another server has been granted, or that a pod of another server still mounts. One lock covers both steps.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use germline_api::{GermlineTool, GermlineToolSpec};
use germline_protocol::fault::{Fault, Reason};
use germline_protocol::node::ServerId;
use k8s_openapi::api::core::v1::{Pod, VolumeMount};
use kube::ResourceExt;
use parking_lot::Mutex;

use crate::{pods, server_of};

/// A folder of a claim, as a server uses it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Use {
    claim: String,
    /// In lower case, since some file systems ignore case.
    folder: Vec<String>,
    writes: bool,
}

impl Use {
    fn new(claim: &str, sub_path: Option<&str>, writes: bool) -> Self {
        let parts = sub_path.unwrap_or_default().split('/').filter(|part| !matches!(*part, "" | "."));
        Self { claim: claim.into(), folder: parts.map(str::to_lowercase).collect(), writes }
    }

    fn conflicts_with(&self, other: &Self) -> bool {
        self.claim == other.claim
            && (self.writes || other.writes)
            && (self.folder.starts_with(&other.folder) || other.folder.starts_with(&self.folder))
    }
}

fn declared(spec: &GermlineToolSpec) -> BTreeSet<Use> {
    let volumes = (spec.sinks.iter().flat_map(|sink| &sink.volumes))
        .map(|one| Use::new(&one.persistent_volume_claim.claim_name, one.sub_path.as_deref(), !one.read_only));
    let files = spec.files.iter().flat_map(|file| &file.persistent_volume_claim);
    volumes.chain(files.map(|claim| Use::new(&claim.claim_name, None, false))).collect()
}

fn mounted(pod: &Pod) -> Vec<Use> {
    let Some(spec) = pod.spec.as_ref().filter(|_| !pods::has_ended(pod)) else { return Vec::new() };
    let of_claim = |mount: &VolumeMount| {
        let volume = spec.volumes.iter().flatten().find(|volume| volume.name == mount.name)?;
        let claim = &volume.persistent_volume_claim.as_ref()?.claim_name;
        Some(Use::new(claim, mount.sub_path.as_deref(), mount.read_only != Some(true)))
    };
    spec.containers.iter().flat_map(|container| container.volume_mounts.iter().flatten()).filter_map(of_claim).collect()
}

fn oldest_first(mut servers: Vec<Arc<GermlineTool>>) -> Vec<Arc<GermlineTool>> {
    servers.retain(|server| server.metadata.deletion_timestamp.is_none());
    servers.sort_by_cached_key(|server| (server.creation_timestamp(), server.name_any()));
    servers
}

#[derive(Clone, Default)]
struct Holding {
    granted: BTreeSet<Use>,
    mounted: BTreeSet<Use>,
}

/// What the servers of one namespace hold, by name.
#[derive(Clone, Default)]
struct Holdings(BTreeMap<String, Holding>);

impl Holdings {
    /// Grants all that `name` wants. Otherwise it keeps what it had of that, and the error says who is in the way.
    fn grant(&mut self, name: &str, wanted: &BTreeSet<Use>) -> Result<(), Fault> {
        let mut own = self.0.remove(name).unwrap_or_default();
        own.granted.retain(|one| wanted.contains(one));
        let conflict = wanted.difference(&own.granted).find_map(|new| {
            self.0.iter().find_map(|(other, held)| {
                let theirs = held.granted.iter().chain(&held.mounted).find(|theirs| theirs.conflicts_with(new))?;
                Some(refusal(other, theirs))
            })
        });
        if conflict.is_none() {
            own.granted.clone_from(wanted);
        }
        self.0.insert(name.into(), own);
        conflict.map_or(Ok(()), Err)
    }
}

fn refusal(other: &str, theirs: &Use) -> Fault {
    let (claim, verb) = (&theirs.claim, if theirs.writes { "writes to" } else { "reads" });
    let advice = "use another claim, or subPaths that do not overlap";
    Fault::new(
        Reason::ClaimUnusable,
        format!("the GermlineTool {other} {verb} the claim {claim}, and sharing it would join their sinks; {advice}"),
    )
}

/// What every server holds, by namespace.
#[derive(Clone, Default)]
pub struct Tenancy(Arc<Mutex<BTreeMap<String, Holdings>>>);

impl Tenancy {
    /// Takes over from an earlier controller. A server keeps what its germlines were made with, and if two were made with
    /// the same folder, the older server keeps it.
    pub fn restore(servers: Vec<Arc<GermlineTool>>, pods: &[Arc<Pod>]) -> Self {
        let (mut namespaces, mut started) = (BTreeMap::<String, Holdings>::new(), BTreeMap::<_, BTreeSet<_>>::new());
        for (pod, spec) in pods.iter().filter_map(|pod| Some((pod, pods::spec_of(pod)?))) {
            started.entry(server_of(&**pod)).or_default().extend(declared(&spec));
        }
        for server in oldest_first(servers) {
            let id = server.id();
            let had = &declared(&server.spec) & &started.remove(&id).unwrap_or_default();
            // One that is refused here is told so when it asks.
            let _ = namespaces.entry(id.namespace).or_default().grant(&id.name, &had);
        }
        for pod in pods {
            let ServerId { namespace, name } = server_of(&**pod);
            namespaces.entry(namespace).or_default().0.entry(name).or_default().mounted.extend(mounted(pod));
        }
        Self(Arc::new(Mutex::new(namespaces)))
    }

    pub fn tenant(&self, id: ServerId) -> Tenant {
        Tenant { tenancy: self.clone(), id }
    }
}

/// One server's part of the [`Tenancy`]. Dropping it frees all that the server held.
pub struct Tenant {
    tenancy: Tenancy,
    id: ServerId,
}

impl Tenant {
    /// Asks for the claims of `spec`. `pods` must have every pod of the server that may still run. `servers` lists the
    /// cluster's GermlineTools, and is called only if there is something new to grant.
    pub fn ask<'a>(
        &self,
        spec: &GermlineToolSpec,
        pods: impl Iterator<Item = &'a Arc<Pod>>,
        servers: impl FnOnce() -> Vec<Arc<GermlineTool>>,
    ) -> Withheld {
        let (ServerId { namespace, name }, wanted) = (&self.id, declared(spec));
        let mut namespaces = self.tenancy.0.lock();
        let holdings = namespaces.entry(namespace.clone()).or_default();
        let own = holdings.0.entry(name.clone()).or_default();
        own.mounted = pods.flat_map(|pod| mounted(pod)).collect();
        if !wanted.is_subset(&own.granted) {
            // Older servers ask first, so that it does not matter whose task runs first.
            let mut servers = servers();
            servers.retain(|server| server.metadata.namespace.as_ref() == Some(namespace));
            for older in oldest_first(servers).iter().take_while(|server| server.name_any() != *name) {
                // Only its own task gives anything up, since only that knows of all its pods.
                let held = holdings.0.get(&older.name_any()).map(|held| held.granted.clone()).unwrap_or_default();
                let _ = holdings.grant(&older.name_any(), &(&held | &declared(&older.spec)));
            }
        }
        let fault = holdings.grant(name, &wanted).err();
        Withheld { uses: &wanted - &holdings.0[name].granted, fault }
    }
}

impl Drop for Tenant {
    fn drop(&mut self) {
        let mut namespaces = self.tenancy.0.lock();
        if let Some(holdings) = namespaces.get_mut(&self.id.namespace) {
            holdings.0.remove(&self.id.name);
            if holdings.0.is_empty() {
                namespaces.remove(&self.id.namespace);
            }
        }
    }
}

/// What a server's present spec wants and has not been granted.
pub struct Withheld {
    uses: BTreeSet<Use>,
    fault: Option<Fault>,
}

impl Withheld {
    /// Why this spec, the present one or an earlier one, may not run. An earlier one's copies get no volume that the
    /// present one lacks.
    pub fn denial(&self, spec: &GermlineToolSpec) -> Option<Fault> {
        self.fault.clone().filter(|_| !self.uses.is_disjoint(&declared(spec)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::memory::Memory;
    use crate::pods::{Hold, Parent};

    fn volume(claim: &str, sub_path: &str, read_only: bool) -> Value {
        let (path, claim) = (format!("/{claim}"), json!({"claimName": claim}));
        json!({"mountPath": path, "persistentVolumeClaim": claim, "subPath": sub_path, "readOnly": read_only})
    }

    fn server(name: &str, year: u32, volumes: &[Value]) -> Arc<GermlineTool> {
        let made = format!("{year}-01-01T00:00:00Z");
        let sink =
            json!({"name": "s", "receives": ["all"], "endpoints": [{"url": "https://a.example"}], "volumes": volumes});
        let metadata = json!({"name": name, "namespace": "n", "uid": name, "creationTimestamp": made});
        serde_json::from_value(json!({"metadata": metadata, "spec": {"image": "i", "sinks": [sink]}})).unwrap()
    }

    fn writer(name: &str, year: u32, claims: &[&str]) -> Arc<GermlineTool> {
        server(name, year, &claims.iter().map(|claim| volume(claim, "", false)).collect::<Vec<_>>())
    }

    /// A germline's pod and a copy's.
    fn pods_of(server: &GermlineTool) -> Vec<Arc<Pod>> {
        let (policy, memory) = (server.spec.policy("").unwrap(), Memory::default());
        let parent = Parent { spec: &server.spec, policy: &policy, uid: "", node: "", image: "", seed: "", hold: "" };
        let germline = Hold::new(vec![], BTreeMap::new()).germline_pod(server, None, None, &memory);
        vec![germline.into(), pods::copy_pod(server, &parent, policy.sinks.first(), &memory).into()]
    }

    /// The name of the server that is in the way, if one is.
    fn ask(tenant: &Tenant, pods: &[Arc<Pod>], all: &[&Arc<GermlineTool>]) -> Option<String> {
        let spec = &all.iter().find(|server| server.id() == tenant.id).unwrap().spec;
        let fault = tenant.ask(spec, pods.iter(), || all.iter().copied().cloned().collect()).denial(spec)?;
        assert_eq!(fault.reason, Reason::ClaimUnusable);
        fault.message.split(' ').nth(2).map(Into::into)
    }

    fn tenants(tenancy: &Tenancy) -> [Tenant; 3] {
        ["a", "b", "c"].map(|name| tenancy.tenant(ServerId { namespace: "n".into(), name: name.into() }))
    }

    #[test]
    fn folders_conflict_if_they_overlap_and_one_is_written_and_the_older_server_wins_whoever_asks_first() {
        for (first, second, conflicts) in [
            (volume("x", "", false), volume("x", "", false), true),
            (volume("x", "", false), volume("x", "deep/er", true), true),
            (volume("x", "one", true), volume("x", "./One//two/", false), true),
            (volume("x", "one", false), volume("x", ".", true), true),
            (volume("x", "one", false), volume("x", "one-more", false), false),
            (volume("x", "", true), volume("x", "", true), false),
            (volume("x", "", false), volume("y", "", false), false),
        ] {
            let (all, [a, b, _]) =
                ([&server("b", 2001, &[first]), &server("a", 2002, &[second])], tenants(&Tenancy::default()));
            assert_eq!((ask(&a, &[], &all), ask(&b, &[], &all)), (conflicts.then(|| "b".into()), None), "{all:?}");
        }
    }

    #[test]
    fn a_file_reads_the_whole_claim_and_another_namespace_has_other_claims() {
        let (tenancy, first) = (Tenancy::default(), server("a", 2001, &[volume("x", "one", false)]));
        let mut reader = (*writer("b", 2002, &[])).clone();
        let file = json!({"name": "f", "mountPath": "/f", "persistentVolumeClaim": {"claimName": "x"}});
        reader.spec.files.push(serde_json::from_value(file).unwrap());
        for (namespace, expected) in [("n", Some("a")), ("elsewhere", None)] {
            reader.metadata.namespace = Some(namespace.into());
            assert_eq!(ask(&tenancy.tenant(reader.id()), &[], &[&first, &reader.clone().into()]).as_deref(), expected);
        }
    }

    #[test]
    fn an_edit_takes_nothing_from_a_younger_server_and_its_previous_revision_keeps_what_it_had() {
        let [a, b, c] = tenants(&Tenancy::default());
        let (before, holder, third) = (writer("a", 2001, &["x"]), writer("b", 2002, &["y"]), writer("c", 2003, &["x"]));
        assert_eq!(ask(&b, &[], &[&before, &holder]), None);
        let all = [&writer("a", 2001, &["x", "y"]), &holder, &third];
        assert_eq!([&a, &b, &c].map(|one| ask(one, &[], &all)), [Some("b".into()), None, Some("a".into())]);
        assert!(a.ask(&all[0].spec, [].iter(), Vec::new).denial(&before.spec).is_none());
        drop(b);
        assert_eq!(ask(&a, &[], &[all[0], &third]), None);
    }

    #[test]
    fn a_claim_changes_hands_only_when_no_pod_mounts_it_and_undoing_the_edit_does_not_take_it_back() {
        let [a, b, _] = tenants(&Tenancy::default());
        let (before, after, waiting) = (writer("a", 2001, &["x"]), writer("a", 2001, &[]), writer("b", 2002, &["x"]));
        let pods = pods_of(&before);
        assert_eq!(ask(&a, &[], &[&before, &waiting]), None);
        assert_eq!(ask(&b, &[], &[&after, &waiting]).as_deref(), Some("a"));
        for (left, expected) in [(&pods[..], Some("a")), (&pods[..1], None)] {
            assert_eq!(ask(&a, left, &[&after, &waiting]), None);
            assert_eq!(ask(&b, &[], &[&after, &waiting]).as_deref(), expected);
        }
        assert_eq!(ask(&a, &pods[..1], &[&before, &waiting]).as_deref(), Some("b"));
    }

    #[test]
    fn a_new_controller_leaves_a_claim_with_the_server_that_runs_or_with_the_older_of_two() {
        let all = [&writer("a", 2001, &["x"]), &writer("b", 2002, &["x"])];
        let both = [pods_of(all[0]), pods_of(all[1])];
        for (pods, expected) in
            [([vec![], both[1][..1].to_vec()], [Some("b".into()), None]), (both.clone(), [None, Some("a".to_owned())])]
        {
            let [a, b, _] = tenants(&Tenancy::restore(all.map(Arc::clone).into(), &pods.concat()));
            assert_eq!([ask(&a, &pods[0], &all), ask(&b, &pods[1], &all)], expected);
        }
    }
}
