//! The combinations of isolation and copy method, so that one test can run with each.

/// An isolation, with a method that is forced: a server that cannot keep it does not become ready.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CopyMode {
    pub isolation: &'static str,
    pub method: &'static str,
}

impl CopyMode {
    pub const PROCESS_FORK: Self = Self { isolation: "Process", method: "Fork" };
    pub const PROCESS_RESTORE: Self = Self { isolation: "Process", method: "Restore" };
    pub const PROCESS_RESTART: Self = Self { isolation: "Process", method: "Restart" };
    pub const POD_RESTORE: Self = Self { isolation: "Pod", method: "Restore" };
    pub const POD_RESTART: Self = Self { isolation: "Pod", method: "Restart" };

    pub fn shares_pods(self) -> bool {
        self.isolation == "Process"
    }
}

/// Makes tests of an `async fn(Way) -> Result<()>`: one for each method, for `all` ways, or for those that are named.
#[macro_export]
macro_rules! in_modes {
    ($test:ident) => {
        $crate::in_modes!($test: PROCESS_FORK, POD_RESTORE, PROCESS_RESTART);
    };
    ($test:ident: all) => {
        $crate::in_modes!($test: PROCESS_FORK, PROCESS_RESTORE, PROCESS_RESTART, POD_RESTORE, POD_RESTART);
    };
    ($test:ident: $($mode:ident),+) => {
        #[allow(non_snake_case)]
        mod $test {
            $(#[tokio::test]
            async fn $mode() -> anyhow::Result<()> {
                super::$test($crate::CopyMode::$mode).await
            })+
        }
    };
}
