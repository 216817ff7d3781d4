//! Finds a pod's container through the Container Runtime Interface.

use std::collections::HashMap;
use std::os::fd::AsRawFd;
use std::time::Duration;

use germline_protocol::cloner::ImageConfig;
use germline_protocol::pod::CONTAINER;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tonic::transport::{Channel, Endpoint};

use crate::error::{Error, Result, Step};
use crate::{Options, runtime_socket};

pub struct Container {
    pub id: String,
    /// The first process, as the node numbers it.
    pub pid: u32,
    pub image: ImageConfig,
}

pub struct Runtime {
    executor: tokio::runtime::Runtime,
    channel: Channel,
}

impl Runtime {
    /// Starts no thread, so the lease can still enter namespaces and fork.
    pub fn connect(options: &Options) -> Result<Self> {
        let missing = || Error::RuntimeGone("its socket was not found".into());
        let found = options
            .find_cri_socket
            .then(|| runtime_socket::find(&options.node_proc).ok_or_else(missing))
            .transpose()?;
        let socket = found
            .as_ref()
            .map_or(options.cri_socket.clone(), |found| format!("/proc/self/fd/{}", found.as_raw_fd()).into());
        let executor = tokio::runtime::Builder::new_current_thread().enable_all().build().step("start an executor")?;
        let channel = executor
            .block_on(async {
                Endpoint::try_from(format!("unix://{}", socket.display()))?
                    .timeout(Duration::from_secs(30))
                    .connect()
                    .await
            })
            .map_err(|error| Error::RuntimeGone(germline_protocol::causes(&error)))?;
        Ok(Self { executor, channel })
    }

    /// The pod's container, once it runs.
    pub fn running(&self, pod_uid: &str) -> Result<Option<Container>> {
        let labels = [("io.kubernetes.pod.uid", pod_uid), ("io.kubernetes.container.name", CONTAINER)];
        let filter = proto::Filter {
            state: Some(proto::State { state: proto::RUNNING }),
            labels: labels.map(|(name, value)| (name.to_owned(), value.to_owned())).into(),
        };
        let list: proto::Containers =
            self.call("/runtime.v1.RuntimeService/ListContainers", proto::List { filter: Some(filter) })?;
        let Some(container) = list.containers.into_iter().next() else { return Ok(None) };

        let request = proto::ContainerStatus { id: container.id.clone(), verbose: true };
        let pid = info::<Process>(self.call("/runtime.v1.RuntimeService/ContainerStatus", request)?)?.pid_on_node()?;
        let image = proto::ImageSpec { image: container.image_ref.clone() };
        let request = proto::ImageStatus { image: Some(image), verbose: true };
        let ImageInfo { image_spec } = info(self.call("/runtime.v1.ImageService/ImageStatus", request)?)?;
        let config = image_spec.config.unwrap_or_default();
        let image = ImageConfig {
            id: container.image_ref,
            entrypoint: config.entrypoint.unwrap_or_default(),
            cmd: config.cmd.unwrap_or_default(),
            env: config.env.unwrap_or_default(),
            working_dir: config.working_dir.unwrap_or_default(),
        };
        Ok(Some(Container { id: container.id, pid, image }))
    }

    fn call<Q, A>(&self, path: &'static str, request: Q) -> Result<A>
    where
        Q: prost::Message + 'static,
        A: prost::Message + Default + 'static,
    {
        self.executor.block_on(async {
            let mut client = tonic::client::Grpc::new(self.channel.clone());
            client.ready().await.map_err(|error| Error::RuntimeGone(germline_protocol::causes(&error)))?;
            let method = http::uri::PathAndQuery::from_static(path);
            match client.unary(tonic::Request::new(request), method, tonic_prost::ProstCodec::default()).await {
                Ok(reply) => Ok(reply.into_inner()),
                Err(status) => Err(Error::Runtime(format!("refused {path}: {}", status.message()))),
            }
        })
    }
}

/// Reads the JSON that containerd and CRI-O put in a verbose status.
fn info<T: DeserializeOwned>(status: proto::Verbose) -> Result<T> {
    let json = status.info.get("info").ok_or_else(|| Error::Runtime("gave no verbose status".into()))?;
    serde_json::from_str(json).map_err(|error| Error::Runtime(format!("gave an unknown verbose status: {error}")))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Process {
    pid: u32,
    /// containerd's name for its shim.
    #[serde(default)]
    runtime_type: String,
}

impl Process {
    /// Under a sandbox with a kernel of its own, `pid` is the sandbox's, and the node has no process of the pod.
    fn pid_on_node(self) -> Result<u32> {
        match [("runsc", "gVisor"), ("kata", "Kata Containers")]
            .iter()
            .find(|(shim, _)| self.runtime_type.contains(shim))
        {
            Some((_, name)) => Err(Error::Pod(format!(
                "it runs under {name} ({}), whose processes the node cannot see; run servers' pods with runc",
                self.runtime_type
            ))),
            None => Ok(self.pid),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ImageInfo {
    image_spec: OciImage,
}

#[derive(Deserialize)]
struct OciImage {
    config: Option<OciConfig>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct OciConfig {
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
    env: Option<Vec<String>>,
    working_dir: Option<String>,
}

/// The fields of `runtime.v1` that are used here. Declaring them keeps `protoc` out of the build.
mod proto {
    use super::HashMap;

    pub const RUNNING: i32 = 1;

    #[derive(prost::Message)]
    pub struct List {
        #[prost(message, tag = "1")]
        pub filter: Option<Filter>,
    }

    #[derive(prost::Message)]
    pub struct Filter {
        #[prost(message, tag = "2")]
        pub state: Option<State>,
        #[prost(map = "string, string", tag = "4")]
        pub labels: HashMap<String, String>,
    }

    #[derive(prost::Message)]
    pub struct State {
        #[prost(int32, tag = "1")]
        pub state: i32,
    }

    #[derive(prost::Message)]
    pub struct Containers {
        #[prost(message, repeated, tag = "1")]
        pub containers: Vec<Container>,
    }

    #[derive(prost::Message)]
    pub struct Container {
        #[prost(string, tag = "1")]
        pub id: String,
        #[prost(string, tag = "5")]
        pub image_ref: String,
    }

    #[derive(prost::Message)]
    pub struct ContainerStatus {
        #[prost(string, tag = "1")]
        pub id: String,
        #[prost(bool, tag = "2")]
        pub verbose: bool,
    }

    #[derive(prost::Message)]
    pub struct ImageStatus {
        #[prost(message, tag = "1")]
        pub image: Option<ImageSpec>,
        #[prost(bool, tag = "2")]
        pub verbose: bool,
    }

    #[derive(prost::Message)]
    pub struct ImageSpec {
        #[prost(string, tag = "1")]
        pub image: String,
    }

    /// The reply to both status requests.
    #[derive(prost::Message)]
    pub struct Verbose {
        #[prost(map = "string, string", tag = "2")]
        pub info: HashMap<String, String>,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pods_of_gvisor_and_kata_are_refused_by_name() {
        let pid = |shim: &str| {
            let json = format!(r#"{{"pid": 7, "runtimeType": "io.containerd.{shim}"}}"#);
            info::<Process>(proto::Verbose { info: [("info".into(), json)].into() })?.pid_on_node()
        };
        assert_eq!(pid("runc.v2").unwrap(), 7);
        assert!(pid("runsc.v1").unwrap_err().to_string().contains("gVisor"));
        assert!(pid("kata-qemu.v2").unwrap_err().to_string().contains("Kata"));
    }
}
