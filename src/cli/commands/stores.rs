//! `tuslock stores`: lists the stores in the config file, and those of this host's servers.

use std::collections::BTreeSet;

use futures::future::join_all;
use serde::Serialize;
use serde_json::json;

use crate::cli::args::Thresholds;
use crate::cli::context::Context;
use crate::cli::failure::{Exit, Failure};
use crate::cli::present::{Table, count};
use crate::cli::settings::{Found, Source};
use crate::lock::Locking;
use crate::store::Purpose;
use crate::sys::host::{Processes, RIGHTS_TO_SEE_OPEN_FILES};

#[derive(Serialize)]
#[serde(tag = "type", rename = "store")]
struct Record {
    /// The store's name in the config file.
    name: Option<String>,
    address: String,
    server: Option<&'static str>,
    locking: &'static str,
    source: &'static str,
    pids: BTreeSet<i32>,
    /// Why the server or its locking is not known.
    note: Option<String>,
}

/// Runs `tuslock stores`.
pub async fn run(context: &Context) -> Result<Exit, Failure> {
    let ui = &context.ui;
    let found = context.find_stores(Thresholds::default()).await?;
    let records = join_all(found.into_iter().map(describe)).await;
    let mut table = Table::new(&["ADDRESS", "SERVER", "LOCKING", "SOURCE"], "PROCESSES");
    for record in &records {
        ui.json(record);
        let Record { name, address, server, locking, source, pids, note } = record;
        let source = name.as_ref().map_or((*source).into(), |name| format!("{source} ({name})"));
        let pids: Vec<_> = pids.iter().map(|pid| format!("pid {pid}")).collect();
        let pids = if pids.is_empty() { "-".into() } else { pids.join(", ") };
        let cells =
            vec![address.as_str().into(), (*server).into(), (*locking).into(), source.into()];
        table.add(cells, [pids].into_iter().chain(note.clone()).collect());
    }
    ui.table(table);
    ui.json(&json!({ "type": "summary", "stores": records.len() }));
    ui.say(&format!(
        "Found {}. A server other than tusd is found only while it writes an upload.",
        count(records.len(), "store")
    ));
    if Processes::default().is_partial() {
        ui.warn(&format!("some servers may be missing, because {RIGHTS_TO_SEE_OPEN_FILES}"));
    }
    Ok(Exit::Done)
}

/// Identifies the store if it is a folder. We contact no bucket here.
async fn describe(Found { name, spec, source, server, pids }: Found) -> Record {
    let mut record = Record {
        address: spec.as_ref().map_or(name.clone(), |spec| spec.address.to_string()),
        name: (source == Source::Config).then_some(name),
        server,
        locking: "unknown",
        source: source.as_str(),
        pids,
        note: None,
    };
    let Some(mut spec) = spec.filter(|spec| spec.address.folder().is_some()) else {
        // The only known servers that we do not open are tusd on a bucket, and Node.
        if server.is_some() {
            record.locking = Locking::InMemory.as_str();
        }
        record.note = Some("not opened; doctor --store ADDRESS examines it".into());
        return record;
    };
    spec.options.purpose = Purpose::Describe;
    match spec.view().await {
        Ok(view) => {
            let identity = view.identity();
            record.server = identity.server.as_ref().ok().map(|server| server.value);
            match &identity.locking {
                Ok(locking) => record.locking = locking.value.as_str(),
                Err(missing) => record.note = Some(missing.why.clone()),
            }
        }
        Err(error) => record.note = Some(error.to_string()),
    }
    record
}
