//! What rmcp cannot do for Germline. When one of these tests fails, rmcp has changed, and the code that its comment names
//! may no longer be needed.

use std::time::Duration;

use rmcp::model::{ProtocolVersion, ServerJsonRpcMessage};
use rmcp::service::{ClientInitializeError, serve_directly};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{ClientLifecycleMode, RoleClient, serve_client, serve_client_with_lifecycle};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream};

/// A connection for rmcp, and the server's end of it, which has already written `output`.
async fn connect(output: &str) -> (DuplexStream, BufReader<DuplexStream>) {
    let (client, mut server) = tokio::io::duplex(4096);
    server.write_all(output.as_bytes()).await.unwrap();
    (client, BufReader::new(server))
}

async fn read(server: &mut BufReader<DuplexStream>) -> Value {
    serde_json::from_str(&server.lines().next_line().await.unwrap().unwrap()).unwrap()
}

/// See `client/adapter.rs` and `body.rs`. Both of rmcp's transports parse into this type.
#[test]
fn its_messages_drop_unknown_fields() {
    let tool = json!({"name": "t", "inputSchema": {}, "x-future": 1});
    let (list, error) = (json!({"tools": [tool]}), json!({"code": 1, "message": "", "x-future": 1}));
    for (kind, content) in [("result", list), ("error", error)] {
        let text = json!({"jsonrpc": "2.0", "id": 1, kind: content}).to_string();
        let parsed: ServerJsonRpcMessage = serde_json::from_str(&text).unwrap();
        assert!(!json!(parsed).to_string().contains("x-future"));
    }
}

/// See `JsonAdapter`.
#[tokio::test]
async fn it_numbers_a_resumed_session_from_zero() {
    let (connection, mut server) = connect("").await;
    let client = serve_directly::<RoleClient, _, _, _, _>((), connection, None);
    let request = tokio::select! {
        request = read(&mut server) => request,
        _ = client.list_tools(None) => unreachable!(),
    };
    assert_eq!([&request["id"], &request["params"]["_meta"]["progressToken"]], [0, 0]);
}

/// See `McpClient::initialize`.
#[tokio::test]
async fn its_handshake_rejects_a_server_without_server_info() {
    let result = json!({"protocolVersion": "2025-06-18", "capabilities": {}});
    let (connection, _server) = connect(&format!("{}\n", json!({"jsonrpc": "2.0", "id": 0, "result": result}))).await;
    assert!(matches!(serve_client((), connection).await, Err(ClientInitializeError::ResponseDecode { .. })));
}

/// See `McpClient::greet`.
#[tokio::test(start_paused = true)]
async fn its_greeting_waits_for_a_server_that_ignores_discovery() {
    let ((connection, mut server), began) = (connect("").await, tokio::time::Instant::now());
    let mode = ClientLifecycleMode::Auto { preferred_versions: vec![ProtocolVersion::LATEST], legacy_version: None };
    tokio::spawn(serve_client_with_lifecycle((), connection, mode));
    assert_eq!(read(&mut server).await["method"], "server/discover");
    assert_eq!(read(&mut server).await["method"], "initialize");
    assert!(began.elapsed() >= Duration::from_secs(10));
}

/// See the broker's stdio transport.
#[tokio::test(start_paused = true)]
async fn its_stdio_transport_answers_a_json_log_and_loses_a_message_after_a_stray_print() {
    let output = "{\"level\":\"info\"}\nloading...{\"jsonrpc\":\"2.0\",\"id\":0,\"result\":{}}\n";
    let (connection, mut server) = connect(output).await;
    let (stdout, stdin) = tokio::io::split(connection);
    let mut transport = AsyncRwTransport::new_client(stdout, stdin);
    assert!(tokio::time::timeout(Duration::from_secs(1), transport.receive()).await.is_err());
    assert_eq!(read(&mut server).await["error"]["code"], -32600);
}
