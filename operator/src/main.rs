//! The `germline` binary: Germline's unprivileged components, and its command line.

mod cli;
mod operate;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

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
    Call(cli::call::Options),
    /// Serve a server or a namespace on stdin and stdout, for a desktop client.
    Connect(cli::connect::Options),
    /// Turn the mcpServers of a client's JSON file into GermlineTools.
    Import(cli::import::Options),
    /// Find or verify proof that a server would leak a withheld source.
    #[command(subcommand)]
    Witness(cli::witness::Command),
    /// Print the keys that sign receipts, or verify a receipt.
    #[command(subcommand)]
    Receipt(cli::receipt::Command),
    /// Reconcile GermlineTools into pods, NetworkPolicies and status.
    Controller(Role<germline_controller::Options>),
    /// Serve the MCP endpoint.
    Gateway(Role<germline_gateway::Options>),
    /// Keep a node's copies ready, and run calls on them.
    Broker(Role<germline_broker::Options>),
    /// Print a CustomResourceDefinition.
    Crd {
        #[arg(default_value = "GermlineTool", value_parser = ["GermlineTool", "GermlinePolicy"], ignore_case = true)]
        kind: String,
        /// Print its fields as Markdown tables instead.
        #[arg(long)]
        markdown: bool,
    },
}

#[derive(clap::Args)]
struct Role<O: clap::Args> {
    #[command(flatten)]
    options: O,
    #[command(flatten)]
    operation: Operation,
}

fn crd(kind: &str, markdown: bool) -> anyhow::Result<()> {
    let crd =
        if kind.eq_ignore_ascii_case("GermlinePolicy") { germline_api::policy_crd() } else { germline_api::crd() };
    cli::print(&if markdown { germline_api::reference_of(&crd) } else { serde_saphyr::to_string(&crd)? })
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
        Command::Crd { kind, markdown } => crd(&kind, markdown).map(done),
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
