//! A minimal parser for Java's serialization format. It reads an `UploadInfo` object, using the
//! class descriptions in the stream.
//!
//! The file is untrusted input. So the parser never allocates memory based on a length field, and
//! it limits the nesting depth. Every step consumes input, so every loop ends.

use std::rc::Rc;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value as Json};

use crate::lock::InfoDamage::{self, Malformed, TooDeep, Truncated};
use crate::lock::Timestamp;

/// The bytes with which every serialized Java stream starts.
pub(super) const MAGIC: [u8; 4] = [0xAC, 0xED, 0x00, 0x05];
/// The limit for nested values, and for the number of classes that a class inherits from.
const MAX_DEPTH: usize = 32;
/// The number (the "handle") of the first value in a stream. Java numbers the values in order, and
/// a reference to an earlier value contains its number.
const FIRST_HANDLE: usize = 0x7E_0000;
/// A class flag: the class writes custom data with its own `writeObject` method.
const HAS_WRITE_METHOD: u8 = 0x01;
/// A class flag: the class writes all its data with its own `writeExternal` method.
const IS_EXTERNALIZABLE: u8 = 0x04;

/// The bytes that say which kind of value follows in the stream.
mod tag {
    pub const NULL: u8 = 0x70;
    pub const REFERENCE: u8 = 0x71;
    pub const CLASS_DESCRIPTION: u8 = 0x72;
    pub const OBJECT: u8 = 0x73;
    pub const STRING: u8 = 0x74;
    pub const ARRAY: u8 = 0x75;
    pub const CLASS: u8 = 0x76;
    pub const BLOCK: u8 = 0x77;
    pub const END_OF_BLOCKS: u8 = 0x78;
    pub const LONG_BLOCK: u8 = 0x7A;
    pub const LONG_STRING: u8 = 0x7C;
    pub const ENUM: u8 = 0x7E;
}

type Result<T> = std::result::Result<T, InfoDamage>;

/// A value that the parser has read from the stream.
#[derive(Clone)]
enum Value<'a> {
    Long(i64),
    Text(&'a [u8]),
    Class(Rc<Class<'a>>),
    Null,
    /// A value that we skip because we do not need it.
    Other,
}

/// The description of a Java class, which says how to read the objects of that class.
struct Class<'a> {
    name: &'a [u8],
    flags: u8,
    /// The type code and the name of each field.
    fields: Vec<(u8, &'a [u8])>,
    parent: Option<Rc<Class<'a>>>,
    /// How many classes this class inherits from, directly or indirectly.
    ancestors: usize,
}

/// The fields of Java's `UploadInfo` class that tuslock uses.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct JavaInfo {
    pub offset: Option<u64>,
    pub length: Option<u64>,
    pub encoded_metadata: Option<String>,
    pub owner_key: Option<String>,
    pub expiration_timestamp: Option<Timestamp>,
    pub upload_type: Option<String>,
    /// Set if the upload has the same content as another one. We do not need that upload's id.
    pub duplicates_upload_id: Option<IgnoredAny>,
}

/// Calls `each` with the name and the value of every field of the serialized `UploadInfo` object in
/// `bytes`.
fn read_fields<'a>(bytes: &'a [u8], each: &mut dyn FnMut(&'a [u8], Value<'a>)) -> Result<()> {
    let mut stream = Stream { rest: bytes, handles: Vec::new(), depth: 0 };
    if stream.take(MAGIC.len())? != MAGIC || stream.byte()? != tag::OBJECT {
        return Err(Malformed);
    }
    let class =
        stream.class()?.filter(|class| class.name.ends_with(b"UploadInfo")).ok_or(Malformed)?;
    // The object itself also has a handle, so it needs a place in the list of values.
    stream.remember(Value::Other);
    stream.fields(&class, each)
}

/// Parses a serialized `UploadInfo` object, and returns all its fields as JSON values. A value that
/// the parser skips becomes an empty JSON object.
pub(super) fn read_as_json(bytes: &[u8]) -> Result<Map<String, Json>> {
    let mut fields = Map::new();
    read_fields(bytes, &mut |name, value| {
        let value = match value {
            Value::Null => Json::Null,
            Value::Long(number) => number.into(),
            Value::Text(text) => String::from_utf8_lossy(text).into(),
            Value::Class(_) | Value::Other => Map::new().into(),
        };
        fields.insert(String::from_utf8_lossy(name).into_owned(), value);
    })?;
    Ok(fields)
}

/// Parses a serialized `UploadInfo` object, and returns the fields that tuslock uses.
pub(super) fn read(bytes: &[u8]) -> Result<JavaInfo> {
    let mut info = JavaInfo::default();
    read_fields(bytes, &mut |name, value| match (name, value) {
        (b"offset", Value::Long(offset)) => info.offset = offset.try_into().ok(),
        (b"length", Value::Long(length)) => info.length = length.try_into().ok(),
        (b"expirationTimestamp", Value::Long(at)) => {
            info.expiration_timestamp = Some(Timestamp::from_millis(at))
        }
        (b"encodedMetadata", Value::Text(text)) => info.encoded_metadata = decode(text),
        (b"duplicatesUploadId", Value::Text(_) | Value::Other) => {
            info.duplicates_upload_id = Some(IgnoredAny)
        }
        (b"ownerKey", Value::Text(text)) => info.owner_key = decode(text),
        (b"uploadType", Value::Text(text)) => info.upload_type = decode(text),
        _ => {}
    })?;
    Ok(info)
}

/// Decodes a string from Java's modified UTF-8. Returns `None` if the bytes are invalid.
fn decode(text: &[u8]) -> Option<String> {
    cesu8::from_java_cesu8(text).ok().map(Into::into)
}

/// The parser's state: the bytes that are still unread, and the values that it has read.
struct Stream<'a> {
    rest: &'a [u8],
    /// The values read so far. A reference in the stream points to one of them.
    handles: Vec<Value<'a>>,
    depth: usize,
}

impl<'a> Stream<'a> {
    /// Reads the next `count` bytes. Fails if fewer are left.
    fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..count).ok_or(Truncated)
    }

    /// Reads the next byte. Fails if none is left.
    fn byte(&mut self) -> Result<u8> {
        self.rest.split_off_first().copied().ok_or(Truncated)
    }

    /// Reads a big-endian number of `width` bytes.
    fn number(&mut self, width: usize) -> Result<u64> {
        Ok(self.take(width)?.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    /// Reads a length of `width` bytes, and then that many bytes.
    fn sized(&mut self, width: usize) -> Result<&'a [u8]> {
        let length = self.number(width)?;
        self.take(length.try_into().map_err(|_| Truncated)?)
    }

    /// Stores a value so that later references can find it. Returns its index in `handles`.
    fn remember(&mut self, value: Value<'a>) -> usize {
        self.handles.push(value);
        self.handles.len() - 1
    }

    /// Reads the next value of any kind. Fails if values are nested more than `MAX_DEPTH` deep.
    fn value(&mut self) -> Result<Value<'a>> {
        if self.depth == MAX_DEPTH {
            return Err(TooDeep);
        }
        self.depth += 1;
        let value = self.tagged();
        self.depth -= 1;
        value
    }

    /// Reads a tag byte and the value that follows it.
    fn tagged(&mut self) -> Result<Value<'a>> {
        // In the stream, a handle takes 4 bytes. The length of a string takes 2 bytes, or 8 bytes
        // for a long string.
        let handle = match self.byte()? {
            tag::NULL => return Ok(Value::Null),
            tag::REFERENCE => (self.number(4)? as usize).wrapping_sub(FIRST_HANDLE),
            tag::STRING => self.sized(2).map(|text| self.remember(Value::Text(text)))?,
            tag::LONG_STRING => self.sized(8).map(|text| self.remember(Value::Text(text)))?,
            tag::CLASS_DESCRIPTION => self.class_description()?,
            kind @ (tag::OBJECT | tag::ARRAY | tag::ENUM | tag::CLASS) => self.instance(kind)?,
            _ => return Err(Malformed),
        };
        self.handles.get(handle).cloned().ok_or(Malformed)
    }

    /// Reads the next value. Returns it if it is a class description, and `None` otherwise.
    fn class(&mut self) -> Result<Option<Rc<Class<'a>>>> {
        Ok(match self.value()? {
            Value::Class(class) => Some(class),
            _ => None,
        })
    }

    /// Reads a class description, and returns its index in `handles`. In the stream, the length of
    /// each name and the number of fields take 2 bytes, and the serial version takes 8.
    fn class_description(&mut self) -> Result<usize> {
        let name = self.sized(2)?;
        let _serial_version = self.take(8)?;
        let handle = self.remember(Value::Other);
        let flags = self.byte()?;
        let mut fields = Vec::new();
        for _ in 0..self.number(2)? {
            let code = self.byte()?;
            let name = self.sized(2)?;
            // A field that is an object (`L`) or an array (`[`) also has the name of its type.
            if matches!(code, b'L' | b'[') {
                let _type_name = self.value()?;
            }
            fields.push((code, name));
        }
        self.skip_blocks()?;
        let parent = self.class()?;
        let ancestors = parent.as_ref().map_or(0, |parent| parent.ancestors + 1);
        if ancestors > MAX_DEPTH {
            return Err(TooDeep);
        }
        self.handles[handle] =
            Value::Class(Rc::new(Class { name, flags, fields, parent, ancestors }));
        Ok(handle)
    }

    /// Reads an object, array, enum constant or class, and returns its index in `handles`. `kind`
    /// is the tag that was just read.
    fn instance(&mut self, kind: u8) -> Result<usize> {
        let class = self.class()?.ok_or(Malformed)?;
        let handle = self.remember(Value::Other);
        match kind {
            tag::OBJECT => {
                let mut last = Value::Other;
                self.fields(&class, &mut |_, value| last = value)?;
                // A `Long` object has one field, its number. We represent the object by that
                // number.
                if class.name == b"java.lang.Long" {
                    self.handles[handle] = last;
                }
            }
            tag::ARRAY => {
                // An array class is named `[` followed by the type code of its elements.
                let code = *class.name.get(1).ok_or(Malformed)?;
                // The array starts with its number of elements, which takes 4 bytes.
                for _ in 0..self.number(4)? {
                    self.field(code)?;
                }
            }
            // We represent an enum constant by its name.
            tag::ENUM => self.handles[handle] = self.value()?,
            _ => {}
        }
        Ok(handle)
    }

    /// Reads an object's fields, inherited ones first, and calls `each` for every field.
    fn fields(
        &mut self,
        class: &Class<'a>,
        each: &mut dyn FnMut(&'a [u8], Value<'a>),
    ) -> Result<()> {
        if let Some(parent) = &class.parent {
            self.fields(parent, each)?;
        }
        for &(code, name) in &class.fields {
            each(name, self.field(code)?);
        }
        if class.flags & (HAS_WRITE_METHOD | IS_EXTERNALIZABLE) != 0 {
            self.skip_blocks()?;
        }
        Ok(())
    }

    /// Reads one value. `code` is Java's letter for the value's type, such as `J` for `long` or `L`
    /// for an object. Primitive values other than `long` are skipped.
    fn field(&mut self, code: u8) -> Result<Value<'a>> {
        let width = match code {
            b'L' | b'[' => return self.value(),
            b'J' => return Ok(Value::Long(self.number(8)?.cast_signed())),
            b'B' | b'Z' => 1,
            b'C' | b'S' => 2,
            b'F' | b'I' => 4,
            b'D' => 8,
            _ => return Err(Malformed),
        };
        self.take(width).map(|_| Value::Other)
    }

    /// Skips the custom data that a class wrote with its own method, such as `writeObject`.
    fn skip_blocks(&mut self) -> Result<()> {
        loop {
            // A block starts with its length, which takes 1 or 4 bytes. Whole values can appear
            // between the blocks.
            let length_width = match *self.rest.first().ok_or(Truncated)? {
                tag::END_OF_BLOCKS => return self.byte().map(drop),
                tag::BLOCK => 1,
                tag::LONG_BLOCK => 4,
                _ => {
                    self.value()?;
                    continue;
                }
            };
            let _tag = self.byte()?;
            self.sized(length_width)?;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::lock::fixtures::seeded;

    /// Written by tus-java-server 1.0.0-3.0 for a finished upload of 1000 bytes.
    const INFO: &[u8] = include_bytes!("../../../tests/data/java-1.0.0-3.0.info");

    #[test]
    fn reads_what_a_real_server_wrote() {
        let info = read(INFO).unwrap();
        assert_eq!((info.offset, info.length), (Some(1000), Some(1000)));
        assert_eq!(info.owner_key.as_deref(), Some("tenant-7"));
        assert_eq!(info.encoded_metadata.as_deref(), Some("filename cmVwb3J0LnBkZg=="));
        assert!(info.expiration_timestamp.is_some());
    }

    #[test]
    fn a_cut_at_any_byte_is_seen() {
        for end in 0..INFO.len() {
            assert_eq!(read(&INFO[..end]).err(), Some(Truncated), "cut at {end}");
        }
    }

    #[test]
    fn endless_nesting_is_refused() {
        let stream = [&MAGIC[..], &[tag::OBJECT; 100_000]].concat();
        assert_eq!(read(&stream).err(), Some(TooDeep));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_damage_makes_up_more_text_than_there_is(
            damage in prop::collection::vec((4..INFO.len(), any::<u8>()), 1..4),
        ) {
            let mut bytes = INFO.to_vec();
            damage.into_iter().for_each(|(at, byte)| bytes[at] = byte);
            let text = read(&bytes).ok().and_then(|info| info.encoded_metadata);
            prop_assert!(text.unwrap_or_default().len() < INFO.len());
        }
    }
}
