//! A proxy in front of a broker that can lose a commit or its answer, and tamper with some others.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;

use parking_lot::Mutex;

use super::lab;

const PRODUCE: i16 = 0;
const FETCH: i16 = 1;
const METADATA: i16 = 3;
const FIND_COORDINATOR: i16 = 10;
const API_VERSIONS: i16 = 18;
const INIT_PRODUCER_ID: i16 = 22;
const END_TXN: i16 = 26;
const SASL_AUTHENTICATE: i16 = 36;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// The broker never sees the commit.
    Commits,
    /// The broker commits, and the client never hears.
    CommitAnswers,
    /// One commit's connection breaks before the answer. The client's second try gets through.
    OneConnection,
}

#[derive(Default)]
struct Rules {
    loss: Option<Loss>,
    holds_fences: bool,
    holds_writes: bool,
    write_delay: std::time::Duration,
    lost: usize,
    codecs: Vec<u8>,
    last_commit: Vec<u8>,
    logins: Vec<String>,
    damages: Option<Vec<u8>>,
    is_old: bool,
    cut: std::ops::Range<i16>,
}

pub struct KafkaProxy {
    pub address: String,
    broker: SocketAddr,
    rules: Arc<Mutex<Rules>>,
}

impl KafkaProxy {
    pub fn start() -> Self {
        Self::before(&lab("KAFKA_BOOTSTRAP"))
    }

    pub fn before(broker: &str) -> Self {
        let broker: SocketAddr = broker.parse().unwrap();
        let listener = TcpListener::bind((broker.ip(), 0)).unwrap();
        let proxy = Self { address: listener.local_addr().unwrap().to_string(), broker, rules: Arc::default() };
        let rules = proxy.rules.clone();
        std::thread::spawn(move || listener.incoming().flatten().for_each(|client| relay(client, broker, &rules)));
        proxy
    }

    /// Except under `OneConnection`, fences are lost too, so that the doubt lasts until `heal`.
    pub fn lose(&self, loss: Loss) {
        let mut rules = self.rules.lock();
        (rules.loss, rules.holds_fences) = (Some(loss), loss != Loss::OneConnection);
    }

    pub fn heal(&self) {
        let mut rules = self.rules.lock();
        (rules.loss, rules.holds_fences, rules.holds_writes, rules.write_delay) = Default::default();
    }

    /// Makes the broker take no output, until `heal`.
    pub fn hold_writes(&self) {
        self.rules.lock().holds_writes = true;
    }

    /// Breaks the connection of each request with one of these API keys.
    pub fn cut(&self, apis: std::ops::Range<i16>) {
        self.rules.lock().cut = apis;
    }

    /// Makes the broker slow to take output.
    pub fn delay_writes(&self, delay: std::time::Duration) {
        self.rules.lock().write_delay = delay;
    }

    /// Flips a bit of these bytes, the next time that they are fetched.
    pub fn damage_once(&self, bytes: &[u8]) {
        self.rules.lock().damages = Some(bytes.to_vec());
    }

    /// Makes the broker offer only the versions of Produce and Fetch that Kafka 2.6 had.
    pub fn pose_as_old(&self) {
        self.rules.lock().is_old = true;
    }

    /// Delivers a copy of the last commit, as a network might, and waits for the answer.
    pub fn repeat_last_commit(&self) {
        let (request, mut broker) = (self.rules.lock().last_commit.clone(), TcpStream::connect(self.broker).unwrap());
        broker.write_all(&[&(request.len() as u32).to_be_bytes()[..], &request].concat()).unwrap();
        broker.read_exact(&mut [0; 8]).unwrap();
    }

    /// Each SASL message that a client has sent.
    pub fn logins(&self) -> Vec<String> {
        self.rules.lock().logins.clone()
    }

    pub fn lost(&self) -> usize {
        self.rules.lock().lost
    }

    /// The codec number of each batch that was produced to a topic whose name starts with `dr.`.
    pub fn codecs(&self) -> Vec<u8> {
        self.rules.lock().codecs.clone()
    }
}

enum Verdict {
    Pass,
    Drop,
    Disconnect,
}

fn relay(client: TcpStream, broker: SocketAddr, rules: &Arc<Mutex<Rules>>) {
    let upstream = TcpStream::connect(broker).unwrap();
    let own_port = client.local_addr().unwrap().port();
    let asked = Arc::new(Mutex::new(BTreeMap::new()));
    let (requests, request_rules) = (asked.clone(), rules.clone());
    pump(&client, &upstream, move |frame| {
        let api = i16::from_be_bytes([frame[0], frame[1]]);
        requests.lock().insert(frame[4..8].to_vec(), api);
        let mut rules = request_rules.lock();
        match api {
            _ if rules.cut.contains(&api) => Verdict::Disconnect,
            END_TXN if rules.loss == Some(Loss::Commits) => {
                rules.lost += 1;
                Verdict::Drop
            }
            END_TXN => {
                rules.last_commit = frame.to_vec();
                Verdict::Pass
            }
            SASL_AUTHENTICATE => {
                rules.logins.push(String::from_utf8_lossy(frame).into_owned());
                Verdict::Pass
            }
            INIT_PRODUCER_ID if rules.holds_fences => Verdict::Disconnect,
            PRODUCE => {
                let (codec, delay) = (codec(frame), rules.write_delay);
                rules.codecs.extend(codec);
                drop(rules);
                while codec.is_some() && request_rules.lock().holds_writes {
                    std::thread::sleep(std::time::Duration::from_millis(50));
                }
                std::thread::sleep(if codec.is_some() { delay } else { Default::default() });
                Verdict::Pass
            }
            _ => Verdict::Pass,
        }
    });
    let rules = rules.clone();
    pump(&upstream, &client, move |frame| {
        let mut rules = rules.lock();
        match (asked.lock().remove(&frame[..4]), rules.loss) {
            (Some(END_TXN), Some(Loss::CommitAnswers)) => {
                rules.lost += 1;
                Verdict::Drop
            }
            (Some(END_TXN), Some(Loss::OneConnection)) => {
                (rules.loss, rules.lost) = (None, rules.lost + 1);
                Verdict::Disconnect
            }
            (Some(FETCH), _) => {
                if let Some(start) = rules.damages.as_ref().and_then(|bytes| find(frame, bytes)) {
                    (frame[start], rules.damages) = (frame[start] ^ 1, None);
                }
                Verdict::Pass
            }
            // After the header, the error and a count, the list starts with these two: a key, two versions and no tags.
            (Some(API_VERSIONS), _) if rules.is_old && frame[4..6] == [0, 0] => {
                assert_eq!((&frame[7..9], &frame[14..16]), (&PRODUCE.to_be_bytes()[..], &FETCH.to_be_bytes()[..]));
                (frame[12], frame[19]) = (8, 11);
                Verdict::Pass
            }
            // The broker names its own host and port, and the client must keep coming here instead.
            (Some(METADATA | FIND_COORDINATOR), _) => {
                let advertised = [broker.ip().to_string().as_bytes(), &u32::from(broker.port()).to_be_bytes()].concat();
                while let Some(end) = find(frame, &advertised).map(|start| start + advertised.len()) {
                    frame[end - 2..end].copy_from_slice(&own_port.to_be_bytes());
                }
                Verdict::Pass
            }
            _ => Verdict::Pass,
        }
    });
}

fn find(bytes: &[u8], part: &[u8]) -> Option<usize> {
    bytes.windows(part.len()).position(|window| window == part)
}

/// A produced batch starts with base offset 0, a length, a leader epoch, magic 2 and a CRC. Its attributes follow.
fn codec(request: &[u8]) -> Option<u8> {
    let after_topic = &request[find(request, b"dr.")?..];
    let is_batch = |head: &&[u8]| head[..8] == [0; 8] && head[8..12] != [0; 4] && head[16] == 2;
    after_topic.windows(23).find(is_batch).map(|head| head[22] & 7)
}

fn pump(from: &TcpStream, to: &TcpStream, mut judge: impl FnMut(&mut [u8]) -> Verdict + Send + 'static) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    to.set_nodelay(true).unwrap();
    std::thread::spawn(move || {
        let mut length = [0; 4];
        while from.read_exact(&mut length).is_ok() {
            let mut frame = vec![0; u32::from_be_bytes(length) as usize];
            match from.read_exact(&mut frame).map(|()| judge(&mut frame)) {
                Ok(Verdict::Pass) if to.write_all(&[&length[..], &frame].concat()).is_ok() => {}
                Ok(Verdict::Drop) => {}
                _ => break,
            }
        }
        let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
    });
}
