//! What is known of the objects in stores, as a tree of directories. A prefix is listed once, with all
//! that is below it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io::ErrorKind;

use futures_util::{StreamExt, TryStreamExt, future, stream};
use object_store::{ObjectMeta, ObjectStoreExt};
use parking_lot::Mutex;

use super::CONCURRENT_REQUESTS;
use super::client::{Location, Outcome};
use super::failure::Failure;
use super::settings::BucketName;
use crate::Manifest;

const KEYS_PER_PAGE: usize = 1000;
const MAX_LISTINGS: usize = 5;

/// One state of an object.
#[derive(Clone)]
pub(super) struct Version {
    pub(super) bytes: u64,
    pub(super) tag: Option<String>,
}

/// Azure quotes a tag in a header, and not in a listing.
impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        let [own_tag, other_tag] =
            [self, other].map(|version| version.tag.as_deref().map(|tag| tag.trim_matches('"')));
        (self.bytes, own_tag) == (other.bytes, other_tag)
    }
}

impl From<ObjectMeta> for Version {
    fn from(object: ObjectMeta) -> Self {
        Version { bytes: object.size, tag: object.e_tag }
    }
}

#[derive(Default)]
pub(super) struct Listings(Mutex<BTreeMap<BucketName, Listing>>);

#[derive(Default)]
struct Listing {
    /// The keys for which all is known, at them and below them.
    listed: BTreeSet<String>,
    objects: BTreeMap<String, Version>,
}

impl Listing {
    fn covers(&self, key: &str) -> bool {
        let parents = key.match_indices('/').map(|(end, _)| &key[..end]);
        parents.chain(["", key]).any(|prefix| self.listed.contains(prefix))
    }

    /// The keys below a directory, without the directory's part.
    fn below(&self, key: &str) -> impl Iterator<Item = &str> {
        let prefix = with_slash(key);
        self.objects.range(prefix.clone()..).map_while(move |(key, _)| key.strip_prefix(&prefix))
    }
}

impl Listings {
    /// The version of an object, or `None` for a directory. A key that is both counts as a directory.
    pub(super) fn find(&self, place: &Location) -> Outcome<Option<Version>> {
        self.with(place, |listing, key| {
            match key.is_empty() || listing.below(key).next().is_some() {
                true => Ok(None),
                false => listing.objects.get(key).cloned().map(Some).ok_or_else(Failure::not_found),
            }
        })
    }

    pub(super) fn names_in(&self, place: &Location) -> Outcome<Vec<OsString>> {
        self.with(place, |listing, key| {
            let names =
                BTreeSet::from_iter(listing.below(key).filter_map(|rest| rest.split('/').next()));
            Ok(names.into_iter().map(OsString::from).collect())
        })
    }

    fn with<T>(
        &self,
        place: &Location,
        read: impl FnOnce(&Listing, &str) -> Outcome<T>,
    ) -> Outcome<T> {
        let key = place.key.as_ref();
        if !self.0.lock().get(&place.bucket).is_some_and(|listing| listing.covers(key)) {
            let found = place
                .client
                .run(look_up(place.clone()))
                .map_err(|failure| place.fail_unless_absent(failure))?;
            let all = &mut *self.0.lock();
            let listing = all.entry(place.bucket.clone()).or_default();
            // What was seen first stays, so that a change since then is noticed.
            let new = Vec::from_iter(found.into_iter().filter(|(key, _)| !listing.covers(key)));
            listing.objects.extend(new);
            listing.listed.insert(key.to_owned());
        }
        read(&self.0.lock()[&place.bucket], key)
    }
}

/// The object at a key, or else those below it, by their whole keys. An object needs no right to list.
async fn look_up(place: Location) -> Outcome<Vec<(String, Version)>> {
    let key = place.key.to_string();
    let own = async { if key.is_empty() { Ok(None) } else { version_of(&place).await } };
    match future::join(own, settled_objects_below(&place)).await {
        (_, Ok(below)) if !below.is_empty() => Ok(below
            .into_iter()
            .map(|(name, version)| (with_slash(&key) + &name, version))
            .collect()),
        (Ok(Some(version)), _) => Ok(vec![(key, version)]),
        (own, below) => below.and(own).map(|_| Vec::new()),
    }
}

pub(super) async fn version_of(place: &Location) -> Outcome<Option<Version>> {
    match place.request(|store, key| async move { store.head(&key).await }).await {
        Err(Failure { kind: ErrorKind::NotFound, .. }) => Ok(None),
        found => found.map(|object| Some(object.into())),
    }
}

/// A listing of several pages may span a commit, and so show part of an output and not its marker. One
/// cannot have done so if the listing before it had the same manifests.
async fn settled_objects_below(place: &Location) -> Outcome<BTreeMap<String, Version>> {
    let manifests = |objects: &BTreeMap<String, Version>| {
        Vec::from_iter(
            objects
                .iter()
                .filter(|(key, _)| key.ends_with(Manifest::FILE_NAME))
                .map(|(key, version)| (key.clone(), version.clone())),
        )
    };
    let mut before = Vec::new();
    for _ in 0..MAX_LISTINGS {
        let objects = objects_below(place).await?;
        if objects.len() < KEYS_PER_PAGE
            || std::mem::replace(&mut before, manifests(&objects)) == before
        {
            return Ok(objects);
        }
    }
    Err(Failure::other("other jobs keep committing outputs below it"))
}

/// Lists a prefix, and goes on after the last key if a page fails.
async fn list_all(place: &Location) -> Outcome<Vec<ObjectMeta>> {
    let all = &Mutex::new(BTreeMap::new());
    loop {
        let before = all.lock().len();
        let rest = place.request(|store, prefix| {
            let last = all.lock().last_key_value().map(|(key, _)| Clone::clone(key));
            let objects = last.map_or_else(
                || store.list(Some(&prefix)),
                |last| store.list_with_offset(Some(&prefix), &last),
            );
            objects.try_for_each(move |object| {
                all.lock().insert(object.location.clone(), object);
                future::ok(())
            })
        });
        match rest.await {
            Err(_) if all.lock().len() > before => {}
            outcome => {
                return outcome.map(|()| std::mem::take(&mut *all.lock()).into_values().collect());
            }
        }
    }
}

/// The objects below a prefix at any depth, by the rest of their keys.
pub(super) async fn objects_below(place: &Location) -> Outcome<BTreeMap<String, Version>> {
    let all = list_all(place).await?;
    let prefix = with_slash(place.key.as_ref());
    let named = |object: ObjectMeta| {
        Some((object.location.as_ref().strip_prefix(&prefix)?.to_owned(), Version::from(object)))
    };
    let mut objects = BTreeMap::from_iter(all.into_iter().filter_map(named));
    // Tools mark a directory with an empty object whose key ends in a slash. `object_store` drops the slash,
    // so a marker is what is listed and cannot be found.
    let empty =
        objects.iter().filter(|(_, version)| version.bytes == 0).map(|(name, _)| name.clone());
    let probe =
        |name: String| async move { Outcome::Ok((version_of(&place.join(&name)?).await?, name)) };
    let mut probes =
        stream::iter(Vec::from_iter(empty)).map(probe).buffer_unordered(CONCURRENT_REQUESTS);
    while let Some(probe) = probes.next().await {
        if let (None, name) = probe? {
            objects.remove(&name);
        }
    }
    Ok(objects)
}

fn with_slash(key: &str) -> String {
    if key.is_empty() { String::new() } else { format!("{key}/") }
}
