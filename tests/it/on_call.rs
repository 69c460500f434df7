//! What a tired person types, and what that person then needs to see.

use std::fs;

use serde_json::json;

use crate::hold::Holder;
use crate::support::terminal::Terminal;
use crate::support::{Backend, Planted, Site, secs, shell, tuslock};

const IDS: [&str; 3] = [
    "85d3c383-91e2-4b68-af73-fd056aad3155",
    "1b9d6bcd-bbfd-4b2d-9b5d-ab8dfbbd4bed",
    "c4760a35-7c1e-4f0a-8d52-6a3f2e9b1d07",
];

/// Plants an upload of tusd with this file name and customer.
async fn plant(site: &Site, upload: Planted<'_>, file_name: &str, customer: &str) {
    let more = json!({ "MetaData": { "filename": file_name, "customer": customer } });
    Planted { more, ..upload }.plant(site).await;
}

async fn three_uploads() -> Site {
    let site = Site::new(Backend::Tusd).await;
    plant(&site, Planted::abandoned("a"), "video.mp4", "acme-corp").await;
    plant(&site, Planted::abandoned("b"), "video.mp4", "globex").await;
    plant(&site, Planted::complete("c"), "acme-corp 1.00\u{202f}PM.png", "initech").await;
    site
}

#[tokio::test]
async fn every_term_of_a_search_must_match() {
    let site = three_uploads().await;
    plant(&site, Planted::abandoned("d"), "customer=acme-corp", "globex").await;
    for (terms, expected) in [
        ("acme video.mp4", &["a"][..]),
        ("Customer=ACME", &["a"]),
        ("customer=acme-corp --exact", &["a"]),
        ("customer=acme --exact", &[]),
        ("'acme-corp 1.00 PM.png' --exact", &["c"]),
        ("acme-corp 1.00 PM.png", &["c"]),
        ("filename=customer=acme-corp --exact", &["d"]),
        ("customer=", &[]),
        ("\u{200b}", &[]),
    ] {
        let ran = site.run(&format!("uploads {terms} --json")).await.exits(0);
        let ids = Vec::from_iter(ran.records("upload").into_iter().map(|it| it["id"].clone()));
        assert_eq!(ids, expected, "{terms}");
    }
    assert_eq!(site.run("uploads customer=acme --ids").await.exits(0).stdout, "");
}

#[tokio::test]
async fn show_takes_a_file_name_and_says_how_far_the_upload_is() {
    let site = three_uploads().await;
    let shown = site.run("show 'ACME-corp 1.00 PM.png' --same-host").await.exits(0);
    shown.on_stdout("Upload    c").on_stdout("customer=initech").on_stdout("is complete");
    let paused = site.run("show a --same-host").await.exits(0).on_stdout("is paused");
    assert!(!paused.stdout.contains("buffering"));

    let several = site.diagnosis("video.mp4").await;
    assert_eq!(several["near_matches"], json!(["a", "b"]));
    shell(several["next"].as_str().unwrap()).run().await.exits(0).on_stdout("2 uploads");

    Planted { bytes: 0, ..Planted::abandoned("d") }.plant(&site).await;
    site.run("show d --same-host").await.exits(0).on_stdout("a proxy may be buffering");
}

#[tokio::test]
async fn each_table_has_one_line_for_a_row_in_80_columns() {
    let site = Site::new(Backend::Disk).await;
    let file_name = "Quarterly report for the board of directors, final version 7.pdf";
    let upload = |id| Planted { file_name, ..Planted::abandoned(id) };
    Planted { idle: secs(600), ..upload(IDS[0]) }.plant_stalled(&site).await;
    upload(IDS[1]).plant(&site).await;
    let holder = Holder::start(&site, &format!("{} --reason 'ticket 4711'", IDS[1])).await;
    site.plant_dead_lock(&upload(IDS[2]).plant(&site).await).await;
    site.backdate(format!("locks/{}.lock", IDS[2]), secs(600));

    for (command, rows, has_names) in [
        ("ls", 3, true),
        ("ls --uploads", 3, true),
        ("uploads", 3, true),
        ("sweep --dry-run", 1, false),
        ("prune --all --idle-for 1d --dry-run", 1, true),
    ] {
        let text = site.tuslock(command).env("COLUMNS", "80").run().await.exits(0).stdout;
        let lines = Vec::from_iter(text.lines());
        let (summary, table) = lines.split_last().unwrap();
        assert_eq!(table.len(), 1 + rows, "{text}");
        assert!(table.iter().all(|line| line.chars().count() <= 80), "{text}");
        assert!(table[1..].iter().all(|row| row.contains(".pdf") == has_names), "{text}");
        assert!(summary.contains(&site.address) && !summary.contains("/locks"), "{text}");
        let id = table[1].split(' ').next().unwrap();
        assert!(site.diagnosis(id).await["id"].as_str().unwrap().starts_with(id));
    }
    site.run("ls").await.on_stdout("until its command ends: ticket 4711").on_stdout("2 held");
    holder.end().await.exits(0);
}

/// Returns the names of tuslock's commands.
pub async fn commands() -> Vec<String> {
    let help = tuslock("-h").run().await.exits(0).stdout;
    let lines = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = lines.map_while(|line| line.split_whitespace().next());
    names.filter(|name| *name != "help").map(Into::into).collect()
}

#[tokio::test]
async fn short_help_fits_a_screen_and_long_help_has_the_rest() {
    let commands = commands().await;
    assert_eq!(commands[..4], ["ls", "uploads", "show", "release"]);
    let everyday = commands.iter().map(String::as_str).filter(|name| *name != "simulate");
    for command in everyday.chain([""]) {
        let help = |flag| tuslock(&format!("{command} {flag}")).env("COLUMNS", "80").run();
        let short = help("-h").await.exits(0).stdout;
        assert!(short.lines().count() <= 30 && !short.contains("--region"), "{short}");
        help("--help").await.exits(0).on_stdout("--region");
    }
}

#[tokio::test]
async fn another_tools_word_leads_to_ours() {
    tuslock("unlock a").run().await.exits(2).on_stderr("'release'");
}

#[tokio::test]
async fn bash_completes_store_names_and_the_ids_of_locked_uploads() {
    let site = Site::new(Backend::Lease).await;
    for id in ["a1", "b2", "a3$(boom)"] {
        Planted::abandoned(id).plant_stalled(&site).await;
    }
    Planted::abandoned("a4").plant(&site).await;
    let config = site.scratch("config.toml");
    fs::write(&config, format!("[stores.production]\naddress = {:?}", site.address)).unwrap();

    for (words, expected) in [
        ("rel", "release"),
        ("release --disc", "--disconnect"),
        ("ls -s prod", "production"),
        ("release -s production a", "a1"),
        (&format!("show -s file : //{} b", site.address), "b2"),
    ] {
        let script = format!(
            r#"source <(tuslock completions bash); COMP_WORDS=(tuslock {words})
            COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _clap_complete_tuslock tuslock "${{COMP_WORDS[-1]}}"; echo "${{COMPREPLY[@]}}""#
        );
        let bash = shell(r#"bash -c "$SCRIPT""#).env("SCRIPT", script);
        let ran = bash.env("TUSLOCK_CONFIG", &config).run().await.exits(0);
        assert_eq!(ran.stdout.trim(), expected, "{words}");
    }
}

#[tokio::test]
#[ignore = "needs tmux: tests/run"]
async fn in_tmux_a_shell_is_told_when_its_hold_begins_and_ends() {
    let site = Site::new(Backend::Lease).await;
    let terminal = Terminal::open(&site, 200);
    terminal.press(&["tuslock hold a -- bash --norc", "Enter"], "runs under the hold h-").await;
    terminal.press(&["exit", "Enter"], "has ended").await;
    let resume = "tuslock hold --resume $(tuslock hold a --detach --ttl 1h) -- bash --norc";
    terminal.press(&["clear; echo cleared$?", "Enter"], "cleared0").await;
    terminal.press(&[resume, "Enter"], "runs under the hold h-").await;
    terminal.press(&["exit", "Enter"], "end it with unhold").await;
}

#[tokio::test]
#[ignore = "needs root: tests/run"]
async fn as_root_a_limit_on_threads_gives_an_answer_or_a_clear_error() {
    const UNUSED_UID: u32 = 61234;
    let site = three_uploads().await;
    site.open_everything_to_all();
    for limit in 1..12 {
        for command in ["ls", "uploads", "show a"] {
            let limited = site.tuslock(command).under_uid(UNUSED_UID);
            let ran = limited.under(&format!("prlimit --nproc={limit}")).run().await;
            let is_explained = ran.stderr.contains("ulimit") || !ran.stderr.contains("error:");
            assert!(is_explained && !ran.stderr.contains("panicked"), "{limit}: {ran:#?}");
        }
    }
}
