//! The first part of `doctor`'s answer: what was identified, and which commands work on the store.

use comfy_table::Color;
use serde_json::{Value, json};

use crate::cli::present::{Cell, Page, Part, Table};
use crate::engine::Ability;
use crate::lock::{Fact, Identity};
use crate::store::View;

/// Describes the store's identity, and each ability that follows from it.
pub fn page(view: &View) -> Page {
    let store = &view.profile().address;
    let Identity { server, version, locking, host, .. } = view.identity();
    let facts = [
        ("server", describe(server, ToString::to_string)),
        ("version", describe(version, Clone::clone)),
        ("locking", describe(locking, |it| it.as_str().into())),
        ("hosts", describe(host, |_| "this-host".into())),
    ];

    let mut page = Page::default();
    let mut record = json!({ "type": "identity", "store": store });
    let mut table = Table::new(&["IDENTIFIED", ""], "EVIDENCE");
    for (name, (value, evidence)) in facts {
        record[name] = value.clone().map_or(Value::Null, Value::String);
        record[format!("{name}_evidence")] = evidence.as_str().into();
        let value = value.map_or(Cell::colored("unknown", Color::Yellow), Cell::from);
        table.add(vec![name.into(), value], vec![evidence]);
    }
    page.record(&record);
    page.0.push(Part::Table(table));
    page.say("");

    let mut table = Table::new(&["COMMAND", "WORKS"], "WHY NOT");
    for ability in Ability::ALL {
        let (commands, refusal) = (commands_that_need(ability), ability.check(view).err());
        let why = refusal.as_ref().map(ToString::to_string);
        let fix = refusal.as_ref().and_then(|refusal| refusal.hint());
        page.record(&json!({
            "type": "ability", "store": store, "commands": commands,
            "works": refusal.is_none(), "why_not": why, "fix": fix,
        }));
        let works = match refusal {
            None => Cell::colored("yes", Color::Green),
            Some(_) => Cell::colored("no", Color::Yellow),
        };
        let notes =
            [why.unwrap_or("-".into())].into_iter().chain(fix.map(|it| format!("Fix: {it}")));
        table.add(vec![commands.join(", ").into(), works], notes.collect());
    }
    page.0.push(Part::Table(table));
    page.say("");
    page
}

/// Returns the value of `fact` as text and its evidence. If the fact is unknown, returns `None` and
/// the reason.
fn describe<T>(fact: &Fact<T>, to_text: impl Fn(&T) -> String) -> (Option<String>, String) {
    match fact {
        Ok(known) => (Some(to_text(&known.value)), known.evidence.clone()),
        Err(missing) => (None, missing.why.clone()),
    }
}

/// Returns the commands that work only on a store with `ability`.
fn commands_that_need(ability: Ability) -> &'static [&'static str] {
    match ability {
        Ability::SeeLocks => &["ls", "show", "watch", "serve"],
        Ability::ListUploads => &["uploads"],
        Ability::FindStalls => &["release --stalled-for"],
        Ability::AskToRelease => &["release"],
        Ability::Disconnect => &["release --disconnect"],
        Ability::Sweep => &["sweep"],
        Ability::Hold => &["hold"],
        Ability::Prune => &["prune"],
    }
}
