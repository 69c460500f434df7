//! tusd's uploads on tmpfs, whose info files `jq` can read too.

use std::fs::File;
use std::io::Write;
use std::time::{Duration, UNIX_EPOCH};

use tempfile::TempDir;

use crate::disk::TMPFS;
use crate::measure::{LONG_AGO, ROUNDS, Run, compare, ids, report, run, shell, tuslock};

fn store_of(count: usize) -> TempDir {
    let store = tempfile::tempdir_in(TMPFS).unwrap();
    for id in ids(count).map(|id| id.replace('-', "")) {
        let info = format!(
            r#"{{"ID":"{id}","Size":52428800,"SizeIsDeferred":false,"Offset":0,"MetaData":{{"filename":"report.pdf","filetype":"application/pdf"}},"IsPartial":false,"IsFinal":false,"PartialUploads":null,"Storage":{{"InfoPath":"/srv/data/{id}.info","Path":"/srv/data/{id}","Type":"filestore"}}}}"#
        );
        for (name, content) in [(format!("{id}.info"), info), (id, String::new())] {
            let mut file = File::create(store.path().join(name)).unwrap();
            file.write_all(content.as_bytes()).unwrap();
            file.set_modified(UNIX_EPOCH + Duration::from_millis(LONG_AGO)).unwrap();
        }
    }
    store
}

fn list(store: &TempDir) -> Run {
    run(tuslock(&format!("uploads --json -s tusd:{}", store.path().display())), "file_name")
}

pub fn against_find() {
    let count = 100_000;
    let store = store_of(count);
    let find = format!("find {} -name '*.info' -exec cat {{}} + | jq -c .", store.path().display());
    let pairs = [(); ROUNDS].map(|()| {
        let ours = list(&store);
        let theirs = run(shell(&find), "filename");
        assert_eq!((ours.count, theirs.count), (count, count));
        (ours.time, theirs.time)
    });
    compare("uploads --json, 100,000 on tmpfs", "find, cat and jq", &pairs, 1.0 / 3.0);
}

pub fn dry_run() {
    let (count, store) = (50_000, store_of(50_000));
    let prune = format!("prune --all --idle-for 1d -n --json -s tusd:{}", store.path().display());
    let pairs = [(); ROUNDS].map(|()| {
        let (planned, listed) = (run(tuslock(&prune), "would-remove"), list(&store));
        assert_eq!((planned.count, listed.count), (count, count));
        (planned.time, listed.time)
    });
    compare("prune --dry-run, 50,000 on tmpfs", "uploads", &pairs, 1.5);
}

pub fn at_scale() {
    let listed = list(&store_of(1_000_000));
    assert_eq!(listed.count, 1_000_000);
    let figures = format!("{:.2?}; peak {:.0} MB", listed.time, listed.peak_mb);
    report("uploads --json, a million", &figures, "50 MB", listed.peak_mb <= 50.0);
}
