//! Keeps two servers from sharing a folder of a PersistentVolumeClaim that one of them writes. Data could otherwise
//! pass from one server's sources to the other's sinks.
//!
//! A server may create pods only with the folders that it has been granted. A folder is granted only if it conflicts
//! with nothing that another server has been granted or still mounts. One lock covers the check and the grant.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use germline_api::{GermlineTool, GermlineToolSpec};
use germline_protocol::fault::{Fault, Reason};
use germline_protocol::node::ServerId;
use k8s_openapi::api::core::v1::{Pod, VolumeMount};
use kube::ResourceExt;
use parking_lot::Mutex;

use crate::pod_info::{has_ended, server_of, spec_of};

/// A folder of a claim, as a server uses it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct ClaimUse {
    claim: String,
    /// In lower case, since some file systems ignore case.
    folder: Vec<String>,
    writes: bool,
}

impl ClaimUse {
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

fn declared(spec: &GermlineToolSpec) -> BTreeSet<ClaimUse> {
    let volumes = (spec.sinks.iter().flat_map(|sink| &sink.volumes))
        .map(|one| ClaimUse::new(&one.persistent_volume_claim.claim_name, one.sub_path.as_deref(), !one.read_only));
    let files = spec.files.iter().flat_map(|file| &file.persistent_volume_claim);
    volumes.chain(files.map(|claim| ClaimUse::new(&claim.claim_name, None, false))).collect()
}

fn mounted(pod: &Pod) -> Vec<ClaimUse> {
    let Some(spec) = pod.spec.as_ref().filter(|_| !has_ended(pod)) else { return Vec::new() };
    let of_claim = |mount: &VolumeMount| {
        let volume = spec.volumes.iter().flatten().find(|volume| volume.name == mount.name)?;
        let claim = &volume.persistent_volume_claim.as_ref()?.claim_name;
        Some(ClaimUse::new(claim, mount.sub_path.as_deref(), mount.read_only != Some(true)))
    };
    spec.containers.iter().flat_map(|container| container.volume_mounts.iter().flatten()).filter_map(of_claim).collect()
}

fn oldest_first(mut servers: Vec<Arc<GermlineTool>>) -> Vec<Arc<GermlineTool>> {
    servers.retain(|server| server.metadata.deletion_timestamp.is_none());
    servers.sort_by_cached_key(|server| (server.creation_timestamp(), server.name_any()));
    servers
}

#[derive(Clone, Default)]
struct ServerClaims {
    granted: BTreeSet<ClaimUse>,
    mounted: BTreeSet<ClaimUse>,
}

/// What the servers of one namespace hold, by name.
#[derive(Clone, Default)]
struct NamespaceClaims(BTreeMap<String, ServerClaims>);

impl NamespaceClaims {
    /// Grants everything in `wanted`, or nothing new. The error names the server that is in the way.
    fn grant(&mut self, name: &str, wanted: &BTreeSet<ClaimUse>) -> Result<(), Fault> {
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

fn refusal(other: &str, theirs: &ClaimUse) -> Fault {
    let (claim, verb) = (&theirs.claim, if theirs.writes { "writes to" } else { "reads" });
    let advice = "use another claim, or subPaths that do not overlap";
    Fault::new(
        Reason::ClaimUnusable,
        format!(
            "the GermlineTool {other} {verb} the claim {claim}, so sharing it could pass data between the two servers; {advice}"
        ),
    )
}

/// What every server holds, by namespace.
#[derive(Default)]
pub struct ClaimRegistry(Mutex<BTreeMap<String, NamespaceClaims>>);

impl ClaimRegistry {
    /// Rebuilds the grants after a restart. A server keeps the folders that its germlines were made with. If two were
    /// made with the same folder, the older server keeps it.
    pub fn restore(servers: Vec<Arc<GermlineTool>>, pods: &[Arc<Pod>]) -> Self {
        let (mut namespaces, mut started) =
            (BTreeMap::<String, NamespaceClaims>::new(), BTreeMap::<_, BTreeSet<_>>::new());
        for (pod, spec) in pods.iter().filter_map(|pod| Some((pod, spec_of(pod)?))) {
            started.entry(server_of(&**pod)).or_default().extend(declared(&spec));
        }
        for server in oldest_first(servers) {
            let id = server.id();
            let had = &declared(&server.spec) & &started.remove(&id).unwrap_or_default();
            // A server that is refused here learns of it in its first reconcile.
            let _ = namespaces.entry(id.namespace).or_default().grant(&id.name, &had);
        }
        for pod in pods {
            let ServerId { namespace, name } = server_of(&**pod);
            namespaces.entry(namespace).or_default().0.entry(name).or_default().mounted.extend(mounted(pod));
        }
        Self(Mutex::new(namespaces))
    }

    /// Asks for the claims of `spec`. `pods` must have every pod of the server that may still run. `servers` lists the
    /// cluster's GermlineTools, and is called only if there is something new to grant.
    pub fn request<'a>(
        &self,
        id: &ServerId,
        spec: &GermlineToolSpec,
        pods: impl Iterator<Item = &'a Arc<Pod>>,
        servers: impl FnOnce() -> Vec<Arc<GermlineTool>>,
    ) -> DeniedClaims {
        let (ServerId { namespace, name }, wanted) = (id, declared(spec));
        let mut namespaces = self.0.lock();
        let claims = namespaces.entry(namespace.clone()).or_default();
        let own = claims.0.entry(name.clone()).or_default();
        own.mounted = pods.flat_map(|pod| mounted(pod)).collect();
        if !wanted.is_subset(&own.granted) {
            // Older servers go first, so that the order of the reconciles does not matter.
            let mut servers = servers();
            servers.retain(|server| server.metadata.namespace.as_ref() == Some(namespace));
            for older in oldest_first(servers).iter().take_while(|server| server.name_any() != *name) {
                // This only adds to its grants. Only its own reconcile knows all its pods, and so what it can give up.
                let held = claims.0.get(&older.name_any()).map(|held| held.granted.clone()).unwrap_or_default();
                let _ = claims.grant(&older.name_any(), &(&held | &declared(&older.spec)));
            }
        }
        let fault = claims.grant(name, &wanted).err();
        DeniedClaims { uses: &wanted - &claims.0[name].granted, fault }
    }

    /// Frees all that a server held. Call it only once the server's pods are gone.
    pub fn release(&self, id: &ServerId) {
        let mut namespaces = self.0.lock();
        if let Some(claims) = namespaces.get_mut(&id.namespace) {
            claims.0.remove(&id.name);
            if claims.0.is_empty() {
                namespaces.remove(&id.namespace);
            }
        }
    }
}

/// The folders that a server's current spec wants and has not been granted.
pub struct DeniedClaims {
    uses: BTreeSet<ClaimUse>,
    fault: Option<Fault>,
}

impl DeniedClaims {
    /// Why a spec, the current one or an earlier one, may not run. An earlier revision's copies get no volume that the
    /// current spec lacks, so they need no grant of their own.
    pub fn denial(&self, spec: &GermlineToolSpec) -> Option<Fault> {
        self.fault.clone().filter(|_| !self.uses.is_disjoint(&declared(spec)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::desired::memory::MemoryDefaults;
    use crate::testing::{copy_pod_of, pod_factory};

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
        let germline = pod_factory().germline_pod(server, &server.spec, None, None, &MemoryDefaults::default());
        vec![germline.into(), copy_pod_of(server, Some("s")).into()]
    }

    struct Tenant {
        registry: Arc<ClaimRegistry>,
        id: ServerId,
    }

    /// The name of the server that is in the way, if one is.
    fn ask(tenant: &Tenant, pods: &[Arc<Pod>], all: &[&Arc<GermlineTool>]) -> Option<String> {
        let spec = &all.iter().find(|server| server.id() == tenant.id).unwrap().spec;
        let fault = tenant
            .registry
            .request(&tenant.id, spec, pods.iter(), || all.iter().copied().cloned().collect())
            .denial(spec)?;
        assert_eq!(fault.reason, Reason::ClaimUnusable);
        fault.message.split(' ').nth(2).map(Into::into)
    }

    fn tenants(registry: ClaimRegistry) -> [Tenant; 3] {
        let registry = Arc::new(registry);
        ["a", "b", "c"].map(|name| Tenant {
            registry: registry.clone(),
            id: ServerId { namespace: "n".into(), name: name.into() },
        })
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
                ([&server("b", 2001, &[first]), &server("a", 2002, &[second])], tenants(ClaimRegistry::default()));
            assert_eq!((ask(&a, &[], &all), ask(&b, &[], &all)), (conflicts.then(|| "b".into()), None), "{all:?}");
        }
    }

    #[test]
    fn a_file_reads_the_whole_claim_and_another_namespace_has_other_claims() {
        let (registry, first) = (Arc::new(ClaimRegistry::default()), server("a", 2001, &[volume("x", "one", false)]));
        let mut reader = (*writer("b", 2002, &[])).clone();
        let file = json!({"name": "f", "mountPath": "/f", "persistentVolumeClaim": {"claimName": "x"}});
        reader.spec.files.push(serde_json::from_value(file).unwrap());
        for (namespace, expected) in [("n", Some("a")), ("elsewhere", None)] {
            reader.metadata.namespace = Some(namespace.into());
            assert_eq!(
                ask(&Tenant { registry: registry.clone(), id: reader.id() }, &[], &[&first, &reader.clone().into()])
                    .as_deref(),
                expected
            );
        }
    }

    #[test]
    fn an_edit_takes_nothing_from_a_younger_server_and_its_previous_revision_keeps_what_it_had() {
        let [a, b, c] = tenants(ClaimRegistry::default());
        let (before, holder, third) = (writer("a", 2001, &["x"]), writer("b", 2002, &["y"]), writer("c", 2003, &["x"]));
        assert_eq!(ask(&b, &[], &[&before, &holder]), None);
        let all = [&writer("a", 2001, &["x", "y"]), &holder, &third];
        assert_eq!([&a, &b, &c].map(|one| ask(one, &[], &all)), [Some("b".into()), None, Some("a".into())]);
        assert!(a.registry.request(&a.id, &all[0].spec, [].iter(), Vec::new).denial(&before.spec).is_none());
        b.registry.release(&b.id);
        assert_eq!(ask(&a, &[], &[all[0], &third]), None);
    }

    #[test]
    fn a_claim_changes_hands_only_when_no_pod_mounts_it_and_undoing_the_edit_does_not_take_it_back() {
        let [a, b, _] = tenants(ClaimRegistry::default());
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
            let [a, b, _] = tenants(ClaimRegistry::restore(all.map(Arc::clone).into(), &pods.concat()));
            assert_eq!([ask(&a, &pods[0], &all), ask(&b, &pods[1], &all)], expected);
        }
    }
}
