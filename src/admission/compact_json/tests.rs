use std::collections::BTreeMap;

use super::read;
use crate::admission::review::Request;

/// Each kind of value, both where it is read and where it is skipped.
const REQUEST: &str = concat!(
    r#"{"uid":"u","dryRun":false,"kind":["","Pod"],"oldObject":null,"userInfo":{"groups":[]},"#,
    r#""skipped":[{},[],[0,120,true],{"a\"":false,"é\u003c":null,"long enough for two words":"\\"}],"#,
    r#""object":{"metadata":{"labels":{"a":"é","b":"\"\ud83d\ude00\/"},"ownerReferences":[{"controller":true}]},"#,
    r#""spec":{"containers":[{"image":"i","n":1},{"name":null}]},"#,
    r#""status":{"containerStatuses":[{"state":{"running":{}}}]}},"z":"tail"}"#,
);

/// Whether the short cut took it.
fn agrees_with_serde_json(text: &str) -> bool {
    let Some(request) = read::<Request<'_>>(text) else {
        return false;
    };
    let expected = serde_json::from_str::<Request<'_>>(text).map_err(|error| error.to_string());
    assert_eq!(
        format!("{expected:?}"),
        format!("Ok({request:?})"),
        "{text}"
    );
    true
}

#[test]
fn a_review_as_the_api_server_writes_it_takes_the_short_cut() {
    assert!(agrees_with_serde_json(REQUEST));
    assert!(agrees_with_serde_json(&format!("{REQUEST}\n")));
    let review = include_str!("../../../benches/review.json");
    assert!(read::<BTreeMap<&str, serde::de::IgnoredAny>>(review).is_some());
}

#[test]
fn whatever_one_edit_makes_of_a_review_is_read_as_by_serde_json_or_left_to_it() {
    let mut taken = 0;
    for (at, character) in REQUEST.char_indices() {
        let (before, from) = REQUEST.split_at(at);
        let after = from.strip_prefix(character).unwrap();
        assert!(!agrees_with_serde_json(before));
        taken += usize::from(agrees_with_serde_json(&[before, after].concat()));
        for new in "\"\\{}[],:01-.eunx \n\u{1f}é".chars() {
            for rest in [from, after] {
                taken += usize::from(agrees_with_serde_json(&format!("{before}{new}{rest}")));
            }
        }
    }
    assert!(taken > 1000, "only {taken} were compared");
    assert!(!agrees_with_serde_json(&format!("{REQUEST}}}")));
}

#[test]
fn deep_nesting_is_left_to_serde_json() {
    for (open, close) in [("[", "]"), (r#"{"a":"#, "}")] {
        let nested = |depth| format!(r#"{{"a":{}0{}}}"#, open.repeat(depth), close.repeat(depth));
        assert!(agrees_with_serde_json(&nested(32)));
        assert!(!agrees_with_serde_json(&nested(1_000_000)));
    }
}
