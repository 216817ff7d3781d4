//! The test programs that `germline doctor` and `helm test` run in the cluster, from Germline's own image.

use std::net::{SocketAddr, TcpStream};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ListToolsResult, PaginatedRequestParams,
    ServerCapabilities, ServerConfig, Tool,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::json;

pub const TOOL: &str = "echo";
/// A network plugin may apply a policy some time after the pod has started.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Subcommand)]
pub enum TrialCommand {
    /// Be an MCP server with the one tool `echo`.
    Serve,
    /// Succeed once a connection to this address does.
    Reach { address: SocketAddr },
    /// Succeed once three connections in a row to this address fail.
    Miss { address: SocketAddr },
}

pub fn run(command: TrialCommand) -> Result<ExitCode> {
    let (address, is_wanted) = match command {
        TrialCommand::Serve => return super::block_on(serve()).map(|()| ExitCode::SUCCESS),
        TrialCommand::Reach { address } => (address, true),
        TrialCommand::Miss { address } => (address, false),
    };
    let began = Instant::now();
    let connects = || TcpStream::connect_timeout(&address, Duration::from_secs(2)).is_ok();
    while (0..3).any(|_| connects()) != is_wanted {
        if began.elapsed() > PATIENCE {
            return Ok(ExitCode::FAILURE);
        }
        std::thread::sleep(Duration::from_millis(500));
    }
    Ok(ExitCode::SUCCESS)
}

struct EchoServer;

impl ServerHandler for EchoServer {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let schema = json!({"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]});
        Ok(ListToolsResult::with_all_items(vec![Tool::new(TOOL, "Returns its text.", rmcp::model::object(schema))]))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let text = call.arguments.as_ref().and_then(|arguments| arguments.get("text")?.as_str()).unwrap_or_default();
        Ok(CallToolResult::success(vec![ContentBlock::text(text)]).into())
    }
}

async fn serve() -> Result<()> {
    EchoServer.serve(rmcp::transport::stdio()).await?.waiting().await?;
    Ok(())
}
