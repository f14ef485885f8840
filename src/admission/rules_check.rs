//! Refuses a typo in the rules ConfigMap while its author is still looking.

use serde::Deserialize;

use super::Response;
use super::review::{self, NotAReview};
use crate::pod::Metadata;
use crate::pod::wire::Text;
use crate::rules::{CONFIG_MAP_KEY, Rules};
use crate::text::Printable;

const VERSION_LABEL: &str = "app.kubernetes.io/version";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound = "'de: 'a")]
struct Request<'a> {
    uid: Text<'a>,
    object: Option<ConfigMap<'a>>,
    old_object: Option<ConfigMap<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct ConfigMap<'a> {
    kind: Option<Text<'a>>,
    metadata: Option<Metadata<Text<'a>>>,
    data: Option<Data<'a>>,
}

#[derive(Deserialize)]
struct Data<'a> {
    #[serde(borrow, rename = "rules.yaml")]
    rules: Option<Text<'a>>,
}

impl ConfigMap<'_> {
    fn rules(&self) -> Option<&str> {
        self.data.as_ref()?.rules.as_deref()
    }
}

/// Answers `/validate-rules` for a server of the given version.
pub fn review_rules<'a>(body: &'a [u8], version: &str) -> Result<Response<'a>, NotAReview> {
    let request: Request<'a> = review::parse(body)?;
    if request.uid.is_empty() {
        return Err(NotAReview::Shape);
    }
    let mut response = Response::allow(request.uid);
    let is_config_map = |object: &ConfigMap<'_>| {
        object
            .kind
            .as_deref()
            .is_none_or(|kind| kind == "ConfigMap")
    };
    let Some(new) = request.object.filter(is_config_map) else {
        return Ok(response);
    };
    let is_unchanged = request
        .old_object
        .is_some_and(|old| old.rules() == new.rules());
    let written_for = new
        .metadata
        .as_ref()
        .and_then(|metadata| metadata.label(VERSION_LABEL));

    match (
        Rules::from_config_map(new.rules()),
        written_for.filter(|label| *label != version),
    ) {
        (Ok(rules), _) => response
            .warnings
            .extend(rules.warnings.into_iter().take(10)),
        // Helm applies the ConfigMap before the Deployment that can read it.
        (Err(error), Some(other)) => response.warnings.push(format!(
            "mirrorhook {version} cannot read these rules, which are labelled for {}: {error}",
            Printable(other, 63)
        )),
        (Err(error), None) if is_unchanged => {
            response.warnings.push(format!("{CONFIG_MAP_KEY}: {error}"))
        }
        (Err(error), None) => response.denial = Some(format!("{CONFIG_MAP_KEY}: {error}")),
    }
    Ok(response)
}
