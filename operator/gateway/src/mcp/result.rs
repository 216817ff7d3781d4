//! Turns a broker's answer into the caller's result or error. It keeps everything that the server said, adds Germline's
//! `_meta` keys, and adapts the result to the caller's revision of MCP.
//!
//! rmcp adapts only its own typed results, which would drop unknown fields.

use germline_flow::CatalogKind;
use germline_protocol::call::{AnswerBody, CallAnswer, DO_NOT_RETRY, Outcome, Subject};
use http::StatusCode;
use rmcp::model::ErrorCode;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::error::McpError;
use super::warnings::Warnings;

/// Turns an answer into a result with Germline's `_meta`, or into an error with the same keys in `data`.
/// `schema` is the tool's own `outputSchema`, or null.
pub fn from_answer(
    answer: CallAnswer,
    subject: &Subject,
    schema: &Value,
    is_stateless: bool,
) -> (Outcome, Result<Value, McpError>) {
    let (is_tool, warnings) = (subject.kind == CatalogKind::Tool, Warnings::of(&answer));
    let failed = |why: String| match format!("Germline: {why}") {
        why if is_tool => Ok(json!({"content": [{"type": "text", "text": why}], "isError": true})),
        why => Err(json!({"code": ErrorCode::INTERNAL_ERROR, "message": why})),
    };
    let parse = |json: &str| germline_protocol::json::parse(json).ok();
    let parsed = match answer.body {
        AnswerBody::Result(json) => parse(&json).filter(|result| is_result(result, is_tool)).map(Ok),
        AnswerBody::Error(json) => parse(&json)
            .filter(|error| ErrorCode::deserialize(&error["code"]).is_ok() && error["message"].is_string())
            .map(Err),
        AnswerBody::Failure(why) => Some(failed(why)),
    };
    let (outcome, mut response) = match parsed {
        Some(response) => (answer.outcome, response),
        None => {
            let why = format!("the call ran, but the server's answer is not a result of {}", subject.method());
            match answer.copies.iter().any(|copy| copy.sink.is_some()) {
                true => (Outcome::Indeterminate, failed(format!("{why}, and a sink may have acted: {DO_NOT_RETRY}"))),
                false => (Outcome::Failed, failed(why)),
            }
        }
    };

    let keys = match &mut response {
        Ok(result) => {
            match subject.kind {
                _ if subject.completes => {}
                CatalogKind::Tool => {
                    if result["content"].is_null() {
                        result["content"] = json!([]);
                    }
                    // The server may not know that the call failed, as when a limit cut off a request.
                    if outcome != Outcome::Ok {
                        result["isError"] = true.into();
                    }
                    // The earlier revisions get a schema and structured content only if these describe an object.
                    let is_listed = is_stateless || schema["type"] == "object";
                    warnings.add_to_tool(result, if is_listed { schema } else { &Value::Null });
                }
                CatalogKind::Prompt => warnings.add_to_prompt(result),
                CatalogKind::Resource => warnings.add_to_resource(result),
            }
            &mut result["_meta"]
        }
        Err(error) => {
            warnings.add_to_error(error);
            &mut error["data"]
        }
    };
    if !keys.is_object() {
        let own = Some(keys.take()).filter(|data| !data.is_null());
        *keys = Map::from_iter(own.map(|data| ("value".into(), data))).into();
    }
    if let Some(keys) = keys.as_object_mut() {
        // A server must not be able to forge Germline's keys.
        keys.retain(|key, _| !key.to_ascii_lowercase().starts_with("germline.dev/"));
        keys.insert("germline.dev/outcome".into(), outcome.name().into());
        keys.insert("germline.dev/copies".into(), json!(answer.copies));
        keys.insert("germline.dev/denied".into(), json!(answer.denied));
        keys.insert("germline.dev/diverged".into(), json!(answer.diverged));
        if !warnings.lines().is_empty() {
            keys.insert("germline.dev/warnings".into(), warnings.lines().into());
        }
    }
    (outcome, response.map_err(|error| error_for_revision(error, is_stateless)))
}

/// Checks only the parts that Germline relies on. Everything else passes through.
fn is_result(result: &Value, is_tool: bool) -> bool {
    let is_complete = result.get("resultType").is_none_or(|kind| kind == "complete");
    let has_content = !is_tool || result["content"].is_null() || result["content"].is_array();
    result.is_object() && is_complete && has_content && (result["_meta"].is_null() || result["_meta"].is_object())
}

fn error_for_revision(mut error: Value, is_stateless: bool) -> McpError {
    let mut status = StatusCode::OK;
    match ErrorCode::deserialize(&error["code"]) {
        Ok(ErrorCode::RESOURCE_NOT_FOUND) if is_stateless => error["code"] = json!(ErrorCode::INVALID_PARAMS),
        Ok(ErrorCode::MISSING_REQUIRED_CLIENT_CAPABILITY) if is_stateless => status = StatusCode::BAD_REQUEST,
        // These would make a client repeat a call that has run, or open a link of the server's choosing.
        Ok(ErrorCode::HEADER_MISMATCH | ErrorCode::UNSUPPORTED_PROTOCOL_VERSION | ErrorCode(-32042)) => {
            error["code"] = json!(ErrorCode::INTERNAL_ERROR);
        }
        _ => {}
    }
    McpError { status, error }
}

/// Adds the fields that the stateless revision requires, or removes those that the earlier ones do not allow.
pub fn for_revision(mut result: Value, is_stateless: bool, is_cacheable: bool) -> Value {
    let Some(fields) = result.as_object_mut() else { return result };
    if !is_stateless {
        fields.retain(|name, value| name != "resultType" && (name != "structuredContent" || value.is_object()));
    } else if *fields.entry("resultType").or_insert("complete".into()) == "complete" && is_cacheable {
        let ttl = fields.get("ttlMs").and_then(Value::as_u64).unwrap_or(0);
        // Every reply needs authorization, so no shared cache may keep it.
        fields.extend([("ttlMs".into(), ttl.into()), ("cacheScope".into(), "private".into())]);
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(result: Value) -> (Outcome, Value) {
        let (outcome, response) = from_answer(
            CallAnswer::new(Outcome::Ok, AnswerBody::Result(result.to_string())),
            &Subject::tool("t"),
            &Value::Null,
            true,
        );
        (outcome, response.ok().unwrap())
    }

    #[test]
    fn a_server_cannot_forge_germlines_keys() {
        let meta = json!({"germline.dev/receipt": "forged", "germline.dev/denied": ["forged"], "mine": 1});
        let expected = json!({"mine": 1, "germline.dev/outcome": "ok", "germline.dev/copies": [], "germline.dev/denied": [], "germline.dev/diverged": []});
        assert_eq!(answer(json!({"content": [], "_meta": meta})).1["_meta"], expected);
    }

    #[test]
    fn no_form_of_error_escapes_germlines_keys() {
        let respond = |error: Value| {
            from_answer(
                CallAnswer::new(Outcome::Ok, AnswerBody::Error(error.to_string())),
                &Subject::tool("t"),
                &Value::Null,
                true,
            )
        };
        assert_eq!(respond(json!([1, "x", null])).0, Outcome::Failed);
        let data = &respond(json!({"code": 1, "message": "x", "data": "own"})).1.err().unwrap().error["data"];
        assert_eq!((&data["value"], &data["germline.dev/denied"]), (&json!("own"), &json!([])));
    }

    #[test]
    fn a_malformed_result_is_a_failure_that_says_so() {
        for malformed in
            [json!("text"), json!({"content": 1}), json!({"_meta": []}), json!({"resultType": "input_required"})]
        {
            let (outcome, result) = answer(malformed);
            assert_eq!((outcome, &result["isError"]), (Outcome::Failed, &json!(true)));
        }
    }
}
