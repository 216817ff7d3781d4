//! `germline receipt`: prints the public keys, and verifies a receipt offline.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use germline_protocol::json;
use germline_receipt::{CONFIG_MAP, Keys, RECEIPT_KEY, digest};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use serde_json::Value;

use super::gateway::Cluster;
use super::{Format, print, print_json, read};

#[derive(clap::Subcommand)]
pub enum ReceiptCommand {
    /// Print every public key that has signed receipts in the cluster, as a JWK Set.
    Key {
        #[command(flatten)]
        cluster: Cluster,
        /// Has no effect: the keys are always printed as JSON.
        #[arg(short, long, default_value = "json")]
        output: Format,
    },
    /// Verify a receipt offline, and print its content. Exits with 1 if it does not verify.
    Verify(VerifyOptions),
}

#[derive(clap::Args)]
pub struct VerifyOptions {
    /// The public keys, as printed by `germline receipt key`.
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// A file with the receipt. It may also be a call's JSON response or a line of the audit log.
    #[arg(value_name = "RECEIPT_FILE")]
    file: PathBuf,
    /// Also check that the call had the arguments in this JSON file.
    #[arg(long, value_name = "FILE", requires = "salt")]
    arguments: Option<PathBuf>,
    /// The value of `germline.dev/salt` in the `_meta` of the call's result.
    #[arg(long, requires = "arguments")]
    salt: Option<String>,
    /// The payload is always JSON. With `json`, a failure is too: `{"error": ...}`.
    #[arg(short, long, default_value = "text")]
    output: Format,
}

pub async fn run(command: ReceiptCommand) -> Result<ExitCode> {
    let (text, code) = match command {
        ReceiptCommand::Key { cluster, .. } => (keys(&cluster).await?.to_json(), ExitCode::SUCCESS),
        ReceiptCommand::Verify(options) => match verify(&options)? {
            Ok(payload) => (format!("{payload:#}\n"), ExitCode::SUCCESS),
            Err(flaw) if options.output == Format::Json => {
                return print_json(&serde_json::json!({"error": flaw})).map(|()| ExitCode::FAILURE);
            }
            Err(flaw) => (format!("does not verify: {flaw}\n"), ExitCode::FAILURE),
        },
    };
    print(&text).map(|()| code)
}

async fn keys(cluster: &Cluster) -> Result<Keys> {
    let (namespace, (name, entry)) = (&cluster.germline_namespace, CONFIG_MAP);
    let about = || format!("cannot read the keys in the ConfigMap {namespace}/{name}");
    let map = Api::<ConfigMap>::namespaced(cluster.client().await?, namespace).get(name).await.with_context(about)?;
    Keys::parse(map.data.unwrap_or_default().get(entry).with_context(about)?).with_context(about)
}

fn verify(options: &VerifyOptions) -> Result<Result<Value, String>> {
    let unusable = |path: &Path| format!("cannot use {}", path.display());
    let keys = Keys::parse(&read(&options.key)?).with_context(|| unusable(&options.key))?;
    let arguments = |path: &PathBuf| json::parse_object(read(path)?).with_context(|| unusable(path));
    let arguments = options.arguments.as_ref().map(arguments).transpose()?;
    let payload = keys.verify(&extract(&read(&options.file)?)).map_err(|flaw| flaw.to_string());
    Ok(payload.and_then(|payload| match arguments.zip(options.salt.as_deref()) {
        Some((arguments, salt)) if !digest::covers(&payload, salt.trim(), &arguments) => {
            Err("it is signed, but not for these arguments with this salt".into())
        }
        _ => Ok(payload),
    }))
}

/// The receipt in a file's text. A mail program may have wrapped it.
fn extract(text: &str) -> String {
    let json = json::parse(text).unwrap_or_default();
    let holders = [&json["result"]["_meta"], &json["error"]["data"], &json["_meta"], &json["data"], &json];
    let found =
        holders.into_iter().map(|holder| &holder[RECEIPT_KEY]).chain([&json["receipt"], &json]).find_map(Value::as_str);
    found.unwrap_or(text).split_whitespace().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_receipt_is_found_in_each_form_that_it_is_saved_in() {
        let (result, error) = (
            r#"{"result": {"_meta": {"germline.dev/receipt": "a.b.c"}}}"#,
            r#"{"data": {"germline.dev/receipt": "a.b.c"}}"#,
        );
        for text in
            ["a.b.c", " a.\r\nb.c\r\n", "\"a.b.c\"\n", r#"{"message": "call", "receipt": "a.b.c"}"#, result, error]
        {
            assert_eq!(extract(text), "a.b.c", "{text}");
        }
    }
}
