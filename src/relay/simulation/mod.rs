//! A seeded simulation of the whole state machine, against a model database and brokers that delay, refuse, hang and
//! crash. Its clock is its own, so it can check the promises about time, which tests on real servers must not.

mod database;
mod promises;
mod world;

use std::time::Duration;

use world::{Health, MISSING, POISON, TOO_LARGE, World};

const A: usize = 0;
const B: usize = 1;
const SMALL: usize = 256;

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// A world whose one relay is at work.
fn running() -> World {
    let mut world = World::new(1);
    world.start_relay();
    world.write("both", [1_000_000], SMALL);
    world.run_for(ms(2000));
    world
}

/// Writes an event for a new aggregate, and checks that it reaches `A` in time.
#[track_caller]
fn assert_prompt(world: &mut World, limit: Duration) {
    let aggregate = 2_000_000 + world.database.last_seq as u64;
    let seq = world.write("a", [aggregate], SMALL);
    world.run_for(limit);
    assert!(world.lag(seq, A).is_some(), "a healthy event has waited for over {limit:?}");
}

/// Writers, replicas, row locks, slow links and bad events, and if `is_rough` also outages and crashes.
fn random_run(seed: u64, is_rough: bool) -> World {
    let mut world = World::new(seed);
    world.database_round_trip = ms(world.random.u64(10..60));
    world.database_failures = if is_rough { 0.03 } else { 0.0 };
    world.start_relay();
    let (mut open, aggregates) = (Vec::new(), world.random.u64(1..40));
    for _ in 0..150 {
        let (destination, relays) = (world.random.usize(0..2), world.relays());
        let relay = world.random.choice(relays.clone());
        match world.random.u8(0..100) {
            0..15 => open.push(world.begin()),
            15..60 if !open.is_empty() => {
                let transaction = open[world.random.usize(..open.len())];
                for _ in 0..world.random.usize(1..20) {
                    let event_type = ["both", "both", "both", "a", "b", "stray"][world.random.usize(..6)];
                    let size = match world.random.u16(0..600) {
                        0 => TOO_LARGE,
                        1 if is_rough => POISON,
                        // A few of these fill a window, so that groups split and deliveries are parked for room.
                        2..40 => 1 << 20,
                        _ => SMALL,
                    };
                    let aggregate = world.random.u64(..aggregates);
                    world.insert(transaction, event_type, ("thing", aggregate), size);
                }
            }
            60..76 if !open.is_empty() => {
                let (transaction, commits) =
                    (open.swap_remove(world.random.usize(..open.len())), world.random.u8(..10) > 0);
                world.end(transaction, commits);
            }
            76..80 => {
                let seq = world.database.last_seq - world.random.i64(0..30);
                world.database.locked.insert(seq);
                let lasts = ms(world.random.u64(0..8000));
                world.after(lasts, move |world| _ = world.database.locked.remove(&seq));
            }
            80..85 => world.brokers[destination].round_trip = ms([1, 20, 300, 900][world.random.usize(..4)]),
            85..88 if relays.len() < 3 => _ = world.start_relay(),
            88..90 if relays.len() > 1 => relay.into_iter().for_each(|relay| world.stop(relay)),
            90..92 if is_rough => relay.into_iter().for_each(|relay| world.crash(relay)),
            92..98 if is_rough => {
                world.brokers[destination].health =
                    [Health::Refusing, Health::Silent, Health::Down][world.random.usize(..3)];
                let lasts = ms(world.random.u64(100..10_000));
                world.after(lasts, move |world| world.brokers[destination].health = Health::Up);
            }
            98 if is_rough => {
                world.database_failures = 1.0;
                let lasts = ms(world.random.u64(100..10_000));
                world.after(lasts, |world| world.database_failures = 0.03);
            }
            _ => {}
        }
        let pause = ms(world.random.u64(1..300));
        world.run_for(pause);
    }
    for transaction in open {
        world.end(transaction, true);
        world.run_for(ms(1));
    }
    world.start_relay();
    world
}

/// `SIMULATED_SEEDS=10000` makes the two random tests look much further.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("SIMULATED_SEEDS").map_or(25, |count| count.parse().unwrap())
}

#[test]
fn without_crashes_or_outages_there_is_no_duplicate() {
    for seed in seeds() {
        println!("seed {seed}");
        let mut world = random_run(seed, false);
        world.assert_promises_kept();
        assert_eq!((world.duplicates(A), world.duplicates(B)), (0, 0));
    }
}

#[test]
fn crashes_and_outages_lose_and_reorder_nothing() {
    for seed in seeds() {
        println!("seed {seed}");
        random_run(seed, true).assert_promises_kept();
    }
}

#[test]
fn healthy_destinations_share_their_reads_and_marks() {
    let mut world = running();
    world.write("both", 0..10_000, SMALL);
    world.assert_promises_kept();
    let pairs = world.database.marked.chunks(2);
    assert!(pairs.into_iter().all(|pair| pair[0].0 == pair[1].0), "an event was written twice");
}

#[test]
fn a_slow_or_dead_destination_is_simply_behind() {
    let time_to_drain = |trouble: fn(&mut World)| {
        let mut world = running();
        trouble(&mut world);
        let (start, all) = (world.now, world.write("both", (0..20_000).map(|n| n % 5000), SMALL) as usize);
        assert!(world.run_until(ms(60_000), |world| world.brokers[A].log.len() >= all));
        let took = world.now - start;
        assert_prompt(&mut world, ms(200));
        assert_eq!(world.database.parkings, 0);
        (world.brokers[B].health, world.brokers[B].per_message) = (Health::Up, Duration::ZERO);
        world.assert_promises_kept();
        assert_eq!(world.duplicates(A), 0);
        took
    };
    let plain = time_to_drain(|_| {});
    assert!(time_to_drain(|world| world.brokers[B].per_message = ms(6)) < plain + ms(500));
    assert!(time_to_drain(|world| world.brokers[B].health = Health::Down) < plain + ms(100));
}

#[test]
fn a_destination_that_keeps_falling_silent_delays_no_other() {
    let mut world = running();
    for round in 0..12 {
        world.brokers[B].health = if round % 4 == 3 { Health::Up } else { Health::Silent };
        world.write("both", 0..2500, SMALL);
        assert_prompt(&mut world, ms(1000));
    }
    world.assert_promises_kept();
}

#[test]
fn an_event_that_ends_every_connection_dies_alone() {
    for destination in [A, B] {
        let mut world = running();
        let name = world::NAMES[destination];
        world.write(name, 0..300, SMALL);
        let poison = world.write(name, [7], POISON);
        let last = world.write(name, 8..300, SMALL);
        world.run_for(ms(15_000));
        assert!(world.lag(last, destination).is_some());
        world.run_for(ms(400_000));
        world.assert_promises_kept();
        let parked: Vec<_> =
            world.database.deliveries.values().flatten().map(|(seq, delivery)| (*seq, delivery.attempts)).collect();
        assert_eq!(parked, [(poison, 10)]);
    }
}

#[test]
fn an_outage_costs_no_attempt_however_long_it_lasts() {
    for health in [Health::Refusing, Health::Silent, Health::Down] {
        let mut world = running();
        world.brokers[A].health = health;
        world.write("a", 0..3, SMALL);
        world.run_for(ms(300_000));
        assert!(world.state(world.relays()[0]).pipelines()[A].down().is_some());
        assert!(world.database.deliveries.values().flatten().all(|(_, delivery)| delivery.attempts == 0));
        world.brokers[A].health = Health::Up;
        world.assert_promises_kept();
    }
}

#[test]
fn busy_aggregates_let_another_by() {
    let mut world = running();
    world.brokers[A].round_trip = ms(10);
    world.write("a", (0..20_000).map(|n| n % 10), SMALL);
    assert_prompt(&mut world, ms(1500));
    world.brokers[A].round_trip = ms(1);
    world.assert_promises_kept();
    assert_eq!(world.duplicates(A), 0);
}

#[test]
fn piles_of_bad_events_let_a_healthy_one_by() {
    let mut world = running();
    world.write("stray", 0..20_000, SMALL);
    assert_prompt(&mut world, ms(1000));
    assert_eq!(world.database.unrouted.len(), 20_000);

    world.write("a", 0..6000, TOO_LARGE);
    assert_prompt(&mut world, ms(2000));
    world.run_for(ms(2000));
    assert_prompt(&mut world, ms(500));
}

#[test]
fn thousands_of_missing_topics_are_probed_at_a_bounded_rate_and_make_the_relay_unready() {
    let mut world = running();
    let transaction = world.begin();
    (0..3000).for_each(|topic| _ = world.insert(transaction, "a", (&format!("{topic}.{MISSING}"), topic), SMALL));
    world.end(transaction, true);
    assert_prompt(&mut world, ms(2000));
    let pipeline = |world: &World| world.state(world.relays()[0]).pipelines()[A].stall(world.now);
    assert_eq!(pipeline(&world), None);
    let sent = world.sent;
    world.run_for(ms(20_000));
    assert!((1..1000).contains(&(world.sent - sent)), "{} probes", world.sent - sent);
    assert!(pipeline(&world).is_some());
}

#[test]
fn a_locked_row_holds_only_its_aggregate_and_no_handover() {
    let mut world = running();
    let locked = world.write("a", [1], SMALL);
    world.database.locked.insert(locked);
    world.write("a", 0..100, SMALL);
    world.run_for(ms(1000));
    let (first, second) = (world.relays()[0], world.start_relay());
    world.run_for(ms(2000));
    assert_eq!([first, second].map(|relay| world.state(relay).lanes().len()), [32, 32]);
    world.write("a", 0..100, SMALL);
    world.run_for(ms(1000));
    assert_eq!(world.database.marked.iter().filter(|(seq, _)| *seq >= locked).count(), 198);
    world.database.locked.clear();
    world.assert_promises_kept();
    assert_eq!(world.duplicates(A), 0);
}

#[test]
fn long_transactions_far_from_the_database_void_no_read() {
    let mut world = running();
    world.database_round_trip = ms(30);
    for aggregate in 0..1300 {
        let (transaction, lasts) = (world.begin(), ms(world.random.u64(2000..4000)));
        world.insert(transaction, "a", ("thing", aggregate), SMALL);
        world.after(lasts, move |world| world.end(transaction, true));
        world.run_for(ms(15));
    }
    world.assert_promises_kept();
    assert!(world.committed.keys().all(|seq| world.lag(*seq, A).is_some_and(|lag| lag < ms(300))));
}
