//! One example for each rule that matches connections with uploads. `model.rs` tests combinations
//! of the rules.

use super::*;
use crate::lock::fixtures::{NOW, artifact};
use crate::lock::{Artifact, Evidence, KernelLock, Kind, Upload, UploadInfo};

const STORED: u64 = 100_000;

/// Returns the time `millis` milliseconds before [`NOW`].
pub(super) fn ago(millis: u64) -> Timestamp {
    NOW - Duration::from_millis(millis)
}

/// Returns the trace of a request that has stored [`STORED`] bytes, the last of them `idle_ms` ago.
pub(super) fn upload(idle_ms: u64) -> Trace {
    let at = Some(ago(idle_ms));
    Trace { at, has_written: true, stored: Some(STORED), size: STORED, first_seen_in_inspection: 0 }
}

/// Returns a connection that has received one upload's bytes, the last of them `millis` ago, and on
/// which the server has sent nothing.
pub(super) fn silent(millis: u64) -> Connection {
    Connection {
        local: ([127, 0, 0, 1], 8080).into(),
        peer: ([127, 0, 0, 1], 1).into(),
        inode: millis,
        last_received_at: ago(millis),
        silent_for: Duration::from_millis(millis),
        bytes_received: STORED + 200,
        last_sent_at: ago(1_000_000),
        bytes_sent: 0,
        has_queue: false,
        first_seen_in_inspection: 0,
    }
}

/// Returns `connection` with a response that the server sent just after it last received data.
pub(super) fn answered(connection: Connection) -> Connection {
    let last_sent_at = connection.last_received_at.shifted(2);
    Connection { last_sent_at, bytes_sent: 300, ..connection }
}

fn traffic(uploads: &[Trace], connections: &[Connection]) -> Traffic {
    Traffic { now: NOW, uploads: uploads.into(), connections: connections.into() }
}

/// Returns the indexes of the connections that are closed when the first `selected` uploads are
/// disconnected.
fn ended(selected: usize, uploads: &[Trace], connections: &[Connection]) -> Vec<usize> {
    let traffic = traffic(uploads, connections);
    let pairing = Pairing::of(&traffic);
    let groups = pairing.groups_to_end(|upload| upload < selected);
    let mut ended: Vec<_> = groups.iter().flat_map(|it| &it.pairs).map(|pair| pair.1).collect();
    ended.sort_unstable();
    ended
}

/// Returns what is known about the connection of the first upload.
fn first_match(uploads: &[Trace], connections: &[Connection]) -> Match {
    Pairing::of(&traffic(uploads, connections)).match_of(0)
}

#[test]
fn uploads_that_fell_silent_together_are_ended_only_together() {
    let uploads = [upload(20_000), upload(20_010), upload(100)];
    let connections = [silent(20_005), silent(120), silent(20_015)];
    assert_eq!(ended(2, &uploads, &connections), [0, 2]);
    assert_eq!(ended(1, &uploads, &connections), [0; 0]);
    assert!(first_match(&uploads, &connections).needs_other_uploads());
}

#[test]
fn times_split_a_group_that_has_no_unrelated_connection() {
    let uploads = [upload(20_000), upload(22_000), upload(18_000)];
    assert_eq!(ended(1, &uploads, &[silent(22_010), silent(20_010), silent(18_010)]), [1]);
}

#[test]
fn times_that_contradict_each_other_split_nothing() {
    let uploads = [upload(20_000), upload(20_010)];
    let connections = [silent(20_020), silent(15_000)];
    assert_eq!(ended(1, &uploads, &connections), [0; 0]);
    assert_eq!(ended(2, &uploads, &connections), [0, 1]);
}

#[test]
fn the_only_connection_is_the_uploads_whatever_its_time() {
    for millis in [12_000, 20_000, 25_000] {
        assert_eq!(ended(1, &[upload(20_000)], &[silent(millis)]), [0]);
    }
}

#[test]
fn time_never_excludes_an_unrelated_connection() {
    for millis in [50, 12_000, 20_000, 90_000] {
        let connections = [silent(20_010), silent(millis)];
        assert_eq!(ended(1, &[upload(20_000)], &connections), [0; 0]);
        assert!(matches!(first_match(&[upload(20_000)], &connections), Match::Ambiguous(_)));
    }
}

#[test]
fn facts_exclude_an_unrelated_connection() {
    let twin = silent(20_000);
    for unrelated in [
        Connection { bytes_received: STORED - 1, ..twin.clone() },
        Connection { first_seen_in_inspection: 1, ..twin.clone() },
        answered(silent(30_000)),
        answered(Connection { bytes_received: 2 * STORED, ..twin.clone() }),
        Connection {
            last_sent_at: ago(15_000),
            bytes_sent: 300,
            bytes_received: 2 * STORED,
            ..silent(12_000)
        },
    ] {
        assert_eq!(ended(1, &[upload(20_000)], &[unrelated, twin.clone()]), [1]);
    }
    let unused = Connection { bytes_received: 0, ..twin.clone() };
    assert_eq!(ended(1, &[Trace { stored: None, ..upload(20_000) }], &[unused, twin]), [1]);
}

#[test]
fn an_answer_within_one_tick_counts_unless_the_upload_stalled_in_that_tick() {
    let quick = |millis| Connection {
        last_sent_at: ago(millis),
        bytes_sent: 300,
        bytes_received: 2 * STORED,
        ..silent(millis)
    };
    assert_eq!(ended(1, &[upload(20_000)], &[quick(40_000), silent(20_000)]), [1]);
    assert_eq!(ended(1, &[upload(20_000)], &[quick(20_000)]), [0]);
    assert_eq!(ended(1, &[upload(20_000)], &[quick(20_000), silent(20_000)]), [0; 0]);
}

#[test]
fn a_100_continue_is_no_answer() {
    let continued = Connection { bytes_sent: 25, ..answered(silent(20_000)) };
    assert_eq!(ended(1, &[upload(20_000)], &[continued]), [0]);
}

#[test]
fn an_answered_connection_that_looks_like_the_uploads_protects_an_unrelated_one() {
    let reused = |millis| answered(Connection { bytes_received: 9 * STORED, ..silent(millis) });
    let only_a_head = Trace { has_written: false, stored: Some(0), ..upload(20_000) };
    for (upload, own, unrelated) in [
        (upload(20_000), answered(silent(20_000)), silent(20_000)),
        (upload(20_000), answered(silent(12_000)), silent(40_000)),
        (upload(20_000), answered(silent(17_000)), silent(20_000)),
        (upload(20_000), reused(20_000), silent(40_000)),
        (only_a_head, reused(20_000), silent(20_000)),
    ] {
        assert_eq!(ended(1, &[upload], &[own.clone(), unrelated]), [0; 0]);
        assert!(matches!(first_match(&[upload], &[own]), Match::Shared(_)));
    }
}

#[test]
fn an_upload_that_may_share_an_http2_connection_does_not_take_an_unrelated_one() {
    let http2 = answered(Connection { bytes_received: 2 * STORED, ..silent(20_000) });
    assert_eq!(ended(2, &[upload(30_000), upload(20_000)], &[http2, silent(50_000)]), [0; 0]);
}

#[test]
fn an_http2_upload_does_not_block_the_others() {
    let larger = Trace { stored: Some(2 * STORED), ..upload(20_000) };
    let http2 = answered(Connection { bytes_received: 2 * STORED + 200, ..silent(20_000) });
    assert_eq!(ended(2, &[upload(30_000), larger], &[silent(30_000), http2]), [0]);
}

#[test]
fn more_uploads_than_connections_are_left() {
    let uploads = [upload(20_000), upload(30_000)];
    assert_eq!(ended(2, &uploads, &[silent(20_000)]), [0; 0]);
    assert!(matches!(first_match(&uploads, &[silent(20_000)]), Match::Shared(_)));
    assert_eq!(first_match(&uploads, &[]), Match::None);
}

#[test]
fn a_connection_must_be_silent_for_ten_seconds_and_have_no_queue() {
    for busy in [silent(9_999), Connection { has_queue: true, ..silent(20_000) }] {
        let connections = [busy];
        assert_eq!(ended(1, &[upload(20_000)], &connections), [0; 0]);
        assert!(matches!(first_match(&[upload(20_000)], &connections), Match::Busy(_)));
    }
}

#[test]
fn a_match_names_only_a_few_connections() {
    let found = first_match(&[upload(20_000)], &vec![silent(20_000); 50]);
    let candidates = found.candidates().unwrap();
    assert_eq!((candidates.count, candidates.examples.len(), candidates.all()), (50, 3, None));
}

#[test]
fn a_trace_tells_whether_this_request_made_the_last_write() {
    const STORE_IS_AHEAD_BY: i64 = 90_000;
    let by_the_store = |millis| Some(ago(millis).shifted(STORE_IS_AHEAD_BY));
    let kernel_lock = artifact(Kind::Lock, Evidence::Kernel(KernelLock::Taken(Some(7))), 0);
    let lock = Artifact { written_at: by_the_store(40_000), ..kernel_lock };
    for (began_at_offset, idle_ms, process_age_ms, at_ms, has_written) in [
        (Some(100), 20_000, 500_000, 20_000, true),
        (Some(500), 90_000, 500_000, 40_000, false),
        (None, 20_000, 500_000, 20_000, true),
        (None, 90_000, 500_000, 40_000, false),
        (None, 20_000, 15_000, 20_000, false),
    ] {
        let upload = Upload {
            data_size: Some(500),
            last_bytes_at: by_the_store(idle_ms),
            ..Upload::new(Ok(UploadInfo::default()))
        };
        let started_at = ago(process_age_ms);
        let trace = Trace::of(&lock, &upload, began_at_offset, started_at, STORE_IS_AHEAD_BY);
        assert_eq!(trace.map(|it| (it.at, it.has_written)), Some((Some(ago(at_ms)), has_written)));
    }
}
