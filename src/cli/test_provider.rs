//! A provider that the rest of the crate has never heard of, and the commands at work on it.
//!
//! Its server hangs a peg on a board for each upload that it locks. The provider reports a peg as
//! a [`LockReport`], and keeps operators' holds as leases.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures::{StreamExt, stream};

use super::interrupt::Interrupt;
use super::term::Streams;
use super::{Cli, Context};
use crate::lock::transition::{LeaseIntent, LeaseStep, next_lease_step};
use crate::lock::{
    Artifact, Evidence, Kind, LockReport, Mechanism, Mode, Owner, OwnerChange, Permit, Refusal,
    SpelledId, Timestamp, UploadId,
};
use crate::store::held_lock::JoinedHold;
use crate::store::{
    Address, Depth, Flag, HeldLock, LockStore, LockView, Options, Outcome, Profile, Provider,
    Registry, Removal, Result, Scan, Scheme, Server, Setting, SettingKind, StopSignal, StoreClock,
    granted,
};

const COLOUR: Setting = Setting {
    flags: &[Flag::global("The colour of the pegs")],
    is_repeated: true,
    ..Setting::new("peg_colour", SettingKind::Text("COLOUR"))
};

const SERVER: Server = Server {
    spelling: |pasted| SpelledId {
        on_storage: pasted.stem.to_lowercase(),
        as_written: pasted.stem,
    },
    generation: |_| None,
    stop_signal: Some(StopSignal { ignored_by: "A peg never reacts", cost: None }),
    needs_a_disconnect: false,
    mends_its_offset: true,
    risk_to_a_moving_upload: "the peg falls",
    risk_to_a_complete_upload: "the peg falls",
    letting_go_late: "a peg can stick",
    risk_of_force: "The peg may be hung again.",
    unforceable_lock: "glued peg",
    seeing_only_parts: "the board shows no bytes",
    hold_warning: None,
    durable_hold_warning: None,
    mixture: None,
};

static BOARD: Mutex<BTreeMap<UploadId, Evidence>> = Mutex::new(BTreeMap::new());

struct Pegs;

#[async_trait]
impl Provider for Pegs {
    fn scheme(&self) -> Scheme {
        Scheme::Bucket { name: "pegs", default_prefix: "locks/" }
    }

    fn example(&self) -> &'static str {
        "pegs://board"
    }

    fn server_name(&self) -> &'static str {
        "pegs"
    }

    fn settings(&self) -> &'static [Setting] {
        &[COLOUR]
    }

    async fn open(
        &self,
        address: &Address,
        options: &Options,
        _: &Registry,
    ) -> Result<Arc<dyn LockStore>> {
        let address = format!("{address} ({})", options.settings.get(&COLOUR).unwrap());
        let profile = Profile::new(&SERVER, address, 1, options);
        Ok(Arc::new(PegStore { profile, clock: options.clock() }))
    }
}

#[derive(Clone)]
struct PegStore {
    profile: Profile,
    clock: StoreClock,
}

impl PegStore {
    fn read(&self, id: &UploadId) -> Option<Artifact> {
        let evidence = BOARD.lock().unwrap().get(id)?.clone();
        Some(Artifact {
            id: Some(id.clone()),
            kind: Kind::Lock,
            mechanism: Some(Mechanism::Other("peg")),
            written_at: Some(Timestamp::from_millis(0)),
            ..Artifact::new(id.as_str(), evidence, self.clock.earliest())
        })
    }
}

#[async_trait]
impl LockView for PegStore {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    fn clock(&self) -> &StoreClock {
        &self.clock
    }

    fn scan(&self, _: Depth) -> Scan {
        let ids: Vec<_> = BOARD.lock().unwrap().keys().cloned().collect();
        stream::iter([Ok(ids.iter().filter_map(|id| self.read(id)).collect())]).boxed()
    }

    async fn inspect(&self, id: &UploadId) -> Result<Vec<Artifact>> {
        Ok(Vec::from_iter(self.read(id)))
    }
}

#[async_trait]
impl LockStore for PegStore {
    async fn try_acquire(&self, _: &UploadId) -> Outcome<Box<dyn HeldLock>> {
        Ok(Err(Refusal::Held))
    }

    /// The server obeys at once.
    async fn request_stop(&self, id: &UploadId) -> Result<()> {
        BOARD.lock().unwrap().remove(id);
        Ok(())
    }

    async fn clear_stop(&self, _: &UploadId) -> Result<()> {
        Ok(())
    }

    async fn remove(&self, permit: &Permit) -> Result<Removal> {
        let id = permit.artifact().id.as_ref().unwrap();
        if !self.read(id).is_some_and(|fresh| permit.covers(&fresh)) {
            return Ok(Removal::Changed);
        }
        BOARD.lock().unwrap().remove(id);
        Ok(Removal::Removed)
    }

    async fn check_hold(&self, _: Mode, _: bool) -> Result<()> {
        Ok(())
    }

    async fn try_hold(&self, id: &UploadId, owner: &Owner) -> Outcome<Box<dyn HeldLock>> {
        granted!(self.change_owners(id, &OwnerChange::Join(owner.clone())).await?);
        let token = owner.session.clone().unwrap().token;
        Ok(Ok(Box::new(JoinedHold { store: Arc::new(self.clone()), id: id.clone(), token })))
    }

    async fn change_owners(&self, id: &UploadId, change: &OwnerChange) -> Outcome {
        let intent = LeaseIntent::ChangeOwners("operator".into(), Box::new(change.clone()));
        let found = self.read(id);
        let step =
            next_lease_step(id, &intent, found.as_ref(), self.clock.latest(), &self.profile.timing);
        match granted!(step) {
            LeaseStep::Write(lease) => {
                BOARD.lock().unwrap().insert(id.clone(), Evidence::Lease(lease))
            }
            LeaseStep::Remove => BOARD.lock().unwrap().remove(id),
        };
        Ok(Ok(()))
    }
}

fn hang_peg(id: &str, is_held: bool) {
    let report = LockReport {
        is_held: Some(is_held),
        holder: Some("server-7".into()),
        can_be_forced: true,
        reason: "a peg hangs there".into(),
        ..LockReport::default()
    };
    BOARD.lock().unwrap().insert(UploadId::new(id).unwrap(), Evidence::Reported(report));
}

fn pegs() -> Vec<String> {
    BOARD.lock().unwrap().keys().map(ToString::to_string).collect()
}

/// Runs a command on the board, checks its exit code, and returns its stdout.
async fn tuslock(words: &str, code: i32) -> String {
    let line = format!("tuslock -s pegs://board --peg-colour red {words}");
    let registry = Registry::default().with(Pegs);
    let cli = Cli::read(line.split(' '), &registry).unwrap();
    let stdout = tempfile::NamedTempFile::new().unwrap();
    let stderr = File::create("/dev/null").unwrap();
    let interrupt = Interrupt::default();
    let streams = Streams::open(&stdout, stderr, interrupt.clone()).unwrap();
    let exit = Context::new(cli.globals, registry, streams, interrupt).execute(cli.command).await;
    assert_eq!(exit.code(), code, "{words}");
    fs::read_to_string(stdout.path()).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_provider_in_the_registry_gets_the_commands() {
    hang_peg("live", true);
    hang_peg("dead", false);

    let listed = tuslock("ls --json", 0).await;
    assert!(listed.contains(r#""id":"live","kind":"lock","mechanism":"peg","state":"held""#));
    assert!(listed.contains(r#""store":"pegs://board/locks/ (red)""#), "{listed}");

    let shown = tuslock("show LIVE --json", 0).await;
    assert!(shown.contains("tuslock release live -s pegs://board --peg-colour red"), "{shown}");

    tuslock("sweep --yes", 0).await;
    assert_eq!(pegs(), ["live"]);

    tuslock("hold live --detach --ttl 1h --wait 0s", 3).await;
    tuslock("release live --holder server-8", 3).await;
    tuslock("release live --holder server-7", 0).await;
    assert_eq!(pegs(), [""; 0]);

    let hold = tuslock("hold live --detach --ttl 1h", 0).await;
    tuslock("release live", 3).await;
    assert_eq!(pegs(), ["live"]);
    tuslock(&format!("unhold {}", hold.trim()), 0).await;
    assert_eq!(pegs(), [""; 0]);
}
