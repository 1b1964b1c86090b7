//! The order of an import's steps: plan, copy, store the metadata, commit, report.

use std::path::Path;

use anyhow::{Result, anyhow, bail};
use tailrace_coordinator::group::OFFSETS_TOPIC;
use tailrace_engine::{Backend, Engine, LeaderEpoch, LogConfig, Offset};
use tailrace_runtime::{Disk, block_on, now_ms};

use super::census::{Census, PRODUCER_ID_CEILING};
use super::copy::{self, Copier};
use super::error::{During, LET_KAFKA_RECOVER};
use super::kraft;
use super::meter::Meter;
use super::options::Options;
use super::plan::{Plan, PlannedTopic};
use super::report::{Remarks, Report, TopicReport};
use super::source::{Source, SourceLog};
use super::store::{self, Firsts};
use super::target::Target;

/// Imports everything, or leaves the data directory without any of it. It blocks, and must not be
/// called from an async task.
pub fn import(options: &Options) -> Result<Report> {
    let disk = Disk::real(&[]);
    let result = Import::prepare(&disk, options).and_then(|it| it.run(options));
    disk.stop();
    result
}

struct Import<'a> {
    disk: &'a Disk,
    source: Source,
    plan: Plan,
    census: Census,
    warnings: Remarks,
}

impl<'a> Import<'a> {
    fn prepare(disk: &'a Disk, options: &Options) -> Result<Import<'a>> {
        let source = Source::open(&options.from)?;
        let metadata = kraft::read(disk, &source.metadata_log)?;
        let (plan, mut warnings) = Plan::new(&source, metadata, options)?;
        if plan.logs().any(|it| it.unsynced_from.is_some()) {
            warnings.add(
                "Kafka did not stop cleanly, so records that were deleted just before may be back",
            );
        }
        Ok(Import { disk, source, plan, census: Census::default(), warnings })
    }

    fn run(mut self, options: &Options) -> Result<Report> {
        let names = self.plan.logs().map(|it| it.name.as_str()).collect();
        let needed_bytes = self.plan.logs().map(copy::needed_bytes).sum();
        let mut target = Target::examine(&options.data_dir, &options.from, &names, needed_bytes)?;
        let verb = if options.dry_run { "checking" } else { "copying" };
        let meter = Meter::new(verb, self.plan.logs().map(copy::segment_bytes).sum());
        if options.dry_run {
            let firsts = self.copy_logs(None, meter)?;
            return Ok(self.report(firsts, options));
        }
        target.begin()?;
        match self.build(&target.staging(), meter) {
            Ok(firsts) => target.commit().map(|()| self.report(firsts, options)),
            Err(error) => {
                target.abandon();
                Err(error)
            }
        }
    }

    fn build(&mut self, dir: &Path, meter: Meter) -> Result<Firsts> {
        let engine = Engine::builder().backend(Backend::Epoll).start()?;
        let firsts = self.copy_logs(Some((dir, &engine)), meter)?;
        engine.shutdown()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let storing = store::create(dir, self.source.node, &self.plan, firsts);
        let stored = runtime.during("start work on", dir)?.block_on(storing);
        stored.map_err(|why| anyhow!("cannot store the metadata: {why}"))?;
        Ok(firsts)
    }

    /// Without `to`, it only reads.
    fn copy_logs(&mut self, to: Option<(&Path, &Engine)>, mut meter: Meter) -> Result<Firsts> {
        for topic in &self.plan.topics {
            for log in &topic.logs {
                let dir = to.map(|(root, _)| root.join(&log.name));
                meter.advance(&log.name, 0);
                let copier = Copier {
                    disk: self.disk,
                    log,
                    is_offsets: topic.name == OFFSETS_TOPIC,
                    target: dir.as_deref(),
                    census: &mut self.census,
                    warnings: &mut self.warnings,
                    meter: &mut meter,
                };
                let end = copier.run()?;
                if log.log_start > end {
                    // New records would take offsets that readers have passed.
                    let (name, start) = (&log.name, log.log_start);
                    bail!("{name} ends at {end}, before its start at {start}; {LET_KAFKA_RECOVER}");
                }
                if let Some((dir, (_, engine))) = dir.zip(to) {
                    block_on(settle(engine, &dir, log, end))?;
                }
            }
        }
        self.source.check_is_unchanged()?;
        let last_epoch = self.plan.last_leader_epoch.max(self.census.last_epoch.unwrap_or(-1));
        let producer_id = self.plan.next_producer_id.max(self.census.next_producer_id);
        match last_epoch.checked_add(1).filter(|_| producer_id <= PRODUCER_ID_CEILING) {
            Some(epoch) => Ok(Firsts { leader_epoch: LeaderEpoch(epoch), producer_id }),
            None => bail!("Kafka's leader epochs or producer ids leave no room above them"),
        }
    }

    fn report(self, firsts: Firsts, options: &Options) -> Report {
        let Import { source, plan, census, mut warnings, .. } = self;
        // How long a start with no settings file keeps an idle group's offsets.
        let retention_ms = plan.broker.plain.broker().groups.offsets_retention.as_millis() as i64;
        census.review_groups(now_ms() - retention_ms, &mut warnings);
        let topic = |PlannedTopic { name, id, configs, logs }: &PlannedTopic| {
            let config = plan.broker.plain.topic(configs);
            TopicReport {
                name: name.clone(),
                id: id.to_string(),
                partitions: logs.len(),
                size_bytes: logs.iter().map(copy::segment_bytes).sum(),
                compact: config.compact,
                retention_ms: config.retention_ms.filter(|_| config.delete),
                settings: configs.clone(),
            }
        };
        Report {
            node_id: source.node.0,
            topics: plan.topics.iter().map(topic).collect(),
            groups: census.group_count(),
            broker_settings: plan.broker.cluster_wide.len() + plan.broker.this_broker.len(),
            quotas: plan.quotas.len(),
            acls: plan.acls.len(),
            credentials: plan.credentials.len(),
            first_leader_epoch: firsts.leader_epoch.0,
            first_producer_id: firsts.producer_id,
            warnings: warnings.lines(options.json),
        }
    }
}

/// Recovers a copied log, which gives it indexes and a checkpoint, and sets where it starts.
async fn settle(engine: &Engine, dir: &Path, source: &SourceLog, end: Offset) -> Result<()> {
    let log = engine.open_log(dir, LogConfig::default()).await?;
    let found = log.offsets().await?;
    if found.end != end {
        bail!("the copy of {} ends at {}, not at {end}", source.name, found.end);
    }
    if source.log_start > found.start {
        log.delete_before(source.log_start).await?;
    }
    Ok(log.close().await?)
}
