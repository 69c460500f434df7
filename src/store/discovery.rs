//! Finds the stores of the servers that run on this host, in containers too.
//!
//! A server shows its store in two ways. Some programs, such as tusd, name it in their arguments.
//! And every server has an upload's data open while it receives bytes.
//!
//! Any user can start such a process. So this module only reads local folders, and the caller must
//! not change a store, or contact a bucket, only because it was found here.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::Address;
use super::recognition::{Recogniser, Sighting, named_stores};
use crate::sys::host::{Processes, Program};
use crate::sys::{FolderPath, FolderSample};

/// A store that a process on this host uses.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RunningStore {
    /// The store's address. A folder has a path that is valid outside the server's container.
    pub address: Address,
    /// The server's name, if it is known.
    pub server: Option<&'static str>,
    /// Whether the store is a folder that a provider can open. A bucket is not contacted.
    pub is_supported: bool,
    /// The server's processes.
    pub pids: BTreeSet<i32>,
}

/// Lists the stores that processes of this host name in their arguments or are writing.
pub(super) fn running_stores(recogniser: Recogniser) -> Vec<RunningStore> {
    let processes = Processes::default();
    let named = named_stores(recogniser.providers(), &processes).filter_map(|named| {
        let address = match named.address.folder() {
            Some(path) => {
                let ours = named.program.folder(path)?.our_path()?;
                named.address.map_folder(|_| ours)
            }
            None => named.address,
        };
        let (server, pids) =
            (Some(named.provider.server().name), [named.program.process.pid].into());
        Some(RunningStore { is_supported: address.folder().is_some(), address, server, pids })
    });
    let written = written_stores(recogniser, &processes).map(|(sighting, pid)| RunningStore {
        address: sighting.address(),
        server: sighting.server,
        is_supported: sighting.provider.is_some(),
        pids: [pid].into(),
    });

    let mut stores: Vec<RunningStore> = Vec::new();
    for found in named.chain(written) {
        match stores.iter_mut().find(|store| store.address == found.address) {
            Some(store) => store.pids.extend(found.pids),
            None => stores.push(found),
        }
    }
    stores
}

/// Finds the stores in which a process has an upload's data open for writing. Returns each store
/// with that process's pid.
fn written_stores<'a>(
    recogniser: Recogniser<'a>,
    processes: &Processes,
) -> impl Iterator<Item = (Sighting<'a>, i32)> {
    let mut folders = BTreeSet::<(i32, PathBuf)>::new();
    for (pid, file) in processes.written_files() {
        let stores = recogniser.providers().filter_map(|provider| provider.store_of_data(&file));
        folders.extend(stores.map(|store| (pid, store.into())));
    }
    folders.into_iter().filter_map(move |(pid, folder)| {
        // A hold keeps an upload's data open too, but it is not a server.
        let program = Program::of(pid).filter(|it| it.process.command != env!("CARGO_PKG_NAME"))?;
        let sample = FolderSample::take(&FolderPath::find(program.folder(&folder)?.our_path()?));
        let mut sightings = recogniser.sightings_in(&sample.ok()?).into_iter();
        Some((sightings.find(|it| it.sign.is_sure)?, pid))
    })
}
