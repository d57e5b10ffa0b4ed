//! Detector files: safetensors that hold three whole model files, and the hashes of the fit's images.

use std::path::Path;

use safetensors::{Dtype, SafeTensors};
use serde::{Deserialize, Serialize};

use super::{Detector, Rule};
use crate::container::{Format, Parsed, Tensor};
use crate::data::Transform;
use crate::model::Model;
use crate::{Error, Result};

const FORMAT: Format = Format { name: "detector", version: 1 };
/// The names in the file. The third is the transfer model's.
const MODELS: [&str; 3] = ["model", "partner", "stranger"];
const SEEN: &str = "seen";

#[derive(Serialize, Deserialize)]
struct Metadata {
    #[serde(flatten)]
    rule: Rule,
    #[serde(skip_serializing_if = "Option::is_none")]
    transform: Option<Transform>,
}

impl Detector {
    /// Reads a file that [`Detector::save`] wrote.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        crate::container::load(path.as_ref(), Self::decode)
    }

    /// Reads the content of such a file.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::decode(bytes).map_err(Error::invalid)
    }

    /// Writes one self-contained file, whole or not at all.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        crate::container::save(path.as_ref(), self.encode())
    }

    fn encode(&self) -> Parsed<Vec<u8>> {
        let mut seen: Vec<_> = self.seen.iter().copied().collect();
        seen.sort_unstable();
        let mut tensors = vec![Tensor::new(SEEN, Dtype::U64, vec![seen.len()], &seen)];
        for (name, model) in
            MODELS.into_iter().zip([&self.model, &self.partner, &self.transfer_model])
        {
            let bytes = model.encode()?;
            tensors.push(Tensor::new(name, Dtype::U8, vec![bytes.len()], &bytes));
        }
        FORMAT.encode(&Metadata { rule: self.rule.clone(), transform: self.transform }, &tensors)
    }

    fn decode(bytes: &[u8]) -> Parsed<Self> {
        let Metadata { rule, transform } = FORMAT.metadata(bytes)?;
        let tensors = SafeTensors::deserialize(bytes)?;
        let [model, partner, transfer_model] =
            MODELS.map(|name| Model::decode(tensors.tensor(name)?.data()));
        let seen = bytemuck::pod_collect_to_vec(tensors.tensor(SEEN)?.data()).into_iter().collect();
        Ok(Self {
            model: model?,
            partner: partner?,
            transfer_model: transfer_model?,
            rule,
            transform,
            seen,
        })
    }
}
