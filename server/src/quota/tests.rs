//! The rules, on a simulated clock.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tailrace_metadata::QuotaKind::{self, *};
use tailrace_metadata::{QuotaEntity, QuotaName, QuotaValue, Quotas};

use super::limit::Limit;
use super::produce::ProduceQuota;
use super::table::{MAX_BUDGETS, MAX_WAIT};
use super::*;

const SECOND: Duration = Duration::from_secs(1);

/// `*` is the default, and an empty name leaves that part out.
fn stored(quotas: &[(&str, &str, QuotaKind, f64)]) -> Quotas {
    let part = |name| match name {
        "" => None,
        "*" => Some(QuotaName::Default),
        name => Some(QuotaName::Named(String::from(name))),
    };
    let entities = quotas.iter().map(|&(user, client_id, kind, value)| {
        let entity = QuotaEntity { user: part(user), client_id: part(client_id) };
        (entity, [(kind, QuotaValue::new(value).unwrap())].into())
    });
    entities.collect()
}

fn terms(quotas: &Quotas, user: &str, client_id: &str) -> Terms {
    Terms::of(quotas, None, &user.into(), &client_id.into())
}

fn values(terms: Terms) -> [Option<f64>; 4] {
    terms.0.map(|term| Some(term?.value.get()))
}

/// A broker on which every client id has the same quota.
struct Rig {
    start: Instant,
    quotas: Quotas,
    budgets: Budgets,
}

impl Rig {
    fn new(kind: QuotaKind, value: f64) -> Rig {
        let (start, quotas) = (Instant::now(), stored(&[("", "*", kind, value)]));
        Rig { start, quotas, budgets: Budgets::new(start, SECOND) }
    }

    fn connect(&self, now: Instant, client_id: &str) -> Limit {
        let term = terms(&self.quotas, "u", client_id).0.into_iter().flatten().next().unwrap();
        self.budgets.limit(now, &term)
    }

    /// Plays connections for 20 s. `turn` takes one's number and the time, and gives its wait.
    fn play(&self, connections: usize, mut turn: impl FnMut(usize, Instant) -> Duration) {
        let mut due = vec![self.start; connections];
        while let Some((at, &now)) = due.iter().enumerate().min_by_key(|it| it.1)
            && now < self.start + 20 * SECOND
        {
            due[at] = now + turn(at, now) + Duration::from_micros(100);
        }
    }
}

#[test]
fn most_specific_entity_wins_in_kafkas_order() {
    let order = [
        ("u", "c"),
        ("u", "*"),
        ("u", ""),
        ("*", "c"),
        ("*", "*"),
        ("*", ""),
        ("", "c"),
        ("", "*"),
    ];
    let mut all: Vec<_> = (order.iter().zip(1..))
        .map(|(it, rank)| (it.0, it.1, ProducerByteRate, rank.into()))
        .collect();
    all.extend(
        [("v", "c"), ("u", "d"), ("v", ""), ("", "d")]
            .map(|it| (it.0, it.1, ProducerByteRate, 99.0)),
    );
    for skipped in 0..=order.len() {
        let [rate, ..] = values(terms(&stored(&all[skipped..]), "u", "c"));
        assert_eq!(rate, (skipped < order.len()).then_some(skipped as f64 + 1.0));
    }
}

#[test]
fn each_kind_finds_its_own_entity() {
    let quotas = stored(&[("u", "c", ProducerByteRate, 1.0), ("", "*", RequestPercentage, 2.0)]);
    assert_eq!(values(terms(&quotas, "u", "c")), [Some(1.0), None, Some(2.0), None]);
}

#[test]
fn clients_share_by_the_parts_that_the_entity_names() {
    for (user, client_id, by_other_user, by_other_client) in
        [("*", "*", false, false), ("*", "", false, true), ("", "*", true, false)]
    {
        let quotas = stored(&[(user, client_id, ConsumerByteRate, 1.0)]);
        let shares = |user, client_id| terms(&quotas, user, client_id) == terms(&quotas, "u", "c");
        assert_eq!((shares("v", "c"), shares("u", "d")), (by_other_user, by_other_client));
    }
}

#[test]
fn default_cold_rate_is_per_user_and_client_and_gives_way_to_any_entity() {
    let quotas = stored(&[("", "special", ColdByteRate, 9.0)]);
    let of = |user: &str, id: &str| Terms::of(&quotas, Some(5), &user.into(), &id.into());
    assert_eq!(values(of("u", "c")), [None, None, None, Some(5.0)]);
    assert_eq!(values(of("u", "special"))[3], Some(9.0));
    assert!(of("u", "c") != of("u", "d") && of("u", "c") != of("v", "c"));
}

#[test]
fn greedy_producers_get_the_rate_and_one_burst() {
    let (rig, mut total) = (Rig::new(ProducerByteRate, 1e6), 0);
    let limits = [(); 8].map(|()| rig.connect(rig.start, "c"));
    rig.play(limits.len(), |at, now| {
        total += 16_000;
        limits[at].charge(now, 16_000).after
    });
    assert!((21_000_000..21_200_000).contains(&total), "{total}");
}

#[test]
fn idling_saves_up_one_burst_at_most() {
    let rig = Rig::new(ProducerByteRate, 100.0);
    let (limit, later) = (rig.connect(rig.start, "c"), rig.start + 1000 * SECOND);
    assert_eq!(limit.charge(later, 100).after, Duration::ZERO);
    assert_eq!(limit.charge(later, 100).after, SECOND);
}

#[test]
fn debt_beyond_the_longest_wait_is_forgiven() {
    for (kind, value, longest) in
        [(ProducerByteRate, 1.0, MAX_WAIT), (RequestPercentage, 1e-300, SECOND)]
    {
        let rig = Rig::new(kind, value);
        let limit = rig.connect(rig.start, "c");
        assert_eq!(limit.charge(rig.start, u64::MAX).after, longest);
        assert_eq!(limit.wait(rig.start + longest), Duration::ZERO);
    }
}

#[test]
fn request_percentage_is_of_one_threads_time() {
    let rig = Rig::new(RequestPercentage, 10.0);
    assert_eq!(rig.connect(rig.start, "c").charge(rig.start, 150_000_000).after, SECOND / 2);
}

#[test]
fn greedy_fetchers_share_the_rate_evenly_and_wait_once_for_each_response() {
    let rig = Rig::new(ConsumerByteRate, 1e6);
    let mut fetchers = [(); 8].map(|()| (FetchQuota::new(rig.connect(rig.start, "c")), 0, false));
    rig.play(fetchers.len(), |at, now| {
        let (quota, got, has_waited) = &mut fetchers[at];
        let fetched = quota.admit(now).and_then(|max_bytes| {
            let size_bytes = max_bytes / 30_000 * 30_000;
            quota.settle(now, size_bytes).map(|()| *got += size_bytes)
        });
        assert!(fetched.is_ok() || !*has_waited);
        *has_waited = fetched.is_err();
        fetched.err().unwrap_or_default()
    });
    let got = fetchers.map(|it| it.1);
    assert!((20_500_000..21_300_000).contains(&got.iter().sum::<usize>()), "{got:?}");
    assert!(got.iter().all(|it| (2_300_000..3_000_000).contains(it)), "{got:?}");
}

#[test]
fn fetches_admitted_together_do_not_all_get_their_records() {
    let rig = Rig::new(ConsumerByteRate, 1000.0);
    let mut quotas = [(); 8].map(|()| FetchQuota::new(rig.connect(rig.start, "c")));
    assert!(quotas.iter_mut().all(|quota| quota.admit(rig.start) == Ok(250)));
    let waits = quotas.each_mut().map(|quota| quota.settle(rig.start, 250).err());
    assert_eq!(waits[..5], [None; 5]);
    assert_eq!(waits[5..], [1, 2, 3].map(|turn| Some(turn * SECOND / 4)));

    // Those that leave give up their turns.
    drop(quotas);
    assert_eq!(rig.connect(rig.start, "c").wait(rig.start), SECOND / 4);
}

#[test]
fn cold_reads_wait_for_their_bytes_unless_there_is_no_limit() {
    let free = ColdQuota::default();
    assert_eq!((free.step_bytes(), free.reserve(usize::MAX)), (usize::MAX, Duration::ZERO));

    let rig = Rig::new(ColdByteRate, 1000.0);
    let cold = ColdQuota::new(Some(rig.connect(rig.start, "c")));
    assert_eq!(cold.step_bytes(), 250);
    assert_eq!(cold.reserve(201_000), 200 * SECOND);
    cold.refund(201_000);
    assert_eq!(cold.reserve(500), Duration::ZERO);
}

#[test]
fn reconnecting_keeps_the_debt() {
    let rig = Rig::new(ProducerByteRate, 100.0);
    rig.connect(rig.start, "c").charge(rig.start, 1100);
    let later = rig.start + 4 * SECOND;
    assert_eq!(rig.connect(later, "other").wait(later), Duration::ZERO);
    assert_eq!(rig.connect(later, "c").wait(later), 6 * SECOND);
}

#[test]
fn clients_beyond_the_table_share_a_budget_until_others_are_paid() {
    let rig = Rig::new(ProducerByteRate, 100.0);
    let held = rig.connect(rig.start, "held");
    for id in 1..MAX_BUDGETS {
        rig.connect(rig.start, &id.to_string()).charge(rig.start, 500);
    }
    let share = |now, a, b| Arc::ptr_eq(&rig.connect(now, a).budget, &rig.connect(now, b).budget);
    assert!(share(rig.start + 2 * SECOND, "a", "b"));
    assert!(!share(rig.start + 2 * SECOND, "1", "2"));
    let later = rig.start + 5 * SECOND;
    assert!(!share(later, "a", "b"));
    assert!(Arc::ptr_eq(&held.budget, &rig.connect(later, "held").budget));
}

#[test]
fn producer_that_reconnects_for_each_request_gets_the_rate() {
    let (rig, mut total) = (Rig::new(ProducerByteRate, 1e6), 0);
    rig.play(1, |_, now| {
        let mut quota = ProduceQuota::new(rig.connect(now, "c"));
        let held = quota.admit(now, 100_000);
        quota.settle(now + held, 100_000);
        total += 100_000;
        held
    });
    assert!((21_000_000..=21_200_000).contains(&total), "{total}");
}

#[test]
fn first_produces_take_turns_and_no_wait_is_served_twice() {
    let rig = Rig::new(ProducerByteRate, 100.0);
    let connect = || ProduceQuota::new(rig.connect(rig.start, "c"));
    let [mut first, mut second, mut third] = [(); 3].map(|()| connect());
    assert_eq!(first.admit(rig.start, 500), Duration::ZERO);
    assert_eq!(first.settle(rig.start, 500), 4 * SECOND);
    assert_eq!(second.admit(rig.start, 200), 4 * SECOND);
    assert_eq!(third.admit(rig.start, 200), 6 * SECOND);
    assert_eq!(first.admit(rig.start + 4 * SECOND, 200), Duration::ZERO);
    assert_eq!(second.settle(rig.start + 4 * SECOND, 200), 2 * SECOND);
    drop(third);
    assert_eq!(connect().admit(rig.start + 6 * SECOND, 200), Duration::ZERO);
}

#[test]
fn closing_refunds_no_more_than_was_added() {
    let rig = Rig::new(ConsumerByteRate, 1.0);
    let mut quota = FetchQuota::new(rig.connect(rig.start, "c"));
    assert_eq!(quota.settle(rig.start, 1_000_000), Ok(()));
    let later = rig.start + 10 * SECOND;
    assert_eq!(quota.admit(later), Err(290 * SECOND));
    drop(quota);
    assert_eq!(rig.connect(later, "c").wait(later), 290 * SECOND);
}

#[test]
fn cold_read_that_is_given_up_refunds_no_more_than_was_added() {
    let rig = Rig::new(ColdByteRate, 1.0);
    let limit = rig.connect(rig.start, "c");
    limit.charge(rig.start, 201);
    let cold = ColdQuota::new(Some(limit.clone()));
    assert_eq!([cold.reserve(1000), cold.reserve(1000)], [MAX_WAIT; 2]);
    (0..2).for_each(|_| cold.refund(1000));
    assert_eq!(limit.wait(rig.start), 200 * SECOND);
}

#[tokio::test]
async fn full_table_admits_named_clients_and_the_others_once_it_has_room() {
    let rig = Rig::new(ProducerByteRate, 100.0);
    for id in 0..=MAX_BUDGETS {
        rig.connect(rig.start, &id.to_string()).charge(rig.start, 500);
    }
    rig.connect(rig.start, "stranger").charge(rig.start, 20_000);
    for (user, client_id, is_overflow) in
        [("u", "c", false), ("u", "", false), ("", "c", false), ("u", "*", true), ("*", "c", true)]
    {
        let [term, ..] = terms(&stored(&[(user, client_id, ProducerByteRate, 7.0)]), "u", "c").0;
        assert_eq!(rig.budgets.limit(rig.start, &term.unwrap()).is_overflow, is_overflow);
    }

    let (budgets, control) = (Arc::new(rig.budgets), tokio::runtime::Handle::current());
    let mut client = ClientQuotas::default();
    for (seconds, is_new, is_in_debt) in [(0, true, true), (2, false, true), (5, true, false)] {
        let (now, terms) = (rig.start + seconds * SECOND, terms(&rig.quotas, "u", "late"));
        assert_eq!(client.adopt(now, terms, &budgets, &control).await.unwrap(), is_new);
        assert_eq!(client.charge_produce(1) > SECOND, is_in_debt);
    }
    assert!(!client.is_stale());
}

#[tokio::test]
async fn stopwatch_counts_work_and_not_waiting() {
    let (stopwatch, pause) = (Stopwatch::default(), Duration::from_millis(20));
    let work = pin!(async {
        std::thread::sleep(pause);
        assert_eq!(stopwatch.lap(), Duration::ZERO);
        let start = Instant::now();
        stopwatch.switch(true);
        std::thread::sleep(pause);
        tokio::task::yield_now().await;
        (start, stopwatch.lap())
    });
    // The pause between polls is a wait.
    let mut watched = pin!(stopwatch.watch(work));
    assert!(futures_util::FutureExt::now_or_never(&mut watched).is_none());
    std::thread::sleep(pause);
    let (start, spent) = watched.await;
    assert!(pause <= spent && spent + pause <= start.elapsed(), "{spent:?}");
}
