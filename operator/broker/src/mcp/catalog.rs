//! Greets a newly started server, and reads its catalog. An entry that cannot be served is left out, with the reason.
//!
//! Entries stay as the server wrote them. Users pin a catalog's digest, so dropping a field would break their pins.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use germline_egress::TrafficMonitor;
use germline_flow::Input;
use germline_mcp::client::{McpClient, MessageTransport, capabilities};
use germline_protocol::call::{MAX_VALUES, count_values};
use germline_protocol::catalog::{Catalog, CatalogList, MAX_NAME, Omission};
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};

use super::message::TransportError;
use super::process::ServerProcess;

const MAX_BYTES: usize = 8 << 20;
/// What the lists other than the tools leave free of that, for the omissions.
const RESERVED_BYTES: usize = 256 << 10;
const RESERVED_VALUES: usize = 4096;
/// Applies to prompts too.
const MAX_TOOLS: usize = 1024;
/// An entry travels nested inside other messages. If a gateway could not parse one, it would lose this whole node.
const MAX_DEPTH: usize = 120;
const MAX_OMISSIONS: usize = 64;
/// A list ends after this many pages in a row with nothing new. Some servers ignore the cursor.
const MAX_IDLE_PAGES: u32 = 16;
/// How long a list other than the tools may take.
const LIST_TIMEOUT: Duration = Duration::from_secs(20);
/// A server that may add tools is asked again this often, until its list has been the same for [`STEADY`].
const POLL: Duration = Duration::from_millis(500);
const STEADY: Duration = Duration::from_secs(2);
/// The longest wait for late tools.
const MAX_WAIT: Duration = Duration::from_secs(10);
const METHOD_NOT_FOUND: i64 = -32601;

/// Each text continues a sentence that begins "the server".
#[derive(Debug, thiserror::Error)]
pub enum CatalogError {
    #[error(transparent)]
    Transport(#[from] TransportError),
    #[error("answered {method} with an error: {error}")]
    Refused { method: &'static str, error: String },
    #[error("gave a catalog that has more than {MAX_VALUES} JSON values or {} MiB", MAX_BYTES >> 20)]
    TooLarge,
    #[error("gave a catalog that {0}")]
    Invalid(String),
}

/// Whether to wait for tools that a server adds soon after it has started.
#[derive(Clone, Copy)]
pub enum LateTools<'a> {
    Possible,
    /// An earlier start of the server gave this catalog.
    Known(&'a Catalog),
}

trait ListingTransport: MessageTransport<Error = TransportError> {}

impl<T: MessageTransport<Error = TransportError>> ListingTransport for T {}

/// One list, from all its pages.
#[derive(Default)]
struct ListedEntries {
    entries: Vec<Value>,
    /// Each entry's index by its name.
    names: BTreeMap<String, usize>,
    omitted: Vec<Omission>,
    /// The size of all pages and of what comes before them in the catalog, in bytes and in JSON values.
    size: (usize, usize),
    has_page: bool,
    /// The error that the first page was answered with.
    refusal: Option<Value>,
}

fn size(value: &Value) -> (usize, usize) {
    let text = value.to_string();
    (text.len(), count_values(text.as_bytes()))
}

fn shorten(error: &Value) -> String {
    error.to_string().chars().take(500).collect()
}

/// `input` is the kinds of question that the server may ask during calls.
pub async fn read_catalog(
    process: &mut ServerProcess,
    input: &BTreeSet<Input>,
    late: LateTools<'_>,
    traffic: Option<&TrafficMonitor>,
) -> Result<Catalog, CatalogError> {
    process.wait_until_listening().await?;
    greet_and_list(&mut process.client, input, late, traffic).await
}

/// The tools that a running server has now.
pub async fn read_tools(process: &mut ServerProcess) -> Result<Vec<Value>, CatalogError> {
    Ok(ListedEntries::read(&mut process.client, CatalogList::Tools).await?.entries)
}

async fn greet_and_list(
    client: &mut McpClient<impl ListingTransport>,
    input: &BTreeSet<Input>,
    late: LateTools<'_>,
    traffic: Option<&TrafficMonitor>,
) -> Result<Catalog, CatalogError> {
    let greeting = client.greet(capabilities(input.iter().map(|kind| kind.name()))).await?;
    let greeting = greeting.map_err(|error| CatalogError::Refused { method: "initialize", error: shorten(&error) })?;
    let declared = Catalog::CAPABILITIES.into_iter().filter(|name| !greeting.capabilities[name].is_null());
    let mut catalog = Catalog {
        server_info: greeting.server_info,
        instructions: greeting.instructions,
        capabilities: declared.map(Into::into).collect(),
        ..Catalog::default()
    };
    if !CatalogList::ALL.iter().any(|list| catalog.has(list.capability())) {
        // Clients ask for tools even if a server has forgotten to declare them.
        let listed = timeout(LIST_TIMEOUT, ListedEntries::read(client, CatalogList::Tools)).await;
        if listed.is_ok_and(|listed| listed.is_ok_and(|listed| !listed.entries.is_empty())) {
            catalog.capabilities.push("tools".into());
        }
    }
    for list in CatalogList::ALL {
        let listed = match list {
            _ if !catalog.has(list.capability()) => continue,
            CatalogList::Tools => {
                let listed;
                (listed, catalog.has_late_tools) =
                    list_tools(client, late, greeting.capabilities["tools"]["listChanged"] == true).await?;
                listed
            }
            _ => list_optional(client, list, size(&serde_json::json!(catalog)), traffic).await?,
        };
        *catalog.list_mut(list) = listed.entries;
        catalog.omitted.extend(listed.omitted);
    }
    let text = serde_json::json!([[[[catalog]]]]).to_string();
    if text.len() > MAX_BYTES || count_values(text.as_bytes()) > MAX_VALUES {
        return Err(CatalogError::TooLarge);
    }
    let too_deep = |_| CatalogError::Invalid(format!("has a serverInfo that is nested more than {MAX_DEPTH} deep"));
    germline_protocol::json::parse(&text).map(|_| catalog).map_err(too_deep)
}

/// Also returns whether the list has changed meanwhile.
async fn list_tools(
    client: &mut McpClient<impl ListingTransport>,
    late: LateTools<'_>,
    may_change: bool,
) -> Result<(ListedEntries, bool), CatalogError> {
    let (list, began) = (CatalogList::Tools, Instant::now());
    let (mut listed, mut changed_at) = (ListedEntries::read(client, list).await?, None);
    while began.elapsed() < MAX_WAIT {
        let is_complete = match late {
            LateTools::Known(known) => {
                !known.has_late_tools || known.tools.iter().all(|tool| listed.names.contains_key(list.key(tool)))
            }
            LateTools::Possible if listed.entries.is_empty() && listed.omitted.is_empty() => listed.refusal.is_some(),
            LateTools::Possible => changed_at.or(may_change.then_some(began)).is_none_or(|at| at.elapsed() >= STEADY),
        };
        if is_complete {
            break;
        }
        sleep(POLL).await;
        let earlier = std::mem::replace(&mut listed, ListedEntries::read(client, list).await?);
        changed_at = if earlier.names.keys().eq(listed.names.keys()) { changed_at } else { Some(Instant::now()) };
    }
    match &listed.refusal {
        Some(error) => Err(CatalogError::Refused { method: list.method(), error: shorten(error) }),
        None => Ok((listed, changed_at.is_some())),
    }
}

/// Many servers lack one of the lists other than the tools, or need their sink to give it. The tools are served anyway,
/// with what was read of the list.
async fn list_optional(
    client: &mut McpClient<impl ListingTransport>,
    list: CatalogList,
    (bytes, values): (usize, usize),
    traffic: Option<&TrafficMonitor>,
) -> Result<ListedEntries, CatalogError> {
    let last_active = || traffic.and_then(TrafficMonitor::last_active);
    let size = (bytes + RESERVED_BYTES, values + RESERVED_VALUES);
    let (before, mut listed) = (last_active(), ListedEntries { size, ..ListedEntries::default() });
    let why = match timeout(LIST_TIMEOUT, listed.add_pages(client, list)).await {
        Err(_) => format!("the server did not give the whole list within {LIST_TIMEOUT:?}"),
        Ok(Err(CatalogError::Transport(error))) if !error.is_of_one_response() => return Err(error.into()),
        Ok(Err(error)) => format!("the server {error}"),
        Ok(Ok(())) => {
            let was_refused =
                last_active() != before && traffic.is_some_and(|traffic| !traffic.record().denied.is_empty());
            match listed.refusal.as_ref().filter(|error| error["code"] != METHOD_NOT_FOUND) {
                _ if was_refused => {
                    "the server tried to use the network for this list; to let it, set spec.startup.sink".into()
                }
                Some(error) => format!("the server answered with an error: {}", shorten(error)),
                None => return Ok(listed),
            }
        }
    };
    listed.omit(list, "", why);
    Ok(listed)
}

impl ListedEntries {
    async fn read(client: &mut McpClient<impl ListingTransport>, list: CatalogList) -> Result<Self, CatalogError> {
        let mut listed = Self::default();
        listed.add_pages(client, list).await.map(|()| listed)
    }

    async fn add_pages(
        &mut self,
        client: &mut McpClient<impl ListingTransport>,
        list: CatalogList,
    ) -> Result<(), CatalogError> {
        let mut idle_pages = 0;
        let add_page = |page| {
            let before = self.entries.len();
            self.add_page(list, page)?;
            idle_pages = if self.entries.len() > before { 0 } else { idle_pages + 1 };
            Ok::<_, CatalogError>(idle_pages < MAX_IDLE_PAGES)
        };
        match client.list(list.method(), add_page).await? {
            Err(error) if !self.has_page => self.refusal = Some(error),
            Err(error) => self.omit(list, "", format!("a later page was answered with an error: {}", shorten(&error))),
            Ok(()) => {}
        }
        Ok(())
    }

    fn add_page(&mut self, list: CatalogList, mut page: Value) -> Result<(), CatalogError> {
        let (bytes, values) = size(&page);
        (self.size, self.has_page) = ((self.size.0 + bytes, self.size.1 + values), true);
        let entries = match page.get_mut(list.field()).map(Value::take) {
            _ if self.size.0 > MAX_BYTES || self.size.1 > MAX_VALUES => return Err(CatalogError::TooLarge),
            Some(Value::Array(entries)) => entries,
            // Go writes an empty list as null.
            Some(Value::Null) => Vec::new(),
            _ if list == CatalogList::Tools && self.entries.is_empty() => {
                return Err(CatalogError::Invalid("has no list of tools".into()));
            }
            _ => Vec::new(),
        };
        let is_named = matches!(list, CatalogList::Tools | CatalogList::Prompts);
        for entry in entries {
            let name = list.key(&entry).to_owned();
            let why = match self.names.get(&name) {
                Some(index) if self.entries[*index] == entry || !is_named => continue,
                Some(_) => "an earlier entry has the same name, and only that one is listed".into(),
                None if name.is_empty() => format!("an entry has no {}", if is_named { "name" } else { "URI" }),
                None if is_named && name.len() > MAX_NAME => format!("its name is longer than {MAX_NAME} bytes"),
                None if list == CatalogList::Tools && !entry["inputSchema"].is_object() => {
                    "it has no inputSchema".into()
                }
                None if depth(&entry) > MAX_DEPTH => format!("it is nested more than {MAX_DEPTH} deep"),
                None if is_named && self.entries.len() == MAX_TOOLS => {
                    return Err(CatalogError::Invalid(format!("has more than {MAX_TOOLS} {}", list.field())));
                }
                None => {
                    self.names.insert(name, self.entries.len());
                    self.entries.push(entry);
                    continue;
                }
            };
            self.omit(list, &name, why);
        }
        Ok(())
    }

    fn omit(&mut self, list: CatalogList, name: &str, reason: String) {
        let omission = Omission { list, name: name.chars().take(MAX_NAME).collect(), reason };
        if self.omitted.len() < MAX_OMISSIONS && !self.omitted.contains(&omission) {
            self.omitted.push(omission);
        }
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use germline_mcp::client::{JsonMessage, SessionPosition};
    use germline_protocol::json::{parse, parse_object};
    use serde_json::json;

    use super::*;

    /// A server that answers one list by its cursor, or refuses it for null. If that is not the tools, it has the tool `a`.
    /// It never answers `logging/setLevel`.
    struct ListingServer<F> {
        list: CatalogList,
        logging: Value,
        page: F,
        responses: VecDeque<Value>,
    }

    impl<F: Fn(&Value) -> Value + Send> MessageTransport for ListingServer<F> {
        type Error = TransportError;

        fn send(&mut self, message: Value, _: Vec<(String, String)>) {
            let (kind, content) = match (message["method"].as_str(), (self.page)(&message["params"]["cursor"])) {
                (Some("initialize"), _) => (
                    "result",
                    json!({"capabilities": {"tools": {"listChanged": true}, "prompts": {}, "logging": self.logging}}),
                ),
                (Some("logging/setLevel"), _) => return,
                (Some(method), page) if method == self.list.method() && !page.is_null() => ("result", page),
                (Some("tools/list"), _) if self.list != CatalogList::Tools => ("result", json!({"tools": tools("a")})),
                _ => ("error", json!({"code": -32601})),
            };
            self.responses.extend(message.get("id").map(|id| json!({"jsonrpc": "2.0", "id": id, kind: content})));
        }

        async fn receive(&mut self) -> Result<JsonMessage, TransportError> {
            let Some(response) = self.responses.pop_front() else { return std::future::pending().await };
            match response["result"].as_str() {
                Some("hang") => std::future::pending().await,
                Some("close") => Err(TransportError::Closed),
                Some(mistake) => Err(TransportError::Malformed(mistake.into())),
                None => Ok(parse_object(response.to_string()).unwrap()),
            }
        }
    }

    async fn read_with(late: LateTools<'_>, page: impl Fn(&Value) -> Value + Send) -> Result<Catalog, CatalogError> {
        read_from(
            late,
            ListingServer { list: CatalogList::Tools, logging: Value::Null, page, responses: VecDeque::new() },
        )
        .await
    }

    async fn read_from(late: LateTools<'_>, server: impl ListingTransport) -> Result<Catalog, CatalogError> {
        greet_and_list(&mut McpClient::new(server, SessionPosition::default()), &BTreeSet::new(), late, None).await
    }

    async fn read(page: impl Fn(&Value) -> Value + Send) -> Result<Catalog, CatalogError> {
        read_with(LateTools::Possible, page).await
    }

    fn tools(names: &str) -> Value {
        names.chars().map(|name| json!({"name": name, "inputSchema": {}})).collect()
    }

    fn names(catalog: &Catalog) -> String {
        catalog.tools.iter().map(|tool| CatalogList::Tools.key(tool)).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn tools_stay_as_written_and_the_other_lists_are_optional() {
        let tool = r#"{"x-future":null,"name":"t","inputSchema":{"maximum":100000000000000000001,"minimum":-0}}"#;
        let catalog = read(|_| json!({"tools": [parse(tool).unwrap()]})).await.unwrap();
        assert_eq!((catalog.tools[0].to_string(), catalog.prompts.len(), catalog.omitted), (tool.into(), 0, vec![]));
    }

    #[tokio::test(start_paused = true)]
    async fn a_refused_oversized_or_missing_list_of_tools_is_an_error() {
        assert!(matches!(read(|_| Value::Null).await, Err(CatalogError::Refused { method: "tools/list", .. })));
        assert!(matches!(read(|_| json!({"tools": ["x".repeat(9 << 20)]})).await, Err(CatalogError::TooLarge)));
        assert!(matches!(read(|_| json!({})).await, Err(CatalogError::Invalid(_))));
    }

    #[tokio::test(start_paused = true)]
    async fn a_list_of_prompts_that_goes_wrong_keeps_its_earlier_pages_and_the_tools() {
        let read = async |second: Value| {
            let first = json!({"prompts": [{"name": "first"}], "nextCursor": 1});
            let page = |cursor: &Value| if cursor.is_null() { first.clone() } else { second.clone() };
            let server =
                ListingServer { list: CatalogList::Prompts, logging: json!({}), page, responses: VecDeque::new() };
            read_from(LateTools::Possible, server).await
        };
        let many = Value::from_iter((0..MAX_TOOLS).map(|number| json!({"name": number.to_string()})));
        for (second, kept, why) in [
            (json!({"prompts": many}), MAX_TOOLS, "more than 1024 prompts"),
            (json!({"prompts": [{"name": "large", "description": "x".repeat(MAX_BYTES - 1000)}]}), 1, "8 MiB"),
            (json!("NaN"), 1, "not valid JSON"),
            (json!("hang"), 1, "whole list"),
        ] {
            let catalog = read(second).await.unwrap();
            assert_eq!((&*names(&catalog), catalog.prompts.len()), ("a", kept));
            assert!(catalog.omitted[0].reason.contains(why), "{:?}", catalog.omitted);
        }
        assert!(read(json!("close")).await.is_err());
    }

    #[tokio::test(start_paused = true)]
    async fn pages_end_when_they_repeat_and_each_tool_is_listed_once() {
        let pagers: [fn(u64) -> Value; 5] = [
            |_| json!({"tools": tools("ab"), "nextCursor": "same"}),
            |at| json!({"tools": tools("ab"), "nextCursor": at + 1}),
            |at| json!({"tools": tools(["a", "b"][at as usize]), "nextCursor": 1 - at}),
            |at| json!({"tools": (at == 3).then(|| tools("ab")), "nextCursor": (at < 3).then_some(at + 1)}),
            |at| if at == 0 { json!({"tools": tools("ab"), "nextCursor": 1}) } else { Value::Null },
        ];
        for (pager, omissions) in pagers.into_iter().zip([0, 0, 0, 0, 1]) {
            let catalog = read(|cursor| pager(cursor.as_u64().unwrap_or(0))).await.unwrap();
            assert_eq!((names(&catalog), catalog.omitted.len()), ("ab".into(), omissions));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_bad_entry_is_named_and_the_others_are_served() {
        let deep = (0..MAX_DEPTH).fold(json!(1), |inner, _| json!({"not": inner}));
        let all = json!([
            tools("a")[0], {"name": "bare"}, {"inputSchema": {}}, null, {"name": "a", "inputSchema": {"type": "object"}},
            {"name": "x".repeat(129), "inputSchema": {}}, {"name": "deep", "inputSchema": deep}, tools("b")[0],
        ]);
        let catalog = read(|_| json!({"tools": all})).await.unwrap();
        let omitted = Vec::from_iter(catalog.omitted.iter().map(|omission| &omission.name));
        assert_eq!(json!([names(&catalog), omitted]), json!(["ab", ["bare", "", "a", "x".repeat(128), "deep"]]));
    }

    #[tokio::test(start_paused = true)]
    async fn tools_that_come_late_are_waited_for_in_every_start() {
        for (first, after) in [("", 8000), ("a", 1500)] {
            let server = || {
                let began = Instant::now();
                move |_: &Value| json!({"tools": tools(if began.elapsed().as_millis() < after { first } else { "ab" })})
            };
            let catalog = read(server()).await.unwrap();
            let again = read_with(LateTools::Known(&catalog), server()).await.unwrap();
            assert_eq!([names(&catalog), names(&again)], ["ab"; 2]);
        }
    }
}
