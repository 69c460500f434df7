//! A pid namespace that stands for a host. A tuslock in it sees only the servers that run in it.

use std::process::Stdio;

use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};

use super::peer::IN_A_CONTAINER;
use super::{Ran, Tuslock};

/// Dropping it ends every process in the namespace.
pub struct Host(Child);

impl Host {
    pub async fn new() -> Self {
        let mut command = Command::new("sh");
        command.args(["-c", &format!("exec {IN_A_CONTAINER} sh -c 'echo; exec sleep infinity'")]);
        let mut unshare = command.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        unshare.stdout.as_mut().unwrap().read_u8().await.unwrap();
        Self(unshare)
    }

    /// Returns the command that runs its last arguments on this host.
    pub fn enter(&self) -> String {
        let namespaces = format!("/proc/{}/ns", self.0.id().unwrap());
        format!("nsenter --pid={namespaces}/pid_for_children --mount={namespaces}/mnt")
    }

    pub async fn run(&self, command: Tuslock) -> Ran {
        command.under(&self.enter()).run().await
    }
}
