//! Explores every interleaving of shards that share a quota's budget, or a fetch session's flags. The
//! files under test are the production ones; only `sync` differs.

#[path = "../src/quota/budget.rs"]
mod budget;
#[path = "../src/fetch/watch/reports.rs"]
mod reports;

mod sync {
    pub use loom::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering};
}

use std::sync::Arc;
use std::time::Duration;

use budget::{Budget, Rule};
use loom::thread;
use reports::Reports;

const RULE: Rule = Rule { per_second: 10.0, burst: seconds(1), max_wait: seconds(60) };

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn on_shard<T: 'static>(
    budget: &Arc<Budget>,
    work: impl FnOnce(&Budget) -> T + 'static,
) -> thread::JoinHandle<T> {
    let budget = budget.clone();
    thread::spawn(move || work(&budget))
}

#[test]
fn shards_that_charge_at_once_each_get_a_turn_of_their_own() {
    loom::model(|| {
        let budget = Arc::new(Budget::default());
        let shards = [(); 3].map(|()| on_shard(&budget, |it| it.charge(&RULE, seconds(5), 20)));
        let mut turns = shards.map(|shard| shard.join().unwrap()).map(|it| (it.before, it.after));
        turns.sort();
        assert_eq!(turns, [(0, 1), (1, 3), (3, 5)].map(|(a, b)| (seconds(a), seconds(b))));
    });
}

#[test]
fn refund_takes_back_its_own_charge_and_no_other() {
    loom::model(|| {
        let budget = Arc::new(Budget::default());
        let hesitant = on_shard(&budget, |it| {
            it.refund(&RULE, 70, it.charge(&RULE, seconds(5), 70).forgiven);
        });
        budget.charge(&RULE, seconds(5), 30);
        hesitant.join().unwrap();
        assert_eq!(budget.wait(&RULE, seconds(5)), seconds(2));
        assert!(!budget.is_paid(seconds(7)) && budget.is_paid(seconds(8)));
    });
}

#[test]
fn refund_of_a_forgiven_charge_leaves_the_debt_before_it() {
    loom::model(|| {
        let budget = Arc::new(Budget::default());
        budget.charge(&RULE, seconds(5), 30);
        let hesitate =
            |it: &Budget| it.refund(&RULE, 9000, it.charge(&RULE, seconds(5), 9000).forgiven);
        for shard in [(); 2].map(|()| on_shard(&budget, hesitate)) {
            shard.join().unwrap();
        }
        assert_eq!(budget.wait(&RULE, seconds(5)), seconds(2));
    });
}

#[test]
fn shard_with_an_older_time_forgives_no_debt() {
    loom::model(|| {
        let budget = Arc::new(Budget::default());
        let late = on_shard(&budget, |it| it.charge(&RULE, seconds(5), 1));
        budget.charge(&RULE, seconds(9), u64::MAX);
        late.join().unwrap();
        assert_eq!(budget.wait(&RULE, seconds(9)), RULE.max_wait);
    });
}

#[test]
fn session_sees_each_report_or_is_woken_for_it() {
    for has_old_news in [false, true] {
        loom::model(move || {
            let reports = Arc::new(Reports::new(3));
            assert!((0..3).all(|slot| reports.watch(slot)) && !reports.watch(0));
            assert!(!has_old_news || reports.report(2, 1));
            let watches = [0, 1].map(|slot| {
                let reports = reports.clone();
                thread::spawn(move || reports.report(slot, 1))
            });
            reports.forget_news();
            let has_passed_over = reports.is_watched(0) || reports.is_watched(1);
            let sleeps = !reports.expect(1);
            let wakes = watches.map(|watch| watch.join().unwrap());
            if has_passed_over {
                assert!(reports.expect(1));
                assert!(!sleeps || wakes.contains(&true));
            }
        });
    }
}

#[test]
fn fetch_is_woken_once_its_owners_have_enough_between_them() {
    loom::model(|| {
        let reports = Arc::new(Reports::new(2));
        let owners = [0, 1].map(|slot| {
            let reports = reports.clone();
            thread::spawn(move || reports.report(slot, 60))
        });
        let has_enough = reports.expect(100);
        let wakes = owners.map(|owner| owner.join().unwrap());
        assert!(has_enough || wakes.contains(&true));
        assert!(reports.expect(1) && (0..reports.slots()).all(|slot| !reports.is_watched(slot)));
    });
}

#[test]
fn fetch_is_not_woken_for_less_than_it_expects() {
    loom::model(|| {
        let reports = Reports::new(1);
        assert!(!reports.expect(100));
        assert_eq!(
            [0, 99, 1, 1].map(|bytes| reports.report(0, bytes)),
            [false, false, true, false]
        );
    });
}
