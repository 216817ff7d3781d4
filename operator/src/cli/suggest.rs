//! Suggests the `spec.sinks` that would allow the requests that a call was denied.

use anyhow::Result;
use germline_api::{EndpointSpec, GermlineToolSpec, SinkSpec};
use germline_flow::{self as flow, Arguments, Origin};
use germline_protocol::call::{DenialReason, Denied};

/// The whole of `spec.sinks` with the additions, as YAML under a comment.
pub fn suggest(spec: &GermlineToolSpec, tool: &str, arguments: &Arguments, denied: &[Denied]) -> Result<String> {
    let mut sinks = spec.sinks.clone();
    for request in denied {
        // A server chose these strings, so only what parses as a host goes on.
        let Some(origin) = Origin::of(&request.host) else { continue };
        let is_there = |endpoint: &EndpointSpec| {
            let parsed = endpoint.url.as_deref().and_then(|url| flow::Endpoint::parse(url).ok());
            parsed.filter(|parsed| parsed.origin.host.covers(&origin.host))
        };
        let holds_it = |value: &serde_json::Value| {
            value
                .as_str()
                .filter(|url| url.contains("://"))
                .and_then(Origin::of)
                .is_some_and(|own| own.host == origin.host)
        };
        let owner = sinks
            .iter()
            .enumerate()
            .find_map(|(index, sink)| sink.endpoints.iter().find_map(|own| Some((index, own.clone(), is_there(own)?))));
        let (index, endpoint) = match (request.reason, owner) {
            (DenialReason::Path | DenialReason::Method, Some((index, own, parsed))) => {
                let url = format!("{}{}", parsed.origin, request.path.as_deref().unwrap_or_default());
                let Ok(wanted) = flow::Endpoint::parse(&url) else { continue };
                let url = Some(if request.reason == DenialReason::Method {
                    own.url.clone().unwrap_or(url)
                } else {
                    format!("{}{}", wanted.origin, wanted.prefix())
                });
                (index, EndpointSpec { url, methods: request.method.clone().map(|method| vec![method]), ..own })
            }
            // The host has a sink, which does not serve this tool.
            (DenialReason::Host, Some((index, own, _))) => {
                let sink = &mut sinks[index];
                sink.exclude_tools.retain(|name| name != tool);
                sink.tools
                    .iter_mut()
                    .filter(|tools| !tools.iter().any(|name| name == tool))
                    .for_each(|tools| tools.push(tool.into()));
                (index, own)
            }
            (DenialReason::Host, None) => {
                let from_argument = arguments.iter().find(|(_, value)| holds_it(value)).map(|(name, _)| name.clone());
                let url = from_argument.is_none().then(|| origin.to_string());
                let endpoint = EndpointSpec { url, from_argument, ..EndpointSpec::default() };
                if sinks.iter().any(|sink| sink.endpoints.contains(&endpoint)) {
                    continue;
                }
                sinks.push(new_sink(&sinks, &origin, tool));
                (sinks.len() - 1, endpoint)
            }
            _ => continue,
        };
        if !sinks[index].endpoints.contains(&endpoint) {
            sinks[index].endpoints.push(endpoint);
        }
    }
    // A refusal holds too little of the request to write a rule from.
    let lacks_rule = |(new, old): (&SinkSpec, &SinkSpec)| new.requests.is_some() && new != old;
    let needs_rules =
        denied.iter().any(|one| one.reason == DenialReason::Rule) || sinks.iter().zip(&spec.sinks).any(lacks_rule);
    let advice =
        "The sink's requests need a rule for this call. `germline learn --server` with the same call writes it.";
    match (sinks == spec.sinks, needs_rules) {
        (true, true) => return Ok(format!("Suggestion: {advice}\n")),
        (true, false) => return Ok("Suggestion: none; no change to the sinks would allow more of this call\n".into()),
        (false, _) => {}
    }
    let advice = if needs_rules { format!("# {advice}\n") } else { String::new() };
    let warning = "# These sinks would allow what was refused. The server chose the hosts, and a sink with receives: [all]\n\
                   # learns everything: keep only what you trust, and narrow receives. HTTPS is assumed for new hosts.\n";
    Ok(format!("{warning}{advice}{}", super::yaml::to_string(&serde_json::json!({"sinks": sinks}))?))
}

fn new_sink(others: &[SinkSpec], origin: &Origin, tool: &str) -> SinkSpec {
    let name = SinkSpec::name_for(&origin.host.to_string(), others);
    SinkSpec { name, tools: Some(vec![tool.into()]), receives: vec!["all".into()], ..SinkSpec::default() }
}
