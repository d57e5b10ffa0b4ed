//! Resizing, one axis after another: by a table for the nearest neighbour, and otherwise by a matrix.

use super::Operator;
use crate::container::Parsed;
use crate::graph::Strided;
use crate::model::onnx::builder::Builder;
use crate::model::onnx::limits::size_of_tensor;
use crate::model::onnx::node::Node;
use crate::model::onnx::proto::element;
use crate::model::onnx::quoted;
use crate::model::onnx::shapes::{around, index_among, marked_axes, permuted, sides, with_side};
use crate::model::onnx::tensor::Tensor;

pub fn find(name: &str) -> Option<Operator> {
    matches!(name, "Resize" | "Upsample").then_some(resize)
}

/// What happens to one axis.
#[derive(Clone, Copy)]
struct Change {
    axis: usize,
    inputs: usize,
    outputs: usize,
    scale: f64,
}

/// The attributes that say how.
struct Method<'a> {
    mode: &'a str,
    coordinates: &'a str,
    rounding: &'a str,
    cubic: f64,
    antialias: bool,
    exclude_outside: bool,
}

fn resize(builder: &mut Builder, node: &Node) -> Parsed<Tensor> {
    node.ignore(&["extrapolation_value"]);
    let is_old = node.operator == "Upsample" || node.opset < 11;
    let [coordinates, rounding] =
        if is_old { ["asymmetric", "floor"] } else { ["half_pixel", "round_prefer_floor"] };
    let method = Method {
        mode: node.text("mode", "nearest")?,
        coordinates: node.text("coordinate_transformation_mode", coordinates)?,
        rounding: node.text("nearest_mode", rounding)?,
        cubic: node.float("cubic_coeff_a", -0.75)?.into(),
        antialias: node.flag("antialias")?,
        exclude_outside: node.flag("exclude_outside")?,
    };
    let mut x = node.input(0)?.clone();
    for change @ Change { axis, inputs, outputs, .. } in changes(node, if is_old { 1 } else { 2 })?
    {
        require!(inputs > 0 && outputs > 0, "it resizes from or to nothing");
        builder.budget.spend(size_of_tensor(&[outputs])?)?;
        let sources = (0..outputs).map(|place| method.source(change, place as f64));
        let sources = sources.collect::<Parsed<Vec<_>>>()?;
        if change.scale == 1.0 && inputs == outputs {
            continue;
        }
        if method.mode == "nearest" {
            let nearest =
                sources.iter().map(|&at| Ok((method.round(at)? as usize).min(inputs - 1)));
            x = builder.indexed(&x, axis, nearest.collect::<Parsed<Vec<_>>>()?.into_iter())?;
            continue;
        }
        builder.budget.spend(size_of_tensor(&[outputs, inputs])?)?;
        let rows =
            sources.iter().map(|&at| method.weights(change, at)).collect::<Parsed<Vec<_>>>()?;
        let matrix = Tensor::constant(vec![outputs, inputs], rows.concat(), element::FLOAT);
        x = multiply_along(builder, &matrix, &x, axis)?;
    }
    Ok(x)
}

/// `scales` is the input that holds them. The sizes follow it.
fn changes(node: &Node, scales: usize) -> Parsed<Vec<Change>> {
    let x = node.input(0)?;
    let axes = node.ints("axes")?.unwrap_or_else(|| (0..x.rank() as i64).collect());
    marked_axes(&axes, x.rank())?;
    let axes = axes.iter().map(|&axis| index_among(axis, x.rank())).collect::<Parsed<Vec<_>>>()?;
    let inputs = permuted(&x.dims, &axes);
    let policy = node.text("keep_aspect_ratio_policy", "stretch")?;
    let targets: Vec<(usize, f64)> = match node.optional(scales + 1)?.filter(|it| it.size() > 0) {
        Some(sizes) => {
            let sizes = sides(&sizes.ints()?)?;
            require!(sizes.len() == axes.len(), "the sizes {sizes:?} don't suit {:?}", x.dims);
            let ratios = sizes.iter().zip(&inputs).map(|(&to, &from)| to as f64 / from as f64);
            let evenly = |scale: f64| {
                inputs.iter().map(|&it| ((scale * it as f64).round() as usize, scale)).collect()
            };
            match policy {
                "stretch" => sizes.iter().copied().zip(ratios).collect(),
                "not_larger" => evenly(ratios.fold(f64::MAX, f64::min)),
                "not_smaller" => evenly(ratios.fold(0.0, f64::max)),
                other => return Err(unknown(other)),
            }
        }
        None => {
            let scales = match node.floats("scales")? {
                Some(listed) => listed,
                None => node.constant(scales)?.values()?.to_vec(),
            };
            require!(scales.len() == axes.len(), "the scales {scales:?} don't suit {:?}", x.dims);
            // In f32, as runtimes do it: 0.7 × 10 must give 7.
            let target = |(scale, &it): (f64, &usize)| ((scale as f32 * it as f32) as usize, scale);
            scales.into_iter().zip(&inputs).map(target).collect()
        }
    };
    let change = |(axis, (outputs, scale))| Change { axis, inputs: x.dims[axis], outputs, scale };
    Ok(axes.into_iter().zip(targets).map(change).collect())
}

fn unknown(mode: &str) -> Box<dyn std::error::Error> {
    format!("the mode {} is not supported", quoted(mode)).into()
}

impl Method<'_> {
    /// Where an output's place lies on the input's axis.
    fn source(&self, Change { inputs, outputs, scale, .. }: Change, place: f64) -> Parsed<f64> {
        let [inputs, outputs] = [inputs as f64, outputs as f64];
        let centred = (place + 0.5) / scale - 0.5;
        Ok(match self.coordinates {
            "pytorch_half_pixel" | "align_corners" if outputs == 1.0 => {
                let agree =
                    inputs == 1.0 || self.mode != "cubic" || self.coordinates == "align_corners";
                require!(agree, "runtimes disagree about a cubic resize to one pixel");
                0.0
            }
            "half_pixel" | "pytorch_half_pixel" => centred,
            "half_pixel_symmetric" => centred + (inputs - outputs / scale) / 2.0,
            "align_corners" => {
                let agree = (inputs * scale - outputs).abs() < 1e-3;
                require!(
                    agree,
                    "runtimes disagree about align_corners with a scale that leaves a fraction"
                );
                place * (inputs - 1.0) / (outputs - 1.0)
            }
            "asymmetric" => place / scale,
            "tf_half_pixel_for_nn" => centred + 0.5,
            other => return Err(unknown(other)),
        })
    }

    fn round(&self, source: f64) -> Parsed<f64> {
        // A place that is whole or half in exact arithmetic must not be tipped by rounding.
        let source = f64::from(source as f32);
        Ok(match self.rounding {
            "round_prefer_floor" => (source - 0.5).ceil(),
            "round_prefer_ceil" => (source + 0.5).floor(),
            "floor" => source.floor(),
            "ceil" => source.ceil(),
            other => return Err(unknown(other)),
        })
    }

    /// What each input adds to the output that lies at `source`.
    fn weights(&self, Change { inputs, scale, .. }: Change, source: f64) -> Parsed<Vec<f64>> {
        let a = self.cubic;
        let stretch = if self.antialias { scale.recip().clamp(1.0, inputs as f64) } else { 1.0 };
        let mut weights = vec![0.0; inputs];
        for place in (source - 2.0 * stretch).floor() as i64..=(source + 2.0 * stretch) as i64 {
            let x = (place as f64 - source).abs() / stretch;
            let weight = match self.mode {
                "linear" | "bilinear" => (1.0 - x).max(0.0),
                "cubic" if x <= 1.0 => ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0,
                "cubic" => a * (x - 1.0) * (x - 2.0).min(0.0).powi(2),
                other => return Err(unknown(other)),
            };
            let inside = place.clamp(0, inputs as i64 - 1);
            if inside == place || !self.exclude_outside {
                weights[inside as usize] += weight;
            }
        }
        let total: f64 = weights.iter().sum();
        Ok(weights.iter().map(|weight| weight / total).collect())
    }
}

/// Multiplies every line of `x` along `axis` by a matrix. The axes keep their order in memory.
fn multiply_along(
    builder: &mut Builder,
    matrix: &Tensor,
    x: &Tensor,
    axis: usize,
) -> Parsed<Tensor> {
    let axes = x.axes_in_memory(|it| it == axis);
    let place = axes.iter().position(|&it| it == axis).unwrap_or_default();
    let lines = builder.transposed(x, &axes)?;
    let product = builder.matmul(matrix, &lines.reshaped(&around(&lines.dims, place))?)?;
    let dims = with_side(&x.dims, axis, matrix.dims[0]);
    let data = builder.arranged(&product, &Strided::whole(product.size()))?;
    Ok(Tensor::lying(data, &Strided::transposing(&dims, &axes), dims))
}
