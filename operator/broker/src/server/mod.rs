//! One task for each server on the node. It owns the server's germlines, pools and queue, so they need no locks.
//!
//! `task` is the event loop, and it never waits for slow work. `spawner` starts such work in other tasks, and the results
//! come back as an `event`. `report` builds what the controller and the gateways are told. `node` has the state that all
//! servers share.

mod controller_connections;
mod event;
mod node;
mod report;
mod spawner;
mod task;
mod witness_search;

pub use controller_connections::ControllerConnection;
pub use event::TaskEvent;
pub use node::NodeState;
pub use task::ServerTask;
