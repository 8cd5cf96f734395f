//! Deserializers for lists and maps that limit the number of entries, so that a small input cannot take much memory.

use std::{collections::BTreeMap, fmt, marker::PhantomData};

use serde::{
    Deserialize, Deserializer,
    de::{Error, MapAccess, SeqAccess, Visitor},
};

/// Three bytes of JSON can make an entry that takes twenty times as much memory. No real list or map comes near this
/// limit.
const MAX_ENTRIES: usize = 50_000;

fn read_entries<T, E: Error>(
    mut next: impl FnMut() -> Result<Option<T>, E>,
    mut add: impl FnMut(T),
) -> Result<(), E> {
    for _ in 0..=MAX_ENTRIES {
        let Some(entry) = next()? else { return Ok(()) };
        add(entry);
    }
    Err(E::custom("too many entries"))
}

pub fn list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(json: D) -> Result<Option<Vec<T>>, D::Error> {
    struct ListVisitor<T>(PhantomData<T>);
    impl<'de, T: Deserialize<'de>> Visitor<'de> for ListVisitor<T> {
        type Value = Option<Vec<T>>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a list")
        }

        fn visit_unit<E>(self) -> Result<Self::Value, E> {
            Ok(None)
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
            let mut list = Vec::new();
            read_entries(|| entries.next_element(), |entry| list.push(entry))?;
            Ok(Some(list))
        }
    }
    json.deserialize_any(ListVisitor(PhantomData))
}

pub fn map<'de, D: Deserializer<'de>, K: Deserialize<'de> + Ord, V: Deserialize<'de>>(
    json: D,
) -> Result<Option<BTreeMap<K, V>>, D::Error> {
    struct MapVisitor<K, V>(PhantomData<(K, V)>);
    impl<'de, K: Deserialize<'de> + Ord, V: Deserialize<'de>> Visitor<'de> for MapVisitor<K, V> {
        type Value = Option<BTreeMap<K, V>>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a map")
        }

        fn visit_unit<E>(self) -> Result<Self::Value, E> {
            Ok(None)
        }

        fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
            let mut map = BTreeMap::new();
            read_entries(|| entries.next_entry(), |(key, value)| drop(map.insert(key, value)))?;
            Ok(Some(map))
        }
    }
    json.deserialize_any(MapVisitor(PhantomData))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::Deserializer as Json;

    #[test]
    fn lists_and_maps_end_at_the_cap() {
        for (count, fits) in [(MAX_ENTRIES, true), (MAX_ENTRIES + 1, false)] {
            let json = format!("[{}]", vec!["0"; count].join(","));
            assert_eq!(list::<_, u8>(&mut Json::from_str(&json)).is_ok(), fits);
            let json = format!("{{{}}}", vec![r#""a":0"#; count].join(","));
            assert_eq!(map::<_, String, u8>(&mut Json::from_str(&json)).is_ok(), fits);
        }
        assert_eq!(list::<_, u8>(&mut Json::from_str("null")).unwrap(), None);
    }
}
