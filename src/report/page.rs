//! Filling in the templates under `pages/`. They escape every value, so users' text stays text.

use minijinja::{Environment, Value};

use crate::{Error, Result};

static PAGES: include_dir::Dir = include_dir::include_dir!("$CARGO_MANIFEST_DIR/src/report/pages");

pub(super) fn render(name: &str, values: Value) -> Result<String> {
    let mut pages = Environment::new();
    pages.set_loader(|name| {
        Ok(PAGES.get_file(name).and_then(|file| file.contents_utf8()).map(String::from))
    });
    let page = pages.get_template(name).and_then(|page| page.render(values));
    page.map_err(|cause| Error::Limit(format!("the page can't be made: {cause}")))
}
