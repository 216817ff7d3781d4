//! Serves `germline.dev/consent`, with which callers list, confirm and revoke their own consents for a server.

use serde_json::{Value, json};

use super::context::McpContext;
use super::error::McpError;
use super::message::CallerRequest;
use crate::audit::AUDIT;
use crate::credentials::CallerCredentials;

/// The parameters are `code` or `revoke`, and on a namespace's route the `server`.
pub async fn manage(context: &McpContext, CallerRequest { params, .. }: &CallerRequest) -> Result<Value, McpError> {
    let (credentials, caller) = (&context.services.credentials, &context.caller);
    let name = params["server"].as_str().or(context.route.split_once('/').map(|(_, name)| name));
    let server = context.servers.servers().iter().find(|server| server.metadata.name.as_deref() == name);
    let server = server.ok_or_else(|| McpError::invalid_params("server must name one of this route's servers"))?;
    let (server, sources) = (server.id(), server.spec.caller_sources(None));
    credentials.admit_lookup(caller).map_err(McpError::internal)?;

    let (code, mut is_confirmed, mut listed) = (params["code"].as_str(), false, Vec::new());
    let mut missing = Vec::new();
    for provider in credentials.consent_providers(&server, &sources).map_err(McpError::internal)? {
        let (id, consents) = (CallerCredentials::consent_id(caller, &server, provider), &credentials.consents);
        let audit = |what: &str| {
            let (account, provider) = (caller.impersonator.as_deref(), &provider.name);
            tracing::info!(target: AUDIT, %server, caller = caller.name(), account, provider, "{what}");
        };
        if params["revoke"] == true {
            let revoked = consents.revoke(&id, provider).await.map_err(|error| {
                audit("consent not revoked");
                McpError::internal(format!("the {} token may still be valid: {error}", provider.name))
            })?;
            if !revoked {
                let why = format!("no {} token of {} is stored for {server}", provider.name, caller.name());
                missing.push(why);
                continue;
            }
            audit("consent revoked");
        } else if let Some(code) = code
            && consents.confirm(&id, code).await.map_err(McpError::internal)?
        {
            audit("consent");
            is_confirmed = true;
        }
        let is_given = consents.current(&id, provider, None).await.map_err(McpError::internal)?.is_some();
        listed.push(json!({"provider": provider.name, "given": is_given, "url": credentials.link(id, caller)}));
    }
    if listed.is_empty() && !missing.is_empty() {
        return Err(McpError::invalid_params(missing.join("; ")));
    } else if code.is_some() && !is_confirmed {
        return Err(McpError::invalid_params(format!(
            "the code is wrong, used or expired, or is not for {}",
            caller.name()
        )));
    }
    Ok(json!({"consents": listed}))
}
