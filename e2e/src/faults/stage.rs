//! Three servers on two nodes, and each thing that is done to them.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::load::{Load, TIMEOUT};
use crate::cluster::{self, SYSTEM, kubectl, name, run};
use crate::install::{helm, settled};
use crate::servers::{probe, with};
use crate::{MockSink, Reply, TestClient, TestNamespace, eventually, holds, items, node, text, unique};

const SERVERS: [&str; 3] = ["forked", "podded", "limited"];
/// The node that suffers. The tests' own traffic to Services passes the other.
const VICTIM: &str = "node2";

pub const DOUBLE: &str = "--set controller.replicas=2,gateway.replicas=2";

pub struct FaultStage {
    pub space: TestNamespace,
    pub api: MockSink,
    /// Helm's words for the installation with two of everything.
    double: String,
}

fn is_on_victim(pod: &Value) -> bool {
    pod["spec"]["nodeName"] == VICTIM
}

async fn leader() -> Result<Value> {
    let lease =
        cluster::get(&format!("/apis/coordination.k8s.io/v1/namespaces/{SYSTEM}/leases/germline-controller")).await?;
    cluster::get(&format!("/api/v1/namespaces/{SYSTEM}/pods/{}", text(&lease["spec"]["holderIdentity"]))).await
}

async fn kill(process: Option<node::HostProcess>) -> Result<()> {
    signal("-KILL", process).await
}

async fn signal(signal: &str, process: Option<node::HostProcess>) -> Result<()> {
    run("kill", &[signal, &process.context("there is no such process")?.field("status", "Pid")], "").await.map(drop)
}

/// Kills a component's first process on the victim.
async fn kill_component(component: &str, program: &str) -> Result<()> {
    let pod = cluster::component(component).await?.into_iter().find(is_on_victim).context("it has no pod there")?;
    let is_it = |process: &node::HostProcess| {
        let command = process.command();
        command.starts_with(program) && !command.contains("--probe") && !command.contains("--worker")
    };
    kill(node::processes(&pod).into_iter().find(is_it)).await?;
    let restarts = |pod: &Value| {
        items(&pod["status"]["containerStatuses"]).iter().filter_map(|one| one["restartCount"].as_u64()).sum::<u64>()
    };
    eventually(async || {
        holds!(
            cluster::component(component)
                .await?
                .iter()
                .any(|now| name(now) == name(&pod) && restarts(now) > restarts(&pod))
        )
    })
    .await
}

/// A daemon of this cluster, known by the log that it writes.
fn daemon(program: &str, log: &std::path::Path) -> Option<node::HostProcess> {
    node::all().find(|process| {
        process.command().starts_with(program)
            && std::fs::read_link(process.0.join("fd/2")).is_ok_and(|file| file == log)
    })
}

/// Calls a server every 2 s until `work` has ended, and fails if a call does.
async fn answers_during(caller: &mut TestClient, work: impl Future<Output = Result<()>>) -> Result<()> {
    let calls = async {
        loop {
            caller.run("result = 1").await?.json()?;
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
    };
    tokio::select! {
        done = work => done,
        failed = calls => failed,
    }
}

impl FaultStage {
    /// `single` is Helm's words for the installation as it is.
    pub async fn set(single: &str) -> Result<Self> {
        kubectl(&format!("get node {VICTIM}")).await.context("this needs `e2e/cluster up --nodes 2`")?;
        let double = format!("{single} {DOUBLE}");
        helm(&double).await?;
        settled().await?;
        let space = TestNamespace::new("faults").await?;
        let api = MockSink::start(&space, "api", |_| Reply::new("ok")).await?;
        space.secret("api", "the-first").await?;
        let stage = Self { space, api, double };
        stage.declare("1").await?;
        for server in SERVERS {
            let pods = stage.space.pods(server, "germline").await?;
            ensure!(
                pods.iter().filter(|pod| is_on_victim(pod)).count() == 1,
                "the germlines of {server} are not spread"
            );
        }
        Ok(stage)
    }

    async fn declare(&self, version: &str) -> Result<()> {
        for server in SERVERS {
            let sink =
                with(self.api.sink(""), if server == "limited" { json!({"maxConcurrent": 1}) } else { json!({}) });
            let spec = probe(json!({
                "isolation": if server == "podded" { "Pod" } else { "Process" }, "replicas": 2, "pool": {"warm": 2},
                "timeout": format!("{}s", TIMEOUT.as_secs()), "sinks": [sink], "env": [{"name": "VERSION", "value": version}],
            }));
            self.space.declare(server, spec).await?;
        }
        self.is_whole().await
    }

    /// Waits until all components and germlines are back.
    pub async fn is_whole(&self) -> Result<()> {
        settled().await?;
        for server in SERVERS {
            self.space.condition(server, "Ready", "Serving").await?;
            eventually(async || holds!(self.space.pods(server, "germline").await?.len() == 2)).await?;
        }
        Ok(())
    }

    /// Waits until each server has both its germlines ready on the other node.
    async fn has_left_the_victim(&self) -> Result<()> {
        for server in SERVERS {
            eventually(async || holds!(self.space.status(server).await?["replicas"] == 2)).await?;
            ensure!(!self.space.pods(server, "germline").await?.iter().any(is_on_victim), "{server} has not moved");
        }
        Ok(())
    }

    /// Waits until Germline has moved one replica of each server back to the victim.
    async fn is_spread_again(&self) -> Result<()> {
        for server in SERVERS {
            eventually(async || {
                let pods = self.space.pods(server, "germline").await?;
                holds!(pods.iter().filter(|pod| is_on_victim(pod)).count() == 1, "{server} is not spread")
            })
            .await?;
        }
        Ok(())
    }

    /// Puts one of everything on the victim, and there the leading controller and the node that admits `limited`'s calls.
    pub async fn aim(&self) -> Result<()> {
        let components =
            ["controller", "gateway"].map(|component| (SYSTEM, format!("app.kubernetes.io/component={component}")));
        let germlines = SERVERS
            .map(|server| (&*self.space.name, format!("germline.dev/server={server},germline.dev/role=germline")));
        let replace = async |namespace: &str, pod: &str| {
            kubectl(&format!("delete pod -n {namespace} {pod}")).await?;
            self.is_whole().await
        };
        for (namespace, selector) in components.into_iter().chain(germlines) {
            eventually(async || match &cluster::pods(namespace, &selector).await?[..] {
                [one, other] if is_on_victim(one) != is_on_victim(other) => Ok(()),
                pods => replace(namespace, &name(&pods[0])).await.and(holds!(false, "{selector} is not spread")),
            })
            .await?;
        }
        let mut pause = 0;
        eventually(async || {
            let leader = leader().await?;
            if !is_on_victim(&leader) {
                // Its successor may win the race. The kubelet and the standby both act once a second, so without a
                // pause that varies, it would win every time.
                pause = (pause + 300) % 1000;
                tokio::time::sleep(Duration::from_millis(pause)).await;
                replace(SYSTEM, &name(&leader)).await?;
            }
            holds!(is_on_victim(&leader) && !cluster::component("controller").await?.iter().all(is_on_victim))
        })
        .await?;
        eventually(async || {
            let pod = self.space.caller("limited")?.run("").await?.pod();
            let pod = self.space.get("api/v1", &format!("pods/{pod}")).await?;
            if !is_on_victim(&pod) {
                let germline = self.space.pods("limited", "germline").await?.into_iter().find(|pod| !is_on_victim(pod));
                replace(&self.space.name, &name(&germline.context("no germline")?)).await?;
            }
            holds!(is_on_victim(&pod))
        })
        .await?;
        self.is_whole().await
    }

    pub async fn inflict(&self, fault: &str, load: &Load<'_>) -> Result<()> {
        match fault {
            "controller" => {
                // Stopped, so that it neither resigns nor comes back under its old name.
                let old = leader().await?;
                signal("-STOP", node::processes(&old).pop()).await?;
                kubectl(&format!("delete pod -n {SYSTEM} {} --force", name(&old))).await?;
                eventually(async || holds!(name(&leader().await?) != name(&old))).await
            }
            "gateway" => kill_component(fault, "/usr/local/bin/germline").await,
            "broker" => kill_component("node", "/usr/local/bin/germline").await,
            "cloner" => kill_component("node", "germline-cloner").await,
            "germline" => {
                let pods = cluster::pods(&self.space.name, "germline.dev/role=germline").await?;
                for pod in pods.iter().filter(|pod| is_on_victim(pod)) {
                    kill(node::process(pod, "/.germline").ok()).await?;
                }
                futures::future::try_join_all(
                    pods.iter().filter(|pod| is_on_victim(pod)).map(async |pod| self.space.gone(&name(pod)).await),
                )
                .await
                .map(drop)
            }
            "containerd" => {
                let log = cluster::home(&format!("cluster/log/{VICTIM}-containerd"))?;
                kill(daemon("containerd --config", &log)).await?;
                tokio::time::sleep(Duration::from_secs(10)).await;
                holds!(daemon("containerd --config", &log).is_some())
            }
            "apiserver" => {
                let log = cluster::home("cluster/log/kube-apiserver")?;
                std::fs::write(log.with_extension("stopped"), "")?;
                kill(daemon("kube-apiserver", &log)).await?;
                tokio::time::sleep(Duration::from_secs(30)).await;
                std::fs::remove_file(log.with_extension("stopped"))?;
                eventually(async || kubectl("get --raw /readyz").await).await.map(drop)
            }
            "partition" => {
                run("ip", &["link", "set", VICTIM, "down"], "").await?;
                let served = load.is_served().await.and(self.has_left_the_victim().await);
                run("ip", &["link", "set", VICTIM, "up"], "").await?;
                served?;
                kubectl(&format!("wait node/{VICTIM} --for=condition=Ready --timeout=2m")).await.map(drop)
            }
            "drain" => {
                let drained = kubectl(&format!("drain {VICTIM} --ignore-daemonsets --timeout=3m")).await;
                let served = self.is_whole().await.and(self.has_left_the_victim().await);
                kubectl(&format!("uncordon {VICTIM}")).await.and(drained).and(served)?;
                self.is_spread_again().await
            }
            "edit" => self.declare(&unique("")).await,
            "rotation" => self.rotate().await,
            "long-call" => self.replace_during_long_call().await,
            _ => self.upgrade().await,
        }
    }

    /// Replaces every component. A server that is slow to start must have a replica ready all the while.
    async fn upgrade(&self) -> Result<()> {
        let slow = json!({"replicas": 2, "env": [{"name": "PROBE_START", "value": "time.sleep(35)"}]});
        let mut caller = self.space.serve("slow", probe(slow)).await?;
        let upgraded = async { helm(&format!("{} --set logLevel=warn", self.double)).await.and(settled().await) };
        let result = answers_during(&mut caller, upgraded).await;
        self.space.kubectl("delete germlinetool slow").await.and(result)
    }

    /// Deletes the victim's node pod, as a rollout does. A call holds it up for longer than a gateway waits for a server,
    /// and another server whose only replica is there must answer all the while.
    async fn replace_during_long_call(&self) -> Result<()> {
        let single = || {
            probe(json!({"isolation": "Process", "timeout": "90s", "nodeSelector": {"kubernetes.io/hostname": VICTIM}}))
        };
        let (mut long, mut short) =
            tokio::try_join!(self.space.serve("long", single()), self.space.serve("short", single()))?;
        let pod = cluster::component("node").await?.into_iter().find(is_on_victim).context("it has no node pod")?;
        let delete = async {
            eventually(async || holds!(self.space.status("long").await?["pools"][0]["busy"] == 1)).await?;
            kubectl(&format!("delete pod -n {SYSTEM} {} --wait=false", name(&pod))).await
        };
        let replaced = async {
            tokio::try_join!(long.run("time.sleep(60); result = 1"), delete)?.0.json()?;
            settled().await?;
            long.run("result = 1").await?.json().map(drop)
        };
        let result = answers_during(&mut short, replaced).await;
        self.space.kubectl("delete germlinetool long short").await.and(result)
    }

    /// Replaces the sink's secret and the components' CA, and then makes the gateways connect anew.
    async fn rotate(&self) -> Result<()> {
        let (secret, file) =
            (unique("secret"), "/api/v1/namespaces/germline-system/secrets/germline-controller-tls-gateway");
        let old = cluster::get(file).await?["data"]["ca.crt"].take();
        self.space.secret("api", &secret).await?;
        kubectl(&format!("delete secret -n {SYSTEM} germline-controller-tls-ca")).await?;
        eventually(async || holds!(cluster::get(file).await?["data"]["ca.crt"] != old)).await?;
        // A changed pod makes its kubelet refresh its volumes at once. Some pods are gone by then.
        for namespace in [SYSTEM, &self.space.name] {
            let _ = kubectl(&format!("annotate pods -n {namespace} --all --overwrite {}", unique("changed="))).await;
        }
        for server in SERVERS {
            eventually(async || {
                let last =
                    self.api.received().into_iter().rfind(|request| request.target.starts_with(&format!("/{server}/")));
                holds!(last.is_some_and(|request| request.header("authorization").ends_with(&secret)))
            })
            .await?;
        }
        kubectl(&format!("rollout restart -n {SYSTEM} deployment/germline-gateway")).await.map(drop)
    }
}
