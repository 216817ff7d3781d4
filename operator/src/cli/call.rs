//! `germline call`: calls one tool, and prints its result, the copies that ran and the requests that were refused.

use std::fmt::Write;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use germline_protocol::call::{CopyUsed, DO_NOT_RETRY, DenialReason, Denied, Outcome};
use germline_receipt::{RECEIPT_KEY, SALT_KEY};
use serde::Deserialize;
use serde_json::{Value, json};

use super::gateway::{self, Declined, GatewayClient};
use super::{ArgumentOptions, Format, list, print, print_json, suggest};

#[derive(clap::Args)]
pub struct CallOptions {
    /// The server, as NAMESPACE/NAME.
    server: String,
    /// The name of the tool.
    tool: String,
    #[command(flatten)]
    arguments: ArgumentOptions,
    /// Also print the YAML for sinks that would allow the refused requests.
    #[arg(long)]
    suggest: bool,
    /// Write the receipt to this file, which must not exist, and print its salt.
    #[arg(long, value_name = "FILE")]
    receipt: Option<PathBuf>,
    /// The output format. `json` prints the MCP result, or `{"error": ...}`.
    #[arg(short, long, default_value = "text")]
    output: Format,
    #[command(flatten)]
    gateway: gateway::ConnectionOptions,
}

/// The exit code is 0 only if the call's outcome is `ok`.
pub async fn run(options: CallOptions) -> Result<ExitCode> {
    let (arguments, is_json) = (options.arguments.parse()?, options.output == Format::Json);
    ensure!(!(is_json && options.suggest), "--suggest prints YAML, and so cannot go with --output json");
    let server = GatewayClient::connect(&options.gateway, &options.server).await?;
    match server.tool(&options.tool).await {
        // A server that is not ready cannot list its tools. Call it anyway: the refusal has the cause and a receipt.
        Err(error) if error.downcast_ref().is_some_and(|list: &Declined| list.status.is_success()) => {}
        listed => drop(listed?),
    }
    // Create the file first. If that failed after the call, the receipt would be lost.
    let create = |path| {
        File::create_new(path).map(|file| (file, path)).with_context(|| format!("cannot write {}", Path::display(path)))
    };
    let receipt = options.receipt.as_deref().map(create).transpose()?;
    let response = server.exchange("tools/call", json!({"name": options.tool, "arguments": arguments})).await;
    if let Some((mut file, path)) = receipt {
        let keys = response
            .as_ref()
            .ok()
            .map(|response| response.as_ref().map_or_else(|error| &error["data"], |result| &result["_meta"]));
        match keys.and_then(|keys| keys[RECEIPT_KEY].as_str().zip(keys[SALT_KEY].as_str())) {
            Some((receipt, salt)) => {
                std::io::Write::write_all(&mut file, format!("{receipt}\n").as_bytes())?;
                if !is_json {
                    print(&format!("Salt: {salt}\n"))?;
                }
            }
            None => std::fs::remove_file(path)?,
        }
    }
    let response =
        response.with_context(|| format!("the call has no answer, and may have had its effect: {DO_NOT_RETRY}"))?;
    if is_json {
        let printed = response.unwrap_or_else(|error| json!({"error": error}));
        print_json(&printed)?;
        return Ok(exit_code(&printed["_meta"]));
    }
    let (lines, meta) = match response {
        Ok(result) => {
            let line = |block: &serde_json::Value| {
                block["text"].as_str().map_or_else(|| format!("[{} content]", block["type"]), Into::into)
            };
            let lines: Vec<_> = result["content"].as_array().into_iter().flatten().map(line).collect();
            (
                if lines.is_empty() { vec![result["structuredContent"].to_string()] } else { lines },
                result["_meta"].clone(),
            )
        }
        Err(error) if error["data"]["germline.dev/outcome"].is_string() => {
            (vec![format!("error {}: {}", error["code"], error["message"])], error["data"].clone())
        }
        Err(error) => bail!("{}", error["message"].as_str().unwrap_or_default()),
    };
    let copies: Vec<CopyUsed> = serde_json::from_value(meta["germline.dev/copies"].clone())?;
    let denied: Vec<Denied> = serde_json::from_value(meta["germline.dev/denied"].clone())?;
    let diverged: Vec<String> = serde_json::from_value(meta["germline.dev/diverged"].clone())?;
    let outcome = meta["germline.dev/outcome"].as_str().unwrap_or_default();

    // The result is indented, so that it cannot pass for the lines that follow.
    let mut text = format!("Result:\n  {}\nOutcome: {outcome}\nCopies:\n", lines.join("\n").replace('\n', "\n  "));
    let sink = |sink: &Option<String>| sink.as_ref().map_or("no sink".into(), |name| format!("sink {name}"));
    for copy in &copies {
        writeln!(text, "  {}: pod {} ({})", sink(&copy.sink), copy.pod, copy.method)?;
    }
    writeln!(text, "Refused:{}", if denied.is_empty() { " nothing" } else { "" })?;
    for refused @ Denied { sink: from, method, host, path, reason, .. } in &denied {
        let request = match method {
            Some(method) => format!("{method} {host}{}", path.as_deref().unwrap_or_default()),
            None if *reason == DenialReason::Host => format!("DNS {host}"),
            None => format!("connection {host}").trim_end().into(),
        };
        writeln!(text, "  {}: {} ({})", sink(from), request.escape_debug(), refused.why())?;
    }
    writeln!(text, "Diverged: {}", list(&diverged, "none"))?;
    if options.suggest {
        text += &suggest::suggest(&server.object().await?.spec, &options.tool, &arguments, &denied)?;
    }
    print(&text)?;
    Ok(exit_code(&meta))
}

fn exit_code(meta: &Value) -> ExitCode {
    match Outcome::deserialize(&meta["germline.dev/outcome"]) {
        Ok(Outcome::Ok) => ExitCode::SUCCESS,
        _ => ExitCode::FAILURE,
    }
}
