//! The list of available providers, and the choice of a provider for an address.
//!
//! A provider is the code that opens the stores of one kind of server. The scheme at the start of
//! an address, such as `s3://` or `tusd:`, selects the provider.

use std::path::Path;
use std::sync::Arc;

use url::Url;

use super::discovery::running_stores;
use super::recognition::{OtherServers, Recogniser};
use super::{
    ALLOW_EMPTY, Address, BucketProvider, Options, Provider, Purpose, RunningStore, Scheme,
    Setting, Settings, Sign, Store, buckets,
};
use crate::error::{Error, ErrorKind, Result};
use crate::sys::{self, Worker};

/// A set of providers. The registry uses them to parse addresses and to open stores.
///
/// [`Registry::builtin`] contains the providers that come with tuslock. A default registry is
/// empty.
#[derive(Clone, Default)]
pub struct Registry {
    providers: Vec<Arc<dyn Provider>>,
    other_servers: Option<OtherServers>,
}

impl Registry {
    /// Adds a provider. If two providers have the same scheme, the first one added is used.
    #[must_use]
    pub fn with(mut self, provider: impl Provider + 'static) -> Self {
        self.providers.push(Arc::new(provider));
        self
    }

    /// Adds a function that recognises the folders of servers which no provider supports.
    pub(crate) fn with_other_servers(self, recognise: OtherServers) -> Self {
        Self { other_servers: Some(recognise), ..self }
    }

    /// Opens a store without writing to it, and identifies its server. For a path without a scheme,
    /// the folder's contents choose the provider. Fails if a setting is invalid, or if the contents
    /// speak against the address.
    pub async fn open(&self, address: &Address, options: &Options) -> Result<Arc<Store>> {
        self.check_settings(&options.settings)?;
        let (address, sign) = self.recognise(address, options).await?;
        let provider = self.provider_of(&address)?;
        let store = match address.bucket() {
            Some(_) => buckets::open(self.recogniser(), provider, &address, options).await?,
            None => provider.open(&address, options, sign).await?,
        };
        Ok(Arc::new(store.throttled(options.interrupt.clone())))
    }

    /// Returns `address` with the scheme of the server that uses it, and the sign of that server. A
    /// bucket's address is returned unchanged, because its provider identifies it.
    pub(crate) async fn recognise(
        &self,
        address: &Address,
        options: &Options,
    ) -> Result<(Address, Option<Sign>)> {
        let Some(path) = address.folder() else { return Ok((address.clone(), None)) };
        let path = sys::absolute(path)?;
        let worker = Worker::new(&path.to_string_lossy(), options.timeout);
        let (registry, address) = (self.clone(), address.clone().map_folder(|_| path));
        let looks_below =
            options.purpose != Purpose::Scratch && !options.settings.is_on(&ALLOW_EMPTY);
        let identify = move || {
            let stated = registry.provider_of(&address)?;
            registry.recogniser().identify(address, stated, looks_below)
        };
        worker.run(identify).await
    }

    /// Lists the stores of the servers that run on this host. Any user can start such a process, so
    /// do not change one of these stores unless an operator has confirmed it.
    pub async fn running_stores(&self, options: &Options) -> Result<Vec<RunningStore>> {
        let registry = self.clone();
        let worker = Worker::new("a folder that a running process uses", options.timeout);
        worker.run(move || Ok(running_stores(registry.recogniser()))).await
    }

    fn recogniser(&self) -> Recogniser<'_> {
        Recogniser { providers: &self.providers, other_servers: self.other_servers }
    }

    /// Returns the provider for the scheme of `address`. Fails if no provider has that scheme.
    pub(crate) fn provider_of(&self, address: &Address) -> Result<&dyn Provider> {
        let has_scheme = |provider: &&dyn Provider| match (provider.scheme(), address) {
            (Scheme::Path, Address::Disk(_)) => true,
            (Scheme::Folder(name), Address::Folder { scheme, .. }) => name == scheme,
            (Scheme::Bucket { name, .. }, Address::Bucket { scheme, .. }) => {
                name == buckets::split(scheme).1
            }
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

    /// Parses an address. An error message never includes `text`, because `text` may contain a
    /// secret key or token.
    pub fn parse(&self, text: &str) -> Result<Address> {
        let text = text.trim();
        for provider in self.providers() {
            match provider.scheme() {
                Scheme::Path => {}
                Scheme::Folder(name) => {
                    let Some(path) = text.strip_prefix(&format!("{name}:")) else { continue };
                    if let Some((service, rest)) = path.split_once("://") {
                        return match provider.in_buckets().map(BucketProvider::scheme) {
                            Some(scheme) if scheme.eq_ignore_ascii_case(service) => {
                                self.parse_bucket(&format!("{name}:{scheme}"), rest, "")
                            }
                            _ => {
                                Err(self
                                    .invalid("tuslock does not read that server in such a store"))
                            }
                        };
                    }
                    return match path.strip_prefix("//").unwrap_or(path) {
                        "" => Err(self.invalid("it names no folder")),
                        path => Ok(provider.scheme().address_of(Path::new(path))),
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
            Some("gs") => Err(self.invalid("tuslock does not read Google Cloud Storage")),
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
