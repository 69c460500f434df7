//! Running the binary.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

use super::{LONGEST_WAIT, in_time};

pub struct Tuslock(pub Command);

/// The binary with `args`, split as a shell would, and cut off from the user's settings.
pub fn tuslock(args: &str) -> Tuslock {
    let mut command = piped(env!("CARGO_BIN_EXE_tuslock"));
    command.env_remove("TUSLOCK_STORE").env_remove("TUSLOCK_CONFIG");
    command.env("XDG_CONFIG_HOME", "/nonexistent").env("AWS_EC2_METADATA_DISABLED", "true");
    Tuslock(command).args(args)
}

/// A line that tuslock has advised, run by a shell that finds the binary.
pub fn shell(line: &str) -> Tuslock {
    let folder = Path::new(env!("CARGO_BIN_EXE_tuslock")).parent().unwrap().display();
    let mut command = piped("sh");
    command.args(["-c", line]).env("PATH", format!("{folder}:{}", super::setting("PATH")));
    Tuslock(command)
}

fn piped(program: &str) -> Command {
    let mut command = Command::new(program);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    command
}

impl Tuslock {
    pub fn args(mut self, args: &str) -> Self {
        self.0.args(shlex::split(args).unwrap());
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.0.env(name, value);
        self
    }

    /// The same command, as the last arguments of `wrapper`.
    pub fn under(self, wrapper: &str) -> Self {
        let (inner, words) = (self.0.as_std(), shlex::split(wrapper).unwrap());
        let mut outer = piped(&words[0]);
        outer.args(&words[1..]).arg(inner.get_program()).args(inner.get_args());
        for (name, value) in inner.get_envs() {
            match value {
                Some(value) => outer.env(name, value),
                None => outer.env_remove(name),
            };
        }
        Self(outer)
    }

    /// The same command as another user with no capabilities, who need not be able to reach the binary.
    pub fn under_uid(self, uid: u32) -> Self {
        let switch = format!("setpriv --reuid {uid} --regid {uid} --clear-groups /proc/self/fd/3");
        self.under(&format!("sh -c 'exec 3<\"$1\"; shift; exec {switch} \"$@\"' sh"))
    }

    pub fn start(mut self) -> Running {
        let args: Vec<_> = self.0.as_std().get_args().collect();
        let args = format!("{args:?}");
        Running { child: self.0.spawn().unwrap(), args, stderr_so_far: String::new() }
    }

    pub async fn run(self) -> Ran {
        self.start().finish().await
    }

    pub async fn run_with_input(mut self, input: &[u8]) -> Ran {
        self.0.stdin(Stdio::piped());
        let mut running = self.start();
        running.child.stdin.take().unwrap().write_all(input).await.unwrap();
        running.finish().await
    }
}

/// A process that has been started.
pub struct Running {
    pub child: Child,
    /// Names the process in the message of a failure.
    args: String,
    stderr_so_far: String,
}

impl Running {
    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().unwrap() as i32)
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Whether it has a handler for `signal` yet.
    pub fn catches(&self, signal: Signal) -> bool {
        let status = procfs::process::Process::new(self.pid().as_raw()).unwrap().status().unwrap();
        status.sigcgt & 1 << (signal as i32 - 1) != 0
    }

    pub async fn read_line(&mut self) -> String {
        read_until(self.child.stdout.as_mut().unwrap(), "\n").await.trim_end_matches('\n').into()
    }

    /// Waits until `watch` says that Ctrl-C stops it, or until it has ended.
    pub async fn wait_until_it_watches(&mut self) {
        self.stderr_so_far += &read_until(self.child.stderr.as_mut().unwrap(), "Ctrl-C").await;
    }

    pub async fn finish(self) -> Ran {
        let ended = tokio::time::timeout(LONGEST_WAIT, self.child.wait_with_output()).await;
        let output = ended.unwrap_or_else(|_| panic!("{} never ended", self.args)).unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran {
            code: output.status.code(),
            stdout: text(output.stdout),
            stderr: self.stderr_so_far + &text(output.stderr),
        }
    }
}

/// Reads up to and including `end`, or up to the end of the output.
async fn read_until(output: &mut (impl AsyncRead + Unpin), end: &str) -> String {
    let mut bytes = Vec::new();
    while !bytes.ends_with(end.as_bytes())
        && let Ok(byte) = in_time(output.read_u8()).await
    {
        bytes.push(byte);
    }
    String::from_utf8(bytes).unwrap()
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(
            self.code,
            Some(code),
            "stdout:\n{:.4000}\nstderr:\n{:.4000}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn on_stdout(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "no {text:?} on the stdout of {self:#?}");
        self
    }

    #[track_caller]
    pub fn on_stderr(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no {text:?} on the stderr of {self:#?}");
        self
    }

    /// Asserts one message with a hint, and no result.
    #[track_caller]
    pub fn fails(self, code: i32, cause: &str) -> Self {
        assert_eq!(
            (self.stdout.as_str(), self.stderr.matches("error: ").count()),
            ("", 1),
            "{self:#?}"
        );
        self.exits(code).on_stderr(cause).on_stderr("hint: ")
    }

    /// The JSON lines of one type.
    pub fn records(&self, kind: &str) -> Vec<Value> {
        let lines = self.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        lines.filter(|record| record["type"] == kind).collect()
    }

    #[track_caller]
    pub fn record(&self, kind: &str) -> Value {
        let [record] =
            self.records(kind).try_into().unwrap_or_else(|_| panic!("not one {kind} in {self:#?}"));
        record
    }

    /// Each upload's id with its `field`, as in `a=paused`, in order of id.
    pub fn of_uploads(&self, field: &str) -> Vec<String> {
        let text = |value: &Value| value.as_str().map_or(value.to_string(), Into::into);
        let pair = |upload: &Value| format!("{}={}", text(&upload["id"]), text(&upload[field]));
        let mut pairs: Vec<_> = self.records("upload").iter().map(pair).collect();
        pairs.sort();
        pairs
    }

    /// Each artifact's `field`, in order of path.
    pub fn column(&self, field: &str) -> Vec<String> {
        let mut artifacts = self.records("artifact");
        artifacts.sort_by_key(|artifact| artifact["path"].to_string());
        artifacts.iter().map(|artifact| artifact[field].as_str().unwrap_or("null").into()).collect()
    }
}
