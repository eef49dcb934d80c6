//! The template of the directories that an S3 sink writes to.

use std::fmt::Write;

use jiff::Timestamp;
use jiff::tz::Offset;

use super::STATE_DIRECTORY;
use crate::model::Output;

#[derive(Clone, Debug, PartialEq, Eq)]
enum Piece {
    Text(String),
    Topic,
    Partition,
    Time(char),
    /// A path into the value.
    Field(String),
}

/// Where Hive files a null, and an empty string.
const NULL_DIRECTORY: &str = "__HIVE_DEFAULT_PARTITION__";
/// Beside control characters.
const HIVE_ESCAPES: &str = "\"#%'*/:=?\\{[]^";
/// For all of a record's values together, once they are escaped. A key has at most 1,024 bytes.
const LONGEST_VALUES_BYTES: usize = 255;

/// Such as `{topic}/dt=%Y-%m-%d/`. It is empty, or ends with a slash.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PathTemplate(Vec<Piece>);

impl PathTemplate {
    /// The error says what is wrong with it.
    pub fn parse(template: &str) -> Result<Self, String> {
        let template = super::s3::as_directory(template);
        if template.split_terminator('/').any(|part| matches!(part, "" | "." | ".." | STATE_DIRECTORY))
            || template.contains(char::is_control)
        {
            return Err(format!(
                "no directory in it may be empty, `.`, `..` or `{STATE_DIRECTORY}`, or have a control character"
            ));
        }
        let (mut pieces, mut rest) = (Vec::new(), template.as_str());
        while let Some(at) = rest.find(['{', '%']) {
            let (text, field) = rest.split_at(at);
            let (piece, length) = match field.as_bytes() {
                _ if field.starts_with("{topic}") => (Piece::Topic, "{topic}".len()),
                _ if field.starts_with("{partition}") => (Piece::Partition, "{partition}".len()),
                [b'{', b'.', ..] if let Some(end) = field.find('}') => {
                    (Piece::Field(field[1..end].to_owned()), end + 1)
                }
                [b'%', b'%', ..] => (Piece::Text("%".to_owned()), 2),
                [b'%', unit @ (b'Y' | b'm' | b'd' | b'j' | b'H' | b'M'), ..] => (Piece::Time(char::from(*unit)), 2),
                _ => {
                    return Err(format!(
                        "`{field}` starts with none of {{topic}}, {{partition}}, {{.field}}, %Y, %m, %d, %j, %H, %M and %%"
                    ));
                }
            };
            pieces.extend([Piece::Text(text.to_owned()), piece]);
            rest = &field[length..];
        }
        pieces.push(Piece::Text(rest.to_owned()));
        Ok(Self(pieces))
    }

    /// The one layout of `Envelope` files.
    pub(crate) fn envelope() -> Self {
        let slash = || Piece::Text("/".to_owned());
        Self(vec![Piece::Text(String::new()), Piece::Topic, slash(), Piece::Partition, slash()])
    }

    /// The text that every directory starts with.
    pub(super) fn fixed_start(&self) -> &str {
        if let Some(Piece::Text(text)) = self.0.first() { text } else { "" }
    }

    /// The deepest directory that holds all of a topic's files.
    pub(crate) fn root_for(&self, topic: &str) -> String {
        let fixed = self.0.iter().take_while(|piece| matches!(piece, Piece::Text(_) | Piece::Topic));
        let mut root = String::new();
        Self(fixed.cloned().collect()).render(topic, 0, Timestamp::UNIX_EPOCH, &mut root);
        root.truncate(root.rfind('/').map_or(0, |last| last + 1));
        root
    }

    pub(crate) fn has_time(&self) -> bool {
        self.0.iter().any(|piece| matches!(piece, Piece::Time(_)))
    }

    pub(crate) fn has_topic(&self) -> bool {
        self.0.contains(&Piece::Topic)
    }

    /// The paths that it names, such as `.country`.
    pub(crate) fn fields(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|piece| if let Piece::Field(path) = piece { Some(path.as_str()) } else { None })
    }

    /// The error says why a record cannot be filed under these values of the fields.
    pub(crate) fn check_values(values: &[Option<String>]) -> Result<(), String> {
        let mut escaped = String::new();
        values
            .iter()
            .try_for_each(|value| escape(value.as_deref(), &mut escaped))
            .map_err(|error| error.to_string())?;
        match escaped.len() {
            0..=LONGEST_VALUES_BYTES => Ok(()),
            bytes => Err(format!(
                "the fields that path names have {bytes} bytes, and a key has room for {LONGEST_VALUES_BYTES}"
            )),
        }
    }

    /// As [`render`](Self::render), for the output's own topic and time where it has them. With no time, it is `now`.
    pub(crate) fn render_for(&self, output: &Output<'_>, now: Timestamp, directory: &mut String) {
        let Output { record, time, path_values, .. } = output;
        let millis = time.or(record.timestamp.filter(|millis| *millis >= 0));
        let time = millis.and_then(|millis| Timestamp::from_millisecond(millis).ok()).unwrap_or(now);
        self.render_with((output.destination(), record.partition, time), path_values, directory);
    }

    /// Appends a record's directory. Time is in UTC.
    pub fn render(&self, topic: &str, partition: i32, time: Timestamp, directory: &mut String) {
        self.render_with((topic, partition, time), &[], directory);
    }

    fn render_with(
        &self,
        (topic, partition, time): (&str, i32, Timestamp),
        values: &[Option<String>],
        directory: &mut String,
    ) {
        let (time, mut values) = (Offset::UTC.to_datetime(time), values.iter());
        for piece in &self.0 {
            let _ = match piece {
                Piece::Text(text) => directory.write_str(text),
                // A topic may be named like the state's directory, and readers pass that over.
                Piece::Topic if topic == STATE_DIRECTORY => write!(directory, "{topic}~"),
                Piece::Topic => directory.write_str(topic),
                Piece::Field(_) => escape(values.next().and_then(Option::as_deref), directory),
                Piece::Partition => write!(directory, "{partition}"),
                Piece::Time('Y') => write!(directory, "{:04}", time.year()),
                Piece::Time('m') => write!(directory, "{:02}", time.month()),
                Piece::Time('d') => write!(directory, "{:02}", time.day()),
                Piece::Time('j') => write!(directory, "{:03}", time.day_of_year()),
                Piece::Time('H') => write!(directory, "{:02}", time.hour()),
                Piece::Time(_) => write!(directory, "{:02}", time.minute()),
            };
        }
    }
}

/// As Hive does. So is a first character that could hide a directory from readers, lead out of one, or pass for a null.
fn escape(value: Option<&str>, directory: &mut String) -> std::fmt::Result {
    let Some(value) = value.filter(|value| !value.is_empty()) else { return directory.write_str(NULL_DIRECTORY) };
    value.char_indices().try_for_each(|(place, letter)| {
        match letter.is_ascii_control() || HIVE_ESCAPES.contains(letter) || (place == 0 && "._".contains(letter)) {
            true => write!(directory, "%{:02X}", u32::from(letter)),
            false => directory.write_char(letter),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(template: &str, topic: &str) -> String {
        let mut directory = String::new();
        PathTemplate::parse(template).unwrap().render(
            topic,
            7,
            "2026-02-03T04:05:06Z".parse().unwrap(),
            &mut directory,
        );
        directory
    }

    #[test]
    fn fields_are_filled_in_and_their_values_stay_text() {
        assert_eq!(
            render("{topic}/p={partition}/dt=%Y-%m-%d/%j/%H%M%%", "orders"),
            "orders/p=7/dt=2026-02-03/034/0405%/"
        );
        assert_eq!(render("{topic}/", "%Y{partition}"), "%Y{partition}/");
        assert_eq!(render("", "orders"), "");
    }

    #[test]
    fn a_fields_value_is_escaped_as_hive_does_and_never_leaves_its_directory() {
        for (value, expected) in [
            (Some("São Tomé"), "São Tomé"),
            (Some("a/b=c%\n:"), "a%2Fb%3Dc%25%0A%3A"),
            (Some(".."), "%2E."),
            (Some("_penstock"), "%5Fpenstock"),
            (Some(NULL_DIRECTORY), "%5F_HIVE_DEFAULT_PARTITION__"),
            (Some(""), NULL_DIRECTORY),
            (None, NULL_DIRECTORY),
        ] {
            let mut output = Output::from(crate::model::Record::default());
            output.path_values = vec![value.map(str::to_owned), Some("7".to_owned())];
            let mut directory = String::new();
            PathTemplate::parse("{.a}/n={.b.c}").unwrap().render_for(&output, Timestamp::UNIX_EPOCH, &mut directory);
            assert_eq!(directory, format!("{expected}/n=7/"));
        }
    }

    #[test]
    fn a_template_that_could_misplace_files_is_refused() {
        for wrong in ["/a", "a//b", "../a", "_penstock/x", "{key}", "%s", "a%", "é%é"] {
            assert!(PathTemplate::parse(wrong).is_err(), "{wrong}");
        }
    }
}
