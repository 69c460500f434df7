//! Parses a blob's properties from a listing or from the headers of a reply.

use base64::prelude::{BASE64_STANDARD, Engine};
use roxmltree::{Document, Node};

use crate::lock::{BlobState, OwnerList, Timestamp};

/// The blob metadata key for the owner list, which names the operators who hold the lock.
pub(super) const OWNER_LIST_KEY: &str = "tuslock";
/// The blob metadata key in which Node's server keeps an upload's info.
const UPLOAD_INFO_KEY: &str = "upload";

/// The fixed content that servers write to a blob. With its MD5 we can recognize the content in a
/// listing, without reading the blob.
#[derive(Clone, Copy)]
pub(super) struct Content {
    pub text: &'static str,
    md5: &'static str,
}

/// The content of a lock blob.
pub(super) const LOCK: Content = Content { text: "lock", md5: "3OfEF0zpMjkEqTSkhsQSiA==" };
/// The content of a stop signal, which is a blob that asks the holder to release its lock.
pub(super) const STOP: Content = Content { text: "stop", md5: "7zmbLURrs3t8Mq0swbYEWw==" };

/// The properties of one blob, as Azure reports them.
#[derive(Debug)]
pub(super) struct Blob {
    pub name: String,
    /// Whether the listing gave the name percent-encoded. If so, `name` is not the blob's real name
    /// and cannot be used in requests.
    pub is_encoded: bool,
    pub size: Option<u64>,
    pub modified: Option<Timestamp>,
    pub etag: String,
    /// The state of the blob's lease (Azure's lock on a blob), or `None` if the service reports no
    /// state that we know.
    pub state: Option<BlobState>,
    /// Whether the lease never expires.
    pub is_infinite: bool,
    /// The owner list in the blob's metadata. It may be left over from an earlier lease.
    pub owner_list: Option<OwnerList>,
    /// The upload's info, if Node's server has written the blob.
    pub upload_info: Option<String>,
    md5: Option<String>,
}

impl Blob {
    /// Builds a blob from its properties. `property` returns the value of one property. It gets
    /// both names of that property: the name of the XML element in a listing, and the name of the
    /// HTTP header.
    fn new<'a>(name: &str, property: impl Fn(&str, &str) -> Option<&'a str>) -> Self {
        let state = property("LeaseState", "x-ms-lease-state").and_then(|state| match state {
            "available" => Some(BlobState::Available),
            "leased" => Some(BlobState::Leased),
            "expired" => Some(BlobState::Expired),
            "breaking" => Some(BlobState::Breaking),
            "broken" => Some(BlobState::Broken),
            _ => None,
        });
        let date = property("Last-Modified", "last-modified");
        let modified = date.and_then(|date| httpdate::parse_http_date(date).ok());
        Self {
            name: name.into(),
            is_encoded: false,
            size: property("Content-Length", "content-length").and_then(|size| size.parse().ok()),
            modified: modified.map(Into::into),
            etag: property("Etag", "etag").unwrap_or_default().trim_matches('"').into(),
            state,
            is_infinite: property("LeaseDuration", "x-ms-lease-duration") == Some("infinite"),
            owner_list: property(OWNER_LIST_KEY, "x-ms-meta-tuslock").and_then(decode_owner_list),
            upload_info: property(UPLOAD_INFO_KEY, "x-ms-meta-upload").map(Into::into),
            md5: property("Content-MD5", "content-md5").map(Into::into),
        }
    }

    /// Builds a blob from the reply to a HEAD request. `header` looks up a header of that reply.
    pub fn from_headers<'a>(name: &str, header: impl Fn(&str) -> Option<&'a str>) -> Self {
        Self::new(name, |_, header_name| header(header_name))
    }

    /// Whether the blob contains `content`, judging by its size and by its MD5 if it has one.
    pub fn has(&self, content: Content) -> bool {
        self.size == Some(content.text.len() as u64)
            && self.md5.as_ref().is_none_or(|md5| md5 == content.md5)
    }
}

/// Encodes the owner list as Base64, because metadata is sent in a header, which allows only ASCII.
pub(super) fn encode_owner_list(owner_list: &OwnerList) -> String {
    BASE64_STANDARD.encode(owner_list.to_json())
}

/// Decodes an owner list from Base64. Returns `None` if it is malformed, or if its lease id is not
/// a UUID.
fn decode_owner_list(encoded: &str) -> Option<OwnerList> {
    let owner_list =
        OwnerList::parse(str::from_utf8(&BASE64_STANDARD.decode(encoded).ok()?).ok()?)?;
    uuid::Uuid::try_parse(owner_list.lease_id()).is_ok().then_some(owner_list)
}

/// Parses one page of a listing into its blobs and the marker for the next page. The marker is
/// `None` on the last page. Returns `None` if `xml` is not a complete listing.
pub(super) fn parse_page(xml: &[u8]) -> Option<(Vec<Blob>, Option<String>)> {
    let (xml, ..) = encoding_rs::UTF_8.decode(xml);
    let document = Document::parse(&xml).ok()?;
    let root =
        Some(document.root_element()).filter(|root| root.has_tag_name("EnumerationResults"))?;
    let blobs =
        child(root, "Blobs")?.children().filter(|node| node.has_tag_name("Blob")).map(|blob| {
            let name = child(blob, "Name")?;
            let property = |element: &str, _: &str| {
                let is_metadata = [OWNER_LIST_KEY, UPLOAD_INFO_KEY].contains(&element);
                let group = if is_metadata { "Metadata" } else { "Properties" };
                child(child(blob, group)?, element)?.text()
            };
            let is_encoded = name.attribute("Encoded") == Some("true");
            Some(Blob { is_encoded, ..Blob::new(name.text()?, property) })
        });
    let next = child(root, "NextMarker").and_then(|marker| marker.text()).map(Into::into);
    Some((blobs.collect::<Option<_>>()?, next))
}

/// Returns the names of the blobs and of the prefixes in a listing. Returns `None` if `xml` is not
/// a listing.
pub(super) fn parse_names(xml: &[u8]) -> Option<Vec<String>> {
    let (xml, ..) = encoding_rs::UTF_8.decode(xml);
    let document = Document::parse(&xml).ok()?;
    let entries = child(document.root_element(), "Blobs")?.children();
    Some(entries.filter_map(|entry| child(entry, "Name")?.text().map(Into::into)).collect())
}

/// Returns the first child element of `parent` that has the tag `name`.
fn child<'a, 'i>(parent: Node<'a, 'i>, name: &str) -> Option<Node<'a, 'i>> {
    parent.children().find(|node| node.has_tag_name(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_is_read_whatever_else_it_holds_or_lacks() {
        let xml = "\u{feff}<?xml version=\"1.0\" encoding=\"utf-8\"?><EnumerationResults><Blobs>\
            <Blob><Name>locks/a.lock </Name><Properties><AccessTier>Smart</AccessTier>\
            <LeaseState>leased</LeaseState><Content-Length>4</Content-Length><Content-MD5/></Properties></Blob>\
            <Blob><Name Encoded=\"true\">locks/%EF%BF%BF.lock</Name></Blob>\
            </Blobs><NextMarker>m2</NextMarker></EnumerationResults>";
        let (blobs, next) = parse_page(xml.as_bytes()).unwrap();
        assert_eq!(next.as_deref(), Some("m2"));
        assert_eq!(blobs[0].name, "locks/a.lock ");
        assert_eq!(blobs[0].state, Some(BlobState::Leased));
        assert!(blobs[0].has(LOCK));
        assert!(blobs[1].is_encoded && blobs[1].state.is_none());
    }

    #[test]
    fn another_document_is_not_an_empty_listing() {
        for xml in ["", "<html/>", "<EnumerationResults><Blobs>"] {
            assert!(parse_page(xml.as_bytes()).is_none(), "{xml}");
        }
    }
}
