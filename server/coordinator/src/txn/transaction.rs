//! The rules for one transactional id. There is no I/O here, and no clock.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError::{
    self, InvalidProducerIdMapping, InvalidTxnState, ProducerFenced,
};

use crate::codec::Text;

/// The last epoch that a producer is given. One more is left for the marker that fences it.
pub const LAST_EPOCH: i16 = i16::MAX - 1;

/// A topic's name, and a partition of it.
pub type Partition = (Text, i32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Producer {
    pub id: i64,
    pub epoch: i16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Empty,
    Ongoing,
    /// Decided, with markers still to write.
    Ending {
        is_commit: bool,
    },
    Ended {
        is_commit: bool,
    },
}

impl State {
    /// In the order of Kafka's numbers for them.
    pub const ALL: [State; 6] = [
        State::Empty,
        State::Ongoing,
        State::Ending { is_commit: true },
        State::Ending { is_commit: false },
        State::Ended { is_commit: true },
        State::Ended { is_commit: false },
    ];

    pub fn number(self) -> usize {
        State::ALL.iter().position(|it| *it == self).unwrap_or_default()
    }

    pub fn name(self) -> &'static str {
        ["Empty", "Ongoing", "PrepareCommit", "PrepareAbort", "CompleteCommit", "CompleteAbort"]
            [self.number()]
    }
}

/// Why a request was not carried out. Only the first is final.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Objection {
    Refused(ResponseError),
    /// Markers are being written.
    Busy,
    /// It takes a new producer id, and none was given.
    NeedsId,
}

impl From<ResponseError> for Objection {
    fn from(code: ResponseError) -> Objection {
        Objection::Refused(code)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transaction {
    pub producer: Producer,
    /// Who the producer was before its epoch last rose, if the same client may go on from there. It
    /// tells a retry from a producer that another has replaced.
    pub previous: Option<Producer>,
    /// The id that it takes once the markers are written, if its epochs have run out.
    pub next_id: Option<i64>,
    pub timeout_ms: i32,
    pub state: State,
    pub partitions: BTreeSet<Partition>,
    pub started_ms: Option<i64>,
    pub updated_ms: i64,
    /// Whether its markers carry an epoch above that of its records.
    pub raises_epoch: bool,
}

impl Transaction {
    pub fn new(id: i64, timeout_ms: i32) -> Transaction {
        Transaction {
            producer: Producer { id, epoch: 0 },
            previous: None,
            next_id: None,
            timeout_ms,
            state: State::Empty,
            partitions: BTreeSet::new(),
            started_ms: None,
            updated_ms: 0,
            raises_epoch: false,
        }
    }

    /// InitProducerId. `claimed` is who a client that goes on says that it is.
    pub fn init(
        &mut self,
        claimed: Option<Producer>,
        timeout_ms: i32,
        spare_id: Option<i64>,
    ) -> Result<Producer, Objection> {
        let is_retry = claimed.is_some() && claimed == self.previous;
        if claimed.is_some_and(|it| it != self.producer) && !is_retry {
            return Err(ProducerFenced.into());
        }
        match self.state {
            State::Ending { .. } => return Err(Objection::Busy),
            State::Ongoing => {
                self.abort(claimed.is_some());
                return Err(Objection::Busy);
            }
            _ if is_retry && self.producer.epoch <= LAST_EPOCH => {}
            _ if self.producer.epoch >= LAST_EPOCH => {
                self.producer = Producer { id: spare_id.ok_or(Objection::NeedsId)?, epoch: 0 };
            }
            _ => self.producer.epoch += 1,
        }
        (self.state, self.previous, self.timeout_ms, self.started_ms) =
            (State::Empty, claimed, timeout_ms, None);
        Ok(self.producer)
    }

    /// Whether `producer` may write now.
    pub fn admit(&self, producer: Producer) -> Result<(), Objection> {
        match self.state {
            State::Ending { .. } if self.successor() == producer => Err(Objection::Busy),
            _ if producer.id != self.producer.id => Err(InvalidProducerIdMapping.into()),
            _ if producer.epoch != self.producer.epoch || producer.epoch > LAST_EPOCH => {
                Err(ProducerFenced.into())
            }
            State::Ending { .. } => Err(Objection::Busy),
            _ => Ok(()),
        }
    }

    pub fn add(
        &mut self,
        producer: Producer,
        partitions: &[Partition],
        now_ms: i64,
    ) -> Result<(), Objection> {
        self.admit(producer)?;
        if self.state != State::Ongoing {
            (self.state, self.previous, self.started_ms) = (State::Ongoing, None, Some(now_ms));
        }
        for (topic, index) in partitions {
            // A topic's partitions share its name.
            let known =
                self.partitions.range((topic.clone(), 0)..).next().filter(|it| it.0 == *topic);
            self.partitions.insert((known.map_or(topic, |it| &it.0).clone(), *index));
        }
        Ok(())
    }

    /// EndTxn. With `raises_epoch` (KIP-890), the producer goes on as the one that is returned, so
    /// nothing that it sent for this transaction can touch the next.
    pub fn end(
        &mut self,
        producer: Producer,
        is_commit: bool,
        raises_epoch: bool,
        spare_id: Option<i64>,
    ) -> Result<Producer, Objection> {
        let is_repeat = match self.state {
            State::Ending { .. } | State::Ended { .. } if raises_epoch => {
                self.previous == Some(producer) && self.successor().epoch <= LAST_EPOCH
            }
            State::Ending { .. } | State::Ended { .. } => producer == self.producer,
            _ => false,
        };
        match self.state {
            State::Ending { is_commit: it } if is_repeat && it == is_commit => {
                return Err(Objection::Busy);
            }
            State::Ended { is_commit: it } if is_repeat && it == is_commit => {
                return Ok(self.producer);
            }
            _ if is_repeat => return Err(InvalidTxnState.into()),
            _ => self.admit(producer)?,
        }
        // A client that has not heard whether its first write was taken may abort all the same.
        if self.state != State::Ongoing && (is_commit || !raises_epoch) {
            return Err(InvalidTxnState.into());
        }
        if raises_epoch {
            if producer.epoch == LAST_EPOCH {
                self.next_id = Some(spare_id.ok_or(Objection::NeedsId)?);
            }
            (self.previous, self.producer.epoch) = (Some(producer), producer.epoch + 1);
        }
        (self.state, self.raises_epoch) = (State::Ending { is_commit }, raises_epoch);
        Ok(self.successor())
    }

    /// The coordinator's own abort of an open transaction. It fences the producer, which with
    /// `may_go_on` can ask for the new epoch.
    pub fn abort(&mut self, may_go_on: bool) {
        assert_eq!(self.state, State::Ongoing, "only an open transaction can be aborted");
        self.previous = may_go_on.then_some(self.producer);
        self.producer.epoch = self.producer.epoch.saturating_add(1);
        (self.state, self.raises_epoch) = (State::Ending { is_commit: false }, true);
    }

    /// Every marker is committed.
    pub fn complete(&mut self) {
        let State::Ending { is_commit } = self.state else {
            panic!("markers were written for a transaction that is {:?}", self.state)
        };
        (self.producer, self.next_id) = (self.successor(), None);
        (self.state, self.partitions) = (State::Ended { is_commit }, BTreeSet::new());
    }

    fn successor(&self) -> Producer {
        self.next_id.map_or(self.producer, |id| Producer { id, epoch: 0 })
    }

    /// When it is aborted, or with no transaction open, forgotten.
    pub fn deadline_ms(&self, expiration_ms: i64) -> Option<i64> {
        match self.state {
            State::Ongoing => Some(
                self.started_ms.unwrap_or(self.updated_ms).saturating_add(self.timeout_ms.into()),
            ),
            State::Ending { .. } => None,
            _ => Some(self.updated_ms.saturating_add(expiration_ms)),
        }
    }
}
