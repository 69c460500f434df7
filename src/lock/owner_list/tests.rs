use proptest::prelude::*;

use super::*;
use crate::lock::fixtures::{NOW, owner, seeded};

const MODES: [Mode; 3] = [Mode::Read, Mode::Option, Mode::Write];

/// Returns a current time on which our clock and the store's clock agree.
fn at(time: Timestamp) -> Now {
    Now { earliest: time, latest: time }
}

/// Returns an owner whose hold is kept alive only by a process, which expires `left_ms` after
/// [`NOW`]. The process's token is the hold's id.
fn process(hold: &str, mode: Mode, left_ms: i64) -> Owner {
    let session = Session { token: hold.into(), expires_at: NOW.shifted(left_ms) };
    Owner { durable_until: None, session: Some(session), ..owner(hold, mode, 0) }
}

/// Returns the change that puts a waiter in the queue for 6 s.
fn queue(hold: &str, mode: Mode) -> OwnerChange {
    OwnerChange::Queue(process(hold, mode, 6_000))
}

/// Returns a request, with the token `request`, to change the hold to exactly `mode`.
fn switch(hold: &str, mode: Mode, request: &str) -> Switch {
    Switch {
        hold: hold.into(),
        request: request.into(),
        mode,
        keeps_higher: false,
        attaches_until: None,
        runs_under: None,
    }
}

/// Returns each owner's hold id and mode, after applying `changes` to an empty owner list.
fn modes_after(changes: &[OwnerChange]) -> Vec<(String, Mode)> {
    after(changes).unwrap().owners.into_iter().map(|owner| (owner.hold, owner.mode)).collect()
}

/// Applies `changes` in order to an empty owner list. Returns the result, or the first refusal.
fn after(changes: &[OwnerChange]) -> Result<OwnerList, Refusal> {
    let apply =
        |owner_list: OwnerList, change| owner_list.apply(change, at(NOW), &Policy::default());
    changes.iter().try_fold(OwnerList::new("l".into()), apply)
}

/// Returns the change that adds an owner for 60 s.
fn join(hold: &str, mode: Mode) -> OwnerChange {
    OwnerChange::Join(owner(hold, mode, 60_000))
}

/// Returns the change that `hold --resume` sends. If `token` is given, the process with that token
/// also starts to keep the hold alive.
fn resume(hold: &str, mode: Option<Mode>, token: Option<&str>) -> OwnerChange {
    OwnerChange::Switch(Switch {
        keeps_higher: mode.is_none(),
        attaches_until: token.map(|_| NOW),
        ..switch(hold, mode.unwrap_or(Mode::Read), token.unwrap_or("request"))
    })
}

#[test]
fn modes_share_as_the_table_says() {
    let admitted =
        MODES.map(|held| MODES.map(|wanted| after(&[join("a", held), join("b", wanted)]).is_ok()));
    assert_eq!(admitted, [[true, true, false], [true, false, false], [false, false, false]]);
}

#[test]
fn an_option_upgrades_once_the_readers_have_left() {
    let (option, reader) = (join("o", Mode::Option), join("r", Mode::Read));
    let upgrade = resume("o", Some(Mode::Write), None);
    assert_eq!(after(&[option.clone(), reader.clone(), upgrade.clone()]), Err(Refusal::Held));
    let owner_list = after(&[option, reader, OwnerChange::End("r".into()), upgrade]).unwrap();
    let switched = Some(Switched { by: "request".into(), from: Mode::Option });
    assert_eq!(owner_list.owners(), [Owner { switched, ..owner("o", Mode::Write, 60_000) }]);
}

#[test]
fn a_crashed_owner_blocks_only_until_its_own_expiry() {
    let owner_list = after(&[OwnerChange::Join(owner("a", Mode::Write, 0))]).unwrap();
    let join_at =
        |ms| owner_list.apply(&join("b", Mode::Write), at(NOW.shifted(ms)), &Policy::default());
    assert_eq!(join_at(2_000), Err(Refusal::Held));
    assert_eq!(join_at(2_001).unwrap().owners(), [owner("b", Mode::Write, 60_000)]);
}

#[test]
fn an_attached_hold_is_neither_attached_again_nor_ended() {
    let attached = [join("a", Mode::Write), resume("a", None, Some("first"))];
    for second in [resume("a", None, Some("second")), OwnerChange::End("a".into())] {
        assert_eq!(after(&[&attached[..], &[second]].concat()), Err(Refusal::Attached));
    }
}

#[test]
fn version_1_opens_whole() {
    let json = r#"{"version":1,"leaseId":"l","owners":[{"hold":"a","user":"ops","host":"bastion","mode":"option","reason":null,"since":1800000000000,"uploads":1,"durableUntil":1800000060000,"session":{"token":"t","expiresAt":1800000000000}}]}"#;
    let owner_list = after(&[join("a", Mode::Option), resume("a", None, Some("t"))]).unwrap();
    assert_eq!(OwnerList::parse(json), Some(owner_list.clone()));
    assert_eq!(owner_list.to_json(), json);
}

#[test]
fn a_hold_that_is_not_live_by_the_later_clock_is_refused() {
    let now = Now { earliest: NOW, latest: NOW.shifted(60_000) };
    let owner_list = after(&[OwnerChange::Join(owner("a", Mode::Read, 600_000))]).unwrap();
    for change in
        [OwnerChange::Join(process("b", Mode::Read, 30_000)), resume("a", None, Some("t"))]
    {
        assert_eq!(owner_list.apply(&change, now, &Policy::default()), Err(Refusal::Expired));
    }
}

#[test]
fn a_renewal_never_shortens_a_session() {
    let early = Session { token: "a".into(), expires_at: NOW.shifted(-60_000) };
    let owner_list =
        after(&[OwnerChange::Join(process("a", Mode::Write, 30_000)), OwnerChange::Renew(early)]);
    assert_eq!(owner_list.unwrap().expires_at(), Some(NOW.shifted(30_000)));
}

#[test]
fn only_its_own_session_lowers_an_attached_hold() {
    let attached = [join("a", Mode::Write), resume("a", None, Some("running"))];
    let then = |change| after(&[&attached[..], &[change]].concat());
    let lower = switch("a", Mode::Read, "other");
    assert_eq!(then(OwnerChange::Switch(lower.clone())), Err(Refusal::Attached));
    assert_eq!(then(resume("a", Some(Mode::Option), None)), Err(Refusal::Attached));

    let from_within = Switch { runs_under: Some("running".into()), ..lower };
    assert_eq!(then(OwnerChange::Switch(from_within)).unwrap().owners[0].mode, Mode::Read);
}

#[test]
fn a_switch_is_undone_only_by_its_request_and_only_until_another_relies_on_it() {
    let first = switch("a", Mode::Write, "first");
    let second = switch("a", Mode::Write, "second");
    let raised = [join("a", Mode::Option), OwnerChange::Switch(first.clone())];
    let mode_after = |more: &[OwnerChange]| modes_after(&[&raised[..], more].concat())[0].1;

    let resent = OwnerChange::Switch(first.clone());
    assert_eq!(mode_after(&[resent, OwnerChange::UndoSwitch(first.clone())]), Mode::Option);
    assert_eq!(mode_after(&[OwnerChange::UndoSwitch(second.clone())]), Mode::Write);
    assert_eq!(
        mode_after(&[OwnerChange::Switch(second), OwnerChange::UndoSwitch(first)]),
        Mode::Write
    );
}

#[test]
fn newcomers_wait_behind_a_writer_who_is_handed_the_lock() {
    let waiting = [join("r", Mode::Read), queue("w", Mode::Write), queue("late", Mode::Read)];
    let then = |change| [&waiting[..], &[change]].concat();
    assert_eq!(after(&then(join("late", Mode::Read))), Err(Refusal::Held));
    assert_eq!(modes_after(&then(OwnerChange::End("r".into()))), [("w".into(), Mode::Write)]);

    let given_up = [then(OwnerChange::Detach("w".into())), vec![join("late", Mode::Read)]].concat();
    assert_eq!(modes_after(&given_up).len(), 2);
}

#[test]
fn a_waiter_that_died_keeps_nobody_out_for_long() {
    let upgrade = OwnerChange::AwaitSwitch(switch("r", Mode::Write, "t"), NOW.shifted(6_000));
    for waiter in [queue("w", Mode::Write), upgrade] {
        let owner_list = after(&[join("r", Mode::Read), waiter]).unwrap();
        let join_at = |ms| {
            owner_list.apply(&join("late", Mode::Read), at(NOW.shifted(ms)), &Policy::default())
        };
        assert_eq!(join_at(8_000), Err(Refusal::Held));
        assert!(join_at(8_001).is_ok());
    }
}

#[test]
fn a_full_queue_makes_room_for_an_owners_change() {
    let apply =
        |owner_list: &OwnerList, change| owner_list.apply(&change, at(NOW), &Policy::default());
    let mut owner_list = after(&[join("o", Mode::Option)]).unwrap();
    let mut waiters = 0;
    while let Ok(longer) = apply(&owner_list, queue(&waiters.to_string(), Mode::Write)) {
        owner_list = longer;
        waiters += 1;
    }
    let long_token = "t".repeat(300);
    let attached = apply(&owner_list, resume("o", Some(Mode::Write), Some(&long_token))).unwrap();
    assert_eq!(attached.queue[0].hold, "0");
    assert!(attached.queue.len() < waiters && attached.to_json().len() <= MAX_OWNER_LIST_BYTES);
}

#[test]
fn a_writer_behind_an_option_keeps_out_no_reader() {
    let changes = [join("o", Mode::Option), queue("w", Mode::Write), join("r", Mode::Read)];
    assert_eq!(modes_after(&changes).len(), 2);
}

#[test]
fn the_queue_is_an_addition_that_version_1_can_ignore() {
    let owner_list = after(&[join("r", Mode::Read), queue("w", Mode::Write)]).unwrap();
    let mut json: serde_json::Value = serde_json::from_str(&owner_list.to_json()).unwrap();
    json.as_object_mut().unwrap().remove("line").unwrap();
    assert_eq!(json.to_string(), after(&[join("r", Mode::Read)]).unwrap().to_json());
}

#[test]
fn a_hold_that_waits_for_another_upload_keeps_this_one_only_while_nobody_else_wants_it() {
    let early = |left_ms| OwnerChange::QueueEarly(process("b", Mode::Write, left_ms));
    let inherited = [join("a", Mode::Write), early(6_000), OwnerChange::End("a".into())];
    let owner_after =
        |more: &[OwnerChange]| modes_after(&[&inherited[..], more].concat()).remove(0).0;
    assert_eq!(owner_after(&[early(8_000)]), "b");
    assert_eq!(owner_after(&[queue("c", Mode::Write), early(8_000)]), "c");
    let in_use = [join("b", Mode::Write), queue("c", Mode::Write), early(8_000)];
    assert_eq!(owner_after(&in_use), "b");
}

/// Generates random changes to the four holds `a` to `d`.
fn any_change() -> impl Strategy<Value = OwnerChange> {
    let mode = prop::sample::select(&MODES[..]);
    (0..9, "[a-d]", mode, 0..90_000_i64).prop_map(|(which, hold, mode, left)| match which {
        0 => OwnerChange::Join(owner(&hold, mode, left)),
        1 => resume(&hold, Some(mode), Some(&hold)),
        2 => OwnerChange::Renew(Session { token: hold, expires_at: NOW.shifted(left) }),
        3 => OwnerChange::Detach(hold),
        4 => OwnerChange::Queue(process(&hold, mode, left)),
        5 => OwnerChange::Switch(switch(&hold, mode, "t")),
        6 => OwnerChange::UndoSwitch(switch(&hold, mode, "t")),
        7 => OwnerChange::QueueEarly(process(&hold, mode, left)),
        _ => OwnerChange::End(hold),
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_history_yields_a_forbidden_pair_or_shortens_a_bystander(
        steps in prop::collection::vec((any_change(), 0..3_000_i64), 1..60),
    ) {
        let (mut owner_list, mut now) = (OwnerList::new("l".into()), NOW);
        let policy = Policy::default();
        for (change, pause) in steps {
            now = now.shifted(pause);
            let Ok(next) = owner_list.apply(&change, at(now), &policy) else { continue };
            let count = |mode| next.owners().iter().filter(|o| o.mode == mode).count();
            prop_assert!(count(Mode::Option) <= 1);
            prop_assert!(count(Mode::Write) == 0 || next.owners().len() == 1);
            let live = owner_list.owners().iter().filter(|o| o.is_live(now, &policy));
            prop_assert!(live.filter(|o| !next.owners().contains(o)).count() <= 1);
            owner_list = next;
        }
    }
}
