//! The operators that slide a window over an image: convolutions, pools and the local response norm.

use super::Operator;
use crate::Shape;
use crate::container::Parsed;
use crate::graph::{Averaging, Block, Convolution, Expr, Function, Op, Pooling, Strided, Window};
use crate::model::onnx::builder::Builder;
use crate::model::onnx::node::Node;
use crate::model::onnx::quoted;
use crate::model::onnx::shapes::{aligned, sides};
use crate::model::onnx::tensor::{Data, Tensor};

pub fn find(name: &str) -> Option<Operator> {
    Some(match name {
        "Conv" => convolution,
        "MaxPool" | "AveragePool" | "GlobalMaxPool" => pool,
        "LRN" => local_response_norm,
        _ => return None,
    })
}

/// A tensor of `[n, c, h, w]` or `[n, c, w]`, with its channels last in memory.
struct Images {
    data: Data,
    shape: Shape,
    batch: usize,
    /// 1 or 2.
    spatial_axes: usize,
}

impl Images {
    fn of(builder: &mut Builder, x: &Tensor) -> Parsed<Self> {
        let (&[batch, channels], sides @ ([_] | [_, _])) =
            x.dims.split_first_chunk().unwrap_or((&[0; 2], &[]))
        else {
            return Err(
                format!("it needs one or two spatial axes, but its input is {:?}", x.dims).into()
            );
        };
        let is_one_image = builder.share(batch, &x.data)? == 1;
        require!(is_one_image, "the first axis of its input {:?} must count the images", x.dims);
        let height_and_width = aligned(sides, 2);
        let shape = Shape::new(channels, height_and_width[0], height_and_width[1]);
        let data = builder.arranged(x, &channels_last(batch, shape))?;
        Ok(Self { data, shape, batch, spatial_axes: sides.len() })
    }

    /// The tensor for an operation's result on them.
    fn result(&self, data: Data, shape: Shape) -> Tensor {
        let sides = &[shape.height, shape.width][2 - self.spatial_axes..];
        let dims = [&[self.batch, shape.channels], sides].concat();
        Tensor::lying(data, &channels_last(self.batch, shape), dims)
    }

    /// A node's window, and whether `auto_pad` set its padding.
    fn window(&self, node: &Node, size: Option<&[usize]>) -> Parsed<(Window, bool)> {
        let count = self.spatial_axes;
        // With one spatial axis, the image is one row.
        let pair =
            |list: &[usize], down| if count == 1 { [down, list[0]] } else { [list[0], list[1]] };
        let numbers = |name: &str, usual: Option<Vec<usize>>, count: usize| -> Parsed<Vec<usize>> {
            let list = node.ints(name)?.map(|list| sides(&list)).transpose()?.or(usual);
            let wrong = || format!("its {name} must be {count} numbers");
            Ok(list.filter(|list| list.len() == count).ok_or_else(wrong)?)
        };
        let pads = numbers("pads", Some(vec![0; 2 * count]), 2 * count)?;
        let [[top, left], [bottom, right]] = [pair(&pads, 0), pair(&pads[count..], 0)];
        let window = Window {
            size: pair(&numbers("kernel_shape", size.map(Vec::from), count)?, 1),
            stride: pair(&numbers("strides", Some(vec![1; count]), count)?, 1),
            dilation: pair(&numbers("dilations", Some(vec![1; count]), count)?, 1),
            padding: [top, left, bottom, right],
        };
        let [top, left, bottom, right] = window.with_same_padding(self.shape).padding;
        let padding = match node.text("auto_pad", "NOTSET")? {
            "NOTSET" | "" => return Ok((window, false)),
            "VALID" => [0; 4],
            "SAME_UPPER" => [top, left, bottom, right],
            "SAME_LOWER" => [bottom, right, top, left],
            other => return Err(format!("the auto_pad {} is not supported", quoted(other)).into()),
        };
        require!([[0; 4], padding].contains(&window.padding), "its pads contradict its auto_pad");
        Ok((Window { padding, ..window }, true))
    }
}

fn channels_last(batch: usize, shape: Shape) -> Strided {
    Strided::transposing(&[batch, shape.channels, shape.pixels()], &[0, 2, 1])
}

fn convolution(builder: &mut Builder, node: &Node) -> Parsed<Tensor> {
    let images = Images::of(builder, node.input(0)?)?;
    let weights = &node.parameter(builder, 1)?;
    let (&[channels, inputs], size) =
        weights.dims.split_first_chunk().ok_or("its weights are flat")?;
    let groups = usize::try_from(node.int("group", 1)?)?;
    let (window, _) = images.window(node, Some(size))?;
    let biases = node.optional(2)?.map_or(channels, Tensor::size);
    require!(
        inputs.checked_mul(groups) == Some(images.shape.channels)
            && aligned(size, 2) == window.size
            && biases == channels,
        "{:?} weights and {} biases don't suit a {:?} kernel over {} in {groups} groups",
        weights.dims,
        biases,
        window.size,
        images.shape
    );
    let bias = node.bias(builder, 2)?;
    let geometry = Convolution {
        groups,
        bias: bias.is_some(),
        ..Convolution::new(images.shape, channels, window)
    };
    let block = |name: &str| Block::of_convolution(name, &geometry);
    let result =
        builder.convolve(geometry, images.data.clone(), (weights, bias.as_ref()), block)?;
    Ok(images.result(result, geometry.output()))
}

fn pool(builder: &mut Builder, node: &Node) -> Parsed<Tensor> {
    node.ignore(&["storage_order"]);
    let x = node.input(0)?;
    let images = Images::of(builder, x)?;
    let whole = (node.operator == "GlobalMaxPool").then_some(&x.dims[2..]);
    let (stated, automatic) = images.window(node, whole)?;
    let ceil = node.flag("ceil_mode")?;
    require!(!(ceil && automatic), "runtimes disagree about ceil_mode with auto_pad");
    let window = if ceil { stated.with_overhang(images.shape)? } else { stated };
    let pooling = Pooling { input: images.shape, window };
    pooling.check()?;
    let counted = if node.flag("count_include_pad")? { stated.padding } else { [0; 4] };
    let op = match node.operator {
        "AveragePool" => Op::AveragePool(Averaging { pooling, counted }),
        _ => Op::MaxPool(pooling),
    };
    // On a constant, the work is for each tap.
    let work = pooling.output().size().saturating_mul(window.taps());
    let result = builder.apply(op, std::slice::from_ref(&images.data), work)?;
    Ok(images.result(result, pooling.output()))
}

/// Its mean over neighbouring channels is a pool, in which the channels are the last spatial axis.
fn local_response_norm(builder: &mut Builder, node: &Node) -> Parsed<Tensor> {
    let x = node.input(0)?;
    let size = usize::try_from(node.int("size", 0)?)?.max(1);
    let squares = builder.map(&(Expr::X * Expr::X), &[x])?;
    let images = Images::of(builder, &squares)?;
    let padding = [0, (size - 1) / 2, 0, size / 2];
    let pooling = Pooling {
        input: Shape::new(1, images.shape.pixels(), images.shape.channels),
        window: Window { size: [1, size], padding, ..Window::square(1) },
    };
    pooling.check()?;
    let op = Op::AveragePool(Averaging { pooling, counted: padding });
    let means = builder.apply(op, std::slice::from_ref(&images.data), x.size() * size)?;
    let base = Expr::Input(1) * node.float("alpha", 1e-4)? + node.float("bias", 1.0)?;
    let factor = Function::Power.of([base, (-node.float("beta", 0.75)?).into()]);
    builder.map(&(Expr::X * factor), &[x, &images.result(means, images.shape)])
}
