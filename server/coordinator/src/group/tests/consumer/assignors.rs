use fastrand::Rng;
use tailrace_config::Assignor::{self, Range, Uniform};

use crate::group::consumer::{Partitions, Subscriber, assign, by_topic};
use crate::group::tests::rig::topic_id;

/// Each member reads the topics at some places of `sizes`, and had the target at its own of `old`.
fn run(
    assignor: Assignor,
    sizes: &[i32],
    reads: &[Vec<usize>],
    old: &[Partitions],
) -> Vec<Partitions> {
    let (ids, none) =
        (Vec::from_iter((0..reads.len()).map(|it| format!("{it:04}"))), Partitions::new());
    let members = reads.iter().enumerate().map(|(at, topics)| Subscriber {
        id: &ids[at],
        instance_id: None,
        topics: topics.iter().map(|&it| (topic_id(it as u128), sizes[it])).collect(),
        target: old.get(at).unwrap_or(&none),
    });
    let members = Vec::from_iter(members);
    let targets = assign(assignor, &members);
    let all = Vec::from_iter(targets.iter().flatten());
    assert_eq!(Partitions::from_iter(all.iter().map(|it| **it)).len(), all.len());
    for (member, target) in members.iter().zip(&targets) {
        let reads = |topic, index| member.topics.iter().any(|it| it.0 == topic && index < it.1);
        assert!(target.iter().all(|key| reads(key.topic, key.index)));
    }
    targets
}

fn sizes(rng: &mut Rng) -> Vec<i32> {
    (0..rng.usize(1..6)).map(|_| rng.i32(1..30)).collect()
}

#[test]
fn uniform_is_even_and_moves_as_few_as_it_can_where_all_read_the_same() {
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let (sizes, mut old) = (sizes(&mut rng), Vec::new());
        let total = sizes.iter().sum::<i32>() as usize;
        for _ in 0..6 {
            let count = rng.usize(1..12);
            rng.shuffle(&mut old);
            old.truncate(count);
            let new = run(Uniform, &sizes, &vec![Vec::from_iter(0..sizes.len()); count], &old);
            let (least, extra) = (total / count, total % count);
            assert!(new.iter().all(|it| (least..=least + 1).contains(&it.len())), "seed {seed}");
            let kept: usize = old.iter().zip(&new).map(|(a, b)| a.intersection(b).count()).sum();
            let could_keep = old.iter().map(|it| it.len().min(least)).sum::<usize>()
                + old.iter().filter(|it| it.len() > least).count().min(extra);
            assert_eq!(kept, could_keep, "seed {seed}");
            old = new;
        }
    }
}

#[test]
fn uniform_leaves_no_move_that_would_even_out_unlike_subscriptions() {
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let (sizes, mut old) = (sizes(&mut rng), Vec::new());
        for _ in 0..4 {
            let count = rng.usize(1..10);
            let mut some = || Vec::from_iter((0..sizes.len()).filter(|_| rng.bool()));
            let reads = Vec::from_iter((0..count).map(|_| some()));
            let new = run(Uniform, &sizes, &reads, &old);
            for (giver, (taker, topics)) in
                new.iter().flat_map(|it| new.iter().zip(&reads).map(move |other| (it, other)))
            {
                let can_take = |key: &_| topics.iter().any(|&it| topic_id(it as u128) == *key);
                let is_movable = giver.iter().any(|key| can_take(&key.topic));
                assert!(!is_movable || giver.len() <= taker.len() + 1, "seed {seed}");
            }
            assert_eq!(run(Uniform, &sizes, &reads, &new), new, "seed {seed}");
            old = new;
        }
    }
}

#[test]
fn range_gives_a_member_the_same_run_of_like_topics() {
    let targets = run(Range, &[7, 7], &vec![vec![0, 1]; 3], &[]);
    for (target, expected) in targets.iter().zip([0..3, 3..5, 5..7]) {
        let expected = Vec::from_iter(expected);
        assert_eq!(by_topic(target), [0, 1].map(|it| (topic_id(it), expected.clone())));
    }
}
