//! `germline witness`: searches for proof that a server would leak, and verifies such a proof.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use germline_flow::Source;
use germline_protocol::json;
use germline_protocol::replay::{self, ReplayInput, Staging, Transcript};
use germline_witness::{Finding, Search, VERSION, Witness};
use serde_json::{Value, json};

use super::gateway::{self, GatewayClient};
use super::{ArgumentOptions, Format, list, print, print_json, read};

#[derive(clap::Subcommand)]
pub enum WitnessCommand {
    /// Run a call with two different values of withheld data, and compare the requests that the server makes. No
    /// request is really sent. Exits with 1 if it finds no difference.
    Find(FindOptions),
    /// Repeat the two runs in a witness file, and report whether they still show the leak.
    Verify {
        /// A file that `germline witness find` wrote.
        file: PathBuf,
        /// Use this server (NAMESPACE/NAME) in place of the one in the file. It must run the same image.
        #[arg(long)]
        server: Option<String>,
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
        WitnessCommand::Verify { file, server, gateway, .. } => verify(&file, server, &gateway).await?,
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
    let staging = Staging { replies: options.reply.iter().map(reply).collect::<Result<_>>()?, ..Staging::default() };
    let base = ReplayInput { arguments: options.arguments.parse()?, staging };
    let server = GatewayClient::connect(&options.gateway, &options.server).await?;
    let (policy, tool) = (server.policy().await?, server.tool(&options.tool).await?);
    if let Some(unknown) =
        options.sink.iter().chain(base.staging.replies.keys()).find(|name| policy.sink(name).is_none())
    {
        bail!(
            "{} has no sink {unknown:?}; its sinks are: {}",
            server.id,
            list(policy.sinks.iter().map(|sink| &sink.name), "none")
        );
    }

    let mut search = Search::new(&server.id, &policy, &tool, base);
    search.sinks.extend(options.sink);
    search.source = options.source;
    search.value = options.value.map(|text| json::parse(&text).unwrap_or(Value::String(text)));
    eprintln!("Replaying {} in copies that reach no sink...", tool.name);
    Ok(match search.run(&|run| replay(&server, &tool.name, run)).await? {
        Finding::None => (false, "none found: the values that were tried made no difference to any sink\n".into()),
        Finding::NothingWithheld => (false, "none found: no such source is withheld from a sink of this tool\n".into()),
        Finding::Inconclusive(sink) => {
            (false, format!("inconclusive: not deterministic: equal runs sent the sink {sink} different requests\n"))
        }
        Finding::Found(witness) => {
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

async fn verify(file: &Path, server: Option<String>, gateway: &gateway::ConnectionOptions) -> Result<(bool, String)> {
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
    let server = GatewayClient::connect(gateway, server.as_ref().unwrap_or(&witness.server)).await?;
    let advice = || {
        format!(
            "declare a server with the image {} and the sink {}, and name it with --server",
            witness.image, witness.sink
        )
    };
    let policy = server.policy().await.with_context(advice)?;
    Ok(match witness.verify(&policy, &|run| replay(&server, &witness.tool, run)).await? {
        Ok(()) => (true, format!("holds: {}\n", claim(&witness))),
        Err(flaw) => (false, format!("does not hold: {flaw}\n")),
    })
}

fn claim(witness: &Witness) -> String {
    let Witness { image, tool, sink, sources, .. } = witness;
    format!("in the image {image}, what the tool {tool} would send the sink {sink} depends on {}", list(sources, ""))
}
