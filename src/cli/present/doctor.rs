//! The checks of a store.

use comfy_table::Color;
use serde_json::json;

use super::{Cell, Page, Part, Table};
use crate::store::{Check, Status};

pub fn page(store: &str, checks: &[Check], has_probed: bool) -> Page {
    let mut page = Page::default();
    let mut table = Table::new(&["", "CHECK"], "FINDING");
    for Check { name, status, finding, fix, .. } in checks {
        let (status, color) = match status {
            Status::Pass => ("pass", Color::Green),
            Status::Warn => ("warn", Color::Yellow),
            Status::Fail => ("fail", Color::Red),
        };
        page.record(&json!({
            "type": "check",
            "store": store,
            "name": name,
            "status": status,
            "finding": finding,
            "fix": fix,
        }));
        let mut notes = vec![finding.clone()];
        notes.extend(fix.iter().map(|fix| format!("Fix: {fix}")));
        table.add(vec![Cell::colored(status, color), (*name).into()], notes);
    }
    page.0.push(Part::Table(table));

    let count = |status| checks.iter().filter(|check| check.status == status).count();
    let pass = count(Status::Pass);
    let warn = count(Status::Warn);
    let fail = count(Status::Fail);
    let mut line = format!("{pass} passed, {warn} with a warning, {fail} failed.");
    if !has_probed {
        line += " Nothing was written; --probe also tests that locking works.";
    }
    page.say("");
    page.say(line);
    let settings: Vec<_> = checks.iter().filter_map(|check| check.setting.as_deref()).collect();
    for &setting in &settings {
        page.say_labelled("Settings: ", setting);
    }
    page.record(&json!({
        "type": "summary",
        "pass": pass,
        "warn": warn,
        "fail": fail,
        "settings": settings,
    }));
    page
}
