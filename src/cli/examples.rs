//! The examples at the end of each command's help.

/// Each entry has the name of a command, and the arguments of each of its examples.
const EXAMPLES: [(&str, &[&str]); 15] = [
    ("ls", &["/mnt/tus", "-s tusd:/srv/data --stalled-for 5m", "-s s3://tus --state stale --json"]),
    (
        "uploads",
        &[
            "report.pdf customer=acme -s /mnt/tus",
            "-s /mnt/tus --summary",
            "tenant-7 --exact -s /mnt/tus --state stalled --ids",
        ],
    ),
    (
        "show",
        &[
            "report.pdf -s /mnt/tus",
            "https://tus.example/files/a66d15bb-f2ad-4caf-89f1-cc110099efdb -s /mnt/tus",
            "24e533e02ec3bc40c387f1a0e460e216 -s tusd:/srv/data --observe 12s",
        ],
    ),
    (
        "release",
        &[
            "$ID -s tusd:/srv/data",
            "$ID -s /mnt/tus --disconnect",
            "-s /mnt/tus --stalled-for 5m --dry-run",
            "$ID -s s3://tus --server http://tus-1:8080/files/",
        ],
    ),
    (
        "sweep",
        &[
            "-s /mnt/tus --dry-run",
            "-s tusd:/srv/data",
            "-s s3://tus --quiet --deadline 4m --max-delete 50000",
        ],
    ),
    (
        "prune",
        &[
            "--all --idle-for 7d -s /mnt/tus --dry-run",
            "$ID --idle-for 1d -s tusd:/srv/data --trust-sizes --yes",
        ],
    ),
    (
        "hold",
        &[
            "$ID -s /mnt/tus --preempt --reason 'torn data' -- bash",
            "$ID -s s3://tus --detach --ttl 2h",
        ],
    ),
    (
        "unhold",
        &["h-a573380f3478 -s s3://tus", "h-a573380f3478 -s /mnt/tus --audit-log audit.jsonl"],
    ),
    ("watch", &["-s /mnt/tus", "$ID -s s3://tus --interval 5s --json"]),
    ("serve", &["-s /mnt/tus", "-s /mnt/tus --listen :9747 --sweep-every 5m"]),
    (
        "simulate",
        &[
            "--scenario stampede",
            "--store memory: --scenario holds --seed 7",
            "--store s3://tus --scenario sweep",
            "--server http://tus-1:8080/files/ --server http://tus-2:8080/files/ -s /mnt/tus",
        ],
    ),
    ("doctor", &["-s /mnt/tus --server-user 1000", "-s s3://tus --probe"]),
    ("stores", &["", "--json"]),
    ("demo", &["", "--json"]),
    (
        "completions",
        &[
            "bash > /etc/bash_completion.d/tuslock",
            "zsh > /usr/local/share/zsh/site-functions/_tuslock",
        ],
    ),
];

/// Appends an "Examples" section to the help of each subcommand in `definition`.
pub fn add_to(mut definition: clap::Command) -> clap::Command {
    for (name, examples) in EXAMPLES {
        let lines: Vec<_> = examples.iter().map(|args| format!("  {}", line(name, args))).collect();
        let help = format!("Examples:\n{}", lines.join("\n"));
        definition = definition.mut_subcommand(name, |command| command.after_help(help));
    }
    definition
}

/// Formats one example as a full command line, such as `tuslock ls -s /mnt/tus`.
fn line(command: &str, args: &str) -> String {
    format!("tuslock {command} {args}").trim_end().into()
}

#[cfg(test)]
mod tests {
    use crate::cli::Cli;
    use crate::store::Registry;

    #[test]
    fn every_command_has_examples_and_each_is_accepted() {
        for command in Cli::definition(&Registry::builtin()).get_subcommands() {
            let help = command.get_after_help().expect("a command without examples").to_string();
            for example in help.lines().skip(1) {
                let before_redirection = example.split(" > ").next().unwrap();
                let read =
                    Cli::read(shlex::split(before_redirection).unwrap(), &Registry::builtin());
                assert_eq!(read.err().map(|error| error.to_string()), None, "{example}");
            }
        }
    }
}
