//! Replaces what differs from run to run, and from machine to machine.

use std::sync::LazyLock;

use regex_lite::Regex;

/// A span under a day. Longer ones stay: they show no minutes, so planted ages hold still.
const SPAN: &str = r"(?:\d+h(?: \d+m)?|\d+ms|\d+m(?: \d+s)?|\d+s)";

/// Patterns and their replacements, in order. A span is masked only where it is measured, so that
/// limits and defaults stay pinned.
const MASKS: &[(&str, &str)] = &[
    // Places
    (r#"(?:/[^/\s"':]+)*/(?:\.tmp|tuslock-demo-)\w{6}"#, "<scratch>"),
    (r"127\.0\.0\.1:\d{5}", "127.0.0.1:<port>"),
    // Names
    (r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", "<uuid>"),
    (r"\bh-[0-9a-f]{12}\b", "<hold>"),
    (r"ops@\S+", "ops@<host>"),
    (r#""host":"[^"]*""#, r#""host":"<host>""#),
    (r#"(\bpid |"pid":|"holder":"|ps -fp )\d+\b"#, "$1<pid>"),
    (r"owned by (?:\S+ \(uid \d+\)|uid \d+)", "owned by <user>"),
    (r"(uid |owner |--server-user |chown )\d+", "$1<uid>"),
    // Times
    (r#"("(?:\w+At|since)":)\d{13}"#, "$1<time>"),
    (r"\d{4}-\d\d-\d\dT[\d:.]+Z", "<time>"),
    (r"(?m)^\d\d:\d\d:\d\d ", "<time> "),
    (r#"("(?:age|idle|waited)_ms":)\d+"#, "$1<ms>"),
    (r"(?m)^(tuslock_\w+_seconds\{.*\}) [\d.]{2,}$", "$1 <seconds>"),
    (r"\bSPAN( ago| left)", "<span>$1"),
    (r"(another|free in|store for|(?:released|free|held|leased) after) SPAN", "$1 <span>"),
    (r"(?m)^(<uuid>  .*B) +SPAN  +", "$1  <span>  "),
    (r"mode for SPAN", "mode for <span>"),
    (r"--allow-empty is set", "allow_empty is set"),
    // `Site` adds this flag, because a new site has no sign of its server.
    (r"(?m) --allow-empty( |$|\x22)", "$1"),
    // The machine, as doctor sees it
    (
        r"(?m)^hosts .*(?:local \w+ that is not exported|in a container|--same-host says).*$",
        "hosts <this machine>",
    ),
    (r#""hosts?":[^,]*,"hosts?_evidence":"[^"]*""#, "<this machine>"),
    (r"\d+ of \d+ (inodes|MiB) free", "<n> of <n> $1 free"),
    (r#"(inodes\b.*)this file system gives no count"#, "$1<n> of <n> inodes free"),
    (r"[\w.]+, local\b", "<type>, local"),
    (r"a read takes \S+, and at most \S+,", "a read takes <span>, and at most <span>,"),
    (r"a jitter of \S+(?: \S+)? to \S+(?: \S+)? or more", "a jitter of <span> to <span> or more"),
    // What we may see of other processes
    (r"no writer is visible, but .*? as the server's user", "<no writer>"),
    (r"no process here has the upload open\. Only --same-host .*? other hosts", "<no writer>"),
    (r"No writer is visible(?:, but .*? as the server's user| here, .*? host)", "<No writer>"),
    (r"holder: \S+ started \S+( \S+)? after", "holder: <command> started <span> after"),
    // It grows with every new setting.
    (r"expected one of (?:`\w+`(?:, )?)+", "expected one of <keys>"),
];

pub fn mask(text: &str) -> String {
    static COMPILED: LazyLock<Vec<(Regex, &str)>> =
        LazyLock::new(|| MASKS.iter().map(|&(pattern, with)| (regex(pattern), with)).collect());
    let mut text = text.to_owned();
    for (pattern, replacement) in COMPILED.iter() {
        text = pattern.replace_all(&text, *replacement).into_owned();
    }
    let mut lines: Vec<String> = text.split('\n').map(mask_row).collect();
    sort_runs(&mut lines, is_swept);
    lines.join("\n")
}

/// Sorts each run of neighbouring lines that are `unordered`.
pub fn sort_runs(lines: &mut [String], unordered: fn(&str) -> bool) {
    lines.chunk_by_mut(|a, b| unordered(a) && unordered(b)).for_each(<[String]>::sort);
}

/// A sweep reports artifacts as its workers finish with them.
fn is_swept(line: &str) -> bool {
    let is_record = line.starts_with(r#"{"type":"artifact""#) && line.contains(r#""outcome":"#);
    is_record || line.contains("  removed  ") || line.contains("  would-remove  ")
}

/// In a table of locks, the padding after the state or the outcome depends on masked values.
fn mask_row(line: &str) -> String {
    static ROW: LazyLock<Regex> = LazyLock::new(|| {
        let state = "STATE|held|free|pending|stale|unknown|foreign";
        let outcome = "OUTCOME|removed|would-remove|kept|busy|changed|gone|failed";
        regex(&format!(r"^(\S+  +(?:{state}|{outcome})  +)(.*)$"))
    });
    static MEASURED: LazyLock<Regex> = LazyLock::new(|| regex("^SPAN$"));
    static RANDOM_HOLDER: LazyLock<Regex> = LazyLock::new(|| regex("^server [0-9a-f]{8}$"));
    let Some(row) = ROW.captures(line) else { return line.into() };
    let cells = row[2].split("  ").map(str::trim).filter(|cell| !cell.is_empty());
    let cells = cells.map(|cell| match cell {
        _ if MEASURED.is_match(cell) => "<span>",
        _ if RANDOM_HOLDER.is_match(cell) => "server <holder>",
        _ => cell,
    });
    format!("{}{}", &row[1], cells.collect::<Vec<_>>().join("  "))
}

pub fn regex(pattern: &str) -> Regex {
    Regex::new(&pattern.replace("SPAN", SPAN)).unwrap()
}
