use std::{collections::HashMap, time::Duration};

use proptest::{prelude::*, test_runner::RngSeed};

use super::*;
use crate::{
    config::Route,
    packed::{Names, PackedEvent},
    routing::Router,
    store::Row,
};

fn answers() -> impl Strategy<Value = Answer> {
    prop_oneof![
        20 => Just(Answer::Acked),
        2 => Just(Answer::Suspect("suspect".into())),
        1 => Just(Answer::Rejected("rejected".into())),
        1 => Just(Answer::Later("later".into())),
        1 => Just(Answer::TopicUnavailable("topic".into())),
        1 => Just(Answer::Unavailable("down".into())),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    /// Whatever the brokers answer, and in whatever order: a message is sent only when every earlier one of its
    /// aggregate is acknowledged there, a shared failure blames nobody, and every job finishes once.
    #[test]
    fn nothing_overtakes_and_nothing_is_stranded(steps in prop::collection::vec((0..6i64, any::<usize>(), answers()), 0..200)) {
        let names = ["a".to_owned(), "b".to_owned()];
        let router = Router::new(&[Route::new("*", ["a", "b"])], &names).unwrap();
        let mut board = Board::new(2);
        for outlet in &mut board.outlets {
            outlet.limits = Some(Limits { batch: 3, batches: usize::MAX, ..Limits::ONE_AT_A_TIME });
        }
        let (mut now, mut admitted) = (Instant::now(), 0);
        let mut unacked: HashMap<(usize, String), Vec<i64>> = HashMap::new();
        let mut under_way: Vec<(usize, Message)> = Vec::new();

        let drain = std::iter::repeat_n((9, 0, Answer::Acked), 500);
        for (aggregate, pick, answer) in steps.into_iter().chain(drain) {
            now += Duration::from_millis(30);
            if aggregate < 4 {
                admitted += 1;
                let event = PackedEvent { names: Names::new("", "", "", &aggregate.to_string(), ""), ..PackedEvent::default() };
                (0..2).for_each(|at| unacked.entry((at, aggregate.to_string())).or_default().push(admitted));
                let row = Row { event: event.into(), seq: admitted, aggregate_key: aggregate, ..Row::default() };
                board.admit(Job::new(row, None, &router, &names, &mut Default::default()));
            }
            for destination in 0..2 {
                while let Some(batch) = board.next_batch(destination, false, now) {
                    prop_assert!(batch.len() == 1 || batch.iter().all(|message| !message.alone));
                    for message in batch {
                        let oldest = unacked[&(destination, message.event.view().aggregate_id.to_owned())][0];
                        prop_assert_eq!(board.job(message.ticket.job).seq, oldest);
                        under_way.push((destination, message));
                    }
                }
            }
            prop_assert_eq!(board.outlets[0].suspects, under_way.iter().filter(|(at, sent)| *at == 0 && sent.alone).count());
            if aggregate >= 2 && !under_way.is_empty() {
                let (destination, Message { ticket, event, alone, .. }) = under_way.swap_remove(pick % under_way.len());
                if answer == Answer::Acked {
                    unacked.get_mut(&(destination, event.view().aggregate_id.to_owned())).unwrap().remove(0);
                }
                let shared = matches!(answer, Answer::Suspect(_)) && !alone;
                board.answer(ticket, answer, now);
                let undecided = board.jobs.get(ticket.job).is_some_and(|job| job.deliveries[ticket.delivery].verdict.is_none());
                prop_assert_eq!(undecided, shared);
            }
        }

        let finished = board.take_finished();
        let marked: Vec<_> = finished.delivered_seqs().collect();
        let is_acked_everywhere = |seq: &i64| unacked.values().all(|seqs| !seqs.contains(seq));
        prop_assert!(marked.iter().all(is_acked_everywhere));
        prop_assert_eq!(marked.len(), (1..=admitted).filter(is_acked_everywhere).count());
        prop_assert_eq!(marked.len() + finished.troubled.len(), admitted as usize);
        board.release(&finished);
        prop_assert_eq!((board.len(), board.held(false).rows, board.unmarked().bytes, board.fresh.len()), (0, 0, 0, 0));
    }
}
