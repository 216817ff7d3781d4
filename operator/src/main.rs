//! The `germline` binary: the command line, and the controller, gateway and broker as subcommands.

mod cli;
mod cutover;
mod operate;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::cli::Format;
use crate::operate::RuntimeOptions;

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show what each sink of a GermlineTool can and cannot learn. Needs no cluster.
    Plan(cli::plan::PlanOptions),
    /// Call a tool, and show its result, the copies that ran and any requests that were denied.
    Call(cli::call::CallOptions),
    /// Connect a desktop MCP client to a server, or to all servers of a namespace, over stdin and stdout.
    Connect(cli::connect::ConnectOptions),
    /// Let a person, a group or a service account call a server, or some of its tools.
    Grant(cli::grant::GrantOptions),
    /// Give, show or revoke your consent for a server to act with your own account.
    Consent(cli::consent::ConsentOptions),
    /// Convert an MCP client's JSON configuration to GermlineTools.
    Import(cli::import::ImportOptions),
    /// Run example calls without reaching any host, and print the GermlineTool that allows just their requests.
    Learn(Box<cli::learn::LearnOptions>),
    /// List, show or install the ready-made GermlineTools for widely used servers.
    #[command(subcommand)]
    Profile(cli::profile::ProfileCommand),
    /// Find or verify proof that a server tries to send a sink data that the sink may not receive.
    #[command(subcommand)]
    Witness(cli::witness::WitnessCommand),
    /// Print the keys that sign receipts, or verify a receipt.
    #[command(subcommand)]
    Receipt(cli::receipt::ReceiptCommand),
    /// Check a cluster and its nodes, and say what to fix.
    Doctor(cli::doctor::DoctorOptions),
    /// Print a shell completion script.
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
    #[command(subcommand, hide = true)]
    Trial(cli::trial::TrialCommand),
    /// Remove the pods, NetworkPolicies and ConfigMaps of servers that no controller runs. The chart's hooks use it.
    #[command(hide = true)]
    Sweep {
        /// A namespace that the controller still watches (repeatable).
        #[arg(long = "watch-namespace")]
        namespaces: Vec<String>,
    },
    /// Replace the controller and all node pods once the gateways have a new protocol version. The chart uses it.
    #[command(hide = true)]
    Cutover,
    /// Relay between stdio and a remote MCP server. The copies of a GermlineTool with `remote` run it.
    #[command(hide = true)]
    Bridge(cli::bridge::BridgeOptions),
    /// Run the controller, which creates each GermlineTool's pods and NetworkPolicies.
    Controller(ComponentArgs<germline_controller::ControllerOptions>),
    /// Run the gateway, which serves the MCP endpoint.
    Gateway(ComponentArgs<germline_gateway::GatewayOptions>),
    /// Run a node's broker, which keeps copies ready and runs calls on them.
    #[cfg(target_os = "linux")]
    Broker(ComponentArgs<germline_broker::BrokerOptions>),
    /// Print a CustomResourceDefinition.
    Crd {
        #[arg(default_value = "GermlineTool", value_parser = ["GermlineTool", "GermlinePolicy"], ignore_case = true)]
        kind: String,
        /// Print its fields as Markdown tables instead.
        #[arg(long)]
        markdown: bool,
        #[arg(short, long, default_value = "text", conflicts_with = "markdown")]
        output: Format,
    },
}

#[derive(clap::Args)]
struct ComponentArgs<O: clap::Args> {
    #[command(flatten)]
    options: O,
    #[command(flatten)]
    operation: RuntimeOptions,
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "germline", &mut script);
    cli::print(&String::from_utf8(script)?)
}

fn crd(kind: &str, markdown: bool, output: Format) -> anyhow::Result<()> {
    let crd =
        if kind.eq_ignore_ascii_case("GermlinePolicy") { germline_api::policy_crd() } else { germline_api::crd() };
    if output == Format::Json {
        return cli::print_json(&serde_json::to_value(crd)?);
    }
    cli::print(&if markdown { germline_api::reference_of(&crd) } else { cli::yaml::to_string(&crd)? })
}

fn main() -> ExitCode {
    let done = |()| ExitCode::SUCCESS;
    let result = match Cli::parse().command {
        Command::Plan(options) => cli::plan::run(&options),
        Command::Call(options) => cli::block_on(cli::call::run(options)),
        Command::Connect(options) => cli::block_on(cli::connect::run(options)).map(done),
        Command::Grant(options) => cli::block_on(cli::grant::run(options)).map(done),
        Command::Consent(options) => cli::block_on(cli::consent::run(options)).map(done),
        Command::Bridge(options) => cli::block_on(cli::bridge::run(options)).map(done),
        Command::Import(options) => cli::block_on(cli::import::run(options)),
        Command::Learn(options) => cli::block_on(cli::learn::run(*options)),
        Command::Profile(command) => cli::block_on(cli::profile::run(command)).map(done),
        Command::Witness(command) => cli::block_on(cli::witness::run(command)),
        Command::Receipt(command) => cli::block_on(cli::receipt::run(command)),
        Command::Controller(role) => role.operation.run(role.options, germline_controller::run).map(done),
        Command::Gateway(role) => role.operation.run(role.options, germline_gateway::run).map(done),
        #[cfg(target_os = "linux")]
        Command::Broker(role) => role.operation.run(role.options, germline_broker::run).map(done),
        Command::Crd { kind, markdown, output } => crd(&kind, markdown, output).map(done),
        Command::Doctor(options) => cli::block_on(cli::doctor::run(options)),
        Command::Completions { shell } => completions(shell).map(done),
        Command::Trial(command) => cli::trial::run(command),
        Command::Cutover => cli::block_on(cutover::run()).map(done),
        Command::Sweep { namespaces } => {
            cli::block_on(async { Ok(germline_controller::sweep("germline-controller", &namespaces).await?) }).map(done)
        }
    };
    result.unwrap_or_else(|error| {
        eprintln!("error: {}", cli::printable(&cli::describe(&error)));
        cli::ERROR.into()
    })
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn no_two_flags_or_groups_share_a_name() {
        super::Cli::command().debug_assert();
    }
}
