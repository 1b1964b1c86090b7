//! A broker process that is killed at a memory cap. It has a controller listener, and so a session to lose.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use kafka_protocol::messages::{ApiKey, RequestHeader};
use kafka_protocol::protocol::{Encodable, Request};
use rustix::process::{Pid, Signal, kill_process};
use tailrace_kit::{Client, Server, tailrace};
use tempfile::TempDir;

const BUDGET_BYTES: usize = 64 << 20;
/// What `docs/guide/durability.md` allows an oversize request for each element.
const ELEMENT_BYTES: usize = 1 << 10;
/// And for what it lists. These list far less than its limit, so they are held to less.
const LISTING_BYTES: usize = 64 << 20;
const CAP_BYTES: usize = 512 << 20;

const ANSWER_WITHIN: Duration = Duration::from_secs(600);

/// A request, with its length and header.
pub struct Frame {
    pub key: ApiKey,
    bytes: Vec<u8>,
}

impl Frame {
    pub fn of<R: Request>(request: &R, version: i16) -> Frame {
        let header =
            RequestHeader::default().with_request_api_key(R::KEY).with_request_api_version(version);
        let mut bytes = vec![0; 4];
        header.encode(&mut bytes, R::header_version(version)).unwrap();
        request.encode(&mut bytes, version).unwrap();
        let size_bytes = bytes.len() as u32 - 4;
        bytes[..4].copy_from_slice(&size_bytes.to_be_bytes());
        Frame { key: R::KEY.try_into().unwrap(), bytes }
    }
}

pub struct Rig {
    address: String,
    bound_bytes: usize,
    /// Ends when its sender is dropped, which is before the process can be reaped.
    killer: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
    server: Server,
    _directory: TempDir,
}

/// One figure of `/proc/PID/status`. `None` once the process is dead.
fn status_bytes(pid: u32, name: &str) -> Option<usize> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let kibibytes = status.split_once(name)?.1.split_whitespace().next()?;
    Some(kibibytes.parse::<usize>().ok()? << 10)
}

impl Rig {
    /// For requests of up to this many `elements`.
    pub fn start(elements: usize) -> Rig {
        let host = Ipv4Addr::new(127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255));
        let quorum = TcpListener::bind((host, 0)).unwrap().local_addr().unwrap();
        let directory = TempDir::new().unwrap();
        let own = [
            format!("listeners=PLAINTEXT://127.0.0.1:0,CONTROLLER://{quorum}"),
            format!("controller.quorum.voters=1@{quorum}"),
            format!("tailrace.memory.bytes={BUDGET_BYTES}"),
        ];
        let common = "controller.listener.names=CONTROLLER tailrace.http.listener= \
            authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer \
            super.users=User:ANONYMOUS group.initial.rebalance.delay.ms=0 \
            offsets.topic.num.partitions=1 share.coordinator.state.topic.num.partitions=1 \
            transaction.state.log.num.partitions=1";
        let settings = own.iter().map(String::as_str).chain(common.split_whitespace());
        let mut command = tailrace();
        command.args(["serve", "--data-dir"]).arg(directory.path());
        let mut server = Server::spawn(command.args(settings.map(|it| format!("--override={it}"))));
        let (address, pid) = (server.address(), server.pid());
        let (stop, stopped) = mpsc::channel();
        let killer = std::thread::spawn(move || {
            while stopped.recv_timeout(Duration::from_millis(5)) == Err(RecvTimeoutError::Timeout) {
                if status_bytes(pid, "VmRSS:") > Some(CAP_BYTES) {
                    kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::KILL).unwrap();
                }
            }
        });
        let idle_bytes = status_bytes(pid, "VmRSS:").unwrap();
        let bound_bytes = idle_bytes + BUDGET_BYTES + LISTING_BYTES + elements * ELEMENT_BYTES;
        Rig { address, bound_bytes, killer: Some((stop, killer)), server, _directory: directory }
    }

    pub fn client(&self) -> Client {
        Client::connect(&self.address)
    }

    /// Sends `frame` on this many new connections, and reads nothing.
    pub fn send_from(&self, frame: &Frame, connections: usize) -> Vec<TcpStream> {
        (0..connections).map(|_| self.send(frame)).collect()
    }

    fn send(&self, frame: &Frame) -> TcpStream {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(ANSWER_WITHIN)).unwrap();
        stream.set_write_timeout(Some(ANSWER_WITHIN)).unwrap();
        stream.write_all(&frame.bytes).unwrap();
        stream
    }

    /// Sends `frame` on this many connections at once. Each must be answered.
    pub fn flood(&self, frame: &Frame, connections: usize) {
        let started = Instant::now();
        let answered = std::thread::scope(|scope| {
            let ask = |_| scope.spawn(|| skip_answer(&self.send(frame)));
            let asking = Vec::from_iter((0..connections).map(ask));
            asking.into_iter().map(|it| it.join().unwrap()).collect::<io::Result<Vec<_>>>()
        });
        let (sent_bytes, took) = (frame.bytes.len(), started.elapsed());
        self.check(&format!("{:?} of {sent_bytes} bytes, in {took:.1?}", frame.key));
        answered.unwrap_or_else(|error| panic!("{:?} was not answered: {error}", frame.key));
    }

    pub fn check(&self, what: &str) {
        let peak_bytes = status_bytes(self.server.pid(), "VmHWM:");
        let peak_bytes = peak_bytes.unwrap_or_else(|| panic!("{what}: killed at the cap"));
        let (peak, bound) = (peak_bytes >> 20, self.bound_bytes >> 20);
        println!("{what}: the peak RSS is {peak} MiB, of {bound}");
        assert!(peak <= bound, "{what}: the RSS reached {peak} MiB, and the bound is {bound}");
        assert!(!self.server.stderr().contains("is fenced"), "{what}: a broker was fenced");
    }

    pub fn stop(mut self) {
        self.stop_killer();
        self.server.stop();
    }

    fn stop_killer(&mut self) {
        if let Some((stop, killer)) = self.killer.take() {
            drop(stop);
            let _ = killer.join();
        }
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.stop_killer();
    }
}

fn skip_answer(mut stream: &TcpStream) -> io::Result<()> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let size_bytes = u32::from_be_bytes(length).into();
    let skipped_bytes = io::copy(&mut stream.take(size_bytes), &mut io::sink())?;
    if skipped_bytes == size_bytes { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

pub fn has_input(stream: &TcpStream) -> bool {
    stream.set_nonblocking(true).unwrap();
    stream.peek(&mut [0]).is_ok()
}

pub fn await_answers(streams: Vec<TcpStream>) {
    streams.iter().for_each(|stream| skip_answer(stream).unwrap());
}
