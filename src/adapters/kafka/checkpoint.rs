//! Periodic work beside the pipeline: checkpoints, lag, and trimming the routing topic.

use std::time::Duration;

use futures::executor::block_on;
use rdkafka::{Offset, TopicPartitionList};

use super::client::{self, Offsets};
use super::group::{Lane, Positions};
use super::status::{Every, Phase, Shared};
use super::topics::{Topics, admin_options};
use super::{Doing, Halt, Step};
use crate::documents::Documents;
use crate::error::Result;
use crate::failpoint;

const CHECKPOINT: &str = "kafka-checkpoint";
const INSTANCE: &str = "kafka-instance";
const SURVEY_INTERVAL: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_millis(50);

/// This directory's name among the instances, and the changelog offsets that it reflects.
pub(super) fn load(documents: &Documents) -> Result<(String, Offsets)> {
    let store = documents.store()?;
    let instance = store.note(INSTANCE)?.unwrap_or_else(|| uuid::Uuid::new_v4().simple().to_string());
    store.set_note(INSTANCE, &instance)?;
    store.sync()?;
    Ok((instance, store.note(CHECKPOINT)?.unwrap_or_default()))
}

/// Writes the state, and after it the offsets that were reflected before the writing began.
pub(super) fn checkpoint(shared: &Shared) -> Result<()> {
    let (store, reflected) = (shared.documents.store()?, shared.status.lock().reflected.clone());
    if store.note::<Offsets>(CHECKPOINT)?.is_some_and(|written| written == reflected) {
        return Ok(());
    }
    store.check_space()?;
    block_on(shared.documents.write_all())?;
    failpoint::hit("kafka::checkpointing");
    store.set_note(CHECKPOINT, &reflected)?;
    store.sync()
}

pub(super) fn run(shared: &Shared) {
    let (mut survey_due, mut checkpoint_due) =
        (Every::new(SURVEY_INTERVAL), Every::new(shared.options.checkpoint_interval));
    let mut trimmed = Positions::new();
    while !shared.stop.is_cancelled() {
        std::thread::sleep(TICK);
        let result = match () {
            () if survey_due.tick() => survey(shared),
            () if lacks_owners(shared) => shared.find_owners(),
            () if checkpoint_due.tick() => {
                checkpoint(shared).map_err(Halt::from).and_then(|()| trim(shared, &mut trimmed))
            }
            () => continue,
        };
        match result {
            Err(Halt::Fatal(error)) if !shared.stop.is_cancelled() => shared.fail(error),
            Err(Halt::Retry(reason)) => tracing::warn!("{reason}"),
            _ => {}
        }
    }
}

fn lacks_owners(shared: &Shared) -> bool {
    let status = shared.status.lock();
    status.phase == Phase::Running && status.owners.is_none() && status.unreachable.is_none()
}

/// Measures the lag, follows the owners, and notices a changelog that was replaced under us.
fn survey(shared: &Shared) -> Step<()> {
    shared.probe.connection_error();
    let verified = Topics::new(&shared.options, &shared.probe).verify_origin(&shared.origin);
    shared.status.lock().unreachable =
        if let Err(Halt::Retry(reason)) = &verified { Some(reason.clone()) } else { None };
    verified?;
    let (lanes, mut ends) = (shared.status.lock().committed.clone(), Positions::new());
    for routed in [false, true] {
        let partitions = lanes.keys().filter(|lane| lane.routed == routed).map(|lane| lane.partition);
        let found =
            client::offsets(&shared.probe.0, shared.options.lane_topic(routed), partitions, Offset::End)?;
        ends.extend(found.into_iter().map(|(partition, end)| (Lane { routed, partition }, end)));
    }
    shared.status.lock().ends = ends;
    shared.find_owners()
}

/// The routing topic never expires a record by itself, so those that have been folded are deleted.
fn trim(shared: &Shared, trimmed: &mut Positions) -> Step<()> {
    let (committed, mut list) = (shared.status.lock().committed.clone(), TopicPartitionList::new());
    let what = format!("trim the topic {}", shared.options.routing);
    for (lane, offset) in committed
        .iter()
        .filter(|(lane, offset)| lane.routed && **offset > trimmed.get(lane).copied().unwrap_or(0))
    {
        list.add_partition_offset(&shared.options.routing, lane.partition, Offset::Offset(*offset))
            .doing(&what)?;
    }
    if list.count() > 0 {
        let admin = Topics::new(&shared.options, &shared.probe).admin()?;
        let results = block_on(admin.delete_records(&list, &admin_options())).doing(&what)?;
        results.elements().iter().try_for_each(|element| element.error()).doing(&what)?;
    }
    *trimmed = committed;
    Ok(())
}
