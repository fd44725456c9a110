use futures::TryStreamExt;
use futures::executor::block_on;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::codec::Format;
use crate::documents::Documents;
use crate::model::{Fetch, Outcome};

/// Few Urls, times and texts, so that there are many ties. `times` may be dates in two units.
fn updates(times: Vec<u64>) -> impl Strategy<Value = Vec<Document>> {
    let texts = prop::sample::select(vec!["", " ", "a", "é", "long"]);
    let update = (0..4u8, prop::sample::select(times), texts, 0..3u64, 0..3u8, 0..12u8);
    let update = update.prop_map(|(url, time, text, date, title, kind)| {
        let (url, title) = (url.to_string(), title.to_string());
        let update = match kind {
            0 | 1 => Document::deletion(url, time),
            2 | 3 => Document::sighting(url, time),
            4 => Document { fetch: Fetch::Status(503), ..Document::sighting(url, time) },
            5 => Document { fetch: Fetch::Nothing, ..Document::sighting(url, time) },
            _ => Document::new(url, time, text),
        };
        if title == "0" {
            update.with_pub_date(date)
        } else {
            update.with_pub_date(date).with_meta("title", title)
        }
    });
    prop::collection::vec(update, 0..60)
}

/// The output, the counts, and the indexes of the rejected updates.
type Folded = (String, Summary, Vec<usize>);

fn encoded(documents: &[Document]) -> String {
    let mut bytes = Vec::new();
    documents.iter().for_each(|document| Format::Json.encode_framed(document, &mut bytes));
    String::from_utf8(bytes).unwrap()
}

fn by_actors(updates: &[Document]) -> Folded {
    block_on(async {
        let documents = Documents::builder().shards(1).in_memory().await.unwrap();
        let batch = documents.stage(updates.to_vec()).await.unwrap();
        let outcomes = batch.outcomes().iter().enumerate();
        let rejected = outcomes.filter(|(_, outcome)| matches!(outcome, Outcome::Rejected(_)));
        let rejected = rejected.map(|(index, _)| index).collect();
        batch.commit().await.unwrap();
        (encoded(&documents.export().try_collect::<Vec<_>>().await.unwrap()), documents.summary(), rejected)
    })
}

fn by_sorting(updates: &[Document], budget: usize) -> Folded {
    let mut fold = SortingFold::new(&std::env::temp_dir(), budget).unwrap();
    for (index, update) in updates.iter().enumerate() {
        fold.add(update.clone(), (index, 0)).unwrap();
    }
    let (mut documents, mut rejected) = (Vec::new(), Vec::new());
    let take = |result| {
        match result {
            Final::Document(document) => documents.push(document),
            Final::Rejected(update, (index, _), _) => {
                assert_eq!(update.text(), updates[index].text());
                rejected.push(index);
            }
        }
        Ok(())
    };
    let summary = fold.finish(take).unwrap();
    rejected.sort_unstable();
    (encoded(&documents), summary, rejected)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn sorting_gives_the_bytes_and_the_counts_of_the_actors(updates in updates((0..7).collect()), budget in 0..40_000usize) {
        prop_assert_eq!(by_sorting(&updates, budget), by_actors(&updates));
    }

    #[test]
    fn sorting_rejects_the_mixed_units_that_the_actors_reject(
        updates in updates(vec![5, 1_700_000_000, 1_700_000_001, 1_700_000_002, 1_700_000_003, 9_000_000_000, 1_700_000_000_000]),
        budget in 0..16_000usize,
    ) {
        prop_assert_eq!(by_sorting(&updates, budget), by_actors(&updates));
    }
}
