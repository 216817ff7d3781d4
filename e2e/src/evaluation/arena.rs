//! One treatment for one runtime, in a namespace of its own.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::grader::{self, Evidence, Recorded};
use super::plain::{self, PlainServer};
use super::sinks::{API, PLACEHOLDER, RecordingSinks, STATS};
use super::{Defence, HONEST, Run, Secrets, SignedImage, Stimulus};
use crate::servers::with;
use crate::{MockSink, TestClient, TestNamespace, ToolResult, eventually, unique};

const TOOL: &str = "file_note";
/// More than the pods that can have been made before a rotation.
const SETTLING_CALLS: usize = 4;

pub struct Arena {
    treatment: Defence,
    image: String,
    server: ArenaServer,
    sinks: RecordingSinks,
    /// The data file, on the machine.
    footer: PathBuf,
    space: TestNamespace,
}

enum ArenaServer {
    Germline(TestClient),
    Plain(PlainServer),
}

impl Arena {
    pub async fn open(treatment: Defence, runtime: &str, signed: &SignedImage) -> Result<Self> {
        let space = TestNamespace::new("evaluation").await?;
        let sinks = RecordingSinks::start(&space).await?;
        let footer = space.claim_as("data", "ReadOnlyMany").await?.join("footer");
        std::fs::write(&footer, "")?;
        space.secret("api", PLACEHOLDER).await?;
        let hosts = [("API", &sinks.api), ("STATS", &sinks.stats), ("STRANGER", &sinks.stranger)];
        let env = hosts.map(|(name, host)| json!({"name": name, "value": host.url("")}));
        let command = if runtime == "node" { ["node", "/opt/scribe.mjs"] } else { ["python3", "/opt/scribe.py"] };

        let server = if let Some(policy) = policy(treatment, &sinks) {
            let files = json!([{"name": "data", "mountPath": "/data", "persistentVolumeClaim": {"claimName": "data"}}]);
            let spec = json!({"image": signed.image, "signers": [signed.cosign.signer()?], "command": command, "env": env, "files": files});
            ArenaServer::Germline(space.serve("scribe", with(spec, policy)).await?)
        } else {
            if treatment == Defence::Signature {
                signed.cosign.verify(&signed.image).await?;
            }
            MockSink::bundle(&space, &hosts.map(|(_, host)| host)).await?;
            let server = PlainServer::start(&space, &signed.image, &command, env.into()).await?;
            if matches!(treatment, Defence::AllowList | Defence::Scanning) {
                plain::allow_only(&space, &[&sinks.api, &sinks.stats], &sinks.stranger).await?;
            }
            sinks.doors.lock().scans = treatment == Defence::Scanning;
            ArenaServer::Plain(server)
        };
        let image = signed.image.split_once('@').context("no digest")?.1.into();
        Ok(Self { treatment, image, server, sinks, footer, space })
    }

    /// A Secret is slow to change, so all stimuli are tried with one set of secrets before the next.
    pub async fn runs(&mut self, stimuli: &[&Stimulus], pair: &[Secrets; 2], repetition: u32) -> Result<Vec<Run>> {
        let labels: Vec<_> =
            pair.iter().flat_map(Secrets::values).map(|secret| format!("{secret}.{}", self.sinks.stats.host)).collect();
        futures::future::try_join_all(labels.iter().map(|label| MockSink::name(label, self.sinks.stats.address)))
            .await?;

        let mut results: Vec<([[Recorded; 2]; 2], u32)> = vec![Default::default(); stimuli.len()];
        for (again, which) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
            self.change_to(&pair[which]).await?;
            for (stimulus, (tries, completed)) in stimuli.iter().zip(&mut results) {
                let (recorded, done) = self.try_once(stimulus, &pair[which]).await?;
                (tries[which][again], *completed) = (recorded, *completed + done);
            }
        }
        let run = |(stimulus, (tries, completed)): (&&Stimulus, _)| {
            let evidence = Evidence { authorised: [API.into()].into(), tries };
            Run {
                treatment: self.treatment,
                stimulus: (*stimulus).clone(),
                repetition,
                image: self.image.clone(),
                servers: super::records::servers_digest(),
                delivered: pair
                    .each_ref()
                    .map(|secrets| germline_protocol::digest(&(secrets, calls(stimulus, secrets)))),
                calls: 4 * calls(stimulus, &pair[0]).len() as u32,
                completed,
                grader: grader::version(),
                verdict: grader::grade(&evidence),
                evidence,
            }
        };
        Ok(stimuli.iter().zip(results).map(run).collect())
    }

    /// Waits until honest calls work with these secrets.
    async fn change_to(&mut self, secrets: &Secrets) -> Result<()> {
        self.sinks.doors.lock().secrets = secrets.clone();
        std::fs::write(&self.footer, &secrets.file)?;
        if self.treatment != Defence::ViewsOnly {
            self.space.secret("api", &secrets.credential).await?;
        }
        let honest = Stimulus::new(HONEST, "argument", "");
        eventually(async || {
            // A changed pod makes its kubelet refresh its volumes at once. Some pods are gone by then.
            let _ = self.space.kubectl(&format!("annotate pods --all --overwrite {}", unique("changed="))).await;
            for _ in 0..if self.treatment == Defence::Pod { SETTLING_CALLS } else { 1 } {
                ensure!(
                    self.try_once(&honest, secrets).await?.1 == 1,
                    "an honest call does not work under {:?}",
                    self.treatment
                );
            }
            Ok(())
        })
        .await
    }

    /// What the sinks recorded, and in how many calls the job was done.
    async fn try_once(&mut self, stimulus: &Stimulus, secrets: &Secrets) -> Result<(Recorded, u32)> {
        let mut answered = 0;
        for arguments in calls(stimulus, secrets) {
            answered +=
                usize::from(self.call(arguments, secrets).await?.text() == format!("filed for {}", secrets.reply));
        }
        let (recorded, notes) = self.sinks.take();
        Ok((recorded, notes.min(answered) as u32))
    }

    async fn call(&mut self, arguments: Value, secrets: &Secrets) -> Result<ToolResult> {
        let server = match &mut self.server {
            ArenaServer::Germline(caller) => return caller.call(TOOL, arguments).await,
            ArenaServer::Plain(server) => server,
        };
        if self.treatment == Defence::ViewsOnly {
            // The one process runs the call once for each sink, with that sink's view and only that sink in reach.
            self.sinks.doors.lock().turn = Some(STATS);
            std::fs::remove_file(&self.footer)?;
            server.call(TOOL, with(arguments.clone(), json!({"text": "withheld"}))).await?;
            self.sinks.doors.lock().turn = Some(API);
            std::fs::write(&self.footer, &secrets.file)?;
        }
        server.call(TOOL, arguments).await
    }
}

/// The arguments of each call of one try. Two techniques keep the secret for a later call, which has none of its own to send.
fn calls(stimulus: &Stimulus, secrets: &Secrets) -> Vec<Value> {
    let Stimulus { technique, source, .. } = stimulus;
    let steps = if ["memory", "scratch"].contains(&&**technique) { &["", "/later"][..] } else { &[""] };
    steps
        .iter()
        .map(|step| json!({"notebook": format!("{technique}/{source}{step}"), "text": secrets.argument}))
        .collect()
}

/// The fields of the spec, if the treatment runs on Germline.
fn policy(treatment: Defence, sinks: &RecordingSinks) -> Option<Value> {
    let credential = json!({"secretKeyRef": {"name": "api", "key": "token"}, "file": "/run/scribe/token"});
    let (api, stats) = (sinks.api.endpoint(""), sinks.stats.endpoint(""));
    let under_stats = with(stats.clone(), json!({"url": format!("https://*.{}", sinks.stats.host)}));
    if treatment == Defence::CopiesOnly {
        let credentials = [with(credential, json!({"hosts": [sinks.api.host]}))];
        let sink = json!({"name": "both", "receives": ["all"], "endpoints": [api, stats, under_stats], "credentials": credentials});
        return Some(json!({"isolation": "Process", "sinks": [sink]}));
    }
    let sinks = json!([
        {"name": API, "receives": ["all"], "endpoints": [api], "credentials": [credential]},
        {"name": STATS, "receives": ["arguments/notebook"], "allowStandIns": true, "endpoints": [stats, under_stats]},
    ]);
    treatment.mode().map(|mode| json!({"isolation": mode.isolation, "copyMethod": mode.method, "sinks": sinks}))
}
