//! Reads a group for a response, within the memory that the request has reserved.

use kafka_protocol::ResponseError;
use tailrace_coordinator::group::{Coordinator, GroupTable, Step};

use crate::api::reservation::Reservation;
use crate::api::response::{Hangup, Unanswered};

/// A small request can name a large group many times.
const MAX_RESPONSE_BYTES: usize = 128 << 20;

/// What is read before it is reserved for.
const UNRESERVED_BYTES: usize = 16 << 10;

/// A response that lists what groups hold.
pub struct Listing<'a> {
    groups: &'a Coordinator,
    memory: &'a mut Reservation,
    size_bytes: usize,
}

impl<'a> Listing<'a> {
    pub fn new(groups: &'a Coordinator, memory: &'a mut Reservation) -> Listing<'a> {
        Listing { groups, memory, size_bytes: 0 }
    }

    /// What `look` finds in group `id`. `weigh` says how much memory that will take, up to its being
    /// encoded. A large find is dropped until that is reserved, and looked up again.
    pub async fn read<T: Send + 'static>(
        &mut self,
        id: &str,
        look: impl FnOnce(&GroupTable, &str, &Step) -> T + Clone + Send + 'static,
        weigh: fn(&T) -> usize,
    ) -> Result<Result<T, ResponseError>, Unanswered> {
        let mut reserved_bytes = 0;
        loop {
            let look = look.clone();
            let found = self.groups.call(id, move |table, id, step| {
                let found = look(table, id, step);
                let size_bytes = weigh(&found);
                // The slack is for a group that grows meanwhile.
                let fits = size_bytes <= 2 * reserved_bytes + UNRESERVED_BYTES;
                Ok((fits.then_some(found), size_bytes))
            });
            let (found, size_bytes) = match found.await {
                Ok(weighed) => weighed,
                Err(code) => return Ok(Err(code)),
            };
            let more_bytes = size_bytes.saturating_sub(reserved_bytes);
            (reserved_bytes, self.size_bytes) =
                (reserved_bytes + more_bytes, self.size_bytes + more_bytes);
            if self.size_bytes > MAX_RESPONSE_BYTES {
                return Err(
                    Hangup(format!("a response would pass {MAX_RESPONSE_BYTES} bytes")).into()
                );
            }
            self.memory.try_grow(more_bytes)?;
            if let Some(found) = found {
                return Ok(Ok(found));
            }
        }
    }
}
