//! Models beside what other tools make of them, in the form that `tests/pytorch/onnx_cases.py` writes.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use gibbon::Layout;
use gibbon::Shape;
use gibbon::graph::{Rewrite, Wanted};
use gibbon::model::{Model, OnnxOptions};
use gibbon::network::{Gradients, Mode, Network, Pass};
use gibbon::reference::{Net, cross_entropy, distance, relative_error, widen};
use serde::Deserialize;

use crate::support::{Outcome, fixture, kernels};

const LOGITS: f64 = 2e-5;
const GRADIENTS: f64 = 1e-4;
/// For the logits and the gradient of a deep network, in L2. It may also be twice as far off as PyTorch.
const DEEP: [f64; 2] = [1e-4, 1e-3];

#[derive(Deserialize)]
pub struct Case {
    pub shape: Shape,
    /// Channels last.
    pub images: Vec<f32>,
    /// The import must fail, with this in its message.
    refused: Option<String>,
    /// It is one operator's case, whose import may fail if that names a node.
    #[serde(default)]
    may_be_refused: bool,
    /// For a deep network, the L2 errors of PyTorch's own logits and gradient in `f32`.
    f32_errors: Option<[f64; 2]>,
    #[serde(default)]
    pub logits: Vec<f64>,
    /// Of the cross-entropy for class 0. Without it, the reference gives one.
    gradient: Option<Vec<f64>>,
    /// Given where the graph doesn't tell.
    channels_last: Option<bool>,
    /// The operations that folding should leave.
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
pub fn run(network: &Network, images: &[f32]) -> Outcome<[Vec<f64>; 2]> {
    let gpu = network.gpu();
    let count = images.len() / network.architecture().input().size();
    let pass = Pass::new(network, count, Wanted::IMAGES)?;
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

/// The operations that are left once scales and padding are folded.
fn folded_layers(model: &Model) -> Outcome<String> {
    let rewrites = [Rewrite::FoldPadding, Rewrite::FoldScales];
    let graph = Network::with_rewrites(&kernels(), std::slice::from_ref(model), &rewrites)?
        .graph(Wanted::NONE);
    let computed = graph.nodes().filter(|(_, node)| !node.inputs.is_empty());
    Ok(Vec::from_iter(computed.map(|(_, node)| node.op.name())).join(" "))
}

type Compute = fn(&Model, &[f32]) -> Outcome<[Vec<f64>; 2]>;

fn on_device(model: &Model, images: &[f32]) -> Outcome<[Vec<f64>; 2]> {
    run(&Network::new(&kernels(), model)?, images)
}

/// Checks one model, leaves its export in `exports`, and says how it did.
fn check(path: &Path, exports: &Path, compute: Compute) -> Outcome<String> {
    let case = Case::beside(path)?;
    let model = match (case.load(path), &case.refused) {
        (Err(error), Some(cause)) if error.to_string().contains(cause) => {
            return Ok(error.to_string());
        }
        (Err(error), None) if case.may_be_refused && error.to_string().contains(" node '") => {
            return Ok(format!("refused: {error}"));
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
    let [logits, mut gradient] = compute(&model, &case.images)?;
    let mut expected = case.gradient.unwrap_or_else(|| reference(&model, &case.images)[1].clone());
    if case.may_be_refused {
        // An operator's case may saturate it. Its error is then a share of the logits' gradient.
        gradient.push(1.0);
        expected.push(1.0);
    }
    let pairs = [(&logits, &case.logits), (&gradient, &expected)];
    let (errors, bounds) = match case.f32_errors {
        None => (pairs.map(|(found, exact)| relative_error(found, exact)), [LOGITS, GRADIENTS]),
        Some(own) => (
            pairs.map(|(found, exact)| distance(found, exact)),
            [0, 1].map(|it| DEEP[it].max(2.0 * own[it])),
        ),
    };
    let mut summary = format!("logits within {:.1e}, gradient within {:.1e}", errors[0], errors[1]);
    if case.f32_errors.is_some() {
        // A mistake shows in every image, and a unit that rounding took across a kink in one.
        let size = case.shape.size();
        let images = gradient.chunks(size).zip(expected.chunks(size));
        let mut each = Vec::from_iter(images.map(|(found, exact)| distance(found, exact)));
        each.sort_by(f64::total_cmp);
        summary += &format!(", and {:.1e} on the median image", each[each.len() / 2]);
    }
    if !(errors[0] <= bounds[0] && errors[1] <= bounds[1]) {
        return Err(summary.into());
    }
    if Model::from_bytes(&model.to_bytes()?)? != model {
        return Err("it changed in gibbon's own file".into());
    }
    let export = exports.join(path.file_name().unwrap_or_default());
    model.export(&export)?;
    let options = OnnxOptions { input_layout: Some(Layout::ChannelsFirst), output: None };
    let again = Model::load_for(&export, &options, || Ok::<_, gibbon::Error>(None))?;
    let first = widen(&case.images[..case.shape.size()]);
    let [before, after] = [&model, &again].map(|it| Net::new(it).logits(&first));
    let error = relative_error(&after, &before);
    if error <= LOGITS {
        Ok(summary)
    } else {
        Err(format!("its export is off by {error:.1e}").into())
    }
}

fn check_all(folder: &Path, exports: &Path, compute: Compute) -> Outcome {
    let models = models_in(folder)?;
    let waiting = Mutex::new(models.iter());
    let count_failures = || {
        let outcomes = std::iter::from_fn(|| waiting.lock().ok()?.next()).map(|path| {
            let outcome = check(path, exports, compute).map_err(|cause| format!("FAILED: {cause}"));
            let (Ok(note) | Err(note)) = &outcome;
            println!("{}: {note}", path.file_stem().unwrap_or_default().display());
            outcome
        });
        outcomes.filter(Result::is_err).count()
    };
    // Compiling shaders takes most of the time, and uses one core.
    let failures = std::thread::scope(|scope| {
        let other = scope.spawn(count_failures);
        count_failures() + other.join().unwrap()
    });
    assert_eq!(failures, 0, "of {} models", models.len());
    Ok(())
}

#[test]
fn the_fixtures_match_onnx_runtime_or_are_refused_by_name() -> Outcome {
    check_all(&fixture("onnx"), tempfile::tempdir()?.path(), on_device)
}

#[test]
#[ignore = "tests/pytorch/check_onnx.py writes the cases, and runs this"]
fn a_folder_of_cases() -> Outcome {
    let folder = PathBuf::from(std::env::var("GIBBON_ONNX_CASES")?);
    check_all(&folder, &folder.join("exports"), on_device)
}

/// It checks the import alone, and so has no shaders to compile.
#[test]
#[ignore = "scripts/check-zoo writes the cases, and runs this"]
fn a_folder_of_cases_on_the_reference() -> Outcome {
    let folder = PathBuf::from(std::env::var("GIBBON_ONNX_CASES")?);
    check_all(&folder, &folder.join("exports"), |model, images| Ok(reference(model, images)))
}
