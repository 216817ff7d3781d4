//! A quarantine from its proof to its release, on a simulated cluster. Each test names the servers by their images.

use germline_api::{LEAK_PROVEN, READY, STALLED};
use germline_protocol::node::DesiredState::{self, Prepare, Retire, Serve};
use germline_protocol::node::{GermlinePhase, GermlineReport};
use serde_json::{Value, json};

use super::*;
use crate::desired::pods::PodFactory;
use crate::pod_info::{exact_image, spec_of, uid};
use crate::testing::simulation::Simulation;
use crate::testing::{sink, spec};

/// The positions of the germline pods whose spec names this image.
fn pods_of(cluster: &Simulation, image: &str) -> Vec<usize> {
    (0..cluster.pods.len()).filter(|pod| spec_of(&cluster.pods[*pod]).is_some_and(|spec| spec.image == image)).collect()
}

fn germline<'a>(cluster: &'a mut Simulation, image: &str) -> &'a mut GermlineReport {
    cluster.germline(pods_of(cluster, image)[0])
}

/// The images of the germlines that the broker was told to put in this state.
fn told(cluster: &Simulation, state: DesiredState) -> Vec<String> {
    let assigned = cluster.assignment.germlines.iter().filter(|germline| germline.desired_state == state);
    let pods = assigned.filter_map(|germline| cluster.pods.iter().find(|pod| uid(pod) == germline.pod.uid));
    pods.map(|pod| spec_of(pod).unwrap().image).collect()
}

/// Reconciles until nothing changes, with a broker that obeys at once. The image `broken` fails to start.
fn settle(cluster: &mut Simulation) {
    for _ in 0..16 {
        cluster.step();
        for assigned in cluster.assignment.germlines.clone() {
            let Some(pod) = cluster.pods.iter().position(|pod| uid(pod) == assigned.pod.uid) else { continue };
            cluster.germline(pod).drained = assigned.desired_state == Retire;
            cluster.pool(pod).proven = true;
            if pods_of(cluster, "broken").contains(&pod) {
                cluster.germline(pod).phase = GermlinePhase::Failed(Fault::new(Reason::ServerExited, ""));
            }
        }
    }
}

fn deploy(cluster: &mut Simulation, fields: Value) {
    cluster.server.spec = spec(fields);
    settle(cluster);
}

/// A server that has served each of these specs in turn.
fn after(specs: &[Value]) -> Simulation {
    let mut cluster = Simulation::new(json!({}));
    specs.iter().for_each(|fields| deploy(&mut cluster, fields.clone()));
    cluster
}

fn after_images(images: &[&str]) -> Simulation {
    after(&images.iter().map(|image| json!({"image": image})).collect::<Vec<_>>())
}

fn prove(cluster: &mut Simulation, image: &str) {
    germline(cluster, image).witness = Some("a leak".into());
    settle(cluster);
}

/// `good` serves in place of `bad`.
fn quarantined() -> Simulation {
    let mut cluster = after_images(&["good", "bad"]);
    prove(&mut cluster, "bad");
    cluster
}

/// The reasons of `Ready` and `LeakProven`.
fn reasons(cluster: &Simulation) -> (Reason, Option<Reason>) {
    (cluster.status.reason(READY).unwrap(), cluster.status.reason(LEAK_PROVEN))
}

const QUARANTINED: (Reason, Option<Reason>) = (Reason::Quarantined, Some(Reason::WitnessFound));

fn message(cluster: &Simulation) -> &str {
    &cluster.status.condition(READY).unwrap().message
}

#[test]
fn a_proof_retires_the_revision_at_once_and_the_last_good_one_starts_with_its_exact_image() {
    let mut cluster = after_images(&["older", "good"]);
    let good = cluster.status.clone();
    cluster.tagged_image = "sha256:2";
    deploy(&mut cluster, json!({"image": "bad", "replicas": 2}));
    assert_eq!((told(&cluster, Serve).join(" "), pods_of(&cluster, "good")), ("bad bad".into(), vec![]));

    germline(&mut cluster, "bad").witness = Some("a leak".into());
    assert_eq!(cluster.step(), (vec![Retire, Retire], 2, 0));
    assert!(cluster.status.holds(STALLED) && cluster.status.fallback.as_ref().unwrap().starting);
    assert_eq!((reasons(&cluster), cluster.status.replicas, &cluster.status.revision), (QUARANTINED, Some(0), &None));

    settle(&mut cluster);
    assert_eq!((told(&cluster, Serve).join(" "), pods_of(&cluster, "bad")), ("good good".into(), vec![]));
    assert!(cluster.pods.iter().all(|pod| exact_image(pod) == Some("sha256:1")));
    let status = &cluster.status;
    assert_eq!((&status.revision, &status.image_id, status.replicas), (&good.revision, &good.image_id, Some(2)));
    assert_eq!(status.fallback, Some(FallbackStatus { spec: good.images[0].spec.clone(), starting: false }));
    assert_eq!((reasons(&cluster), &*status.leaks[0].image), (QUARANTINED, "sha256:2"));
    let command =
        format!("kubectl annotate germlinetool s -n n germline.dev/release={} --overwrite", status.leaks[0].id);
    for part in ["a leak", good.revision.as_ref().unwrap(), "sha256:1", &command] {
        assert!(message(&cluster).contains(part), "{part}");
    }
    let before = cluster.status.clone();
    assert_eq!((cluster.step().1, &cluster.status), (0, &before));
}

#[test]
fn with_no_earlier_spec_that_served_nothing_runs_and_nothing_is_reachable() {
    let mut cluster = after(&[json!({"image": "broken"}), json!({"image": "bad", "sinks": [sink("api")]})]);
    assert_eq!((cluster.status.history.len(), cluster.reachable.sinks.len()), (0, 1));
    prove(&mut cluster, "bad");
    assert_eq!((reasons(&cluster), cluster.pods.len(), cluster.reachable.sinks.len()), (QUARANTINED, 0, 0));
    assert_eq!((cluster.status.replicas, &cluster.status.fallback), (Some(0), &None));
}

#[test]
fn only_a_changed_spec_or_a_release_ends_a_quarantine() {
    let attempts: [fn(&mut Simulation); 7] = [
        Simulation::restart_controller,
        |cluster| cluster.report = Default::default(),
        |cluster| cluster.pods.clear(),
        |cluster| cluster.pod_factory = PodFactory::new(b"upgraded".into(), Default::default()),
        |cluster| deploy(cluster, json!({"image": "bad", "replicas": 0})),
        |cluster| deploy(cluster, json!({"image": "bad", "witness": {"search": false}, "timeout": "5s"})),
        |cluster| deploy(cluster, json!({"image": "good"})),
    ];
    for (index, attempt) in attempts.into_iter().enumerate() {
        let mut cluster = quarantined();
        attempt(&mut cluster);
        cluster.server.spec = spec(json!({"image": "bad"}));
        for _ in 0..3 {
            cluster.step();
            assert_eq!((reasons(&cluster), pods_of(&cluster, "bad")), (QUARANTINED, vec![]), "attempt {index}");
        }
        settle(&mut cluster);
        assert_eq!((told(&cluster, Serve).join(" "), cluster.status.replicas), ("good".into(), Some(1)), "{index}");
    }
    for image in ["fixed", "good"] {
        let mut cluster = quarantined();
        deploy(&mut cluster, json!({"image": image}));
        assert_eq!((reasons(&cluster), &cluster.status.fallback), ((Reason::Serving, None), &None));
        assert_eq!((told(&cluster, Serve).join(" "), cluster.assignment.germlines.len()), (image.into(), 1));
    }
}

#[test]
fn a_proof_outlasts_its_pod_even_if_the_status_cannot_be_written() {
    let mut cluster = after_images(&["bad"]);
    let unwritten = cluster.status.clone();
    prove(&mut cluster, "bad");
    cluster.status = unwritten;
    assert_eq!((cluster.step(), reasons(&cluster)), ((vec![], 0, 0), QUARANTINED));
}

#[test]
fn the_fallback_serves_without_a_gap_through_an_upgrade_of_germline() {
    let mut cluster = quarantined();
    let before = cluster.status.revision.clone();
    cluster.pod_factory = PodFactory::new(b"upgraded".into(), Default::default());
    assert_eq!((cluster.step(), cluster.step()), ((vec![Serve], 1, 0), (vec![Serve, Prepare], 0, 0)));
    settle(&mut cluster);
    assert!(cluster.status.revision.is_some() && cluster.status.revision != before);
    assert_eq!(pods_of(&cluster, "good").len(), 1);
}

#[test]
fn the_fallback_regains_nothing_that_was_removed_and_has_its_network_before_its_pod() {
    let (index, mirror) = (json!({"url": "https://index.example"}), json!({"url": "https://removed-mirror.example"}));
    let volume = json!({"mountPath": "/state", "persistentVolumeClaim": {"claimName": "removed"}});
    let mut removed = sink("removed");
    removed["volumes"] = json!([volume]);
    let mut cluster = after(&[
        json!({"image": "good", "sinks": [sink("kept"), removed], "startup": {"endpoints": [index, mirror]}}),
        json!({"image": "bad", "sinks": [sink("kept"), sink("added")], "startup": {"endpoints": [index]}}),
    ]);
    let hosts = |policy: Value| ["kept", "index", "removed", "added"].map(|host| policy.to_string().contains(host));
    germline(&mut cluster, "bad").witness = Some("a leak".into());
    cluster.step();
    assert_eq!(hosts(json!(cluster.reachable)), [true, true, false, false]);
    assert!(!json!(cluster.pods[pods_of(&cluster, "good")[0]].spec).to_string().contains("removed"));
    settle(&mut cluster);
    assert_eq!(hosts(json!(cluster.assignment.germlines[0].policy)), [true, true, false, false]);
    assert_eq!(hosts(json!(cluster.reachable)), [true, true, false, false]);
}

#[test]
fn a_fallback_that_is_proven_too_gives_way_to_the_next_and_then_to_nothing() {
    let mut cluster = after(&[json!({"image": "a"}), json!({"image": "b", "tools": ["x"]}), json!({"image": "c"})]);
    for (proven, serving) in [("c", "b"), ("b", "a"), ("a", "")] {
        prove(&mut cluster, proven);
        assert_eq!((told(&cluster, Serve).join(" "), reasons(&cluster)), (serving.into(), QUARANTINED));
    }
    assert_eq!((cluster.status.leaks.len(), cluster.status.history.len(), cluster.pods.len()), (3, 0, 0));
}

#[test]
fn leaking_specs_do_not_push_the_good_one_out_of_the_history() {
    let mut cluster = quarantined();
    for image in ["b", "c", "d", "e"] {
        deploy(&mut cluster, json!({"image": image}));
        prove(&mut cluster, image);
    }
    assert_eq!(told(&cluster, Serve), ["good"]);
}

#[test]
fn a_spec_that_was_scaled_to_zero_before_the_edit_is_remembered() {
    let mut cluster =
        after(&[json!({"image": "good"}), json!({"image": "good", "replicas": 0}), json!({"image": "bad"})]);
    prove(&mut cluster, "bad");
    assert_eq!(told(&cluster, Serve), ["good"]);
}

#[test]
fn the_fallback_must_pass_the_policies_of_today() {
    let mut cluster = after_images(&["r.example/ok/a", "r.example/other/b", "r.example/ok/c"]);
    cluster.set_policy(json!({"images": ["r.example/ok/*"]}));
    prove(&mut cluster, "r.example/ok/c");
    assert_eq!(told(&cluster, Serve), ["r.example/ok/a"]);
    cluster.set_policy(json!({"images": []}));
    settle(&mut cluster);
    assert_eq!((reasons(&cluster), cluster.pods.len()), (QUARANTINED, 0));
}

/// The test never yields, so no query for a signature runs.
#[tokio::test(start_paused = true)]
async fn the_fallback_gets_no_pod_until_a_signature_that_has_become_required_is_verified() {
    let mut cluster = after_images(&["not signed", "bad"]);
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap().public_key_pem();
    cluster.set_policy(json!({"signers": [{"publicKey": key}]}));
    prove(&mut cluster, "bad");
    assert_eq!((cluster.pods.len(), cluster.status.fallback.as_ref().map(|one| one.starting)), (0, Some(true)));
    cluster.set_policy(json!({}));
    settle(&mut cluster);
    assert_eq!(told(&cluster, Serve), ["not signed"]);
}

#[test]
fn a_pinned_server_falls_back_only_to_the_catalog_that_it_served_before() {
    let mut cluster = after(&[json!({"image": "good"}), json!({"image": "bad", "catalogDigest": "sha256:catalog"})]);
    germline(&mut cluster, "bad").witness = Some("a leak".into());
    cluster.step();
    let GermlinePhase::Up(started) = &mut germline(&mut cluster, "good").phase else { unreachable!() };
    started.catalog_digest = Some("sha256:changed".into());
    settle(&mut cluster);
    assert_eq!(cluster.assignment.germlines[0].process.pin.as_deref(), Some("sha256:catalog"));
    assert_eq!((cluster.status.replicas, cluster.status.fallback.as_ref().unwrap().starting), (Some(0), false));
    assert!(message(&cluster).contains("CatalogChanged"));
}

#[test]
fn a_broken_edit_does_not_bring_the_leaking_revision_back() {
    // The edit comes while the leaking germline still drains, and then long after.
    for has_settled in [false, true] {
        let mut cluster = after_images(&["good", "bad"]);
        germline(&mut cluster, "bad").witness = Some("a leak".into());
        cluster.step();
        if has_settled {
            settle(&mut cluster);
        }
        deploy(&mut cluster, json!({"image": "broken"}));
        cluster.pods.remove(pods_of(&cluster, "good")[0]);
        cluster.restart_controller();
        settle(&mut cluster);
        assert_eq!([Serve, Prepare].map(|state| told(&cluster, state).join(" ")), ["good", "broken"]);
        assert_eq!((reasons(&cluster).0, cluster.status.replicas), (Reason::ServerExited, Some(1)));
    }
}

#[test]
fn during_a_rollout_the_previous_revision_is_blamed_only_if_the_edit_left_its_policy_alone() {
    for (receives, serving, leaks) in [("all", "good", 1), ("arguments/a", "old", 0)] {
        let with = |image, receives| {
            let sink = json!({"name": "api", "receives": [receives], "endpoints": [{"url": "https://api.example"}]});
            json!({"image": image, "sinks": [sink], "witness": {"search": true}})
        };
        let mut cluster = after(&[with("good", "all"), with("old", "all"), with("broken", receives)]);
        assert_eq!(cluster.assignment.search_interval.is_some(), leaks == 1);
        prove(&mut cluster, "old");
        assert_eq!((told(&cluster, Serve).join(" "), cluster.status.leaks.len()), (serving.into(), leaks));
    }
}

#[test]
fn a_release_lasts_and_covers_only_its_own_proof() {
    let released = (Reason::Serving, Some(Reason::Released));
    let mut cluster = quarantined();
    cluster.release(0);
    assert_eq!((cluster.step(), cluster.step()), ((vec![Serve], 1, 0), (vec![Serve, Prepare], 0, 0)));
    settle(&mut cluster);
    assert_eq!((told(&cluster, Serve).join(" "), reasons(&cluster)), ("bad".into(), released));

    let annotations = cluster.server.metadata.annotations.take();
    cluster.restart_controller();
    prove(&mut cluster, "bad");
    assert_eq!((reasons(&cluster), &cluster.status.fallback, cluster.status.leaks.len()), (released, &None, 1));

    cluster.server.metadata.annotations = annotations;
    deploy(&mut cluster, json!({"image": "later"}));
    assert_eq!(reasons(&cluster), (Reason::Serving, None));
    prove(&mut cluster, "later");
    assert_eq!((told(&cluster, Serve).join(" "), reasons(&cluster)), ("bad".into(), QUARANTINED));
}
