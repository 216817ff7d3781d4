//! The `germline` binary: Germline's unprivileged components, and its command line.

mod operate;

use std::io::Write;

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
    /// Reconcile GermlineTools into pods, NetworkPolicies and status.
    Controller(Role<germline_controller::Options>),
    /// Serve the MCP endpoint.
    Gateway(Role<germline_gateway::Options>),
    /// Keep a node's copies ready, and run calls on them.
    Broker(Role<germline_broker::Options>),
    /// Print the CustomResourceDefinition.
    Crd {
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

fn main() -> anyhow::Result<()> {
    match Cli::parse().command {
        Command::Controller(role) => role.operation.run(role.options, germline_controller::run),
        Command::Gateway(role) => role.operation.run(role.options, germline_gateway::run),
        Command::Broker(role) => role.operation.run(role.options, germline_broker::run),
        Command::Crd { markdown } => {
            let text =
                if markdown { germline_api::reference() } else { serde_saphyr::to_string(&germline_api::crd())? };
            Ok(std::io::stdout().write_all(text.as_bytes())?)
        }
    }
}
