//! The names of operations in the text form, such as `atomic.add.shared.relaxed`.
//!
//! A mnemonic is the operation's value as serde walks it, with a word for each variant and each number, and a flag's
//! name if it is set. So a new operation prints and parses with no code here.

use serde::de::value::Error;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Error as _, IntoDeserializer, Visitor};
use serde::ser::{self, Impossible, Serialize};

/// Words that are left out: the first variant of each of these enums.
const DEFAULTS: [&str; 2] = ["Rounding", "Order"];
/// The variants of `Op` whose own names are left out, as in `add` for `binary.add`.
const SILENT_FAMILIES: [&str; 4] = ["Unary", "Binary", "Convert", "Special"];

pub fn to_mnemonic(value: &impl Serialize) -> String {
    let mut writer = WordWriter { words: Vec::new(), field: "" };
    value.serialize(&mut writer).expect("an operation holds only enums, structures, numbers and flags");
    writer.words.join(".")
}

pub fn from_mnemonic<T: DeserializeOwned>(mnemonic: &str) -> Option<T> {
    let read = |text: &str| {
        let words: Vec<&str> = text.split('.').collect();
        let mut reader = WordReader { words: &words, field: "" };
        T::deserialize(&mut reader).ok().filter(|_| reader.words.is_empty())
    };
    let in_family = |family: &&str| read(&format!("{}.{mnemonic}", snake_case(family)));
    read(mnemonic).or_else(|| SILENT_FAMILIES.iter().find_map(in_family))
}

/// `FloatToSigned` as `float_to_signed`, and `BF16` as `bf16`.
fn snake_case(name: &str) -> String {
    let mut text = String::new();
    let mut follows_lowercase = false;
    for letter in name.chars() {
        if letter.is_ascii_uppercase() && follows_lowercase {
            text.push('_');
        }
        text.push(letter.to_ascii_lowercase());
        follows_lowercase = letter.is_ascii_lowercase();
    }
    text
}

struct WordWriter {
    words: Vec<String>,
    /// The name of the field that is being written.
    field: &'static str,
}

impl WordWriter {
    fn variant(&mut self, enum_name: &str, index: u32, variant: &str) {
        let is_default = DEFAULTS.contains(&enum_name) && index == 0;
        let is_silent = enum_name == "Op" && SILENT_FAMILIES.contains(&variant);
        if !is_default && !is_silent {
            self.words.push(snake_case(variant));
        }
    }
}

macro_rules! write_numbers {
    ($($method:ident($ty:ty)),*) => {$(
        fn $method(self, number: $ty) -> Result<(), Error> {
            self.words.push(number.to_string());
            Ok(())
        }
    )*};
}

macro_rules! refuse {
    ($($method:ident($($argument:ty),*) -> $result:ty;)*) => {$(
        fn $method(self, $(_: $argument),*) -> Result<$result, Error> {
            Err(Error::custom(concat!("a mnemonic has no ", stringify!($method))))
        }
    )*};
}

impl ser::Serializer for &mut WordWriter {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Impossible<(), Error>;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Impossible<(), Error>;
    type SerializeTupleVariant = Self;
    type SerializeMap = Impossible<(), Error>;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    write_numbers! {
        serialize_u8(u8), serialize_u16(u16), serialize_u32(u32), serialize_u64(u64),
        serialize_i8(i8), serialize_i16(i16), serialize_i32(i32), serialize_i64(i64)
    }

    refuse! {
        serialize_f32(f32) -> ();
        serialize_f64(f64) -> ();
        serialize_char(char) -> ();
        serialize_str(&str) -> ();
        serialize_bytes(&[u8]) -> ();
        serialize_none() -> ();
        serialize_unit() -> ();
        serialize_unit_struct(&'static str) -> ();
        serialize_seq(Option<usize>) -> Self::SerializeSeq;
        serialize_tuple_struct(&'static str, usize) -> Self::SerializeTupleStruct;
        serialize_map(Option<usize>) -> Self::SerializeMap;
    }

    fn serialize_some<T: Serialize + ?Sized>(self, _: &T) -> Result<(), Error> {
        self.serialize_none()
    }

    fn serialize_bool(self, is_set: bool) -> Result<(), Error> {
        if is_set {
            self.words.push(self.field.to_owned());
        }
        Ok(())
    }

    fn serialize_unit_variant(self, name: &'static str, index: u32, variant: &'static str) -> Result<(), Error> {
        self.variant(name, index, variant);
        Ok(())
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &'static str, value: &T) -> Result<(), Error> {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: &'static str,
        index: u32,
        variant: &'static str,
        value: &T,
    ) -> Result<(), Error> {
        self.variant(name, index, variant);
        value.serialize(self)
    }

    fn serialize_tuple(self, _: usize) -> Result<Self, Error> {
        Ok(self)
    }

    fn serialize_tuple_variant(
        self,
        name: &'static str,
        index: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Self, Error> {
        self.variant(name, index, variant);
        Ok(self)
    }

    fn serialize_struct(self, _: &'static str, _: usize) -> Result<Self, Error> {
        Ok(self)
    }

    fn serialize_struct_variant(
        self,
        name: &'static str,
        index: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Self, Error> {
        self.variant(name, index, variant);
        Ok(self)
    }
}

/// Each kind of compound value is just its parts, one after another.
macro_rules! write_parts {
    ($($trait:ident::$method:ident($($field:ident)?);)*) => {$(
        impl ser::$trait for &mut WordWriter {
            type Ok = ();
            type Error = Error;

            fn $method<T: Serialize + ?Sized>(&mut self, $($field: &'static str,)? value: &T) -> Result<(), Error> {
                $(self.field = $field;)?
                value.serialize(&mut **self)
            }

            fn end(self) -> Result<(), Error> {
                Ok(())
            }
        }
    )*};
}

write_parts! {
    SerializeTuple::serialize_element();
    SerializeTupleVariant::serialize_field();
    SerializeStruct::serialize_field(field);
    SerializeStructVariant::serialize_field(field);
}

struct WordReader<'a> {
    words: &'a [&'a str],
    /// The name of the field that is being read.
    field: &'static str,
}

impl WordReader<'_> {
    fn take(&mut self, word: &str) -> bool {
        let is_next = self.words.first() == Some(&word);
        if is_next {
            self.words = &self.words[1..];
        }
        is_next
    }
}

impl<'de> de::Deserializer<'de> for &mut WordReader<'_> {
    type Error = Error;

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct seq tuple_struct map
        identifier ignored_any
    }

    /// All that is left to this are numbers.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let (word, rest) = self.words.split_first().ok_or_else(|| Error::custom("a number is missing"))?;
        self.words = rest;
        visitor.visit_i64(word.parse().map_err(Error::custom)?)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_bool(self.take(self.field))
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(PartsReader { reader: self, fields: &[] })
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_seq(PartsReader { reader: self, fields })
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let named = variants.iter().find(|variant| self.take(&snake_case(variant)));
        let default = variants.first().filter(|_| DEFAULTS.contains(&name));
        let variant = named.or(default).ok_or_else(|| Error::custom("no such variant"))?;
        visitor.visit_enum(VariantReader { reader: self, variant })
    }
}

struct PartsReader<'r, 'a> {
    reader: &'r mut WordReader<'a>,
    /// The names of the parts that are still to come, if they have names.
    fields: &'static [&'static str],
}

impl<'de> de::SeqAccess<'de> for PartsReader<'_, '_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        if let Some((field, rest)) = self.fields.split_first() {
            self.reader.field = field;
            self.fields = rest;
        }
        seed.deserialize(&mut *self.reader).map(Some)
    }
}

struct VariantReader<'r, 'a> {
    reader: &'r mut WordReader<'a>,
    variant: &'static str,
}

impl<'de> de::EnumAccess<'de> for VariantReader<'_, '_> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self), Error> {
        Ok((seed.deserialize(self.variant.into_deserializer())?, self))
    }
}

impl<'de> de::VariantAccess<'de> for VariantReader<'_, '_> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self.reader)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(PartsReader { reader: self.reader, fields: &[] })
    }

    fn struct_variant<V: Visitor<'de>>(self, fields: &'static [&'static str], visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(PartsReader { reader: self.reader, fields })
    }
}
