//! Builds the imported server's sink, so that each credential is sent only to its own host.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::secrets::{Extracted, ExtractedSecret, MAX_SECRETS, NamedEndpoint, SecretKind, SecretOwner};

/// Stands where the file does not say which host a secret is for. No name under `.invalid` ever resolves.
const UNKNOWN_HOST: &str = "replace-me.invalid";
const AWS_KEY: [&str; 3] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];

impl NamedEndpoint {
    fn is_tcp(&self) -> bool {
        !self.origin.starts_with("http")
    }
}

/// The one endpoint that the file shows a secret to be for.
fn home<'a>(owner: &SecretOwner, endpoints: &'a [NamedEndpoint]) -> Option<&'a NamedEndpoint> {
    let is_own = |endpoint: &&NamedEndpoint| match owner {
        SecretOwner::Unknown => false,
        SecretOwner::Origin(origin) => endpoint.origin == *origin,
        // As in `TRACKER_TOKEN` and `--url https://api.tracker.example`.
        SecretOwner::Service(service) if endpoint.service.is_empty() && service.len() == 1 => {
            endpoint.host.rsplit('.').nth(1) == Some(&service[0])
        }
        SecretOwner::Service(service) => endpoint.service == *service,
    };
    let mut own = endpoints.iter().filter(is_own);
    own.next().filter(|first| own.all(|other| other.origin == first.origin))
}

/// Forgets the value of a secret that can be delivered in no safe way.
fn credential(
    server: &str,
    secret: &mut ExtractedSecret,
    endpoints: &[NamedEndpoint],
    notes: &mut Vec<String>,
) -> Value {
    let (key, home) = (&secret.key, home(&secret.place.owner, endpoints));
    // An API's token is no database's password, unless it is named for that database.
    let home = home.filter(|home| !(home.is_tcp() && home.service.is_empty() && secret.kind == SecretKind::Token));
    let (field, target) = secret.file.as_ref().map_or(("env", key), |file| ("file", file));
    let mut credential = json!({"secretKeyRef": {"name": server, "key": key}, field: target});
    notes.extend(secret.file.as_ref().map(|_| format!("{key} is the content of a file on your machine.")));
    if let (SecretKind::Postgres { tls }, Some((_, user)), Some(home)) = (secret.kind, &secret.place.inject, home) {
        (credential["hosts"], credential["inject"]) =
            (json!([home.host]), json!({"postgres": {"user": user, "tls": tls}}));
        notes.extend(tls.then(|| {
            "Germline verifies the database's certificate. If a private CA signed it, add a caBundle.".into()
        }));
        return credential;
    }
    let is_short = secret.value.as_ref().is_some_and(|value| !germline_egress::is_distinct(value.trim().as_bytes()));
    // The server can send a Plain value to any host of its sink.
    let is_alone = endpoints.iter().all(|other| other.is_tcp() || home.is_some_and(|home| home.origin == other.origin));
    let is_plain = match secret.kind {
        SecretKind::Setting | SecretKind::Postgres { .. } => true,
        _ if home.is_some_and(NamedEndpoint::is_tcp) => true,
        SecretKind::Signing => is_alone,
        SecretKind::Password => is_short && is_alone,
        SecretKind::Token => false,
    };
    if is_plain {
        credential["delivery"] = "Plain".into();
        return credential;
    }
    // `hosts` cannot tell two ports of one host apart.
    let home = home.filter(|home| {
        endpoints.iter().all(|other| other.is_tcp() || other.host != home.host || other.origin == home.origin)
    });
    credential["hosts"] = json!([home.map_or(UNKNOWN_HOST, |home| &home.host)]);
    match &secret.place.inject {
        Some((field, name)) if (*field, &*name.to_ascii_lowercase()) != ("header", "authorization") => {
            credential["inject"] = json!({*field: name})
        }
        _ => {}
    }
    if home.is_none() {
        notes.push(format!(
            "{key} goes to no host. Put its API in place of {UNKNOWN_HOST}, in its hosts and in endpoints."
        ));
    }
    if is_short {
        secret.value = None;
        notes.push(format!(
            "The file's {key} is too short for a placeholder. Store a longer one, or use delivery: Plain."
        ));
    } else if secret.kind == SecretKind::Signing {
        notes.push(format!("{key} may need delivery: Plain, with which the server could send it to any endpoint."));
    }
    credential
}

/// The host whose requests Germline signs, if the server has an AWS key.
fn aws_host(
    secrets: &[ExtractedSecret],
    endpoints: &mut Vec<NamedEndpoint>,
    notes: &mut Vec<String>,
) -> Option<String> {
    AWS_KEY[..2].iter().all(|key| secrets.iter().any(|secret| secret.key == *key)).then_some(())?;
    let is_own = |endpoint: &&NamedEndpoint| {
        !endpoint.is_tcp() && endpoint.service.iter().any(|word| word == "aws" || word == "s3")
    };
    if let Some(own) = endpoints.iter().find(is_own) {
        return Some(own.host.clone());
    }
    let host = String::from("*.amazonaws.com");
    notes.push(format!("{host} includes other people's buckets. Name the hosts that the server needs in its place."));
    endpoints.push(NamedEndpoint {
        origin: format!("https://{host}"),
        host: host.clone(),
        service: vec!["aws".into()],
    });
    Some(host)
}

/// `None` if the server needs no sink.
pub fn sink(server: &str, found: &mut Extracted, notes: &mut Vec<String>) -> Result<Option<Value>> {
    let Extracted { secrets, endpoints, has_other_hosts, .. } = found;
    ensure!(
        secrets.len() <= MAX_SECRETS,
        "more than {MAX_SECRETS} of its values may be secrets, and a sink has no more credentials"
    );
    if *has_other_hosts {
        notes.push("A value names a proxy, a registry or a host that cannot be told, which is no endpoint.".into());
    }
    if secrets.is_empty() && endpoints.is_empty() {
        notes.push("It has no sink, so it reaches nothing; `germline call --suggest` shows what it tries to.".into());
        return Ok(None);
    }
    let aws_host = aws_host(secrets, endpoints, notes);
    let credential = |secret: &mut ExtractedSecret| match aws_host.as_ref().filter(|_| AWS_KEY.contains(&&*secret.key))
    {
        Some(host) => json!({"secretKeyRef": {"name": server, "key": secret.key}, "env": secret.key, "hosts": [host]}),
        None => credential(server, secret, endpoints, notes),
    };
    let credentials: Vec<_> = secrets.iter_mut().map(credential).collect();
    let mut origins: BTreeSet<_> = endpoints.iter().map(|endpoint| endpoint.origin.clone()).collect();
    if credentials.iter().any(|credential| credential["hosts"][0] == UNKNOWN_HOST) {
        origins.insert(format!("https://{UNKNOWN_HOST}"));
    } else if origins.is_empty() {
        notes.push(format!("A sink needs an endpoint; put what the server must reach in place of {UNKNOWN_HOST}."));
        origins.insert(format!("https://{UNKNOWN_HOST}"));
    }
    ensure!(origins.len() <= 32, "it names more than 32 hosts");
    let is_local =
        |host: &str| ["localhost", "[::1]", "host.docker.internal"].contains(&host) || host.starts_with("127.");
    if endpoints.iter().any(|endpoint| is_local(&endpoint.host)) {
        notes.push("An endpoint is on your machine; name one that the cluster can reach.".into());
    }
    if credentials.iter().any(|credential| credential["delivery"] == "Plain") {
        notes.push(
            "The server sees each Plain value, and starts afresh for each call. Write out those that are public."
                .into(),
        );
    }
    let endpoints: Value = origins.into_iter().map(|url| json!({"url": url})).collect();
    let mut sink = json!({"name": "api", "receives": ["all"], "endpoints": endpoints});
    if !credentials.is_empty() {
        sink["credentials"] = credentials.into();
    }
    Ok(Some(sink))
}
