//! A TCP proxy on loopback that can play a bad network.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use socket2::SockRef;
use tokio::{
    io::AsyncWriteExt,
    net::{
        TcpListener, TcpSocket, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::{mpsc, watch},
    time::{Instant, sleep_until},
};

/// Ethernet's segment size. With loopback's own, a sender's kernel would take megabytes at once, as on no real link.
const SEGMENT: u32 = 1460;
const THROTTLED_RECEIVE_BUFFER: usize = 16 * 1024;
/// How many reads may be on their way through a lag, in each direction of a connection.
const READS_UNDER_WAY: usize = 4096;

/// Forwards connections until told otherwise. Dropping it closes them all.
pub struct Proxy {
    port: u16,
    state: watch::Sender<State>,
}

/// Connections are numbered from 0, so "those open now" is "those below `accepted`".
#[derive(Clone, Copy, Default)]
struct State {
    flow: Flow,
    lag: Duration,
    bytes_per_second: Option<u64>,
    accepted: usize,
    cut_below: usize,
    abandoned_below: usize,
    stalled_below: usize,
    holding: usize,
    ended: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Flow {
    #[default]
    Open,
    RequestsOnly,
    Stalled,
    Refusing,
}

impl Proxy {
    /// A proxy on a free port.
    pub fn to(target: u16) -> Self {
        Self::between(0, target).unwrap()
    }

    /// A proxy on a given port.
    pub fn between(port: u16, target: u16) -> io::Result<Self> {
        let listener = std::net::TcpListener::bind(("127.0.0.1", port))?;
        listener.set_nonblocking(true)?;
        SockRef::from(&listener).set_tcp_mss(SEGMENT)?;
        let proxy = Self { port: listener.local_addr()?.port(), state: watch::Sender::default() };
        let state = proxy.state.clone();
        // On a thread of its own, so that traffic does not depend on what the test is doing.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        thread::spawn(move || runtime.block_on(serve(listener, target, state)));
        Ok(proxy)
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// How many connections it has ever accepted.
    pub fn connections(&self) -> usize {
        self.state.borrow().accepted
    }

    /// Whether a fault has kept any bytes waiting yet.
    pub fn has_held_data(&self) -> bool {
        self.state.borrow().holding > 0
    }

    /// Holds back all bytes, on open and new connections, until [`Self::resume`].
    pub fn stall(&self) {
        self.state.send_modify(|state| state.flow = Flow::Stalled);
    }

    /// Holds back all bytes on the first `count` connections only, until [`Self::resume`].
    pub fn stall_first(&self, count: usize) {
        self.state.send_modify(|state| state.stalled_below = count);
    }

    /// Lets requests reach the server but holds back its replies, until [`Self::resume`].
    pub fn stall_replies(&self) {
        self.state.send_modify(|state| state.flow = Flow::RequestsOnly);
    }

    /// Delays all bytes, in each direction, by this much. It does not limit the bandwidth.
    pub fn lag(&self, lag: Duration) {
        self.state.send_modify(|state| state.lag = lag);
    }

    /// Limits each direction to this rate, which all connections share. `u64::MAX` lifts the limit.
    pub fn throttle(&self, bytes_per_second: u64) {
        self.state.send_modify(|state| state.bytes_per_second = Some(bytes_per_second));
    }

    /// Closes the open connections, and each new one at once, until [`Self::resume`].
    pub fn refuse(&self) {
        self.state.send_modify(|state| (state.flow, state.cut_below) = (Flow::Refusing, state.accepted));
    }

    pub fn resume(&self) {
        self.state.send_modify(|state| (state.flow, state.stalled_below) = (Flow::Open, 0));
    }

    /// Closes the open connections and drops what they held back.
    pub fn cut(&self) {
        self.state.send_modify(|state| state.cut_below = state.accepted);
    }

    /// Leaves the open connections half-open: silent for good, and never closed. New ones are unaffected.
    pub fn abandon(&self) {
        self.state.send_modify(|state| state.abandoned_below = state.accepted);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.state.send_modify(|state| state.ended = true);
    }
}

async fn serve(listener: std::net::TcpListener, target: u16, state: watch::Sender<State>) {
    let listener = TcpListener::from_std(listener).unwrap();
    let wires = Arc::new([Wire::new(), Wire::new()]);
    loop {
        let client = tokio::select! {
            accepted = listener.accept() => accepted.unwrap().0,
            () = until(&state, |state| state.ended) => return,
        };
        let number = state.borrow().accepted;
        state.send_modify(|state| state.accepted += 1);
        let (state, wires) = (state.clone(), wires.clone());
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = until(&state, |state| number < state.cut_below || state.flow == Flow::Refusing) => {}
                _ = forward(client, target, number, &state, &wires) => {}
            }
        });
    }
}

/// One direction of a throttled link. It holds the time at which the link is free again.
struct Wire(Mutex<Instant>);

impl Wire {
    fn new() -> Self {
        Self(Mutex::new(Instant::now()))
    }

    /// Takes as long as these bytes need, after those that other connections have put on the wire before.
    async fn carry(&self, bytes: usize, bytes_per_second: u64) {
        let done = {
            let mut free_at = self.0.lock().unwrap();
            // Timers fire late, so a little of the time just past may still be used.
            let start = (*free_at).max(Instant::now() - Duration::from_millis(20));
            *free_at = start + Duration::from_secs_f64(bytes as f64 / bytes_per_second as f64);
            *free_at
        };
        wait_until(done).await;
    }
}

async fn forward(
    mut client: TcpStream,
    target: u16,
    number: usize,
    state: &watch::Sender<State>,
    [up, down]: &[Wire; 2],
) -> io::Result<()> {
    let socket = TcpSocket::new_v4()?;
    SockRef::from(&socket).set_tcp_mss(SEGMENT)?;
    let mut server = socket.connect(SocketAddr::from((Ipv4Addr::LOCALHOST, target))).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let passes = |flows: &'static [Flow]| {
        move |now: &State| number >= now.abandoned_below.max(now.stalled_below) && flows.contains(&now.flow)
    };
    let requests = pump(from_client, to_server, state, up, passes(&[Flow::Open, Flow::RequestsOnly]));
    let replies = pump(from_server, to_client, state, down, passes(&[Flow::Open]));
    tokio::join!(requests, replies);
    Ok(())
}

async fn pump(
    from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    state: &watch::Sender<State>,
    wire: &Wire,
    passes: impl Fn(&State) -> bool,
) {
    let (under_way, mut arriving) = mpsc::channel(READS_UNDER_WAY);
    let reading = async {
        let mut buffer = vec![0; 64 * 1024];
        loop {
            let _ = from.readable().await;
            let rate = state.borrow().bytes_per_second.filter(|&rate| rate < u64::MAX);
            let mut most = buffer.len();
            if let Some(rate) = rate {
                let _ = SockRef::from(from.as_ref()).set_recv_buffer_size(THROTTLED_RECEIVE_BUFFER);
                // A hundredth of a second's worth, so that connections take turns.
                most = (rate as usize / 100).clamp(1, most);
            }
            let length = match from.try_read(&mut buffer[..most]) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
                read => read.unwrap_or(0),
            };
            if let Some(rate) = rate {
                wire.carry(length, rate).await;
            }
            // The end of a connection is news too, and is held back like any other.
            if !passes(&state.borrow()) {
                state.send_modify(|state| state.holding += length);
                until(state, &passes).await;
            }
            let lag = state.borrow().lag;
            let _ = under_way.send((Instant::now() + lag, buffer[..length].to_vec())).await;
            if length == 0 {
                return std::future::pending().await;
            }
            if lag.is_zero() {
                // Nothing is stored on the way, so a receiver that stops reading stops the sender.
                let _ = under_way.reserve_many(READS_UNDER_WAY).await;
            }
        }
    };
    let writing = async {
        while let Some((due, bytes)) = arriving.recv().await {
            wait_until(due).await;
            if bytes.is_empty() || to.write_all(&bytes).await.is_err() {
                break;
            }
        }
        let _ = to.shutdown().await;
    };
    tokio::select! {
        () = reading => {}
        () = writing => {}
    }
}

/// A timer takes up to a millisecond even for a time that has passed.
async fn wait_until(time: Instant) {
    if time > Instant::now() {
        sleep_until(time).await;
    }
}

async fn until(state: &watch::Sender<State>, condition: impl FnMut(&State) -> bool) {
    state.subscribe().wait_for(condition).await.unwrap();
}
