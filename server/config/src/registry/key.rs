//! Typed keys, by which code names a setting, and the macro that declares them.
//!
//! A key is made while the crate compiles, and only if its type holds every value that the setting
//! accepts. Values are checked before they are kept, so reading one cannot fail.

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

use crate::setting::{Kind, Setting};

/// Declares a file's `GROUPS`, each as `"Title", status => { settings }`. A setting that code names
/// begins with `pub NAME: Key<TYPE> =`, or with `TopicKey` if a topic can set it.
macro_rules! settings {
    ($($title:literal, $status:expr => { $($(pub $name:ident: $key:ty =)? $setting:expr;)+ })+) => {
        use $crate::setting::Status::*;

        $($($(pub const $name: $key = <$key>::new(&$setting.status($status));)?)+)+

        pub(super) const GROUPS: &[super::Group] = &[$(
            super::Group { title: $title, settings: &[$($setting.status($status)),+] }
        ),+];
    };
}
pub(super) use settings;

/// A broker key whose value is read as a `T`. It displays as its name.
pub struct Key<T, const IS_TOPIC: bool = false> {
    pub setting: &'static Setting,
    value: PhantomData<T>,
}

/// A topic key, together with the broker key that it inherits from, if there is one.
pub type TopicKey<T> = Key<T, true>;

impl<T, const IS_TOPIC: bool> Key<T, IS_TOPIC> {
    pub(super) const fn new(setting: &'static Setting) -> Self
    where
        T: Value,
    {
        assert!(setting.topic_key.is_some() == IS_TOPIC, "a TopicKey is one that a topic can set");
        let (mut has_default, mut at) = (!setting.default.is_empty(), 0);
        assert!(holds::<T>(setting), "the type cannot hold every value of the setting");
        while at < setting.synonyms.len() {
            assert!(holds::<T>(setting.synonyms[at]), "the type cannot hold a synonym's values");
            has_default |= !setting.synonyms[at].default.is_empty();
            at += 1;
        }
        let can_be_unset = T::IS_OPTIONAL || matches!(T::SHAPE, Shape::Text);
        assert!(has_default || can_be_unset, "a setting without a default needs an Option");
        Key { setting, value: PhantomData }
    }

    /// For a topic key, the name that it has on a topic.
    pub const fn name(self) -> &'static str {
        match self.setting.topic_key {
            Some(name) => name,
            None => self.setting.name,
        }
    }

    /// Takes a checked value. Text that is unset is empty.
    pub(crate) fn read(self, value: Option<&str>) -> T
    where
        T: Value,
    {
        value.map(T::read).unwrap_or_default()
    }
}

impl<T, const IS_TOPIC: bool> Copy for Key<T, IS_TOPIC> {}

impl<T, const IS_TOPIC: bool> Clone for Key<T, IS_TOPIC> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, const IS_TOPIC: bool> fmt::Display for Key<T, IS_TOPIC> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

const fn holds<T: Value>(setting: &Setting) -> bool {
    match (T::SHAPE, setting.kind) {
        (Shape::Boolean, Kind::Boolean) | (Shape::Double, Kind::Double) => true,
        (Shape::Text, Kind::String | Kind::List | Kind::Class | Kind::Password) => true,
        (Shape::Integer { min, max }, Kind::Short | Kind::Int | Kind::Long) => {
            let holds_least = min <= setting.min || (T::IS_OPTIONAL && min == 0);
            holds_least && setting.max.saturating_mul(setting.scale) as u64 <= max
        }
        _ => false,
    }
}

pub(crate) enum Shape {
    Boolean,
    Integer { min: i64, max: u64 },
    Double,
    Text,
}

/// What a setting can be read as.
pub(crate) trait Value: Default {
    const SHAPE: Shape;
    const IS_OPTIONAL: bool = false;

    fn read(checked: &str) -> Self;
}

macro_rules! values {
    ($($type:ty => $shape:expr),+) => {$(
        impl Value for $type {
            const SHAPE: Shape = $shape;

            fn read(checked: &str) -> Self {
                checked.parse().unwrap_or_default()
            }
        }
    )+};
    ($($type:ty),+) => {
        values!($($type => Shape::Integer { min: <$type>::MIN as i64, max: <$type>::MAX as u64 }),+);
    };
}
values!(bool => Shape::Boolean, f64 => Shape::Double, String => Shape::Text);
values!(i16, i32, i64, u32, u64, usize);

/// `None` if the key is unset. Of an unsigned type, also if it is negative: Kafka's -1 for "none".
impl<T: Value + FromStr> Value for Option<T> {
    const SHAPE: Shape = T::SHAPE;
    const IS_OPTIONAL: bool = true;

    fn read(checked: &str) -> Self {
        checked.parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use std::panic::catch_unwind;

    use super::*;
    use crate::setting::{boolean, int, long};

    /// In a declaration, each of these panics is an error of the compiler's.
    fn is_made<T: Value, const IS_TOPIC: bool>(setting: Setting) -> bool {
        catch_unwind(|| _ = Key::<T, IS_TOPIC>::new(Box::leak(Box::new(setting)))).is_ok()
    }

    #[test]
    fn key_is_made_only_if_its_type_holds_every_value() {
        assert!(is_made::<u32, false>(int("a", "1").min(0)));
        assert!(!is_made::<u32, false>(int("a", "1").min(-1)));
        assert!(is_made::<Option<u32>, false>(int("a", "1").min(-1)));
        assert!(!is_made::<Option<u32>, false>(long("a", "1").min(0)));
        assert!(!is_made::<i32, false>(boolean("a", "true")));
        assert!(!is_made::<String, false>(int("a", "1")));
        assert!(!is_made::<i32, false>(int("a", "")));
    }

    #[test]
    fn synonyms_count_for_the_range_and_the_default() {
        const IN_MS: Setting = int("a.ms", "").or(&[&int("a.hours", "1").hours()]);
        assert!(is_made::<i64, false>(IN_MS));
        assert!(!is_made::<i32, false>(IN_MS));
    }

    #[test]
    fn topic_key_is_one_that_a_topic_can_set() {
        assert!(is_made::<i32, true>(int("log.a", "1").topic("a")));
        assert!(!is_made::<i32, false>(int("log.a", "1").topic("a")));
        assert!(!is_made::<i32, true>(int("a", "1")));
    }
}
