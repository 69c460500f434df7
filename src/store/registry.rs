//! The list of available providers, and the choice of a provider for an address.
//!
//! A provider is the code that opens the stores of one kind of server. The scheme at the start of
//! an address, such as `s3://` or `tusd:`, selects the provider.

use std::path::Path;
use std::sync::Arc;

use url::Url;

use super::{Address, Options, Provider, Scheme, Setting, Settings, Store};
use crate::error::{Error, ErrorKind, Result};
use crate::sys::{FolderPath, FolderSample, Worker};

/// A set of providers. The registry uses them to parse addresses and to open stores.
///
/// [`Registry::builtin`] contains the providers that come with tuslock. A default registry is
/// empty.
#[derive(Clone, Default)]
pub struct Registry {
    providers: Vec<Arc<dyn Provider>>,
}

impl Registry {
    /// Adds a provider. If two providers have the same scheme, the first one added is used.
    #[must_use]
    pub fn with(mut self, provider: impl Provider + 'static) -> Self {
        self.providers.push(Arc::new(provider));
        self
    }

    /// Opens a store without writing to it. Fails if a setting is invalid, or if the folder belongs
    /// to another kind of server. A missing bucket is not detected until the first request.
    pub async fn open(&self, address: &Address, options: &Options) -> Result<Arc<Store>> {
        self.check_settings(&options.settings)?;
        let provider = self.provider_of(address)?;
        if let Some(folder) = address.folder() {
            let worker = Worker::new(&folder.to_string_lossy(), options.timeout);
            let (registry, address) = (self.clone(), address.clone());
            worker.run(move || registry.check_is_the_right_server(&address)).await?;
        }
        let store = provider.open(address, options, self).await?;
        Ok(Arc::new(store.throttled(options.interrupt.clone())))
    }

    /// Returns the provider for the scheme of `address`. Fails if no provider has that scheme.
    pub(crate) fn provider_of(&self, address: &Address) -> Result<&dyn Provider> {
        let has_scheme = |provider: &&dyn Provider| match (provider.scheme(), address) {
            (Scheme::Path, Address::Disk(_)) => true,
            (Scheme::Folder(name), Address::Folder { scheme, .. })
            | (Scheme::Bucket { name, .. }, Address::Bucket { scheme, .. }) => name == scheme,
            _ => false,
        };
        self.providers().find(has_scheme).ok_or_else(|| self.invalid("its scheme is not known"))
    }

    /// Iterates over the providers, in the order in which they were added.
    fn providers(&self) -> impl Iterator<Item = &dyn Provider> {
        self.providers.iter().map(|provider| &**provider)
    }

    /// Validates `settings` against all providers, so that a bad value is rejected whichever store
    /// is opened.
    pub(crate) fn check_settings(&self, settings: &Settings) -> Result<()> {
        let known = self.settings();
        for (key, value) in settings.iter() {
            let Some(setting) = known.iter().find(|setting| setting.key == key) else {
                let message = format!("no provider has a setting {key}");
                return Err(Error::new(ErrorKind::Invalid, message));
            };
            setting.check_value(value)?;
        }
        Ok(())
    }

    /// Fails if the folder at `address` does not match the scheme, because it belongs to another
    /// kind of server. With the wrong scheme, the folder would seem to have no locks, and our own
    /// locks would not block any server.
    fn check_is_the_right_server(&self, address: &Address) -> Result<()> {
        let chosen = self.provider_of(address)?;
        // If we cannot read the folder, skip this check. The provider will report a clearer error
        // when it opens the store.
        let Ok(folder) = FolderSample::take(&FolderPath::find(address.require_folder()?.into()))
        else {
            return Ok(());
        };
        if chosen.recognises(&folder) {
            return Ok(());
        }
        // `right` is the address that the user should have given.
        let refuse = |message, right: Address| {
            Err(Error::new(ErrorKind::NotAStore, message)
                .with_hint(format!("name the store as {right}")))
        };
        if let Some((server, right)) = self.parent_of_lock_folder(folder.path()) {
            return refuse(
                format!("{address} is {server}'s lock folder, not its upload folder"),
                right,
            );
        }
        match self.recognise(&folder) {
            // `recognise` can still find the chosen server, if that server wrote its first files
            // after the check above. So we refuse only if the schemes differ.
            Some((server, right)) if self.provider_of(&right)?.scheme() != chosen.scheme() => {
                refuse(
                    format!("{address} names the wrong server: that folder belongs to {server}"),
                    right,
                )
            }
            _ => Ok(()),
        }
    }

    /// Returns the settings of all providers. A setting that several providers share is listed
    /// once.
    pub(crate) fn settings(&self) -> Vec<&'static Setting> {
        let mut settings: Vec<&Setting> = Vec::new();
        for setting in self.providers().flat_map(|provider| provider.settings()) {
            if settings.iter().all(|known| known.key != setting.key) {
                settings.push(setting);
            }
        }
        settings
    }

    /// Returns an example address for each provider.
    pub(crate) fn examples(&self) -> Vec<&'static str> {
        self.providers().map(|provider| provider.example()).collect()
    }

    /// Finds the kind of server that `folder` belongs to. Returns the server's name, and the
    /// folder's address with that server's scheme.
    pub(crate) fn recognise(&self, folder: &FolderSample) -> Option<(&'static str, Address)> {
        let provider = self.providers().find(|provider| provider.recognises(folder))?;
        Some((provider.server_name(), folder_address(provider, folder.path())))
    }

    /// Detects that the user gave a server's lock subfolder instead of its store. If `folder` has
    /// the name of such a subfolder, returns the server's name and the address of the parent
    /// folder. Otherwise returns `None`.
    fn parent_of_lock_folder(&self, folder: &Path) -> Option<(&'static str, Address)> {
        let is_folder_name = |name| folder.ends_with(name);
        let provider =
            self.providers().find(|provider| provider.lock_folder().is_some_and(is_folder_name))?;
        Some((provider.server_name(), folder_address(provider, folder.parent()?)))
    }

    /// Parses an address. An error message never includes `text`, because `text` may contain a
    /// secret key or token.
    pub fn parse(&self, text: &str) -> Result<Address> {
        let text = text.trim();
        for provider in self.providers() {
            match provider.scheme() {
                Scheme::Path => {}
                Scheme::Folder(name) => {
                    let Some(path) = text.strip_prefix(&format!("{name}:")) else { continue };
                    return match path.strip_prefix("//").unwrap_or(path) {
                        "" => Err(self.invalid("it names no folder")),
                        path => Ok(folder_address(provider, Path::new(path))),
                    };
                }
                Scheme::Bucket { name, default_prefix } => {
                    let url = text.split_once("://");
                    if let Some((_, rest)) = url.filter(|(it, _)| it.eq_ignore_ascii_case(name)) {
                        return self.parse_bucket(name, rest, default_prefix);
                    }
                }
            }
        }
        self.parse_path(text)
    }

    /// Parses an address that does not start with the scheme of any provider. Accepts only a plain
    /// path or a `file:` URL.
    fn parse_path(&self, address: &str) -> Result<Address> {
        let scheme = address.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
        match scheme.as_deref() {
            None if address.is_empty() => Err(self.invalid("it is empty")),
            None if address.contains("AccountKey=")
                || address.contains("SharedAccessSignature=") =>
            {
                Err(self.invalid("a connection string belongs in AZURE_STORAGE_CONNECTION_STRING"))
            }
            None => Ok(Address::Disk(address.into())),
            Some("file") => {
                let path = Url::parse(address).ok().and_then(|url| url.to_file_path().ok());
                let path =
                    path.ok_or_else(|| self.invalid("a file URL needs three slashes and no host"))?;
                Ok(Address::Disk(path))
            }
            Some("http" | "https") => {
                let hint = "name the store as s3://bucket or az://container, and pass the service's URL as --endpoint";
                Err(self.invalid("a web address is not a store").with_hint(hint))
            }
            Some(_) => Err(self.invalid("its scheme is not known")),
        }
    }

    /// Parses and validates `rest`, the `bucket/prefix` part after `scheme://`. Uses
    /// `default_prefix` if `rest` has no prefix.
    fn parse_bucket(&self, scheme: &str, rest: &str, default_prefix: &str) -> Result<Address> {
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        let prefix = prefix.trim_matches('/');
        if bucket.contains('@') || rest.contains('?') {
            return Err(self.invalid("secrets belong in the environment, not in the address"));
        }
        if bucket.is_empty() {
            return Err(self.invalid("it names no bucket or container"));
        }
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-._$".contains(c);
        if !bucket.chars().all(is_allowed) || bucket.starts_with('.') {
            return Err(self.invalid("that is not the name of a bucket or container"));
        }
        let address =
            |prefix| Address::Bucket { scheme: scheme.into(), bucket: bucket.into(), prefix };
        if prefix.is_empty() {
            return Ok(address(default_prefix.into()));
        }
        let has_bad_part = prefix.split('/').any(|part| ["", ".", ".."].contains(&part));
        if has_bad_part || prefix.contains(|c: char| c.is_control() || c == '\\') {
            return Err(self.invalid(
                "its prefix contains an empty, '.' or '..' segment, a backslash or a control character",
            ));
        }
        Ok(address(format!("{prefix}/")))
    }

    /// Builds the error for a bad address. Its hint lists the valid forms.
    fn invalid(&self, why: &str) -> Error {
        let mut examples = self.examples();
        let last = examples.pop().unwrap_or_default();
        Error::new(ErrorKind::Invalid, format!("bad store address: {why}"))
            .with_hint(format!("write {} or {last}", examples.join(", ")))
    }
}

/// Returns the address of the folder `path`, with the scheme of `provider`.
fn folder_address(provider: &dyn Provider, path: &Path) -> Address {
    match provider.scheme() {
        Scheme::Folder(name) => Address::Folder { scheme: name.into(), path: path.into() },
        Scheme::Path | Scheme::Bucket { .. } => Address::Disk(path.into()),
    }
}
