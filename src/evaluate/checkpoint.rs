//! Saving an audit as the list of its trials, and resuming it by recording them again.

use std::path::Path;

use safetensors::{Dtype, SafeTensors};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::findings::{Findings, Trial};
use super::grader::Grader;
use super::{Grading, Run};
use crate::container::{self, Format, Parsed, Tensor, refuse};
use crate::data::Dataset;
use crate::difference::first_difference;
use crate::kernel::Precision;
use crate::model::Architecture;
use crate::network::Network;
use crate::{Error, Result, Shape};

const FORMAT: Format = Format { name: "audit", version: 1 };

/// What must be the same for two audits to be one. The keys are flat, since a difference is named
/// by its innermost key.
#[derive(Serialize, Deserialize)]
pub(super) struct Settings {
    architecture: Architecture,
    model_sha256: String,
    precision: Precision,
    source_architecture: Option<Architecture>,
    source_sha256: Option<String>,
    source_precision: Option<Precision>,
    shape: Shape,
    data_sha256: String,
    grading: Grading,
}

#[derive(Serialize, Deserialize)]
struct Metadata<S> {
    settings: S,
    /// A damaged answer would change the verdict without any other sign.
    trials_sha256: String,
}

/// Every trial so far, stage after stage.
#[derive(Default)]
struct Trials {
    stages: Vec<u32>,
    images: Vec<u32>,
    answers: Vec<u32>,
    broken: Vec<u8>,
    by_square: Vec<u8>,
    /// The pixels of each stage's examples, channels first.
    examples: Vec<f32>,
}

impl<'a> Run<'a> {
    /// Writes what has been found so far, whole or not at all.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let shape = self.grader.data.shape();
        let trials = Trials::of(&self.findings, shape);
        let metadata = Metadata { settings: self.settings()?, trials_sha256: trials.sha256() };
        container::save(path.as_ref(), FORMAT.encode(&metadata, &trials.tensors(shape)))
    }

    /// Carries on from a file that [`Run::save`] wrote. Another model, source, data, precision or
    /// grading is an [`Error::Mismatch`] that names the difference.
    pub fn resume(
        path: impl AsRef<Path>,
        source: Option<&'a Network>,
        network: &'a Network,
        data: &'a Dataset,
        grading: &Grading,
    ) -> Result<Self> {
        let path = path.as_ref();
        let (settings, trials) = container::load(path, decode)?;
        let mut run = Self::new(source, network, data, grading)?;
        if let Some(difference) = first_difference(&settings, run.settings()?) {
            let cause = format!("this audit was begun with other settings: {difference}");
            return Err(Error::Mismatch(format!("{}: {cause}", path.display())));
        }
        trials.record_in(&mut run.findings, data.shape());
        // This holds only if every trial fell on the stage and the image that it was saved for.
        if Trials::of(&run.findings, data.shape()).sha256() != trials.sha256() {
            return Err(Error::file(path, "the audit's trials don't fit its settings"));
        }
        Ok(run)
    }

    /// Hashing the models and the data is slow, so it is done once, and only for a file.
    fn settings(&self) -> Result<&Settings> {
        if let Some(settings) = self.settings.get() {
            return Ok(settings);
        }
        let settings = Settings::new(&self.grader)?;
        Ok(self.settings.get_or_init(|| settings))
    }
}

impl Settings {
    fn new(&Grader { source, network, data, ref grading, .. }: &Grader) -> Result<Self> {
        Ok(Self {
            architecture: network.architecture().clone(),
            model_sha256: network.fingerprint()?,
            precision: network.kernels().precision(),
            source_architecture: source.map(|it| it.architecture().clone()),
            source_sha256: source.map(Network::fingerprint).transpose()?,
            source_precision: source.map(|it| it.kernels().precision()),
            shape: data.shape(),
            data_sha256: data.fingerprint()?,
            grading: grading.clone(),
        })
    }
}

fn decode(bytes: &[u8]) -> Parsed<(Settings, Trials)> {
    let Metadata { settings, trials_sha256 } = FORMAT.metadata(bytes)?;
    let trials = Trials::from_tensors(&SafeTensors::deserialize(bytes)?)?;
    if trials.sha256() != trials_sha256 {
        refuse!("the audit is damaged: its checksum is wrong");
    }
    Ok((settings, trials))
}

impl Trials {
    fn of(findings: &Findings, shape: Shape) -> Self {
        let mut trials = Self::default();
        for (number, stage) in findings.stages().iter().enumerate() {
            for (&image, &answer) in stage.images.iter().zip(&stage.answers) {
                let broken = stage.break_of(image);
                trials.stages.push(number as u32);
                trials.images.push(image as u32);
                trials.answers.push(answer as u32);
                trials.broken.push(broken.is_some().into());
                trials.by_square.push(broken.is_some_and(|it| it.by_square).into());
            }
            let examples = stage.examples.iter().flat_map(|it| shape.to_channels_first(&it.pixels));
            trials.examples.extend(examples);
        }
        trials
    }

    /// Records as many as the audit has room for.
    fn record_in(&self, findings: &mut Findings, shape: Shape) {
        let mut examples = self.examples.chunks_exact(shape.size());
        for ((&answer, &broken), &by_square) in
            self.answers.iter().zip(&self.broken).zip(&self.by_square)
        {
            if findings.current().is_none() {
                return;
            }
            // The budget matters only to an image that was broken.
            let is_within_budget = broken != 0;
            let trial =
                Trial { answer: answer as usize, is_within_budget, by_square: by_square != 0 };
            findings.record(trial, || match examples.next() {
                Some(pixels) => shape.to_channels_last(pixels),
                None => vec![0.0; shape.size()],
            });
        }
    }

    fn tensors(&self, shape: Shape) -> [Tensor; 6] {
        let rows = || vec![self.answers.len()];
        let Shape { channels, height, width } = shape;
        let sides = vec![self.examples.len() / shape.size(), channels, height, width];
        [
            Tensor::new("stages", Dtype::U32, rows(), &self.stages),
            Tensor::new("images", Dtype::U32, rows(), &self.images),
            Tensor::new("answers", Dtype::U32, rows(), &self.answers),
            Tensor::new("broken", Dtype::BOOL, rows(), &self.broken),
            Tensor::new("by_square", Dtype::BOOL, rows(), &self.by_square),
            Tensor::new("examples", Dtype::F32, sides, &self.examples),
        ]
    }

    fn from_tensors(tensors: &SafeTensors) -> Parsed<Self> {
        let bytes = |name| tensors.tensor(name).map(|tensor| tensor.data());
        Ok(Self {
            stages: bytemuck::pod_collect_to_vec(bytes("stages")?),
            images: bytemuck::pod_collect_to_vec(bytes("images")?),
            answers: bytemuck::pod_collect_to_vec(bytes("answers")?),
            broken: bytes("broken")?.to_vec(),
            by_square: bytes("by_square")?.to_vec(),
            examples: bytemuck::pod_collect_to_vec(bytes("examples")?),
        })
    }

    fn sha256(&self) -> String {
        let mut hash = Sha256::new();
        for numbers in [&self.stages, &self.images, &self.answers] {
            hash.update(bytemuck::cast_slice::<_, u8>(numbers));
        }
        hash.update(&self.broken);
        hash.update(&self.by_square);
        hash.update(bytemuck::cast_slice::<_, u8>(&self.examples));
        hex::encode(hash.finalize())
    }
}
