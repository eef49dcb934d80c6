//! A proxy in front of MinIO, the schema registry or the Iceberg catalog that can hold, refuse or lose any request.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

use super::{Value, lab, until};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Pass,
    /// Waits until the rule changes, and is then served.
    Hold,
    /// Is never served, and never answered.
    LoseRequest,
    /// Is served, and never answered.
    LoseAnswer,
    /// Is served, and its connection then breaks.
    Disconnect,
    /// Is served, and then gets this status.
    Belie(u16),
    Refuse(u16, &'static str),
    /// Gets this whole answer.
    Answer(&'static str),
    /// Is answered as a store without conditional writes would.
    IgnoreCondition,
    /// Is served as by a catalog whose names have no case.
    LowerPath,
    /// Is answered with a listing in which every object is years old.
    Age,
}

/// Decides from a request's head, in lower case.
type Rule = Box<dyn FnMut(&str) -> Fate + Send>;

type Edit = Box<dyn FnMut(&mut Value) + Send>;

#[derive(Default)]
struct State {
    edit: Option<Edit>,
    rule: Option<Rule>,
    rules_set: usize,
    disturbed: usize,
}

pub struct StoreProxy {
    pub endpoint: String,
    shared: Arc<(Mutex<State>, Condvar)>,
}

impl StoreProxy {
    pub fn start() -> Self {
        Self::before(&lab("S3_ENDPOINT"))
    }

    pub fn before(url: &str) -> Self {
        let rest = url.trim_start_matches("http://");
        let (address, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let store: SocketAddr = address.parse().unwrap();
        let listener = TcpListener::bind((store.ip(), 0)).unwrap();
        let proxy =
            Self { endpoint: format!("http://{}{path}", listener.local_addr().unwrap()), shared: Arc::default() };
        let shared = proxy.shared.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let shared = shared.clone();
                std::thread::spawn(move || serve(client, store, &shared));
            }
        });
        proxy
    }

    pub fn set(&self, rule: impl FnMut(&str) -> Fate + Send + 'static) {
        let mut state = self.shared.0.lock();
        *state =
            State { edit: state.edit.take(), rule: Some(Box::new(rule)), rules_set: state.rules_set + 1, disturbed: 0 };
        self.shared.1.notify_all();
    }

    /// Gives `fate` to every request whose head has all these parts.
    pub fn when(&self, parts: &'static [&'static str], fate: Fate) {
        self.set(move |head| if parts.iter().all(|part| head.contains(part)) { fate } else { Fate::Pass });
    }

    /// Changes every answer that is JSON.
    pub fn edit_answers(&self, edit: impl FnMut(&mut Value) + Send + 'static) {
        self.shared.0.lock().edit = Some(Box::new(edit));
    }

    pub fn heal(&self) {
        self.set(|_| Fate::Pass);
    }

    /// How many requests the rule has caught. One that is served counts once it has been.
    pub fn disturbed(&self) -> usize {
        self.shared.0.lock().disturbed
    }

    #[track_caller]
    pub fn await_catch(&self) {
        until("a request to be caught", || self.disturbed(), |count| *count > 0);
    }
}

/// One request for each connection.
fn serve(mut client: TcpStream, store: SocketAddr, (state, changed): &(Mutex<State>, Condvar)) -> Option<()> {
    let (mut reader, mut head) = (BufReader::new(client.try_clone().ok()?), String::new());
    while !head.ends_with("\r\n\r\n") {
        reader.read_line(&mut head).ok().filter(|count| *count > 0)?;
    }
    let lower = head.to_lowercase();
    let mut body =
        vec![0; lower.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).unwrap_or(0)];
    reader.read_exact(&mut body).ok()?;

    let mut guard = state.lock();
    let (fate, rules_set) = (guard.rule.as_mut().map_or(Fate::Pass, |rule| rule(&lower)), guard.rules_set);
    guard.disturbed += usize::from(matches!(fate, Fate::Hold | Fate::LoseRequest | Fate::Refuse(..) | Fate::Answer(_)));
    changed.wait_while(&mut guard, |state| fate == Fate::Hold && state.rules_set == rules_set);
    if guard.edit.is_some() {
        // So that the answer does not come in chunks.
        head = head.replacen(" HTTP/1.1\r\n", " HTTP/1.0\r\n", 1);
    }
    drop(guard);
    if fate == Fate::LowerPath {
        let path = head.split(' ').nth(1)?;
        head = head.replacen(path, &path.to_lowercase(), 1);
    }

    let reply = |status: u16, body: String| {
        format!(
            "HTTP/1.1 {status} X\r\nETag: \"x\"\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        )
    };
    let mut answer = Vec::new();
    if let Fate::Refuse(status, code) = fate {
        answer = reply(status, format!("<Error><Code>{code}</Code><Message>injected</Message></Error>")).into();
    } else if let Fate::Answer(whole) = fate {
        answer = whole.into();
    } else if fate != Fate::LoseRequest {
        let mut upstream = TcpStream::connect(store).ok()?;
        upstream.write_all(&[head.replacen("\r\n", "\r\nConnection: close\r\n", 1).as_bytes(), &body].concat()).ok()?;
        upstream.read_to_end(&mut answer).ok()?;
    }
    if let Some(edit) = &mut state.lock().edit
        && let Some((head, body)) = String::from_utf8_lossy(&answer).split_once("\r\n\r\n")
        && let Ok(mut body) = serde_json::from_str(body)
    {
        edit(&mut body);
        answer = reply(head.split(' ').nth(1)?.parse().ok()?, body.to_string()).into();
    }
    state.lock().disturbed += usize::from(matches!(fate, Fate::LoseAnswer | Fate::Disconnect | Fate::Belie(_)));
    match fate {
        Fate::LoseRequest | Fate::LoseAnswer => reader.read(&mut [0]).ok().map(drop),
        Fate::Disconnect => None,
        Fate::Belie(status) => client.write_all(reply(status, "{}".to_owned()).as_bytes()).ok(),
        Fate::IgnoreCondition if answer.starts_with(b"HTTP/1.1 412") => {
            client.write_all(reply(200, String::new()).as_bytes()).ok()
        }
        Fate::Age => {
            let aged =
                regex::bytes::Regex::new(r"<LastModified>\d{4}").ok()?.replace_all(&answer, b"<LastModified>2000");
            client.write_all(&aged).ok()
        }
        _ => client.write_all(&answer).ok(),
    }
}
