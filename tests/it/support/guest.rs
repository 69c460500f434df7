//! Running this test binary again inside a guest of `tests/rig`, where one kernel serves a folder
//! to two clients over NFS or SMB.

use std::process::Command;

/// The folder as the file server has it, and as each client has mounted it.
pub const FILE_SERVER: &str = "/mnt/export";
pub const SERVERS_CLIENT: &str = "/mnt/a";
pub const OUR_CLIENT: &str = "/mnt/b";

const FLAVOUR: &str = "TUSLOCK_TEST_GUEST";

pub fn is_in_a_guest() -> bool {
    std::env::var(FLAVOUR).is_ok()
}

/// The mount's kind and options, as in `nfs3,nolock`.
pub fn flavour() -> String {
    super::setting(FLAVOUR)
}

/// Starts one guest, and runs this binary there once with each list of arguments. Fails unless every
/// run has some tests and they all pass.
pub fn run_tests(flavour: &str, runs: &[Vec<&str>]) {
    assert!(!runs.is_empty(), "there is no test for {flavour}");
    let settings =
        std::env::vars().filter(|(name, _)| name.starts_with("TUSLOCK_") || name == "PATH");
    let mut rig = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/rig"));
    rig.env("LIMIT", if std::env::var("TUSLOCK_SOAK_LEASES").is_ok() { "3600" } else { "400" });
    rig.args([flavour, "env", &format!("{FLAVOUR}={flavour}")]);
    rig.args(settings.map(|(name, value)| format!("{name}={value}")));
    let run = |args: &Vec<&str>| format!("\"$0\" {}", args.join(" "));
    let script = runs.iter().map(run).collect::<Vec<_>>().join(" && ");
    let output =
        rig.args(["sh", "-c", &script]).arg(std::env::current_exe().unwrap()).output().unwrap();
    let printed = [output.stdout, output.stderr].concat();
    let printed = String::from_utf8_lossy(&printed);
    assert!(output.status.success() && !printed.contains(" 0 passed"), "on {flavour}:\n{printed}");
    for (_, figure) in printed.lines().filter_map(|line| line.split_once("figure: ")) {
        report(&format!("{flavour}: {figure}"));
    }
}

/// Prints a measured figure, which the test on the host passes on.
#[expect(clippy::print_stdout, reason = "for --nocapture")]
pub fn report(figure: &str) {
    println!("figure: {figure}");
}
