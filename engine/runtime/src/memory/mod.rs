//! The memory budget: one figure, split evenly over the shards, and the pools that hold its parts.

mod pool;

use bytes::Bytes;
pub use pool::{Charge, MemoryPool};

/// The least that one shard works with.
pub const MIN_SHARD_BYTES: u64 = 2 << 20;

/// Shares `buffer`, and keeps `charge` until the last slice of it is gone.
pub fn charged(buffer: impl AsRef<[u8]> + Send + 'static, charge: Charge) -> Bytes {
    struct Owner<B> {
        buffer: B,
        _charge: Charge,
    }
    impl<B: AsRef<[u8]>> AsRef<[u8]> for Owner<B> {
        fn as_ref(&self) -> &[u8] {
            self.buffer.as_ref()
        }
    }
    Bytes::from_owner(Owner { buffer, _charge: charge })
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn slice_keeps_its_whole_allocation_charged() {
        let pool = MemoryPool::new(1000);
        let slice = charged(vec![0; 800], pool.try_charge(800).unwrap()).slice(..1);
        assert!(pool.try_charge(201).is_none());
        drop(slice);
        assert_eq!(pool.used_bytes(), 0);
    }

    #[test]
    fn small_charges_do_not_overtake_a_waiter() {
        let pool = MemoryPool::new(1000);
        let held = pool.try_charge(1).unwrap();
        let mut oversize = Box::pin(pool.charge(5000));
        assert!(oversize.as_mut().now_or_never().is_none());
        assert!(pool.try_charge(1).is_none());
        drop(held);
        drop(oversize.now_or_never().unwrap());
        assert!(pool.try_charge(1000).is_some());
    }

    #[test]
    fn cancelled_waiter_unblocks_the_pool() {
        let pool = MemoryPool::new(1000);
        let _held = pool.try_charge(500).unwrap();
        assert!(pool.charge(600).now_or_never().is_none());
        assert!(pool.try_charge(500).is_some());
    }
}
