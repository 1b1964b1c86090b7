//! One remote segment, opened for reading. All of this runs on the remote threads.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use tailrace_engine::format::{Abort, ChunkIndex, Downloaded, Object, Section};
use tailrace_engine::{Batch, BatchError, Batches, Offset, TimedOffset};
use tailrace_metadata::RemoteSegment;

use crate::access::Access;
use crate::cache::Claim;
use crate::store::StoreError;

/// How many chunks are kept coming for a reader that reads on.
const AHEAD_CHUNKS: usize = 16;

/// The most that one request asks for.
const RUN_CHUNKS: usize = 8;

pub struct RemoteBatches {
    pub downloaded: Downloaded,
    pub first_batch_bytes: usize,
    /// Those that overlap them.
    pub aborts: Vec<Abort>,
}

pub struct OpenSegment {
    access: Arc<Access>,
    key: String,
    segment: RemoteSegment,
    index: Arc<ChunkIndex>,
}

/// One section, past the cache.
pub async fn download(access: &Access, key: &str, section: Section) -> Result<Vec<u8>, StoreError> {
    access.fetch_throttle.take(section.size_bytes as usize).await;
    let mut download = access.store.get(key, section, section).await?;
    let bytes = download.next(section).await?;
    download.finish().await;
    Ok(bytes)
}

fn damaged(error: BatchError) -> StoreError {
    StoreError::other(format!("a batch is damaged: {error}"))
}

impl OpenSegment {
    pub async fn open(
        access: Arc<Access>,
        key: String,
        segment: RemoteSegment,
    ) -> Result<Arc<OpenSegment>, StoreError> {
        let section = segment.layout().index;
        let load = async { Ok(ChunkIndex::decode(&download(&access, &key, section).await?)?) };
        let index = access.cache.index(segment.id, 2 * section.size_bytes as usize, load).await?;
        Ok(Arc::new(OpenSegment { access, key, segment, index }))
    }

    fn size_of(&self, number: usize) -> usize {
        self.index.chunks[number].section.size_bytes as usize
    }

    async fn chunk(
        self: &Arc<Self>,
        number: usize,
        may_read_ahead: bool,
    ) -> Result<Bytes, StoreError> {
        let (cache, id) = (&self.access.cache, self.segment.id);
        let reads_on = cache.has((id, number)) || cache.has((id, number.wrapping_sub(1)));
        let (slot, claim) = cache.demand((id, number), self.size_of(number)).await;
        claim.into_iter().for_each(|claim| self.fill(vec![claim]));
        if may_read_ahead && reads_on {
            self.read_ahead(number + 1);
        }
        slot.wait().await
    }

    /// Tops up what is coming from `first` on, once there is room for a request of a good size.
    fn read_ahead(self: &Arc<Self>, first: usize) {
        let (cache, id, chunks) = (&self.access.cache, self.segment.id, &self.index.chunks);
        // Under a throttle, others would wait behind it.
        let allowed_bytes =
            self.access.fetch_throttle.rate().map_or(usize::MAX, |it| it as usize / 2);
        let Some(start) = chunks.get(first).map(|it| it.section.position) else { return };
        let limit = start.saturating_add(cache.ahead_bytes().min(allowed_bytes) as u64);
        let end = self.index.holding(limit).min(first + AHEAD_CHUNKS);
        let Some(missing) = (first..end).find(|&number| !cache.has((id, number))) else { return };
        let run = ((end - first) / 2).clamp(1, RUN_CHUNKS);
        for from in
            (missing..end).step_by(run).filter(|from| from + run <= end || end == chunks.len())
        {
            let wanted =
                (from..end.min(from + run)).map(|number| ((id, number), self.size_of(number)));
            self.fill(cache.claim_ahead(wanted));
        }
    }

    /// Downloads chunks that lie back to back with one request, in a task that outlives its reader.
    fn fill(self: &Arc<Self>, claims: Vec<Claim>) {
        let section = |claim: &Claim| self.index.chunks[claim.key.1].section;
        let Some((first, last)) = claims.first().map(section).zip(claims.last().map(section))
        else {
            return;
        };
        let this = self.clone();
        tokio::spawn(async move {
            let OpenSegment { access, key, index, .. } = &*this;
            access.fetch_throttle.take((last.range().end - first.position) as usize).await;
            let mut download = access.store.get(key, first, last).await;
            for claim in claims {
                let result = match &mut download {
                    Ok(download) => download.next(index.chunks[claim.key.1].section).await,
                    Err(error) => Err(error.clone()),
                };
                if let Err(error) = &result {
                    download = Err(error.clone());
                }
                access.cache.settle(claim, result);
            }
            if let Ok(download) = download {
                download.finish().await;
            }
        });
    }

    /// Whole batches from the one that reaches `offset`: up to `max_bytes`,
    /// but at least one. It waits for one chunk only. `None` if no batch reaches it.
    pub async fn batches(
        self: &Arc<Self>,
        offset: Offset,
        max_bytes: usize,
    ) -> Result<Option<RemoteBatches>, StoreError> {
        let mut number = self.index.reaching(offset);
        let Some(first) = self.index.chunks.get(number) else { return Ok(None) };
        let (mut position, mut pieces) = (first.section.position, Vec::new());
        let (mut size_bytes, mut first_batch_bytes, mut next_offset) = (0, 0, offset);
        let mut next = Some(self.chunk(number, true).await?);
        while let Some(chunk) = next {
            let (mut from, mut to) = (0, 0);
            for batch in Batches::new(&chunk) {
                let header = *batch.map_err(damaged)?.header();
                if header.last_offset() < offset {
                    from += header.size_bytes();
                } else if header.base_offset() >= self.segment.end
                    || (size_bytes > 0 && size_bytes + header.size_bytes() > max_bytes)
                {
                    break;
                } else {
                    first_batch_bytes =
                        if size_bytes == 0 { header.size_bytes() } else { first_batch_bytes };
                    size_bytes += header.size_bytes();
                    next_offset = header.last_offset().next();
                }
                to += header.size_bytes();
            }
            position += from as u64;
            pieces.extend((to > from).then(|| chunk.slice(from..to)));
            number += 1;
            // A sliver of the next chunk would keep all of it in memory.
            let fits = number < self.index.chunks.len()
                && size_bytes + self.size_of(number) / 2 <= max_bytes;
            next = (to == chunk.len() && fits)
                .then(|| self.access.cache.ready((self.segment.id, number)))
                .flatten();
        }
        let offsets = offset..next_offset;
        let aborts = self.index.aborts.iter().filter(|it| it.overlaps(&offsets)).copied().collect();
        let (object, next_offset) = (self.clone(), Some(next_offset));
        let downloaded = Downloaded { pieces, object, position, size_bytes, next_offset };
        Ok((size_bytes > 0).then_some(RemoteBatches { downloaded, first_batch_bytes, aborts }))
    }

    /// The largest timestamp of the offsets that are read from it, or -1.
    pub async fn max_timestamp(self: &Arc<Self>) -> Result<i64, StoreError> {
        let (offsets, mut largest) = (self.segment.start..self.segment.end, -1);
        let edges = [offsets.start, Offset(offsets.end.0 - 1)].map(|it| self.index.reaching(it));
        for (number, chunk) in
            self.index.chunks.iter().enumerate().take(edges[1] + 1).skip(edges[0])
        {
            if !edges.contains(&number) {
                largest = chunk.max_timestamp.max(largest);
                continue;
            }
            for batch in Batches::new(&self.chunk(number, false).await?) {
                for record in batch.and_then(|it| it.records()).map_err(damaged)?.iter() {
                    let record = record.map_err(damaged)?;
                    if offsets.contains(&record.offset) {
                        largest = largest.max(record.timestamp);
                    }
                }
            }
        }
        Ok(largest)
    }

    /// The first record whose timestamp is at least `timestamp_ms`.
    pub async fn find_time(
        self: &Arc<Self>,
        timestamp_ms: i64,
    ) -> Result<Option<TimedOffset>, StoreError> {
        let offsets = self.segment.start..self.segment.end;
        let search = |batch: Batch<'_>| TimedOffset::first_in(batch, timestamp_ms, offsets.start);
        for number in self.index.reaching(offsets.start)..self.index.chunks.len() {
            if self.index.chunks[number].max_timestamp >= timestamp_ms {
                for batch in Batches::new(&self.chunk(number, false).await?) {
                    if let Some(found) = batch.and_then(search).map_err(damaged)? {
                        return Ok(Some(found).filter(|it| offsets.contains(&it.offset)));
                    }
                }
            }
        }
        Ok(None)
    }
}

impl Object for OpenSegment {
    fn read(self: Arc<Self>, position: u64) -> BoxFuture<'static, io::Result<Bytes>> {
        let task = self.access.runtime.clone().spawn(async move {
            let number = self.index.holding(position);
            let chunk = self.index.chunks.get(number).ok_or(io::ErrorKind::UnexpectedEof)?;
            let bytes = self.chunk(number, false).await.map_err(io::Error::other)?;
            Ok(bytes.slice((position - chunk.section.position) as usize..))
        });
        Box::pin(async { task.await? })
    }
}
