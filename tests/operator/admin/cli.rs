//! Runs the command against one address. A line is split at spaces.

use std::io::{Seek, Write};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tailrace_kit::{Backend, TestBroker, eventually, requests, tailrace};
use tempfile::NamedTempFile;

pub const QUICK_GROUPS: [(&str, &str); 2] =
    [("group.initial.rebalance.delay.ms", "0"), ("offsets.topic.num.partitions", "1")];

pub struct Cli {
    pub address: String,
    pub properties: Option<String>,
}

/// A broker, and a topic on it that the command has made.
pub fn with_topic(flags: &str) -> (TestBroker, Cli, String) {
    let broker = match std::env::var_os("TAILRACE_TEST_BOOTSTRAP") {
        Some(_) => TestBroker::any(Backend::Epoll),
        None => TestBroker::embedded(Backend::Epoll, &QUICK_GROUPS),
    };
    let (cli, topic) = (Cli::new(broker.address()), requests::unique_name().to_string());
    cli.ok(&format!("topic create {topic} {flags}"));
    eventually("the topic exists", || broker.client().describe(&requests::name(&topic)).ok());
    (broker, cli, topic)
}

impl Cli {
    pub fn new(address: &str) -> Cli {
        Cli { address: address.to_owned(), properties: None }
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = tailrace();
        command.args(line.split_whitespace()).args(["--bootstrap-server", &self.address]);
        command.args(self.properties.iter().flat_map(|it| ["--command-config", it]));
        command.env_remove("TAILRACE_COMMAND_CONFIG");
        command
    }

    pub fn start(&self, line: &str, input: impl AsRef<[u8]>) -> Running {
        Running::start(&mut self.command(line), file_of(input.as_ref()))
    }

    /// Its stdout.
    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        self.feed(line, "")
    }

    #[track_caller]
    pub fn feed(&self, line: &str, input: impl AsRef<[u8]>) -> String {
        self.start(line, input).succeeds()
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{line} --json"))).unwrap()
    }

    #[track_caller]
    pub fn fails(&self, line: &str, complaint: &str) {
        self.start(line, "").fails(complaint);
    }

    /// Runs it on a terminal, on which `typed` is typed.
    pub fn on_terminal(&self, line: &str, typed: &str) -> Running {
        let program = tailrace().get_program().to_str().unwrap().to_owned();
        let line = format!("'{program}' {line} -b {}", self.address);
        let mut command = Command::new("script");
        command.args(["-qec", &line, "/dev/null"]).env("SHELL", "/bin/sh").env("TERM", "xterm");
        Running::start(&mut command, file_of(typed.as_bytes()))
    }
}

fn file_of(bytes: &[u8]) -> Stdio {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    file.rewind().unwrap();
    file.into()
}

/// A process that is killed on drop.
pub struct Running {
    pub child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Running {
    pub fn start(command: &mut Command, stdin: Stdio) -> Running {
        Running::writing_to(command, stdin, None)
    }

    pub fn writing_to(command: &mut Command, stdin: Stdio, pipe: Option<Stdio>) -> Running {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        command.stdin(stdin).stdout(pipe.unwrap_or_else(|| stdout.reopen().unwrap().into()));
        Running { child: command.stderr(stderr.reopen().unwrap()).spawn().unwrap(), stdout, stderr }
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.stdout).unwrap()).into()
    }

    pub fn stderr(&self) -> String {
        std::fs::read_to_string(&self.stderr).unwrap()
    }

    #[track_caller]
    pub fn code(&mut self) -> Option<i32> {
        eventually("the command ends", || self.child.try_wait().unwrap()).code()
    }

    #[track_caller]
    pub fn succeeds(&mut self) -> String {
        assert_eq!(self.code(), Some(0), "{}{}", self.stdout(), self.stderr());
        self.stdout()
    }

    #[track_caller]
    pub fn fails(&mut self, complaint: &str) {
        assert!(matches!(self.code(), Some(1 | 2)), "{}{}", self.stdout(), self.stderr());
        assert!(self.stderr().contains(complaint), "{}", self.stderr());
    }

    pub fn signal(&mut self) -> &mut Running {
        kill_process(Pid::from_child(&self.child), Signal::INT).unwrap();
        self
    }

    #[track_caller]
    pub fn interrupt(&mut self) -> String {
        self.signal().succeeds()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("The command's stderr:\n{}", self.stderr());
        }
    }
}

/// One field of each object in a list.
pub fn column(rows: &Value, key: &str) -> Value {
    rows.as_array().unwrap().iter().map(|it| it[key].clone()).collect()
}

/// A line for each number.
pub fn numbers(range: std::ops::Range<u32>) -> String {
    range.map(|it| format!("{it}\n")).collect()
}

pub fn sorted(lines: &str) -> String {
    let mut numbers = Vec::from_iter(lines.lines().map(|it| it.parse::<u32>().unwrap()));
    numbers.sort();
    numbers.iter().map(|it| format!("{it}\n")).collect()
}
