//! The mark that tells gibbon's pictures from a user's.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;

/// What gibbon made a picture for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// One changed image.
    Attacked,
    /// Several images side by side.
    Overview,
}

impl Role {
    /// The key of the PNG text that holds the mark.
    pub(crate) const KEY: &str = "Software";

    /// That of a PNG file, if gibbon wrote it.
    pub fn of(path: &Path) -> Option<Self> {
        let reader = png::Decoder::new(BufReader::new(File::open(path).ok()?)).read_info().ok()?;
        let maker =
            reader.info().uncompressed_latin1_text.iter().find(|it| it.keyword == Self::KEY)?;
        [Self::Attacked, Self::Overview].into_iter().find(|role| role.maker() == maker.text)
    }

    pub(crate) fn maker(self) -> &'static str {
        match self {
            Self::Attacked => "gibbon attack",
            Self::Overview => "gibbon overview",
        }
    }
}
