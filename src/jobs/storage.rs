//! The generic storage, in memory and on sled.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use futures::TryStreamExt;
use parking_lot::RwLock;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::backend::Backend;
use super::rules::arrival::Placement;
use crate::model::{Filter, FindOperator, Id, JobRecord, Searchable};
use crate::storage::Table;
use crate::support::error::Result;
use crate::support::runtime::{Runtime, blocking};

/// Keeps values by id, and finds them by their fields.
///
/// Any `Storage<JobRecord>` serves a scheduler, in the way that its [`role`](Self::role) says.
#[async_trait]
pub trait Storage<T: Searchable>: Send + Sync + 'static {
    /// Inserts or replaces a value, under a new id if none is given. It returns once the value is
    /// as safe as this storage can make it.
    async fn store(&self, value: T, id: Option<Id>) -> Result<Id>;

    /// The value stored under `id`.
    async fn get(&self, id: Id) -> Result<Option<T>>;

    /// The ids of the values that match every one of `criteria`, in no particular order.
    /// [`Filter`] checks and applies them.
    async fn find_ids(&self, criteria: &[FindOperator]) -> Result<Vec<Id>>;

    /// How a scheduler is to use this storage. The default is [`StorageRole::Plain`], with a warning in the
    /// log. To keep the expiry of a storage that you wrap, return that storage's role.
    fn role(&self) -> StorageRole {
        let storage = std::any::type_name::<Self>();
        tracing::warn!(storage, "jobs never expire in a plain storage; implement Storage::role to choose");
        StorageRole::Plain
    }
}

#[async_trait]
impl<T: Searchable + Send + 'static> Storage<T> for Box<dyn Storage<T>> {
    async fn store(&self, value: T, id: Option<Id>) -> Result<Id> {
        (**self).store(value, id).await
    }

    async fn get(&self, id: Id) -> Result<Option<T>> {
        (**self).get(id).await
    }

    async fn find_ids(&self, criteria: &[FindOperator]) -> Result<Vec<Id>> {
        (**self).find_ids(criteria).await
    }

    fn role(&self) -> StorageRole {
        (**self).role()
    }
}

/// How a scheduler uses a `Storage<JobRecord>`.
#[non_exhaustive]
pub enum StorageRole {
    /// The scheduler holds every job in memory, and writes each change through until the storage takes it.
    /// It never removes a job, and it must be the storage's only scheduler.
    Plain,
    /// The scheduler works on the backend itself, with indexes and expiry, and calls no other method of the
    /// storage. [`SledJobs`](super::SledJobs) and `PostgresJobs` have this role.
    Backend(JobBackend),
}

/// The backend of a [`SledJobs`](super::SledJobs) or a `PostgresJobs`.
#[derive(Clone)]
pub struct JobBackend(pub(crate) Arc<dyn Backend>);

/// A storage that is a whole backend for a scheduler. Each is a `Storage<JobRecord>` with the role
/// [`StorageRole::Backend`]. A wrapper that implements this in place of [`Storage`] loses nothing.
pub trait BackendStorage: Send + Sync + 'static {
    /// The backend.
    fn backend(&self) -> &JobBackend;
}

impl BackendStorage for JobBackend {
    fn backend(&self) -> &JobBackend {
        self
    }
}

#[async_trait]
impl<S: BackendStorage> Storage<JobRecord> for S {
    async fn store(&self, mut record: JobRecord, id: Option<Id>) -> Result<Id> {
        let id = id.unwrap_or_else(Id::now_v7);
        record.job.id = id;
        record.job.check()?;
        self.backend().0.put(record, Placement::Replace).await.map(|_| id)
    }

    async fn get(&self, id: Id) -> Result<Option<JobRecord>> {
        self.backend().0.record(id).await
    }

    async fn find_ids(&self, criteria: &[FindOperator]) -> Result<Vec<Id>> {
        self.backend().0.clone().jobs(criteria.to_vec()).map_ok(|job| job.id).try_collect().await
    }

    fn role(&self) -> StorageRole {
        StorageRole::Backend(self.backend().clone())
    }
}

/// Values in memory, which its clones share.
pub struct MemoryStorage<T>(Arc<RwLock<BTreeMap<Id, T>>>);

impl<T> MemoryStorage<T> {
    /// An empty storage.
    pub fn new() -> Self {
        Self(Arc::default())
    }
}

impl<T> Default for MemoryStorage<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Clone for MemoryStorage<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

#[async_trait]
impl<T: Searchable + Clone + Send + Sync + 'static> Storage<T> for MemoryStorage<T> {
    async fn store(&self, value: T, id: Option<Id>) -> Result<Id> {
        let id = id.unwrap_or_else(Id::now_v7);
        self.0.write().insert(id, value);
        Ok(id)
    }

    async fn get(&self, id: Id) -> Result<Option<T>> {
        Ok(self.0.read().get(&id).cloned())
    }

    async fn find_ids(&self, criteria: &[FindOperator]) -> Result<Vec<Id>> {
        let filter = Filter::<T>::new(criteria)?;
        Ok(self.0.read().iter().filter(|(_, value)| filter.matches(value)).map(|(id, _)| *id).collect())
    }

    fn role(&self) -> StorageRole {
        StorageRole::Plain
    }
}

/// Values of your own type on sled. `store` syncs, and `find_ids` reads every value.
///
/// Values are kept with their field names, so a type may lose fields, and gain ones that have a default.
///
/// ```
/// # #[tokio::main] async fn main() -> docfold::Result<()> {
/// # let directory = tempfile::tempdir().unwrap();
/// use docfold::jobs::{Field, FieldValue, Searchable, SledStorage, Storage};
///
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Person { birthplace: String }
///
/// impl Searchable for Person {
///     const FIELDS: &[Field] = &[Field::text("birthplace")];
///
///     fn field(&self, _: &str) -> Option<FieldValue<'_>> {
///         Some(FieldValue::Text(&self.birthplace))
///     }
/// }
///
/// let people = SledStorage::open(&directory).await?;
/// let id = people.store(Person { birthplace: "Moscow".into() }, None).await?;
/// assert_eq!(people.find_ids(&["birthplace = Moscow".parse()?]).await?, [id]);
/// # Ok(()) }
/// ```
pub struct SledStorage<T> {
    inner: Arc<(Runtime, Arc<Table>)>,
    stored: PhantomData<fn() -> T>,
}

impl<T> Clone for SledStorage<T> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), stored: PhantomData }
    }
}

impl<T> SledStorage<T> {
    /// Opens or creates a database in `directory`, which is for this one type.
    pub async fn open(directory: impl AsRef<Path>) -> Result<Self> {
        let directory = directory.as_ref().to_owned();
        let inner = Runtime::start("storage", async move |_| Table::open(&directory).map(Arc::new)).await?;
        Ok(Self { inner: Arc::new(inner), stored: PhantomData })
    }

    async fn with<R: Send + 'static>(
        &self,
        work: impl FnOnce(&Table) -> Result<R> + Send + 'static,
    ) -> Result<R> {
        let table = self.inner.1.clone();
        self.inner.0.detach(blocking(move || work(&table))).await
    }
}

#[async_trait]
impl<T: Searchable + Serialize + DeserializeOwned + Send + 'static> Storage<T> for SledStorage<T> {
    async fn store(&self, value: T, id: Option<Id>) -> Result<Id> {
        let id = id.unwrap_or_else(Id::now_v7);
        self.with(move |table| table.put(id, &value).map(|()| id)).await
    }

    async fn get(&self, id: Id) -> Result<Option<T>> {
        self.with(move |table| table.get(id)).await
    }

    async fn find_ids(&self, criteria: &[FindOperator]) -> Result<Vec<Id>> {
        let filter = Filter::<T>::new(criteria)?;
        self.with(move |table| {
            let (mut found, mut page) = (Vec::new(), table.ids(None)?);
            while let Some(&last) = page.last() {
                for id in page {
                    found.extend(table.get(id)?.filter(|value| filter.matches(value)).map(|_| id));
                }
                page = table.ids(Some(last))?;
            }
            Ok(found)
        })
        .await
    }
}
