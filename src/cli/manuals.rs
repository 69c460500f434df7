//! Checks that `man/` and `completions/` match what the flag definitions generate. To regenerate
//! them, run `TUSLOCK_BLESS=1 cargo test manuals`.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use clap_complete::Shell;

use super::Cli;
use crate::store::Registry;

/// Reads every file in `folder`, and returns the contents by file name.
fn files(folder: &Path) -> BTreeMap<String, Vec<u8>> {
    let read = |entry: fs::DirEntry| {
        (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap())
    };
    fs::read_dir(folder).unwrap().map(Result::unwrap).map(read).collect()
}

/// Asserts that the repository's folder `name` contains exactly the files that `generate` writes.
/// If `TUSLOCK_BLESS` is set, regenerates the folder first.
fn assert_up_to_date(name: &str, generate: impl Fn(&Path)) {
    let committed = Path::new(env!("CARGO_MANIFEST_DIR")).join(name);
    if std::env::var_os("TUSLOCK_BLESS").is_some() {
        fs::remove_dir_all(&committed).ok();
        fs::create_dir(&committed).unwrap();
        generate(&committed);
    }
    let fresh = tempfile::tempdir().unwrap();
    generate(fresh.path());
    assert!(
        files(fresh.path()) == files(&committed),
        "{name}/ is out of date: run TUSLOCK_BLESS=1 cargo test manuals"
    );
}

#[test]
fn the_man_pages_are_current() {
    assert_up_to_date("man", |folder| {
        clap_mangen::generate_to(Cli::definition(&Registry::builtin()), folder).unwrap()
    });
}

#[test]
fn the_completions_are_current() {
    assert_up_to_date("completions", |folder| {
        for (shell, name) in
            [(Shell::Bash, "tuslock.bash"), (Shell::Zsh, "_tuslock"), (Shell::Fish, "tuslock.fish")]
        {
            fs::write(folder.join(name), super::completion::script(shell).unwrap()).unwrap();
        }
    });
}
