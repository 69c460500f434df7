//! Formats the result of a run against real servers: what was seen, the verdict, and the remedy.

use std::mem::discriminant;

use console::Style;
use serde_json::json;

use super::timeline::{self, Lanes};
use super::{Setup, add_counts, history_record, summary, violation_record};
use crate::cli::present::{Page, Part, count};
use crate::lock::Span;
use crate::sim::live::{LiveRun, LiveSimulation, StoreCheck};
use crate::sim::{Act, ClientAct, Record, Report, Violation, ViolationKind};

const BUFFERING: &str = "A proxy seems to keep each request until its last byte has arrived. A client that loses its network then loses the whole request, and this run could not test a handover. In nginx, set proxy_request_buffering off.";
const ONE_URL: &str = "One URL was given. If it is a load balancer, every request may have reached the same replica, so this run cannot prove that the replicas exclude each other. To prove that, give each replica's own URL.";
const NO_RACE: &str = "No two requests reached the servers at the same time, so this run does not prove that the replicas exclude each other. To test that, leave out --scenario.";

/// A finished run, with the checker's report.
pub struct Verdict<'a> {
    pub simulation: &'a LiveSimulation,
    pub run: &'a LiveRun,
    pub report: &'a Report,
}

impl Verdict<'_> {
    /// Builds the output for a terminal that is `width` columns wide. `has_history` says whether
    /// the JSON has every record.
    pub fn page(&self, width: usize, has_history: bool) -> Page {
        let mut page = Page::default();
        self.add_records(&mut page, has_history);
        self.add_setup(&mut page);
        let lanes = Lanes::ClientsOf(self.replica_count());
        let timeline = timeline::draw(&self.run.history, self.report, lanes, width);
        page.0.push(Part::Drawing(format!("\n{timeline}\n")));
        add_counts(&mut page, self.report, "Writes");
        page.say("");
        self.add_verdict(&mut page);
        for note in self.notes() {
            page.say_labelled("Note  ", note);
        }
        page
    }

    fn replica_count(&self) -> usize {
        self.simulation.replicas.all().len()
    }

    /// Returns the number of the replica that `client` talks to, counted from 0.
    fn replica_of(&self, client: usize) -> usize {
        client % self.replica_count()
    }

    fn scenarios(&self) -> Vec<&'static str> {
        let LiveSimulation { resume, stampede, .. } = self.simulation;
        resume.map(|_| "resume").into_iter().chain(stampede.map(|_| "stampede")).collect()
    }

    fn add_records(&self, page: &mut Page, has_history: bool) {
        let by_replica =
            |it: &Record| Record { replica: self.replica_of(it.replica), ..it.clone() };
        for record in self.run.history.records.iter().filter(|_| has_history) {
            page.record(&history_record(&by_replica(record)));
        }
        for violation in &self.report.violations {
            let (record, other) = (by_replica(&violation.record), self.replica_of(violation.other));
            let mut json = violation_record(&Violation { record, other, ..violation.clone() });
            json["message"] = self.describe(violation).into();
            json["remedy"] = self.remedy(violation).into();
            page.record(&json);
        }
        let LiveRun { history, server_kind, observations, left_behind, .. } = self.run;
        let setup = Setup {
            scenario: self.scenarios().join(","),
            is_model: false,
            seed: self.simulation.seed,
            replicas: self.replica_count(),
            uploads: observations.uploads,
        };
        let mut json = summary(&setup, history, self.report);
        json["server"] = json!(server_kind.name);
        json["buffering_proxy"] = observations.has_a_buffering_proxy.into();
        json["bytes_read_back"] = observations.has_read_bytes_back.into();
        json["hold_tested"] = matches!(observations.store, Some(StoreCheck::WithAHold)).into();
        json["notes"] = self.notes().into();
        json["left_behind"] = left_behind.iter().map(|upload| upload.url.clone()).collect();
        page.record(&json);
    }

    fn add_setup(&self, page: &mut Page) {
        let kind =
            self.run.server_kind.name.map(|name| format!(" The servers answer like {name}."));
        page.say(format!(
            "Played {} with {} for {}.{}",
            self.scenarios().join(" and "),
            count(self.run.observations.uploads, "scratch upload"),
            Span(self.run.history.length),
            kind.unwrap_or_default()
        ));
        for (index, replica) in self.simulation.replicas.all().iter().enumerate() {
            page.say_labelled(format!("replica {:<3}", index + 1), replica.endpoint().to_string());
        }
    }

    /// Adds a PASS line, or a FAIL line for the first violation of each kind, and then the
    /// remedies.
    fn add_verdict(&self, page: &mut Page) {
        let violations = &self.report.violations;
        if violations.is_empty() {
            page.say_styled("PASS  ", Style::new().green().bold(), self.what_has_passed());
            return;
        }
        let kind_of = |it: &Violation| match &it.record.act {
            Act::Client(act) => (it.kind, Some(discriminant(act))),
            _ => (it.kind, None),
        };
        let (mut kinds, mut remedies) = (Vec::new(), Vec::new());
        for violation in violations {
            if !kinds.contains(&kind_of(violation)) {
                kinds.push(kind_of(violation));
                page.say_styled("FAIL  ", Style::new().red().bold(), self.describe(violation));
            }
            if !remedies.contains(&self.remedy(violation)) {
                remedies.push(self.remedy(violation));
            }
        }
        if violations.len() > kinds.len() {
            let hidden = violations.len() - kinds.len();
            page.say(format!("      and {hidden} more, which --json lists."));
        }
        for remedy in remedies {
            page.say_labelled("Fix   ", remedy);
        }
    }

    fn what_has_passed(&self) -> String {
        let observations = &self.run.observations;
        let mut sentences =
            vec!["No two requests wrote the same bytes, and every offset was right.".into()];
        if observations.has_read_bytes_back {
            sentences.push("The bytes that were read back were right too.".into());
        }
        let longest = self.report.handovers.percentile(100);
        if let Some(longest) = longest.filter(|_| !observations.has_a_buffering_proxy) {
            sentences.push(format!("A client that lost its network resumed within {longest:.1?}."));
        }
        if let Some(StoreCheck::WithAHold) = observations.store {
            sentences.push("The servers use this store, and a hold kept each of them out.".into());
        }
        sentences.join(" ")
    }

    /// Says what this run could not test.
    fn notes(&self) -> Vec<String> {
        let observations = &self.run.observations;
        let store = match &observations.store {
            Some(StoreCheck::Unread(why)) => {
                Some(format!("Whether the servers use this store is not known: {why}."))
            }
            Some(StoreCheck::WithoutAHold(why)) => {
                Some(format!("The servers use this store, but no hold was tested, because {why}."))
            }
            _ => None,
        };
        let buffering = observations.has_a_buffering_proxy.then(|| BUFFERING.into());
        let has_passed = self.report.violations.is_empty();
        let no_race = observations.has_a_buffering_proxy && self.simulation.stampede.is_none();
        let unproven = match self.replica_count() {
            _ if !has_passed => None,
            _ if no_race => Some(NO_RACE),
            1 => Some(ONE_URL),
            _ => self.run.server_kind.fault_behind_a_balancer,
        };
        [store, buffering, unproven.map(Into::into)].into_iter().flatten().collect()
    }

    fn describe(&self, Violation { kind, record, other, .. }: &Violation) -> String {
        // One URL may stand for several replicas, which we cannot tell apart.
        let name = |client| match self.replica_count() {
            1 => "a server behind this URL".into(),
            _ => format!("replica {}", self.replica_of(client) + 1),
        };
        let (replica, upload) = (name(record.replica), format!("upload {}", record.upload + 1));
        let what = match &record.act {
            Act::Client(ClientAct::Stored(_)) => format!(
                "{replica} accepted bytes of {upload} that {} had already accepted from another request",
                name(*other)
            ),
            Act::Client(ClientAct::GotOffset(offset)) if *kind == ViolationKind::LostWrite => {
                format!(
                    "{replica} gave {upload} the offset {offset}, which leaves out bytes that were accepted"
                )
            }
            Act::Client(ClientAct::GotOffset(offset)) => {
                format!("{replica} gave {upload} the offset {offset}, which is more than was sent")
            }
            Act::Client(ClientAct::NotFound) => {
                format!("{replica} did not know {upload}, which had just been created")
            }
            Act::Client(ClientAct::StayedLockedOut) => format!(
                "a client that had lost its network still could not resume {upload} on {replica}, after trying for {}",
                Span(self.simulation.resume.unwrap_or_default())
            ),
            Act::Client(ClientAct::NotInTheStore) => {
                format!("{replica} had created {upload}, but that upload was not in the store")
            }
            Act::Client(ClientAct::IgnoredAHold) => {
                format!("{replica} had written {upload} while tuslock held it")
            }
            _ => format!("{upload} did not have the bytes that {replica} had accepted"),
        };
        format!("At {:.2?} {what}.", record.at)
    }

    fn remedy(&self, violation: &Violation) -> &'static str {
        match violation.record.act {
            Act::Client(ClientAct::NotFound) => {
                "The replicas do not share their uploads. Give them the same folder or bucket, or send all requests for an upload to the same replica."
            }
            Act::Client(ClientAct::StayedLockedOut) => self.run.server_kind.remedy_for_silence,
            Act::Client(ClientAct::NotInTheStore) => {
                "These servers use another store. On their host, tuslock stores shows which one."
            }
            Act::Client(ClientAct::IgnoredAHold) => {
                "These servers do not use the locks that tuslock sees. Check which locker they are given, and do not rely on hold or sweep until this passes."
            }
            _ => self.run.server_kind.remedy_for_overlaps,
        }
    }
}
