//! Filling in the templates under `pages/`. They escape every value, so users' text stays text.

use minijinja::{Environment, Value};

use crate::{Error, Result};

static PAGES: include_dir::Dir = include_dir::include_dir!("$CARGO_MANIFEST_DIR/src/report/pages");

/// Whether a file that opens with this text is one of gibbon's pages, with a title that starts so.
pub fn is_page(opening: &str, title: &str) -> bool {
    opening.contains(&format!("img-src data:; style-src 'unsafe-inline'\">\n<title>{title}"))
}

pub(super) fn render(name: &str, title: &str, values: Value) -> Result<String> {
    let mut pages = Environment::new();
    pages.set_loader(|name| {
        Ok(PAGES.get_file(name).and_then(|file| file.contents_utf8()).map(String::from))
    });
    pages.add_global("title", title);
    let page = pages.get_template(name).and_then(|page| page.render(values));
    page.map_err(|cause| Error::Limit(format!("the page can't be made: {cause}")))
}
