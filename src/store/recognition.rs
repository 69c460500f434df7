//! Decides which kind of server a folder belongs to.
//!
//! A scheme such as `tusd:` only states the server. We look at a sample of the folder, and refuse
//! the address if the files show another server, or show that the store is in another folder. For a
//! path without a scheme, the same sample chooses the server.

use std::path::Path;
use std::sync::Arc;

use super::provider::{Provider, Scheme, Sign};
use super::{Address, Error, ErrorKind, Result};
use crate::sys::host::{Processes, Program};
use crate::sys::{FolderPath, FolderSample, Stat};

/// Recognises the files of servers that no provider supports. Returns the server's name, if it is
/// known, and the sign.
pub(crate) type OtherServers = fn(&FolderSample) -> Option<(Option<&'static str>, Sign)>;

/// Everything that can recognise a folder.
#[derive(Clone, Copy)]
pub(super) struct Recogniser<'a> {
    pub providers: &'a [Arc<dyn Provider>],
    pub other_servers: Option<OtherServers>,
}

/// A sign of a server, and the provider for that server.
pub(super) struct Sighting<'a> {
    /// `None` if no provider supports the server.
    pub provider: Option<&'a dyn Provider>,
    pub server: Option<&'static str>,
    pub sign: Sign,
}

impl Sighting<'_> {
    /// Returns the address of the store that the sign belongs to.
    pub fn address(&self) -> Address {
        let scheme = self.provider.map_or(Scheme::Path, Provider::scheme);
        scheme.address_of(&self.sign.store)
    }

    /// Builds the error for `given`, an address that this sighting shows to be wrong.
    fn refusal_of(&self, given: &Address) -> Error {
        let evidence = &self.sign.evidence;
        let (problem, hint) = match self.provider {
            None => (
                "is not a store that tuslock supports",
                "use that server's own tools; docs/servers.md lists the supported servers".into(),
            ),
            Some(_) if given.folder() == Some(&self.sign.store) => {
                ("names the wrong server", format!("name the store as {}", self.address()))
            }
            Some(_) if given.folder().is_some_and(|given| self.sign.store.starts_with(given)) => (
                "names the wrong folder",
                format!(
                    "add --allow-empty if it is a new store, or name the store as {}",
                    self.address()
                ),
            ),
            Some(_) => ("names the wrong folder", format!("name the store as {}", self.address())),
        };
        Error::new(ErrorKind::NotAStore, format!("{given} {problem}: {evidence}")).with_hint(hint)
    }
}

/// A running program, and the store that its arguments name.
pub(super) struct NamedStore<'a> {
    pub provider: &'a dyn Provider,
    pub program: Program,
    /// The store's address. A folder has the path that the program sees.
    pub address: Address,
}

/// Lists the running programs that one of the `providers` knows, each with the store that it names.
pub(super) fn named_stores<'a>(
    providers: impl Iterator<Item = &'a dyn Provider>,
    processes: &Processes,
) -> impl Iterator<Item = NamedStore<'a>> {
    let with_a_program = providers.filter_map(|it| Some((it, it.server().program?)));
    with_a_program.flat_map(move |(provider, name)| {
        processes.named(name).filter_map(Program::of).filter_map(move |program| {
            let address = provider.store_named_by(&program.arguments())?;
            Some(NamedStore { provider, program, address })
        })
    })
}

impl<'a> Recogniser<'a> {
    pub fn providers(self) -> impl Iterator<Item = &'a dyn Provider> {
        self.providers.iter().map(|provider| &**provider)
    }

    /// Returns the address to open, and the sign of its server if there is one. `given` must have
    /// an absolute path, and `stated` is the provider of its scheme.
    ///
    /// `looks_below` says whether a store in a subfolder counts as a sign that the address is
    /// wrong.
    pub fn identify(
        self,
        given: Address,
        stated: &dyn Provider,
        looks_below: bool,
    ) -> Result<(Address, Option<Sign>)> {
        let path = given.require_folder()?;
        // If we cannot read the folder, the provider reports that with a clearer error.
        let Ok(sample) = FolderSample::take(&FolderPath::find(path.into())) else {
            return Ok((given, None));
        };
        let is_stated = |it: &Sighting| it.provider.map(Provider::scheme) == Some(stated.scheme());
        let has_no_scheme = stated.scheme() == Scheme::Path;

        let (mut sure, weak): (Vec<_>, Vec<_>) =
            self.sightings_in(&sample).into_iter().partition(|it| it.sign.is_sure);
        let weak = weak.into_iter().find(is_stated);
        if sure.is_empty() {
            let further = sample.search_further().map(|larger| self.sightings_in(&larger));
            sure.extend(further.into_iter().flatten().filter(|it| it.sign.is_sure));
        }
        if sure.is_empty() {
            // If the operator has stated the server and a weak sign agrees, only a store directly
            // below the folder shows a mistake. Otherwise a store at any depth does.
            let is_supported = weak.is_some() && !has_no_scheme;
            let refutes =
                |store: &Path| looks_below && (!is_supported || store.parent() == Some(path));
            sure.extend(self.sighting_below(&sample, refutes));
        }
        if sure.is_empty()
            && looks_below
            && weak.as_ref().is_some_and(|it| it.sign.is_also_the_parent)
        {
            sure.extend(self.sighting_beside(path));
        }
        // A running server supplies the sign that a new store does not have yet. It must not change
        // what the files say, because any user can start a process with that name.
        let (mut here, elsewhere): (Vec<_>, Vec<_>) =
            sure.into_iter().partition(|it| it.sign.store == path);
        if here.is_empty() && !(has_no_scheme && weak.is_some()) {
            here.extend(self.program_that_names(path));
        }

        let chosen = match here.iter().position(is_stated) {
            _ if has_no_scheme && here.len() > 1 => return Err(ambiguous(&given, &here)),
            Some(position) => here.swap_remove(position),
            None => match here.pop() {
                Some(only) if has_no_scheme && only.provider.is_some() => only,
                other => match other.as_ref().or(elsewhere.first()) {
                    Some(contrary) => return Err(contrary.refusal_of(&given)),
                    None => return Ok((given, weak.map(|it| it.sign))),
                },
            },
        };
        Ok((chosen.address(), Some(chosen.sign)))
    }

    /// Returns the signs of servers among the entries of one folder.
    pub fn sightings_in(self, sample: &FolderSample) -> Vec<Sighting<'a>> {
        let of_provider = |provider: &'a dyn Provider| {
            let sign = provider.recognise(sample)?;
            Some(Sighting { provider: Some(provider), server: Some(provider.server().name), sign })
        };
        let mut sightings: Vec<_> = self.providers().filter_map(of_provider).collect();
        if !sightings.iter().any(|it| it.sign.is_sure) {
            let other = self.other_servers.and_then(|recognise| recognise(sample));
            sightings.extend(other.map(|(server, sign)| Sighting { provider: None, server, sign }));
        }
        sightings
    }

    /// Finds a running server whose arguments name the folder `path`.
    fn program_that_names(self, path: &Path) -> Option<Sighting<'a>> {
        let ours = Stat::of_path(path).ok()?;
        let names_ours = |it: &NamedStore| {
            let folder = it.address.folder().and_then(|path| it.program.folder(path));
            folder.is_some_and(|folder| folder.stat.is_same_inode(&ours))
        };
        let processes = Processes::default();
        let NamedStore { provider, program, .. } =
            named_stores(self.providers(), &processes).find(names_ours)?;
        let sign = Sign::sure(path, format!("{} names this folder", program.process));
        Some(Sighting { provider: Some(provider), server: Some(provider.server().name), sign })
    }

    /// Looks for another store below the parent of `path`, unless that parent is itself a store.
    fn sighting_beside(self, path: &Path) -> Option<Sighting<'a>> {
        let parent = FolderSample::take(&FolderPath::find(path.parent()?.into())).ok()?;
        if self.sightings_in(&parent).iter().any(|it| it.sign.is_sure) {
            return None;
        }
        let other = self.sighting_below(&parent, |store| store != path);
        other.filter(|it| it.sign.store != parent.path())
    }

    /// Looks for a sure sign in some subfolders. A sign there belongs to this folder if the
    /// server's ids contain slashes. Otherwise it shows that we were given a store's parent folder.
    /// `refutes` says whether a store in a given subfolder counts as such a sign.
    fn sighting_below(
        self,
        sample: &FolderSample,
        refutes: impl Fn(&Path) -> bool,
    ) -> Option<Sighting<'a>> {
        let below = sample.some_subfolders().flat_map(|folder| self.sightings_in(&folder));
        // A server may have made its first lock since we looked at the folder itself.
        let below = below.map(|mut it| {
            if it.sign.is_also_the_parent && it.sign.store.parent() == Some(sample.path()) {
                it.sign.store.pop();
            }
            it
        });
        let (here, elsewhere): (Vec<_>, Vec<_>) =
            below.filter(|it| it.sign.is_sure).partition(|it| it.sign.store == sample.path());
        here.into_iter().chain(elsewhere.into_iter().filter(|it| refutes(&it.sign.store))).next()
    }
}

/// Builds the error for a path without a scheme, whose folder has the files of several servers.
fn ambiguous(given: &Address, sightings: &[Sighting]) -> Error {
    let evidence: Vec<_> = sightings.iter().map(|it| it.sign.evidence.as_str()).collect();
    let addresses: Vec<_> = sightings.iter().map(|it| it.address().to_string()).collect();
    let message = format!("several servers have used {given}: {}", evidence.join(", and "));
    Error::new(ErrorKind::NotAStore, message)
        .with_hint(format!("name the one that runs now: {}", addresses.join(" or ")))
}

impl Scheme {
    /// Returns the address of the folder `path` with this scheme.
    pub(super) fn address_of(self, path: &Path) -> Address {
        match self {
            Self::Folder(name) => Address::Folder { scheme: name.into(), path: path.into() },
            Self::Path | Self::Bucket { .. } => Address::Disk(path.into()),
        }
    }
}
