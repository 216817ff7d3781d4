//! Classifies a setting by its name: `JIRA_API_TOKEN` is a secret, and `JIRA_URL` belongs to the same service.

/// Any name that contains one of these is a secret's.
const SECRET_PARTS: &str = "auth bearer cookie cred key pass private pw secret session token";
/// And any name with one of these words.
const SECRET_WORDS: &str = "code cvv jwt license mnemonic otp pat pin psk salt seed sig signature sk totp";
/// The last words of names whose values are numbers.
const NUMBERS: &str = "attempts bytes concurrency connections count days delay depth height interval kb length limit \
                       mb minutes ms port results retries rows sec seconds secs size temperature timeout ttl width workers";
/// The last words of names whose values are paths.
const PATHS: &str = "dir directories directory dirs file folder home path paths root";
/// The last words of names whose values are a few words.
const SETTINGS: &str = "accept agent branch browser bucket caps channel cluster collection context database dataset db \
                        dbname domain domains email encoding engine env environment features filter format host \
                        hostname hosts lang language level locale location method mode model name namespace org \
                        organization owner partition profile project projects protocol provider pythonioencoding \
                        region repo repository scheme schema scope scopes sslmode stage table tags team tenant theme \
                        timezone tools toolsets transport type tz user username version warehouse workspace zone";
/// The last words of other names that are understood.
const OTHERS: &str = "addr address args config debug dsn enabled endpoint header headers help id ids only options ssl \
                      stdio tls uri url verbose";
/// Words of names whose values restrict the server.
const RESTRICTING: &str = "allow allowed allowlist block blocked deny denied disable disabled enable enabled exclude \
                           excluded include only readonly ref";
/// Words that do not say which service a name belongs to.
const GENERIC: &str = "access account addr address admin api apikey apitoken app auth authorization base baseurl bearer \
                       bot client connection endpoint header headers host hostname instance integration key mcp pass \
                       passwd password pat personal port pwd secret server service site string token uri url user";

pub fn has(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|own| own == word)
}

/// The lower-case words of a name, in any spelling: `JIRA_API_TOKEN`, `--jira-api-token` or `jiraApiToken`.
#[derive(Clone, Default)]
pub struct SettingName(Vec<String>);

impl SettingName {
    pub fn new(text: &str) -> Self {
        let mut spaced = String::new();
        for (before, c) in std::iter::once(' ').chain(text.chars()).zip(text.chars()) {
            spaced.extend((before.is_ascii_lowercase() && c.is_ascii_uppercase()).then_some(' '));
            spaced.push(if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { ' ' });
        }
        // PostgreSQL's variables are written as one word.
        if text.starts_with("PG") {
            spaced.insert(2, ' ');
        }
        Self(spaced.split_whitespace().map(Into::into).collect())
    }

    pub fn words(&self) -> &[String] {
        &self.0
    }

    pub fn has_any(&self, list: &str) -> bool {
        self.0.iter().any(|word| has(list, word))
    }

    pub fn ends_in(&self, list: &str) -> bool {
        self.0.last().is_some_and(|word| has(list, word))
    }

    pub fn is_secret(&self) -> bool {
        let has_part = |word: &String| SECRET_PARTS.split(' ').any(|part| word.contains(part));
        self.0.iter().any(has_part) || self.has_any(SECRET_WORDS)
    }

    /// As in `API_TOKEN`, and unlike in `TOKEN_URL`.
    pub fn ends_in_secret(&self) -> bool {
        Self(self.0.last().cloned().into_iter().collect()).is_secret()
    }

    /// Whether the secret is of the kind that an API issues, and takes in a request.
    pub fn is_token(&self) -> bool {
        self.has_any("apikey apitoken authorization bearer jwt key pat token")
    }

    /// Whether the server computes with the secret, or speaks a protocol that Germline does not read.
    pub fn needs_the_real_value(&self) -> bool {
        let is_for_http = (self.ends_in("token") || self.has_any("api")) && !self.has_any("aws");
        !is_for_http
            && self.has_any(
                "aws connection db database dsn encryption hmac imap ldap mariadb mnemonic mongo mongodb mssql mysql \
             passphrase pg pin postgres postgresql private redis salt seed signing smtp ssh totp",
            )
    }

    pub fn is_number(&self) -> bool {
        match self.is_secret() {
            true => {
                self.ends_in("minutes ms port seconds timeout ttl") || (self.has_any("max") && self.ends_in("tokens"))
            }
            false => self.ends_in(NUMBERS) || self.has_any("max min"),
        }
    }

    pub fn is_path(&self) -> bool {
        self.ends_in(PATHS)
    }

    pub fn is_setting(&self) -> bool {
        self.ends_in(SETTINGS) && (!self.is_secret() || self.ends_in("method mode provider scheme type"))
    }

    /// Whether the server reads the value itself, so that a placeholder would break it or lift a restriction.
    pub fn is_read_by_the_server(&self) -> bool {
        let is_read = self.ends_in(NUMBERS) || self.is_path() || self.ends_in(SETTINGS) || self.ends_in("id ids");
        is_read || (self.has_any(RESTRICTING) && !self.ends_in_secret())
    }

    /// Whether it is a name, and not the first half of a password with `=` or `:` in it.
    pub fn is_known(&self) -> bool {
        let is_secret = self.ends_in(GENERIC) || self.ends_in(SECRET_WORDS) || self.ends_in(SECRET_PARTS);
        is_secret || self.is_read_by_the_server() || self.is_number() || self.ends_in(OTHERS)
    }

    pub fn is_proxy_or_registry(&self) -> bool {
        self.has_any("mirror npm pip proxy pypi registry uv yarn")
    }

    /// The words that say which service it belongs to: `jira` for both `JIRA_URL` and `JIRA_API_TOKEN`.
    pub fn service(&self) -> Vec<String> {
        self.0.iter().filter(|word| !has(GENERIC, word)).cloned().collect()
    }
}
