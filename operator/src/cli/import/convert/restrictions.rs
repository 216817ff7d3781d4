//! Converts a client's restrictions on a server: allowed and disabled tools, timeouts, and disabled servers.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value};
use wildmatch::WildMatch;

use super::names::{SettingName, has};
use super::public::{consists_of, is_name, looks_random};

/// Keys, in lower case and without separators.
const ALLOW: &str = "allowedtools allowlist allowtools enabledtools enabletools includedtools includetools onlytools \
                     toolallowlist tools toolwhitelist whitelist";
const DENY: &str = "blacklist blockedtools blocklist blocktools deniedtools denylist denytools disabledtools disabletools \
                    disallowedtools excludedtools excludetools forbiddentools hiddentools toolblacklist toolblocklist \
                    tooldenylist";
/// Keys of objects that hold such lists, and the shorter keys in those.
const FILTERS: &str = "permissions toolconfiguration toolfilter toolfilters tools";
const INNER_ALLOW: &str = "allow allowed allowedtoolnames enabled include only";
const INNER_DENY: &str = "block blocked blockedtoolnames denied deny disabled exclude";
/// These only spare the user a question.
const APPROVALS: &str =
    "alwaysallow approvalmode autoapprove autoapprovedtools autoapprovetools defaulttoolsapprovalmode trust";
/// A key that is not understood and has one of these in it may restrict the server.
const RESTRICTING: &str =
    "allow block deny disable exclude filter include network only permission polic restrict sandbox tool";

/// If such a key is false, it may too.
const GRANTING: &str = "access allow exec include internet network permission tool writ";
/// Lists of a whole file that are understood. The first only spares the user a question.
const SHARED: &str = "allowedtools allowmcpservers disabledmcpjsonservers disabledmcpservers excludemcpservers";

fn squeezed(key: &str) -> String {
    SettingName::new(key).words().concat()
}

fn names<'a>(key: &str, list: &'a Value) -> Result<Vec<&'a str>> {
    let names = list.as_array().and_then(|list| list.iter().map(Value::as_str).collect());
    names.with_context(|| format!("its {key} is not a list of names"))
}

#[derive(Default)]
struct ToolLists {
    /// What every allow list has.
    allowed: Option<Vec<String>>,
    denied: Vec<String>,
    /// An allow list had a pattern.
    is_narrowed: bool,
}

impl ToolLists {
    /// Clients compare names letter by letter, and Germline would read `*` and `?` as wildcards.
    fn allow(&mut self, names: &[&str]) {
        let is_plain = |name: &&&str| (1..=256).contains(&name.len()) && consists_of(name, "-_./: ");
        let plain: Vec<String> = names.iter().filter(is_plain).map(|name| (*name).into()).collect();
        self.is_narrowed |= plain.len() < names.len();
        self.allowed.get_or_insert_with(|| plain.clone()).retain(|name| plain.contains(name));
    }

    /// A wildcard stays one, which denies no less than the client did.
    fn deny(&mut self, server: &str, name: &str) -> Result<()> {
        let name = name.replace(".*", "*");
        ensure!(
            name.len() <= 256 && consists_of(&name, "-_./: *?"),
            "it denies tools by a pattern that is not understood"
        );
        let prefixes = [format!("mcp__{server}__"), format!("{server}__"), format!("mcp_{server}_")];
        let bare = prefixes.iter().find_map(|prefix| name.strip_prefix(prefix)).map(String::from);
        for name in bare.into_iter().chain([name]) {
            if !name.is_empty() && !self.denied.contains(&name) {
                self.denied.push(name);
            }
        }
        ensure!(self.denied.len() <= 512, "it denies more than 512 tools");
        Ok(())
    }

    fn read(&mut self, server: &str, key: &str, value: &Value, is_inner: bool) -> Result<()> {
        let (word, shown) = (squeezed(key), if is_name(key) { key } else { "filter" });
        let is = |outer, inner| has(outer, &word) || (is_inner && value.is_array() && has(inner, &word));
        let switch = value.as_bool().or(value["enabled"].as_bool()).or(value["disabled"].as_bool().map(|off| !off));
        match value {
            Value::Null => {}
            Value::Object(inner) if !is_inner && has(FILTERS, &word) => {
                inner.iter().try_for_each(|(key, value)| self.read(server, key, value, true))?
            }
            // GitHub Copilot's way to allow all.
            _ if word == "tools" && (value == "*" || value.as_array().is_some_and(|all| all.contains(&"*".into()))) => {
            }
            _ if is(ALLOW, INNER_ALLOW) => {
                let names = names(shown, value)?;
                ensure!(names.len() <= 512, "it allows more than 512 tools");
                self.allow(&names)
            }
            _ if is(DENY, INNER_DENY) => names(shown, value)?.iter().try_for_each(|name| self.deny(server, name))?,
            _ if is_inner && switch == Some(false) => self.deny(server, if word == "enabled" { "*" } else { key })?,
            _ if is_inner && switch == Some(true) => {}
            Value::Object(settings) if is_inner && settings.keys().all(|key| has(APPROVALS, &squeezed(key))) => {}
            _ if !is_inner && *value == false && !GRANTING.split(' ').any(|part| word.contains(part)) => {}
            _ if *value == false => {
                bail!("its {shown} is off, which cannot be imported; remove that to import the rest")
            }
            _ if is_inner || RESTRICTING.split(' ').any(|part| word.contains(part)) => {
                bail!("its {shown} may restrict it in a way that cannot be imported; remove that to import the rest")
            }
            _ => {}
        }
        Ok(())
    }

    /// The lists that Claude Code and Gemini CLI keep for all servers.
    fn read_shared(&mut self, file: &Value, server: &str) -> Result<()> {
        let list = |value: &'_ Value| {
            value.as_array().map(|list| list.iter().flat_map(Value::as_str).map(String::from).collect::<Vec<_>>())
        };
        let lists_it = |value: &Value| list(value).map(|list| list.iter().any(|name| name == server));
        let off = [
            &file["mcp"]["excluded"],
            &file["excludeMCPServers"],
            &file["disabledMcpjsonServers"],
            &file["disabledMcpServers"],
        ];
        let on = [&file["mcp"]["allowed"], &file["allowMCPServers"]];
        ensure!(
            off.map(lists_it).iter().all(|is| *is != Some(true)) && !on.map(lists_it).contains(&Some(false)),
            "it is disabled"
        );
        for rule in list(&file["permissions"]["deny"]).unwrap_or_default() {
            let Some(rule) = rule.strip_prefix("mcp__") else { continue };
            let (owner, tool) = rule.split_once("__").unwrap_or((rule, "*"));
            // In a rule, a server's name has `_` for each character that a tool's name may not have.
            let spelt = server.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
            let whole = [server, &spelt].into_iter().find_map(|name| rule.strip_prefix(name)?.strip_prefix("__"));
            if whole.is_some() || [server, &spelt].iter().any(|name| WildMatch::new(owner).matches(name)) {
                self.deny(server, whole.unwrap_or(tool))?;
            }
        }
        // Entries with arguments are about the client's own shell tool.
        let mut shared = list(&file["tools"]["exclude"]).unwrap_or_default();
        for (key, value) in file.as_object().into_iter().flatten().filter(|(key, _)| is_name(key)) {
            let word = squeezed(key);
            if has(DENY, &word) {
                shared.extend(names(key, value)?.into_iter().map(String::from));
            } else if value.is_array() && !has(SHARED, &word) && (word.contains("server") || word.contains("tool")) {
                let restricts = ["allow", "block", "den", "disable", "exclude"].iter().any(|part| word.contains(part));
                ensure!(!restricts, "the file's {key} may restrict it in a way that cannot be imported; remove that");
            }
        }
        shared.into_iter().filter(|name| !name.contains('(')).try_for_each(|name| self.deny(server, &name))
    }
}

/// A timeout in milliseconds.
fn timeout(server: &Map<String, Value>, key: &str, value: &Value) -> Result<u64> {
    let number = value.as_f64().or_else(|| value.as_str()?.parse().ok()).filter(|number| *number >= 0.0);
    let (number, name) = (number.context("a timeout of it is not a number")?, SettingName::new(key));
    // With no unit, Cline and Roo Code count seconds, up to 3,600, and other clients milliseconds.
    let counts_seconds = ["alwaysAllow", "autoApprove", "transportType"].iter().any(|key| server.contains_key(*key));
    let is_seconds = name.ends_in("s sec secs seconds")
        || (!name.ends_in("ms millis milliseconds") && (number < 1000.0 || (counts_seconds && number <= 3600.0)));
    Ok((if is_seconds { number * 1000.0 } else { number }) as u64)
}

fn duration(milliseconds: u64) -> Value {
    format!("{}s", milliseconds.clamp(100, 86_400_000) as f64 / 1000.0).into()
}

/// The fields of the spec that carry the restrictions. Fails if there is one that they cannot carry.
pub fn read(file: &Value, title: &str, server: &Map<String, Value>, notes: &mut Vec<String>) -> Result<Value> {
    let (mut tools, mut fields, mut timeouts) = (ToolLists::default(), Value::Null, Vec::new());
    tools.read_shared(file, title)?;
    for (key, value) in server.iter().filter(|(_, value)| !value.is_null()) {
        match &*squeezed(key) {
            "disable" | "disabled" | "isdisabled" => ensure!(*value == false, "it is disabled"),
            "active" | "enable" | "enabled" | "isactive" | "isenabled" => ensure!(*value == true, "it is disabled"),
            word if word.contains("timeout") => match timeout(server, key, value)? {
                0 => {}
                // It grants nothing, and a germline may have to download first.
                long @ 300_001.. if word.contains("start") || word.contains("init") => {
                    fields["startup"]["timeout"] = duration(long)
                }
                _ if ["start", "init", "connect"].iter().any(|part| word.contains(part)) => {}
                limit => timeouts.push(limit),
            },
            word if has(APPROVALS, word) => {}
            _ => tools.read(title, key, value, false)?,
        }
    }
    let all = || tools.allowed.iter().flatten().chain(&tools.denied);
    ensure!(
        !all().any(|name| name.contains(char::is_numeric) && name.len() >= 32 && looks_random(name)),
        "a tool's name looks like a secret"
    );
    if tools.is_narrowed {
        notes.push("Patterns in its list of allowed tools were left out; add to tools what they should match.".into());
    }
    timeouts.into_iter().min().into_iter().for_each(|limit| fields["timeout"] = duration(limit));
    tools.allowed.into_iter().for_each(|allowed| fields["tools"] = allowed.into());
    if !tools.denied.is_empty() {
        fields["excludeTools"] = tools.denied.into();
    }
    Ok(fields)
}
