//! What only a terminal shows.

use crate::ls::cluttered;
use crate::support::id;
use crate::support::terminal::Terminal;
use crate::support::witness::Witness;

#[tokio::test]
#[ignore = "needs tmux: tests/run"]
async fn in_tmux_the_table_fits_and_a_sweep_asks_first() {
    for columns in [80, 160] {
        let site = cluttered().await;
        let terminal = Terminal::open(&site, columns);
        let screen = terminal.press(&["tuslock ls", "Enter"], "6 stale").await;
        assert!(
            screen.contains(id(2).as_str())
                && screen.lines().all(|line| line.trim_end().chars().count() <= columns),
            "{screen}"
        );

        let before = site.names().await;
        terminal
            .press(&["clear; tuslock sweep; echo exit=$?", "Enter"], "Remove 6 stale items?")
            .await;
        terminal.press(&["Enter"], "exit=4").await;
        assert_eq!(site.names().await, before);

        terminal
            .press(&["clear; tuslock sweep --reason again; echo end=$?", "Enter"], "[y/N]")
            .await;
        site.plant_stop(&id(7)).await;
        terminal.press(&["y", "Enter"], "end=0").await;
        assert_eq!(site.names().await.len(), before.len() - 6 + 1);
    }
}

#[tokio::test]
#[ignore = "needs tmux: tests/run"]
async fn in_tmux_a_command_under_a_hold_keeps_its_terminal() {
    let site = cluttered().await;
    let terminal = Terminal::open(&site, 120);
    for (input, word) in [("", "one"), ("</dev/null", "two")] {
        let script = format!(
            "tuslock hold a -- sh -c 'echo ask-$((1+1)){word}; read x </dev/tty; echo got-$x' {input}"
        );
        terminal.press(&[&script, "Enter"], &format!("ask-2{word}")).await;
        terminal.press(&[word, "Enter"], &format!("got-{word}")).await;
    }
    let background = "tuslock hold a -- sh -c 'echo bg-$((1+1)); read x; echo got-$x' &";
    terminal.press(&[background, "Enter"], "bg-2").await;
    terminal.press(&["fg", "Enter", "three", "C-j"], "got-three").await;
    terminal
        .press(&["tuslock hold a -- sh -c 'echo in-$((1+1)); exec sleep 600'", "Enter"], "in-2")
        .await;
    terminal.press(&["C-z"], "cannot be suspended").await;
    terminal.press(&["C-c"], "^C").await;
    terminal.press(&["echo exit=$?", "Enter"], "exit=130").await;
    assert!(!site.has("a.lock").await);
}

#[tokio::test]
#[ignore = "needs tmux: tests/run"]
async fn in_tmux_a_shell_under_a_hold_has_job_control_and_its_jobs_end_with_the_hold() {
    let site = cluttered().await;
    let witness = Witness::new(site.scratch("witness"));
    let terminal = Terminal::open(&site, 160);
    let hold = "tuslock hold a --lease 6s -- env PS1=held-$((1+1)): bash --norc; echo exit=$?";
    terminal.press(&[hold, "Enter"], "held-2:").await;
    terminal.press(&[&witness.attach(), "Enter"], "flock").await;

    terminal.press(&["sh -c 'echo job-$((1+1)); exec sleep 200'", "Enter"], "job-2").await;
    terminal.press(&["C-z"], "Stopped").await;
    terminal.press(&["bg", "Enter"], "sleep 200' &").await;
    terminal.press(&["sh -c 'echo job-$((1+2)); exec sleep 200'", "Enter"], "job-3").await;
    terminal.press(&["C-c"], "^C").await;
    terminal.press(&["echo status=$?", "Enter"], "status=130").await;
    assert!(witness.is_alive() && site.has("a.lock").await);

    site.run("release a --force --yes").await.exits(0);
    terminal.press(&[], "exit=125").await;
    assert!(!witness.is_alive());
    terminal.press(&["echo back-$((1+1))", "Enter"], "back-2").await;
}

#[tokio::test]
#[ignore = "needs tmux: tests/run"]
async fn in_tmux_a_signal_ends_a_question() {
    let site = cluttered().await;
    let before = site.names().await;
    let terminal = Terminal::open(&site, 120);
    for (n, command) in ["sweep".into(), format!("release {} --force", id(1))].iter().enumerate() {
        let timed = format!("timeout --foreground --preserve-status 3 tuslock {command}");
        // The shell mends the terminal when a line has ended, so the look is on the same line.
        let look = format!("echo exit{n}=$? cooked=$(stty -a | grep -c ' icanon')");
        let line = format!("sh -c \"{timed}; {}\"", look.replace('$', "\\$"));
        terminal.press(&[&line, "Enter"], &format!("exit{n}=143 cooked=1")).await;
    }
    assert_eq!(site.names().await, before);
}
