//! What goes wrong, and in which order.

use std::{fmt, sync::Arc, time::Duration};

use nix::sys::signal::Signal;
use tokio::time::sleep;

use crate::{
    support::Kind,
    workload,
    world::{RELAYS, SERVERS, World},
};

#[derive(Clone, Copy)]
pub struct Fault {
    harm: Harm,
    lasts: Duration,
}

/// Each names a relay, a proxy or a server by its position in [`World`].
#[derive(Clone, Copy)]
enum Harm {
    Kill(usize),
    Terminate(usize),
    Freeze(usize),
    Connections(usize, Network),
    Crash(usize),
    /// A transaction keeps some undelivered rows locked.
    RowLocks,
    /// An event on which Redis hangs up.
    Poison,
}

#[derive(Clone, Copy)]
enum Network {
    Refuse,
    /// What was held back arrives late.
    Stall,
    /// What was held back never arrives.
    StallAndCut,
    LoseReplies,
    HalfOpen,
    Slow,
}

/// Faults without end. They are dealt from a shuffled deck, so that a short run has many kinds.
pub fn plan(random: &mut fastrand::Rng) -> impl Iterator<Item = Fault> {
    let deal = || {
        let mut relay = || random.usize(0..RELAYS);
        let mut deck = vec![Harm::Kill(relay()), Harm::Kill(relay()), Harm::Terminate(relay())];
        deck.extend([Harm::Freeze(relay()), Harm::Freeze(relay())]);
        let mut proxies = [0, 1, 2, Kind::ALL.len() + relay(), Kind::ALL.len() + relay()];
        for _ in 0..2 {
            random.shuffle(&mut proxies);
            let ways = [Network::Refuse, Network::Stall, Network::StallAndCut, Network::LoseReplies, Network::HalfOpen];
            deck.extend(proxies.into_iter().zip(ways).map(|(proxy, way)| Harm::Connections(proxy, way)));
        }
        random.shuffle(&mut proxies);
        deck.extend(proxies[..2].iter().map(|&proxy| Harm::Connections(proxy, Network::Slow)));
        deck.extend([Harm::RowLocks, Harm::RowLocks, Harm::Poison]);
        deck.extend((0..SERVERS.len()).map(Harm::Crash));
        random.shuffle(&mut deck);
        let fault = |harm| {
            // A freeze and a stall are often longer than a lease or a deadline.
            let millis = match harm {
                Harm::Freeze(_) => 4000..11_000,
                Harm::Connections(_, Network::Stall | Network::Slow) | Harm::RowLocks => 1000..10_000,
                Harm::Poison => 8000..15_000,
                _ => 300..3000,
            };
            Fault { harm, lasts: Duration::from_millis(random.u64(millis)) }
        };
        deck.into_iter().map(fault).collect::<Vec<_>>()
    };
    std::iter::repeat_with(deal).flatten()
}

impl Fault {
    /// Causes the fault, and ends once it is over.
    pub async fn inflict(self, world: Arc<World>) {
        match self.harm {
            Harm::Kill(number) | Harm::Terminate(number) => {
                let mut relay = world.relays[number].lock().await;
                if matches!(self.harm, Harm::Kill(_)) {
                    relay.kill().await;
                } else {
                    // Until then the signal would end it like any other process.
                    relay.wait_for_log("starting").await;
                    relay.stop().await;
                }
                sleep(self.lasts).await;
                *relay = world.new_relay(number);
                relay.wait_for_log("starting").await;
            }
            Harm::Freeze(number) => {
                let mut relay = world.relays[number].lock().await;
                relay.signal(Signal::SIGSTOP);
                sleep(self.lasts).await;
                relay.signal(Signal::SIGCONT);
            }
            Harm::Connections(number, way) => {
                let proxy = world.proxies[number].lock().await;
                match way {
                    Network::Refuse => proxy.refuse(),
                    Network::Stall | Network::StallAndCut => proxy.stall(),
                    Network::LoseReplies => proxy.stall_replies(),
                    Network::HalfOpen => proxy.abandon(),
                    Network::Slow => proxy.throttle(100_000),
                }
                sleep(self.lasts).await;
                if matches!(way, Network::StallAndCut | Network::LoseReplies) {
                    proxy.cut();
                }
                proxy.throttle(u64::MAX);
                proxy.resume();
            }
            Harm::RowLocks => workload::lock_rows(&world.db, self.lasts).await,
            Harm::Poison => workload::poison(&world.db, self.lasts).await,
            Harm::Crash(number) => {
                let _turn = world.servers[number].lock().await;
                world.db.stack.kill(SERVERS[number]).await;
                sleep(self.lasts).await;
                world.db.stack.start(SERVERS[number]).await;
            }
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.harm {
            Harm::Kill(number) => write!(f, "kill relay {number}"),
            Harm::Terminate(number) => write!(f, "stop relay {number}"),
            Harm::Freeze(number) => write!(f, "freeze relay {number}"),
            Harm::RowLocks => write!(f, "lock undelivered rows"),
            Harm::Poison => write!(f, "write an event on which redis hangs up"),
            Harm::Crash(number) => write!(f, "crash {}", SERVERS[number]),
            Harm::Connections(number, way) => {
                f.write_str(match way {
                    Network::Refuse => "refuse",
                    Network::Stall => "stall",
                    Network::StallAndCut => "stall, then cut,",
                    Network::LoseReplies => "lose the replies on",
                    Network::HalfOpen => "leave half-open",
                    Network::Slow => "slow down",
                })?;
                match Kind::ALL.get(number) {
                    Some(kind) => write!(f, " the connections to {}", kind.name()),
                    None => write!(f, " relay {}'s connections to postgres", number - Kind::ALL.len()),
                }
            }
        }?;
        write!(f, " ({:.1} s)", self.lasts.as_secs_f64())
    }
}
