//! Models beside what other tools make of them, in the form that `tests/pytorch/onnx_cases.py` writes.

use std::path::{Path, PathBuf};

use gibbon::Layout;
use gibbon::Shape;
use gibbon::graph::{Rewrite, Wanted};
use gibbon::kernel::Kernels;
use gibbon::model::{Model, OnnxOptions};
use gibbon::network::{Gradients, Mode, Network, Pass};
use gibbon::reference::{Net, cross_entropy, relative_error, widen};
use serde::Deserialize;

use crate::support::{Outcome, fixture, kernels};

const LOGITS: f64 = 2e-5;
const GRADIENTS: f64 = 1e-4;

#[derive(Deserialize)]
pub struct Case {
    pub shape: Shape,
    /// Channels last.
    pub images: Vec<f32>,
    /// The import must fail, with this in its message.
    refused: Option<String>,
    #[serde(default)]
    pub logits: Vec<f64>,
    /// Of the cross-entropy for class 0. Without it, the reference gives one.
    gradient: Option<Vec<f64>>,
    /// Given where the graph doesn't tell.
    channels_last: Option<bool>,
    /// The layers that folding should leave.
    layers: Option<String>,
}

impl Case {
    pub fn beside(model: &Path) -> Outcome<Self> {
        Ok(serde_json::from_slice(&std::fs::read(model.with_extension("json"))?)?)
    }

    pub fn load(&self, path: &Path) -> gibbon::Result<Model> {
        let layout = |last| if last { Layout::ChannelsLast } else { Layout::ChannelsFirst };
        let options = OnnxOptions { input_layout: self.channels_last.map(layout), output: None };
        Model::load_for(path, &options, || Ok(Some(self.shape)))
    }
}

/// The logits, and the images' gradient of the cross-entropy for class 0.
pub fn run(kernels: &Kernels, model: &Model, images: &[f32]) -> Outcome<[Vec<f64>; 2]> {
    let gpu = kernels.gpu();
    let network = Network::new(kernels, model)?;
    let pass =
        Pass::new(&network, images.len() / model.architecture().input().size(), Wanted::IMAGES)?;
    pass.load(images, &[])?;
    let forward = pass.forward(pass.batch(), Mode::Inference)?;
    forward.run()?;
    let logits = widen(&gpu.read(pass.scores().logits)?);
    let slopes = logits.chunks(pass.scores().classes).flat_map(|row| cross_entropy(row, 0).1);
    gpu.write(&pass.logit_gradient, 0, &slopes.map(|slope| slope as f32).collect::<Vec<_>>())?;
    let gradients = Gradients { images: true, parameters: None };
    forward.then(pass.backward(pass.batch(), Mode::Inference, gradients)?).run()?;
    Ok([logits, widen(&gpu.read(&pass.image_gradient)?)])
}

/// What [`run`] should give.
pub fn reference(model: &Model, images: &[f32]) -> [Vec<f64>; 2] {
    let net = Net::new(model);
    let images = images.chunks(model.architecture().input().size()).map(widen);
    let logits = images.clone().flat_map(|image| net.logits(&image)).collect();
    [logits, images.flat_map(|image| net.cross_entropy(&[(1.0, image, 0)], None).image).collect()]
}

pub fn models_in(folder: &Path) -> Outcome<Vec<PathBuf>> {
    let files = std::fs::read_dir(folder)?.map(|entry| entry.map(|it| it.path()));
    let mut models = files.collect::<Result<Vec<_>, _>>()?;
    models.retain(|path| path.extension().is_some_and(|it| it == "onnx"));
    models.sort();
    assert!(!models.is_empty(), "{} has no models", folder.display());
    Ok(models)
}

/// The layers that are left once scales and padding are folded, without their numbers.
fn folded_layers(model: &Model) -> Outcome<String> {
    let rewrites = [Rewrite::FoldPadding, Rewrite::FoldScales];
    let graph = Network::with_rewrites(&kernels(), std::slice::from_ref(model), &rewrites)?
        .graph(Wanted::NONE);
    let computed = graph.nodes().filter(|(_, node)| !node.inputs.is_empty());
    Ok(Vec::from_iter(computed.map(|(_, node)| node.layer.trim_end_matches(char::is_numeric)))
        .join(" "))
}

/// Checks one model, leaves its export in `exports`, and says how it did.
fn check(path: &Path, exports: &Path) -> Outcome<String> {
    let case = Case::beside(path)?;
    let model = match (case.load(path), &case.refused) {
        (Err(error), Some(cause)) if error.to_string().contains(cause) => {
            return Ok(error.to_string());
        }
        (Ok(_), Some(cause)) => return Err(format!("accepted, in spite of '{cause}'").into()),
        (model, _) => model?,
    };
    if model.architecture().input() != case.shape {
        return Err(format!("it takes {} images", model.architecture().input()).into());
    }
    if let Some(expected) = case.layers {
        let layers = folded_layers(&model)?;
        if layers != expected {
            return Err(format!("the layers are {layers}").into());
        }
    }
    let [logits, gradient] = run(&kernels(), &model, &case.images)?;
    let expected = case.gradient.unwrap_or_else(|| reference(&model, &case.images)[1].clone());
    let errors = [relative_error(&logits, &case.logits), relative_error(&gradient, &expected)];
    model.export(exports.join(path.file_name().unwrap_or_default()))?;
    let summary = format!("logits within {:.1e}, gradient within {:.1e}", errors[0], errors[1]);
    if errors[0] <= LOGITS && errors[1] <= GRADIENTS { Ok(summary) } else { Err(summary.into()) }
}

fn check_all(folder: &Path, exports: &Path) -> Outcome {
    let models = models_in(folder)?;
    let failures_among = |first: usize| {
        let outcomes = models.iter().skip(first).step_by(2).map(|path| {
            let outcome = check(path, exports).map_err(|cause| format!("FAILED: {cause}"));
            let (Ok(note) | Err(note)) = &outcome;
            println!("{}: {note}", path.file_stem().unwrap_or_default().display());
            outcome
        });
        outcomes.filter(Result::is_err).count()
    };
    // Compiling shaders takes most of the time, and uses one core.
    let failures = std::thread::scope(|scope| {
        let other = scope.spawn(|| failures_among(1));
        failures_among(0) + other.join().unwrap()
    });
    assert_eq!(failures, 0, "of {} models", models.len());
    Ok(())
}

#[test]
fn the_fixtures_match_onnx_runtime_or_are_refused_by_name() -> Outcome {
    check_all(&fixture("onnx"), tempfile::tempdir()?.path())
}

#[test]
#[ignore = "tests/pytorch/check_onnx.py writes the cases, and runs this"]
fn a_folder_of_cases() -> Outcome {
    let folder = PathBuf::from(std::env::var("GIBBON_ONNX_CASES")?);
    check_all(&folder, &folder.join("exports"))
}
