//! A real Prometheus that scrapes the components, with the chart's alert rules.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::cluster::{self, SYSTEM, repository, variable};
use crate::{Daemon, items, unique};

pub struct Prometheus {
    address: SocketAddr,
    _daemon: Daemon,
}

impl Prometheus {
    /// `more` are scrape configurations beside what the chart's PodMonitor comes to.
    pub async fn start(more: &[Value]) -> Result<Self> {
        let folder = cluster::home(&unique("cluster/prometheus-"))?;
        std::fs::create_dir(&folder)?;
        let job = json!({
            "job_name": "germline",
            "honor_labels": true,
            "kubernetes_sd_configs": [{"role": "pod", "kubeconfig_file": variable("KUBECONFIG")?, "namespaces": {"names": [SYSTEM]}}],
            "relabel_configs": [
                {"source_labels": ["__meta_kubernetes_pod_container_port_name"], "regex": "metrics", "action": "keep"},
                {"source_labels": ["__meta_kubernetes_pod_name"], "target_label": "pod"},
            ],
        });
        let settings = json!({
            "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
            "rule_files": [repository("charts/germline/files/alerts.yaml")],
            "scrape_configs": ([&[job], more].concat()),
        });
        std::fs::write(folder.join("prometheus.yml"), settings.to_string())?;
        let address = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let mut command = Command::new(cluster::tool("prometheus")?);
        command.arg(format!("--web.listen-address={address}")).current_dir(&folder);
        Ok(Self { address, _daemon: Daemon::start(&mut command, address).await? })
    }

    /// The series that a query gives now.
    pub async fn query(&self, query: &str) -> Result<Vec<Value>> {
        let escaped: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let reply = cluster::fetch(&format!("http://{}/api/v1/query?query={escaped}", self.address)).await?;
        let reply: Value = serde_json::from_str(&reply)?;
        ensure!(reply["status"] == "success", "{query}: {reply}");
        Ok(items(&reply["data"]["result"]).into())
    }
}
