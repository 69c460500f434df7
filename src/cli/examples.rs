//! The examples at the end of each command's help.

/// Each entry has the name of a command, and the arguments of each of its examples.
const EXAMPLES: [(&str, &[&str]); 15] = [
    ("ls", &["/srv/tus", "-s /srv/tusd --stalled-for 5m", "-s s3://tus --state stale --json"]),
    (
        "uploads",
        &[
            "report.pdf customer=acme -s /srv/tus",
            "-s /srv/tus --summary",
            "tenant-7 --exact -s /srv/tus --state stalled --ids",
        ],
    ),
    (
        "show",
        &[
            "report.pdf -s /srv/tus",
            "https://tus.example/files/$ID -s /srv/tus",
            "$ID -s /srv/tusd --observe 12s",
        ],
    ),
    (
        "release",
        &[
            "$ID -s /srv/tusd --disconnect",
            "-s /srv/tus --stalled-for 5m --dry-run",
            "$ID -s s3://uploads --server http://tus-1:8080/files/",
        ],
    ),
    (
        "sweep",
        &[
            "-s /srv/tus --dry-run",
            "-s /srv/tusd",
            "-s s3://tus --quiet --deadline 4m --max-delete 50000",
        ],
    ),
    (
        "prune",
        &[
            "--all --idle-for 7d -s /srv/tus --dry-run",
            "$ID --idle-for 1d -s /srv/tusd --trust-sizes --yes",
        ],
    ),
    (
        "hold",
        &[
            "$ID -s /srv/tus --preempt --reason 'torn data' -- bash",
            "$ID -s s3://tus --detach --ttl 2h",
        ],
    ),
    ("unhold", &["$HOLD -s s3://tus", "$HOLD -s /srv/tus --audit-log audit.jsonl"]),
    ("watch", &["-s /srv/tus", "$ID -s s3://tus --interval 5s --json"]),
    ("serve", &["-s /srv/tus", "-s /srv/tus --listen :9747 --sweep-every 5m"]),
    (
        "simulate",
        &[
            "--scenario stampede",
            "--store memory: --scenario holds --seed 7",
            "--store s3://tus --scenario sweep",
            "--server http://tus-1:8080/files/ --server http://tus-2:8080/files/ -s /srv/tusd",
        ],
    ),
    ("doctor", &["-s /srv/tus --server-user 1000", "-s s3://tus --probe"]),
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

/// Formats one example as a full command line, such as `tuslock ls -s /srv/tus`.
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
