//! Decides which kind of server a bucket belongs to.
//!
//! The provider that owns the scheme opens the bucket first. If it finds the info of an upload that
//! it cannot read, the provider of the server that wrote this info takes over. An address such as
//! `tusd:s3://bucket` states the server, which helps while the bucket shows none.

use super::recognition::Recogniser;
use super::{Address, Error, ErrorKind, Options, Provider, Result, Scheme, Store};

/// Splits a scheme such as `tusd:s3` into the stated server, if any, and the storage service.
pub(super) fn split(scheme: &str) -> (Option<&str>, &str) {
    scheme.split_once(':').map_or((None, scheme), |(server, service)| (Some(server), service))
}

/// Opens the bucket at `address`. `owner` is the provider of its scheme.
pub(super) async fn open(
    recogniser: Recogniser<'_>,
    owner: &dyn Provider,
    address: &Address,
    options: &Options,
) -> Result<Store> {
    let (Address::Bucket { scheme, bucket, prefix }, Scheme::Bucket { default_prefix, .. }) =
        (address, owner.scheme())
    else {
        return owner.open(address, options, None).await;
    };
    let (stated, service) = split(scheme);
    let at = |prefix: &str| Address::Bucket {
        scheme: service.into(),
        bucket: bucket.clone(),
        prefix: prefix.into(),
    };
    let has_no_prefix = stated.is_some() && prefix.is_empty();
    let first_look = at(if has_no_prefix { default_prefix } else { prefix });
    let store = owner.open(&first_look, options, None).await?;

    let is_stated =
        |it: &&dyn Provider| matches!(it.scheme(), Scheme::Folder(name) if Some(name) == stated);
    let stated_server = recogniser.providers().find(is_stated).and_then(Provider::in_buckets);
    let mut servers =
        recogniser.providers().filter_map(Provider::in_buckets).filter(|it| it.scheme() == service);
    let info = store.profile().foreign_info.as_ref();
    let writer = info.and_then(|info| Some((servers.find(|it| it.has_written(info))?, info)));
    match (stated_server, writer) {
        (_, Some((writer, info))) if stated_server.is_none_or(|it| it.has_written(info)) => {
            return writer.open(&at(&info.scope), options, Some(info)).await;
        }
        // Two of these servers can share a bucket, for example during a migration.
        (Some(server), _) if writer.is_some() || !store.identity().has_a_sure_sign => {
            return server.open(&at(prefix), options, None).await;
        }
        _ => {}
    }
    if stated.is_none() {
        return Ok(store);
    }
    let evidence = match &store.identity().server {
        Ok(known) => &known.evidence,
        Err(missing) => &missing.why,
    };
    Err(Error::new(ErrorKind::NotAStore, format!("{address} names the wrong server: {evidence}"))
        .with_hint(format!("name the store as {}", at(prefix))))
}
