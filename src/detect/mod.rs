//! Detecting adversarial inputs at run time, by comparing two models.
//!
//! M is the model in use, and M′ its partner. For M's class c*, the difference is
//! d = P(M, x, c*) − P(M′, x, c*). An attack made for M seldom sways M′, so a large d gives it away.
//! An attacker who has both models can evade this, and [`assess`] measures at what cost.

mod assess;
mod calibration;
mod fit;
mod guard;
mod kinds;
mod partner;
mod storage;

use std::collections::HashSet;

pub use assess::{Assessment, Errors, GATES, Rates, Row, assess};
pub use calibration::{Calibration, roc};
pub use fit::{Fitting, Squeezing, Trial, fit};
pub use guard::{Guard, Judgement, Reading, Verdict};
pub use kinds::{Kind, Set, Side};
pub use partner::Partner;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::data::{Dataset, Transform, to_byte};
use crate::kernel::Squeezer;
use crate::model::Model;

/// Everything needed to judge images, and to grade that judgement.
#[derive(Clone, Debug, PartialEq)]
pub struct Detector {
    /// M.
    pub model: Model,
    /// M′.
    pub partner: Model,
    /// A third model, on which [`assess`] makes attacks that know neither.
    pub transfer_model: Model,
    /// How readings become verdicts.
    pub rule: Rule,
    /// How the images that it was fitted on were resized and cropped. Its thresholds hold for others
    /// that are prepared alike, so this is for [`Options::model_transform`](crate::data::Options).
    pub transform: Option<Transform>,
    /// The hashes of the images that fitting saw.
    seen: HashSet<u64>,
}

/// How readings become verdicts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rule {
    /// How the detector was fitted, its gate included.
    pub fitting: Fitting,
    /// For d alone.
    pub plain: Calibration,
    /// If squeezing is in use: the squeezer, and the calibration of the smaller of d and the drop
    /// in M's confidence that squeezing causes. An alarm then needs both to agree.
    pub squeezed: Option<(Squeezer, Calibration)>,
}

impl Rule {
    /// The squeezer in use.
    pub fn squeezer(&self) -> Option<Squeezer> {
        self.squeezed.as_ref().map(|(squeezer, _)| *squeezer)
    }

    /// The calibration that gives the verdicts.
    pub fn calibration(&self) -> &Calibration {
        self.squeezed.as_ref().map_or(&self.plain, |(_, calibration)| calibration)
    }
}

/// A hash of each image at 8 bits, so that bytes and their floats are the same image.
fn hashes(data: &Dataset) -> impl Iterator<Item = u64> {
    (0..data.count()).map(|image| {
        let bytes: Vec<_> = data.images(image..image + 1).into_iter().map(to_byte).collect();
        Sha256::digest(bytes)[..8].iter().fold(0, |hash, &byte| hash << 8 | u64::from(byte))
    })
}
