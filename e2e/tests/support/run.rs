//! `penstock run`, as a child process.

use std::fs::File;
use std::process::{Child, Command};

use tempfile::TempDir;

use super::*;

pub struct Run {
    child: Child,
    directory: TempDir,
}

impl Run {
    pub fn start(spec: &Value) -> Self {
        Self::with_secrets(spec, &[])
    }

    /// Each secret is `name/key` and its text.
    pub fn with_secrets(spec: &Value, secrets: &[(&str, &str)]) -> Self {
        Self::of_program(env!("CARGO_BIN_EXE_penstock"), spec, secrets)
    }

    pub fn of_program(program: &str, spec: &Value, secrets: &[(&str, &str)]) -> Self {
        Self::launch(Command::new(program).arg("run"), spec, secrets)
    }

    /// Without the lab's S3 keys. Its home is the directory that has `files`.
    pub fn with_environment(spec: &Value, environment: &[(&str, &str)], files: &[(&str, &str)]) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_penstock"));
        for name in ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "NO_PROXY", "no_proxy"] {
            command.env_remove(name);
        }
        Self::launch(command.arg("run").env("HOME", ".").envs(environment.iter().copied()), spec, files)
    }

    /// Runs another command on the spec to its end, with nothing typed, and gives all that it printed.
    #[track_caller]
    pub fn errand(words: &[&str], spec: &Value, secrets: &[(&str, &str)], code: i32) -> String {
        let mut run =
            Self::launch(Command::new(env!("CARGO_BIN_EXE_penstock")).args(words).stdin(Stdio::null()), spec, secrets);
        let ended = run.ended();
        let printed = std::fs::read_to_string(run.directory.path().join("stdout")).unwrap() + &run.log();
        assert_eq!(ended, Some(code), "{printed}");
        printed
    }

    fn launch(command: &mut Command, spec: &Value, secrets: &[(&str, &str)]) -> Self {
        let directory = TempDir::new().unwrap();
        let path = |name: &str| directory.path().join(name);
        for (name, text) in [("pipeline.json", manifest("test", spec).as_str())].iter().chain(secrets) {
            std::fs::create_dir_all(path(name).parent().unwrap()).unwrap();
            std::fs::write(path(name), text).unwrap();
        }
        if !command.get_args().any(|word| word == "pipeline.json") {
            command.arg("pipeline.json");
        }
        command.args(["--secrets-dir", "."]).current_dir(&directory);
        let child = command
            .stdout(File::create(path("stdout")).unwrap())
            .stderr(File::create(path("stderr")).unwrap())
            .spawn()
            .unwrap();
        Self { child, directory }
    }

    /// Runs into an incident, and gives the spec with `answer` to it added.
    #[track_caller]
    pub fn answering(spec: &Value, answer: Value) -> Value {
        let log = Self::start(spec).exits(3);
        let id = log.rsplit("(incident ").next().unwrap().split(')').next().unwrap();
        let answers: Vec<Value> = items(&spec["recover"]).cloned().chain([merged(answer, json!({"id": id}))]).collect();
        merged(spec.clone(), json!({"recover": answers}))
    }

    /// Runs a bounded spec to its end, and gives the log.
    #[track_caller]
    pub fn finish(spec: &Value) -> String {
        Self::start(spec).exits(0)
    }

    /// Runs into an incident, and checks that its message has these parts.
    #[track_caller]
    pub fn stopped_by(spec: &Value, parts: &[&str]) {
        assert_mentions(&Self::start(spec).exits(3), parts);
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.directory.path().join("stderr")).unwrap()
    }

    pub fn output(&self) -> Vec<Value> {
        std::fs::read_to_string(self.directory.path().join("stdout"))
            .unwrap()
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// How many whole lines the `stdout` sink has printed.
    pub fn printed(&self) -> usize {
        std::fs::read_to_string(self.directory.path().join("stdout")).unwrap().matches('\n').count()
    }

    /// The values that the `stdout` sink printed.
    pub fn values(&self) -> Vec<String> {
        self.output().iter().map(|line| line["value"].as_str().unwrap().to_owned()).collect()
    }

    /// Waits for the exit, and gives the most memory that the process had resident.
    #[allow(dead_code, reason = "the benchmark uses it")]
    pub fn peak_kibibytes(&mut self) -> u64 {
        let mut peak = 0;
        while self.child.try_wait().unwrap().is_none() {
            let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap_or_default();
            peak = status
                .lines()
                .find_map(|line| line.strip_prefix("VmHWM:")?.trim_end_matches("kB").trim().parse().ok())
                .unwrap_or(peak);
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
        peak
    }

    /// Waits for a line that has all these parts.
    #[track_caller]
    pub fn await_log(&self, parts: &[&str]) {
        until(
            &format!("{parts:?} in the log"),
            || self.log(),
            |log| log.lines().any(|line| parts.iter().all(|part| line.contains(part))),
        );
    }

    pub fn threads(&self) -> Vec<String> {
        let tasks = std::fs::read_dir(format!("/proc/{}/task", self.child.id())).unwrap();
        tasks.filter_map(|task| std::fs::read_to_string(task.ok()?.path().join("comm")).ok()).collect()
    }

    /// What its open connections to a port have brought.
    pub fn bytes_from(&self, port: u16) -> u64 {
        let sockets = command("ss", &["--tcp", "--info", "--processes", "--oneline", &format!("dport = :{port}")]);
        let own = sockets.lines().filter(|line| line.contains(&format!("pid={},", self.child.id())));
        own.flat_map(str::split_whitespace)
            .filter_map(|word| word.strip_prefix("bytes_received:")?.parse::<u64>().ok())
            .sum()
    }

    pub fn signal(&self, name: &str) {
        command("kill", &["-s", name, &self.child.id().to_string()]);
    }

    /// Waits for the exit, checks its code, and gives the log.
    #[track_caller]
    pub fn exits(&mut self, code: i32) -> String {
        assert_eq!(self.ended(), Some(code));
        self.log()
    }

    /// Waits for the exit, and gives its code.
    #[track_caller]
    pub fn ended(&mut self) -> Option<i32> {
        until("penstock to exit", || self.child.try_wait().unwrap(), Option::is_some)?.code()
    }

    #[track_caller]
    pub fn stop(mut self) -> String {
        self.signal("TERM");
        self.exits(0)
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            println!("--- penstock run ---\n{}", self.log());
        } else {
            assert_no_marker(&self.log());
        }
    }
}
