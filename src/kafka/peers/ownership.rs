//! Which instance may answer for a Url.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::RwLockReadGuard;

use crate::kafka::pipeline::pulse::SILENCE;
use crate::kafka::topics::record::partition_of;
use crate::kafka::{Phase, Shared, Standing, Survey};
use crate::model::Found;
use crate::support::error::{Error, Result, excerpt};

/// Fails rather than answer from state that may be behind the changelog. It needs a tokio runtime.
pub(crate) async fn find(shared: &Shared, url: &str) -> Result<Found> {
    let _settled = settled(shared).await?;
    match View::of(shared)?.owner_of(partition_of(url, shared.changelog.partitions))? {
        Some(owner) => Ok(Found::Elsewhere(owner)),
        None => shared.documents.get(url).await.map(Found::Here),
    }
}

/// While this is held, the actors have all that the broker has committed.
async fn settled(shared: &Shared) -> Result<RwLockReadGuard<'_, ()>> {
    let settled = tokio::time::timeout(SILENCE, shared.settling.read()).await;
    settled.map_err(|_| busy("a transaction is taking long to commit"))
}

/// Runs `read`, and fails unless this instance has owned `partitions` throughout.
pub(crate) async fn as_owner<T>(
    shared: &Shared,
    partitions: &BTreeSet<i32>,
    read: impl Future<Output = Result<T>>,
) -> Result<T> {
    let session = || {
        let view = View::of(shared)?;
        for partition in partitions {
            if view.owner_of(*partition)?.is_some() {
                return Err(busy("the instances do not agree yet on which of them owns what"));
            }
        }
        Ok(view.standing.session)
    };
    drop(settled(shared).await?);
    let before = session()?;
    let value = read.await?;
    if session()? == before { Ok(value) } else { Err(busy("the partitions have just moved")) }
}

/// Every partition, by the advertised URL of its owner. `None` stands for this instance.
pub(crate) fn owners(shared: &Shared) -> Result<BTreeMap<Option<String>, BTreeSet<i32>>> {
    let (view, mut owners) = (View::of(shared)?, BTreeMap::<_, BTreeSet<i32>>::new());
    for partition in 0..shared.changelog.partitions {
        owners.entry(view.owner_of(partition)?).or_default().insert(partition);
    }
    Ok(owners)
}

/// Who owns what, as a running pipeline sees it at one moment.
struct View {
    standing: Arc<Standing>,
    survey: Arc<Survey>,
}

impl View {
    fn of(shared: &Shared) -> Result<Self> {
        let standing = shared.standing.snapshot();
        if standing.phase != Phase::Running {
            return Err(busy(&shared.problem(&standing.phase).unwrap_or_default()));
        }
        Ok(Self { standing, survey: shared.survey.snapshot() })
    }

    /// The advertised URL of the instance that owns `partition`, or `None` if this one surely does.
    fn owner_of(&self, partition: i32) -> Result<Option<String>> {
        let Self { standing, survey } = self;
        if standing.owned.contains(&partition) {
            if !standing.pulse.is_steady(Instant::now()) {
                return Err(busy("this instance has been out of touch with its group"));
            }
            return Ok(None);
        }
        if let Some(url) = &survey.shared_url {
            return Err(busy(&cure_for_sharing(url)));
        }
        match survey.owners.get(&partition) {
            Some(owner) if survey.owners_session == standing.session => Ok(Some(owner.clone())),
            _ => Err(busy(&format!(
                "the owner of partition {partition} is not known yet, or advertises no URL"
            ))),
        }
    }
}

fn busy(reason: &str) -> Error {
    Error::Unavailable(reason.to_owned())
}

pub(crate) fn cure_for_sharing(url: &str) -> String {
    format!(
        "several instances advertise {}; on separate machines, give each --listen 0.0.0.0:7070 and a token, or an \
         --advertised-url of its own",
        excerpt(url)
    )
}
