//! Kafka clusters of a test's own, on loopback, which it may stop.

use std::fs::File;
use std::net::{TcpListener, TcpStream};
use std::process::Child;

use tempfile::TempDir;

use super::*;

pub(super) const JAVA: [&str; 6] = [
    "-Xmx384m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-XX:-UseContainerSupport",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
];

const SMALL: &str = "auto.create.topics.enable=false
offsets.topic.num.partitions=1
transaction.state.log.num.partitions=1
transaction.state.log.min.isr=1
log.cleaner.dedupe.buffer.size=8388608";

/// One Java process, which keeps its port and its data when it is started again.
pub struct Server {
    pub port: u16,
    home: TempDir,
    main: &'static str,
    child: Option<Child>,
}

/// Below the range that the kernel hands out, so that no connection takes it while its server is down.
pub(super) fn free_port() -> u16 {
    std::iter::repeat_with(|| fastrand::u16(20_000..32_000))
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

impl Server {
    /// In `properties`, `HOME` and `PORT` stand for its own.
    fn new(main: &'static str, properties: &str) -> Self {
        let server = Self { port: free_port(), home: TempDir::new().unwrap(), main, child: None };
        let properties = properties.replace("HOME", &server.path("data")).replace("PORT", &server.port.to_string());
        std::fs::write(server.path("properties"), properties).unwrap();
        server
    }

    fn kraft(node: usize, controller_port: u16, properties: &str) -> Self {
        let common = format!(
            "node.id={node}\nlog.dirs=HOME\ncontroller.listener.names=CONTROLLER\ncontroller.quorum.voters=9@127.0.0.1:{controller_port}"
        );
        let server = Self::new("kafka.Kafka", &format!("{SMALL}\n{common}\n{properties}"));
        let format =
            ["kafka.tools.StorageTool", "format", "-t", "cGVuc3RvY2stcmFja3MtMw", "-c", &server.path("properties")];
        command("java", &[&JAVA[..], &format].concat());
        server
    }

    /// A running ZooKeeper, and a broker of it that has yet to be started.
    pub fn with_zookeeper() -> [Self; 2] {
        let settings = "dataDir=HOME\nclientPort=PORT\nclientPortAddress=127.0.0.1\nadmin.enableServer=false";
        let mut zookeeper = Self::new("org.apache.zookeeper.server.ZooKeeperServerMain", settings);
        zookeeper.start_release("2.7.2");
        let own =
            "broker.id=0\nlog.dirs=HOME\nlisteners=PLAINTEXT://127.0.0.1:PORT\noffsets.topic.replication.factor=1";
        let broker = Self::new("kafka.Kafka", &format!("{SMALL}\n{own}\nzookeeper.connect={}", zookeeper.address()));
        [zookeeper, broker]
    }

    fn path(&self, name: &str) -> String {
        self.home.path().join(name).display().to_string()
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// One that does not exist yet.
    pub fn topic(&self, stem: &str) -> Topic {
        Topic { bootstrap: self.address(), name: unique(stem) }
    }

    fn launch(&mut self, classes: &str) {
        let log = File::options().create(true).append(true).open(self.path("log")).unwrap();
        let mut java = Command::new("java");
        java.args(JAVA).args(["-cp", classes, self.main, &self.path("properties")]);
        self.child = Some(java.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());
    }

    fn await_port(&self) {
        until("a server to listen", || TcpStream::connect(self.address()).is_ok(), |listens| *listens);
    }

    pub fn start(&mut self) {
        self.launch(&lab("CLASSPATH"));
        self.await_port();
    }

    pub fn start_release(&mut self, version: &str) {
        self.launch(&format!("{}/kafka-{version}/libs/*", lab("LAB_CACHE")));
        self.await_port();
    }

    pub fn signal(&self, name: &str) {
        command("kill", &["-s", name, &self.child.as_ref().unwrap().id().to_string()]);
    }

    /// Ends it with this signal.
    pub fn end(&mut self, signal: &str) {
        self.signal(signal);
        self.child.take().unwrap().wait().unwrap();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if self.child.is_some() {
            self.end("KILL");
        }
        if std::thread::panicking() {
            let log = std::fs::read_to_string(self.path("log")).unwrap_or_default();
            let last = Vec::from_iter(log.lines().filter(|line| !line.starts_with('\t')).rev().take(8));
            println!("--- the server on {}, latest first ---\n{}", self.port, last.join("\n"));
        }
    }
}

/// Three brokers in the racks `rack-0` to `rack-2`, with Kafka's default of one replica, and unclean elections as on MSK.
pub struct Racks {
    pub brokers: [Server; 3],
    _controller: Server,
}

impl Racks {
    pub fn start() -> Self {
        let port = free_port();
        let shared =
            "unclean.leader.election.enable=true\nbroker.session.timeout.ms=8000\nbroker.heartbeat.interval.ms=500";
        let own = format!("process.roles=controller\nlisteners=CONTROLLER://127.0.0.1:{port}\n{shared}");
        let mut controller = Server::kraft(9, port, &own);
        controller.launch(&lab("CLASSPATH"));
        let brokers = [0, 1, 2].map(|node| {
            let selector = "replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector";
            let own = format!("process.roles=broker\nlisteners=PLAINTEXT://127.0.0.1:PORT\nbroker.rack=rack-{node}\n{selector}\n{shared}");
            let mut broker = Server::kraft(node, port, &own);
            broker.launch(&lab("CLASSPATH"));
            broker
        });
        brokers.iter().for_each(Server::await_port);
        let count = || attempt("kcat", &["-b", &brokers[0].address(), "-L"], b"").unwrap_or_default();
        until("three brokers", count, |listing| listing.contains(" 3 brokers"));
        Self { brokers, _controller: controller }
    }
}

impl Topic {
    /// With each partition's brokers, its leader first.
    pub fn place(self, replicas: Value) -> Self {
        self.ask("create", json!({"replicas": replicas, "configs": {}}));
        self
    }

    /// For each partition, its `leader`, and how many replicas it has in `all` and `inSync`.
    pub fn replicas(&self) -> Value {
        self.ask("replicas", json!({}))
    }

    /// The topic of this name in the lab's own cluster.
    pub fn in_lab(&self) -> Self {
        Self { bootstrap: lab("KAFKA_BOOTSTRAP"), ..self.clone() }
    }
}

/// A patch that makes the lab's own cluster the sink.
pub fn into_lab() -> Value {
    sink(json!({"bootstrapServers": [lab("KAFKA_BOOTSTRAP")]}))
}
