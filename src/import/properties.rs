//! Java's properties syntax.

use super::Outcome;
use super::settings::Settings;

const BLANKS: [char; 3] = [' ', '\t', '\x0c'];

/// The last of two entries with one key counts, as in Java.
pub(super) fn parse(text: &str) -> Outcome<Settings> {
    let text = text.replace("\r\n", "\n");
    let mut lines = text.split(['\n', '\r']).map(|line| line.trim_start_matches(BLANKS)).zip(1..);
    let mut settings = Settings::default();
    while let Some((line, number)) = lines.next() {
        if line.is_empty() || line.starts_with(['#', '!']) {
            continue;
        }
        let (mut whole, mut last) = (line.to_owned(), line);
        while last.bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 1 {
            whole.pop();
            last = lines.next().map_or("", |(next, _)| next);
            // It would be printed as part of this value, and may be a secret.
            let mut keys = last.split_once('=').into_iter().chain(last.split_once(": "));
            if keys.any(|(key, _)| is_name(key.trim_end())) && !whole.contains("jaas.config") {
                return Err(format!(
                    "the entry at line {number} takes in the next one: remove the backslash between them"
                ));
            }
            whole += last;
        }
        let (key, value) = split(&whole);
        let (key, value) = unescape(key)
            .zip(unescape(value))
            .ok_or_else(|| format!("line {number} has a \\u with no four hex digits after it"))?;
        let name = if is_name(&key) { key.clone() } else { format!("line {number} (no setting's name)") };
        settings.insert(&key, &name, &value);
    }
    Ok(settings)
}

/// A secret that was wrapped without a backslash leaves its rest as a key, which must not be shown.
fn is_name(key: &str) -> bool {
    const SINGLE_WORDS: [&str; 9] =
        ["clusters", "enabled", "groups", "listeners", "locale", "name", "timezone", "topics", "transforms"];
    let is_plain = key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._->".contains(&byte));
    let ends_in_word = key.rsplit_once('.').is_some_and(|(_, last)| {
        last.len() <= 32
            && last.starts_with(|first: char| first.is_ascii_lowercase())
            && last.bytes().filter(u8::is_ascii_uppercase).count() <= 3
            && last.bytes().filter(u8::is_ascii_digit).count() <= 1
    });
    SINGLE_WORDS.contains(&key) || (is_plain && ends_in_word)
}

fn split(line: &str) -> (&str, &str) {
    let mut is_escaped = false;
    let end = line.find(|character: char| {
        let ends = !is_escaped && (BLANKS.contains(&character) || "=:".contains(character));
        is_escaped = !is_escaped && character == '\\';
        ends
    });
    let (key, rest) = line.split_at(end.unwrap_or(line.len()));
    let rest = rest.trim_start_matches(BLANKS);
    (key, rest.strip_prefix(['=', ':']).unwrap_or(rest))
}

fn unescape(text: &str) -> Option<String> {
    let (mut units, mut characters) = (Vec::new(), text.chars());
    while let Some(character) = characters.next() {
        let meant = match (character == '\\').then(|| characters.next()).flatten() {
            Some('u') => {
                let unit = (0..4).try_fold(0, |unit, _| Some(unit * 16 + characters.next()?.to_digit(16)? as u16))?;
                units.push(unit);
                continue;
            }
            Some('t') => '\t',
            Some('n') => '\n',
            Some('r') => '\r',
            Some('f') => '\x0c',
            escaped => escaped.unwrap_or(character),
        };
        units.extend_from_slice(meant.encode_utf16(&mut [0; 2]));
    }
    Some(String::from_utf16_lossy(&units))
}

#[cfg(test)]
mod tests {
    #[test]
    fn entries_are_read_as_java_reads_them() {
        let text =
            "# a \\\na=1\r\n ! b\n\tb : x\\\r\n   #y\\\\\rc 3\nd\\=\\ e==\\u00e9\\ud83d\\ude00\\.\nf\na = 2 \ng=\\";
        let settings = super::parse(text).unwrap();
        let read = Vec::from_iter(settings.keys().map(|key| (key, settings.peek(key).unwrap())));
        assert_eq!(read, [("a", "2"), ("b", "x#y\\"), ("c", "3"), ("d= e", "=é😀."), ("f", ""), ("g", "")]);
        assert!(super::parse("\na=C:\\users").err().unwrap().starts_with("line 2 "));
    }
}
