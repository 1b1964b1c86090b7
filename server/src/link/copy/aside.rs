//! Keeps the records that only this side has when a link is turned round, in a file that is a segment.

use std::ops::Range;
use std::path::PathBuf;

use tailrace_engine::local::{ReadRequest, Visibility};
use tailrace_engine::{Batches, Error, LeaderEpoch, Offset, Result};
use tailrace_runtime::{IoOwner, OpenMode};

use crate::replica::Replica;
use crate::shard::Shard;

/// In a data directory. The broker never removes what is in it.
const DIR: &str = "tailrace.aside";

const STEP_BYTES: usize = 1 << 20;

/// Returns the file's path, once that is durable.
pub async fn keep(
    shard: &Shard,
    replica: &Replica,
    offsets: Range<Offset>,
    epoch: LeaderEpoch,
) -> Result<PathBuf> {
    let (home, log) = (&shard.dirs[replica.dir], &replica.log);
    let dir = home.path.join(DIR).join(&replica.name).join(format!("epoch-{epoch}"));
    let path = dir.join(format!("{:020}.log", offsets.start.0));
    let (mut next, mut position) = (offsets.start, 0);
    while next < offsets.end {
        let request =
            ReadRequest { visibility: Visibility::LogEnd, ..ReadRequest::new(next, STEP_BYTES) };
        let bytes = log.read(request, IoOwner::CATCH_UP).await?;
        let last = Batches::new(&bytes).last().ok_or(Error::Closed)??;
        next = last.header().last_offset().next();
        // The log is cut once this epoch has ended, and a whole file may be there by then.
        replica.leading(epoch, |_| ()).map_err(|_| Error::Closed)?;
        let (dir, path, is_last, at) = (dir.clone(), path.clone(), next >= offsets.end, position);
        position += bytes.len() as u64;
        let write = home.run(move |disk, _| {
            disk.admit_blocking(bytes.len() as u64, false)?;
            if at == 0 {
                disk.create_dir(&dir)?;
            }
            let unfinished = path.with_extension("tmp");
            let file =
                disk.open(&unfinished, if at == 0 { OpenMode::Replace } else { OpenMode::Write })?;
            file.write_all_at(&bytes, at)?;
            file.sync()?;
            if is_last {
                disk.rename(&unfinished, &path)?;
                dir.ancestors().take(4).try_for_each(|it| disk.sync_dir(it))?;
            }
            Ok(())
        });
        write.await?;
    }
    Ok(path)
}
