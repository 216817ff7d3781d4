//! The `germline` binary: Germline's unprivileged components, and its command line.

mod cli;
mod operate;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::cli::Format;
use crate::operate::Operation;

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Print which copies a call gets, and what each sink can and cannot learn.
    Plan(cli::plan::Options),
    /// Call a tool, and show its copies, refusals and divergences.
    Call(cli::call::CallOptions),
    /// Serve a server or a namespace on stdin and stdout, for a desktop client.
    Connect(cli::connect::ConnectOptions),
    /// Turn the mcpServers of a client's JSON file into GermlineTools.
    Import(cli::import::Options),
    /// Find or verify proof that a server would leak a withheld source.
    #[command(subcommand)]
    Witness(cli::witness::Command),
    /// Print the keys that sign receipts, or verify a receipt.
    #[command(subcommand)]
    Receipt(cli::receipt::Command),
    /// Check a cluster and its nodes, and say what to fix.
    Doctor(cli::doctor::Options),
    /// Print the script that completes this command in a shell.
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
    #[command(subcommand, hide = true)]
    Trial(cli::trial::Command),
    /// Remove the pods, NetworkPolicies and ConfigMaps of servers that no controller runs. The chart's hooks use it.
    #[command(hide = true)]
    Sweep {
        /// As for the controller.
        #[arg(long = "watch-namespace")]
        namespaces: Vec<String>,
    },
    /// Reconcile GermlineTools into pods, NetworkPolicies and status.
    Controller(Role<germline_controller::ControllerOptions>),
    /// Serve the MCP endpoint.
    Gateway(Role<germline_gateway::GatewayOptions>),
    /// Keep a node's copies ready, and run calls on them.
    Broker(Role<germline_broker::BrokerOptions>),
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
struct Role<O: clap::Args> {
    #[command(flatten)]
    options: O,
    #[command(flatten)]
    operation: Operation,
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
        Command::Import(options) => cli::block_on(cli::import::run(options)),
        Command::Witness(command) => cli::block_on(cli::witness::run(command)),
        Command::Receipt(command) => cli::block_on(cli::receipt::run(command)),
        Command::Controller(role) => role.operation.run(role.options, germline_controller::run).map(done),
        Command::Gateway(role) => role.operation.run(role.options, germline_gateway::run).map(done),
        Command::Broker(role) => role.operation.run(role.options, germline_broker::run).map(done),
        Command::Crd { kind, markdown, output } => crd(&kind, markdown, output).map(done),
        Command::Doctor(options) => cli::block_on(cli::doctor::run(options)),
        Command::Completions { shell } => completions(shell).map(done),
        Command::Trial(command) => cli::trial::run(command),
        Command::Sweep { namespaces } => {
            cli::block_on(async { Ok(germline_controller::sweep("germline-controller", &namespaces).await?) }).map(done)
        }
    };
    result.unwrap_or_else(|error| {
        eprintln!("error: {}", cli::printable(&format!("{error:#}")));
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
