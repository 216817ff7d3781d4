//! `germline witness`: searches for proof that a server would leak, and verifies such a proof.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use germline_api::{GermlineTool, GermlineToolSpec, STALLED};
use germline_flow::Source;
use germline_protocol::json;
use germline_protocol::replay::{self, ReplayInput, Staging, Transcript, TwinSeed};
use germline_witness::{Finding, Search, VERSION, Witness, WitnessError};
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::gateway::{self, GatewayClient};
use super::replayable::{pinned_spec, portable_spec, serves_its_spec};
use super::temporary::{self, TemporaryServer};
use super::{ArgumentOptions, Format, list, print, print_json, printable, read};

#[derive(clap::Subcommand)]
pub enum WitnessCommand {
    /// Run a call with two different values of withheld data, and compare the requests that the server makes. No
    /// request is really sent. Exits with 1 if it finds no difference.
    Find(FindOptions),
    /// Repeat the two runs in a witness file, and report whether they still show the leak. If its server no longer
    /// runs that image and spec, they are repeated in a temporary server.
    Verify {
        /// A file that `germline witness find` wrote.
        file: PathBuf,
        /// Use this server (NAMESPACE/NAME) in place of the one in the file. It must run the same image.
        #[arg(long)]
        server: Option<String>,
        /// The namespace for a temporary server. The default is the witness's if that exists, or else the kubeconfig's.
        #[arg(short, long, conflicts_with = "server")]
        namespace: Option<String>,
        #[arg(short, long, default_value = "text")]
        output: Format,
        #[command(flatten)]
        gateway: gateway::ConnectionOptions,
    },
}

#[derive(clap::Args)]
pub struct FindOptions {
    /// The server, as NAMESPACE/NAME.
    server: String,
    /// The tool to call.
    tool: String,
    #[command(flatten)]
    arguments: ArgumentOptions,
    /// The file to write. It must not exist, and will hold the arguments.
    #[arg(short, long, default_value = "witness.json")]
    output: PathBuf,
    /// Print the verdict as JSON.
    #[arg(long)]
    json: bool,
    /// Look only at this sink.
    #[arg(long)]
    sink: Option<String>,
    /// Vary only this source: arguments/NAME, files/NAME or sinks/NAME.
    #[arg(long)]
    source: Option<Source>,
    /// The value of --source for the second run, as JSON or plain text.
    #[arg(long, requires = "source")]
    value: Option<String>,
    /// The reply body that the server gets from a sink (repeatable). The default is {}.
    #[arg(long, value_name = "SINK=BODY")]
    reply: Vec<String>,
    #[command(flatten)]
    gateway: gateway::ConnectionOptions,
}

pub async fn run(command: WitnessCommand) -> Result<ExitCode> {
    let is_json = matches!(
        command,
        WitnessCommand::Verify { output: Format::Json, .. } | WitnessCommand::Find(FindOptions { json: true, .. })
    );
    let (holds, text) = match command {
        WitnessCommand::Find(options) => find(options).await?,
        WitnessCommand::Verify { file, server, namespace, gateway, .. } => {
            verify(&file, server, namespace, &gateway).await?
        }
    };
    if is_json {
        print_json(&json!({"holds": holds, "detail": text.trim_end()}))?
    } else {
        print(&text)?
    }
    Ok(if holds { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn replay(server: &GatewayClient, tool: &str, run: ReplayInput) -> Result<Transcript> {
    let request = serde_json::to_value(replay::ReplayRequest { name: tool.into(), run })?;
    Ok(serde_json::from_value(server.request(replay::METHOD, request).await?)?)
}

async fn find(options: FindOptions) -> Result<(bool, String)> {
    let path = options.output.display();
    ensure!(!options.output.exists(), "{path} exists; name another file with --output");
    let reply = |word: &String| {
        word.split_once('=').map(|(sink, body)| (sink.into(), body.into())).context("--reply takes SINK=BODY")
    };
    let replies = options.reply.iter().map(reply).collect::<Result<_>>()?;
    let staging = Staging { replies, twin: Some(TwinSeed::now(rand::random())), ..Staging::default() };
    let base = ReplayInput { arguments: options.arguments.parse()?, staging };
    let server = GatewayClient::connect(&options.gateway, &options.server).await?;
    let object = server.object().await?;
    if !object.status.as_ref().is_some_and(|status| status.holds(STALLED)) {
        return search(&options, base, &server.id, &server).await;
    }
    // A quarantined spec does not serve, and an earlier one may answer in its place.
    eprintln!("{} does not serve its spec. Starting a temporary server...", server.id);
    let work = async |temporary: &GatewayClient| search(&options, base, &server.id, temporary).await;
    TemporaryServer::run(&options.gateway, object.namespace().as_deref(), "witness", pinned_spec(&object), work).await
}

/// `id` is the server that the witness is about, and `server` runs the replays.
async fn search(options: &FindOptions, base: ReplayInput, id: &str, server: &GatewayClient) -> Result<(bool, String)> {
    let (path, object) = (options.output.display(), server.object().await?);
    let (policy, tool) = (object.spec.policy("")?, server.tool(&options.tool).await?);
    if let Some(unknown) =
        options.sink.iter().chain(base.staging.replies.keys()).find(|name| policy.sink(name).is_none())
    {
        bail!(
            "{id} has no sink {unknown:?}; its sinks are: {}",
            list(policy.sinks.iter().map(|sink| &sink.name), "none")
        );
    }

    let mut search = Search::new(id, &policy, &tool, base);
    search.sinks.extend(options.sink.clone());
    search.source = options.source.clone();
    search.value = options.value.clone().map(|text| json::parse(&text).unwrap_or(Value::String(text)));
    eprintln!("Replaying {} in copies that reach no sink...", tool.name);
    Ok(match search.run(&|run| replay(server, &tool.name, run)).await? {
        Finding::None => (false, "none found: the values that were tried made no difference to any sink\n".into()),
        Finding::NothingWithheld => (false, "none found: no such source is withheld from a sink of this tool\n".into()),
        Finding::Inconclusive(sink) => {
            (false, format!("inconclusive: not deterministic: equal runs sent the sink {sink} different requests\n"))
        }
        Finding::Found(mut witness) => {
            // During a rollout, the replays may have run under the previous spec.
            if serves_its_spec(&object) {
                witness.spec = Some(serde_json::to_value(portable_spec(pinned_spec(&object)))?);
            }
            let file = std::fs::File::options().write(true).create_new(true).mode(0o600).open(&options.output);
            writeln!(
                file.with_context(|| format!("cannot write {path}"))?,
                "{}",
                serde_json::to_string_pretty(&witness)?
            )?;
            (true, format!("found: {}\nwrote {path}\n", claim(&witness)))
        }
    })
}

async fn verify(
    file: &Path,
    server: Option<String>,
    namespace: Option<String>,
    gateway: &gateway::ConnectionOptions,
) -> Result<(bool, String)> {
    let not_a_witness = || format!("{} is not a witness", file.display());
    let text = read(file)?;
    let value = json::parse(&text).with_context(not_a_witness)?;
    ensure!(
        value["version"] == VERSION,
        "{} has the version {}, and this program knows only {VERSION}",
        file.display(),
        value["version"]
    );
    let witness: Witness = serde_json::from_str(&text).with_context(not_a_witness)?;
    let on = async |id: &str| rerun(&witness, &GatewayClient::connect(gateway, id).await?).await;
    let verdict = match witness.spec.as_ref().filter(|_| server.is_none()) {
        None => on(server.as_ref().unwrap_or(&witness.server)).await?,
        Some(spec) => {
            let spec = portable_spec(serde_json::from_str(&spec.to_string()).with_context(not_a_witness)?);
            match original(&witness, &spec, gateway).await? {
                Some(original) if serves_its_spec(&original) => on(&witness.server).await?,
                original => rerun_in_temporary_server(&witness, spec, original, namespace, gateway).await?,
            }
        }
    };
    Ok(match verdict {
        Ok(()) => (true, format!("holds: {}\n", claim(&witness))),
        Err(flaw) => (false, format!("does not hold: {flaw}\n")),
    })
}

/// The server that the witness names, if it can be read and still has this spec and image.
async fn original(
    witness: &Witness,
    spec: &GermlineToolSpec,
    gateway: &gateway::ConnectionOptions,
) -> Result<Option<GermlineTool>> {
    let (namespace, name) = gateway::split(&witness.server, "")?;
    let server = Api::<GermlineTool>::namespaced(gateway.client().await?, &namespace).get(&name).await;
    Ok(server.ok().filter(|server| portable_spec(pinned_spec(server)) == *spec))
}

async fn rerun(witness: &Witness, server: &GatewayClient) -> Result<Result<(), WitnessError>> {
    let advice = || {
        format!(
            "declare a server with the image {} and the sink {}, and name it with --server",
            witness.image, witness.sink
        )
    };
    let policy = server.policy().await.with_context(advice)?;
    witness.verify(&policy, &|run| replay(server, &witness.tool, run)).await
}

async fn rerun_in_temporary_server(
    witness: &Witness,
    spec: GermlineToolSpec,
    original: Option<GermlineTool>,
    namespace: Option<String>,
    gateway: &gateway::ConnectionOptions,
) -> Result<Result<(), WitnessError>> {
    if let Err(flaw) = witness.check_claim(&temporary::detach(spec.clone(), "dummy").policy("")?) {
        return Ok(Err(flaw));
    }
    let (own, _) = gateway::split(&witness.server, "")?;
    // A user who may not read a namespace may still be allowed to work in it.
    let is_gone = matches!(Api::<Namespace>::all(gateway.client().await?).get_opt(&own).await, Ok(None));
    let namespace = namespace.or((!is_gone).then(|| own.clone()));
    // A server that is only stopped still has its files, configuration and pull secrets.
    let original = original.filter(|_| namespace.as_ref() == Some(&own));
    let spec = original.as_ref().map_or(spec, pinned_spec);
    let startup = list(spec.startup.endpoints.iter().filter_map(|endpoint| endpoint.url.as_ref()), "nothing");
    let note = format!("Starting a temporary server from {}. While it starts, it can reach {startup}.", spec.image);
    eprintln!("{}", printable(&note));
    let work = async |server: &GatewayClient| rerun(witness, server).await;
    let verdict = TemporaryServer::run(gateway, namespace.as_deref(), "witness", spec, work).await?;
    if original.is_none() && matches!(verdict, Err(WitnessError::NotReproduced(_))) {
        eprintln!("A witness has no data of spec.files or spec.config. If it needs that, name a server with --server.");
    }
    Ok(verdict)
}

fn claim(witness: &Witness) -> String {
    let Witness { image, tool, sink, sources, .. } = witness;
    format!("in the image {image}, what the tool {tool} would send the sink {sink} depends on {}", list(sources, ""))
}
