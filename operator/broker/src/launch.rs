//! A server's command line and environment, worked out as the kubelet and the runtime would.

use germline_wire::cloner::{Image, Launch};
use germline_wire::node::Process;
use germline_wire::pod::{CA_BUNDLE, HOME};

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// The variables through which the usual TLS libraries take a CA bundle.
const TRUST: [&str; 9] = [
    "AWS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
];

/// Gives nothing if neither the spec nor the image has a command.
pub fn launch(process: &Process, image: &Image, ca: String) -> Option<Launch> {
    let mut declared: Vec<(String, String)> = Vec::new();
    for (name, value) in &process.env {
        declared.push((name.clone(), expand(value, &declared)));
    }
    let expanded = |words: &[String]| words.iter().map(|word| expand(word, &declared)).collect::<Vec<_>>();
    let argv = match (&process.command[..], &process.args[..]) {
        ([], []) => [&image.entrypoint[..], &image.cmd].concat(),
        ([], args) => [image.entrypoint.clone(), expanded(args)].concat(),
        (command, args) => [expanded(command), expanded(args)].concat(),
    };

    // A later entry wins.
    let env = ([("PATH", DEFAULT_PATH)].into_iter())
        .chain(image.env.iter().filter_map(|variable| variable.split_once('=')))
        .chain([("HOME", HOME)])
        .chain(declared.iter().map(|(name, value)| (name.as_str(), value.as_str())))
        .chain(TRUST.map(|name| (name, CA_BUNDLE)))
        .map(|(name, value)| (name.to_owned(), value.to_owned()));
    let working_dir =
        process.working_dir.clone().unwrap_or_else(|| format!("/{}", image.working_dir.trim_start_matches('/')));
    (!argv.is_empty()).then(|| Launch { argv, env: env.collect(), working_dir, ca })
}

/// The most that one expanded string may hold, which is also the kernel's limit.
const MAX_STRING: usize = 128 << 10;

/// Replaces `$(NAME)` with the variable's value and `$$` with `$`. An unknown name stays as it is written.
fn expand(text: &str, variables: &[(String, String)]) -> String {
    let (mut output, mut rest) = (String::new(), text);
    // Variables that double one another grow without bound. Past the limit the start fails, and says why.
    while let Some((before, after)) = rest.split_once('$').filter(|_| output.len() <= MAX_STRING) {
        output.push_str(before);
        let reference = after.strip_prefix('(').and_then(|after| after.split_once(')'));
        let known =
            reference.and_then(|(name, after)| Some((&variables.iter().rfind(|(other, _)| other == name)?.1, after)));
        rest = match known {
            Some((value, after)) => {
                output.push_str(value);
                after
            }
            None => {
                output.push('$');
                after.strip_prefix('$').unwrap_or(after)
            }
        };
    }
    output.push_str(rest);
    output.truncate(output.ceil_char_boundary(MAX_STRING + 1));
    output
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(text: &str) -> Vec<String> {
        text.split_whitespace().map(Into::into).collect()
    }

    #[test]
    fn command_and_args_replace_entrypoint_and_cmd_as_in_a_pod() {
        let image = Image { entrypoint: words("entry"), cmd: words("cmd"), ..Image::default() };
        for (command, args, expected) in
            [("", "", "entry cmd"), ("", "a", "entry a"), ("c", "", "c"), ("c", "a", "c a")]
        {
            let process = Process { command: words(command), args: words(args), ..Process::default() };
            assert_eq!(launch(&process, &image, String::new()).unwrap().argv, words(expected));
        }
        assert!(launch(&Process::default(), &Image::default(), String::new()).is_none());
    }

    #[test]
    fn references_expand_as_in_a_pod() {
        let variables = [("A".to_owned(), "1".to_owned())];
        assert_eq!(expand("$(A) $$(A) $(B) $A $ $$$(A) $(A", &variables), "1 $(A) $(B) $A $ $1 $(A");
    }

    #[test]
    fn variables_that_double_one_another_stay_bounded() {
        let env = std::iter::once("x").chain(["$(A)$(A)"; 100]).map(|value| ("A".into(), value.into())).collect();
        let launch =
            launch(&Process { command: words("c"), env, ..Process::default() }, &Image::default(), String::new());
        assert!(launch.unwrap().env.iter().all(|(_, value)| value.len() <= MAX_STRING + 1));
    }
}
