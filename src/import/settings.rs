//! Settings, and what became of each. Views share their settings, so one that no view took is known at the end.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::rc::Rc;

use super::{Outcome, reasons};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Unread,
    Dropped(&'static str),
    Carried,
}

/// It may hold a secret, so it is not `Debug`.
struct Setting {
    /// What messages call it.
    name: String,
    value: String,
    fate: Cell<Fate>,
}

impl Setting {
    fn drop_for(&self, why: &'static str) {
        if self.fate.get() == Fate::Unread {
            self.fate.set(Fate::Dropped(why));
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Settings(BTreeMap<String, Rc<Setting>>);

impl Settings {
    /// Settings that stand for something else in the input, which messages call `name`.
    pub(super) fn implied<'a>(name: &str, entries: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let mut settings = Self::default();
        entries.into_iter().for_each(|(key, value)| settings.insert(key, name, value));
        settings
    }

    pub(super) fn insert(&mut self, key: &str, name: &str, value: &str) {
        let setting = Setting { name: name.to_owned(), value: value.trim().to_owned(), fate: Cell::new(Fate::Unread) };
        self.0.insert(key.to_owned(), Rc::new(setting));
    }

    /// Those whose keys start with `prefix`, without it.
    pub(super) fn under(&self, prefix: &str) -> Self {
        let from = self.0.range(prefix.to_owned()..);
        Self(from.map_while(|(key, setting)| Some((key.strip_prefix(prefix)?.to_owned(), setting.clone()))).collect())
    }

    pub(super) fn only(&self, keep: impl Fn(&str) -> bool) -> Self {
        Self(self.0.iter().filter(|(key, _)| keep(key)).map(|(key, setting)| (key.clone(), setting.clone())).collect())
    }

    /// Some settings under other keys. Each pair is the old key and the new.
    pub(super) fn renamed(&self, keys: &[(&str, &str)]) -> Self {
        Self(keys.iter().filter_map(|(old, new)| Some(((*new).to_owned(), self.0.get(*old)?.clone()))).collect())
    }

    /// With `later` laid over these.
    pub(super) fn then(mut self, later: &Self) -> Self {
        for (key, setting) in &later.0 {
            if let Some(hidden) = self.0.insert(key.clone(), setting.clone()).filter(|old| !Rc::ptr_eq(old, setting)) {
                hidden.drop_for("another setting overrides it");
            }
        }
        self
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn name<'a>(&'a self, key: &'a str) -> &'a str {
        self.0.get(key).map_or(key, |setting| &setting.name)
    }

    pub(super) fn peek(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(|setting| setting.value.as_str())
    }

    /// Whether it is there and not empty.
    pub(super) fn has(&self, key: &str) -> bool {
        self.peek(key).is_some_and(|value| !value.is_empty())
    }

    /// Counts the setting as carried. The value may be a secret.
    pub(super) fn take(&self, key: &str) -> Option<&str> {
        self.0.get(key).inspect(|setting| setting.fate.set(Fate::Carried)).map(|setting| setting.value.as_str())
    }

    /// Takes a setting only if `carry` makes something of it.
    pub(super) fn take_if<'a, T>(&'a self, key: &str, carry: impl FnOnce(&'a str) -> Option<T>) -> Option<T> {
        self.peek(key).and_then(carry).inspect(|_| _ = self.take(key))
    }

    /// Takes a setting that only says what Penstock does anyway.
    pub(super) fn agree(&self, key: &str, value: &str) -> bool {
        self.take_if(key, |given| given.eq_ignore_ascii_case(value).then_some(())).is_some()
    }

    pub(super) fn number(&self, key: &str, range: RangeInclusive<i64>) -> Option<i64> {
        self.take_if(key, |text| text.parse().ok().filter(|number| range.contains(number)))
    }

    /// Takes a value that the Pipeline cannot do without.
    pub(super) fn text(&self, key: &str) -> Outcome<Option<&str>> {
        match self.take(key) {
            Some(value) if value.contains("${") => {
                Err(format!("{} is filled in by a config provider: write its value into a copy", self.name(key)))
            }
            value => Ok(value),
        }
    }

    /// As `text`, for a name. It is refused if it could have swallowed a login, or the next line.
    pub(super) fn word(&self, key: &str) -> Outcome<Option<&str>> {
        match self.text(key)? {
            Some(value) if !is_word(value) => {
                Err(format!("{} has a character that cannot be in it, such as a space or a quote", self.name(key)))
            }
            value => Ok(value),
        }
    }

    pub(super) fn required(&self, key: &str) -> Outcome<&str> {
        self.word(key)?.filter(|value| !value.is_empty()).ok_or_else(|| format!("{} is needed", self.name(key)))
    }

    pub(super) fn flag(&self, key: &str) -> Outcome<Option<bool>> {
        let parse = |text: &str| text.to_ascii_lowercase().parse();
        self.text(key)?.map(parse).transpose().map_err(|_| format!("{} must be true or false", self.name(key)))
    }

    /// A class's name, without its package. It is not yet taken.
    pub(super) fn class(&self, key: &str) -> Option<&str> {
        self.peek(key).and_then(|class| class.rsplit('.').next())
    }

    pub(super) fn drop_all(&self, why: &'static str) {
        self.0.values().for_each(|setting| setting.drop_for(why));
    }

    /// Each name, and the reason.
    pub(super) fn not_carried(&self) -> impl Iterator<Item = (&str, &'static str)> {
        self.0.values().filter_map(|setting| match setting.fate.get() {
            Fate::Carried => None,
            Fate::Dropped(why) => Some((setting.name.as_str(), why)),
            Fate::Unread => Some((setting.name.as_str(), reasons::of(&setting.name))),
        })
    }
}

pub(super) fn is_word(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-:/".contains(&byte))
}
