//! The operators that need their input laid out as an image: convolutions, pools and pads.

use super::drafts::Filters;
use super::flows::MIXES_IMAGES;
use super::graph::Graph;
use super::node::Node;
use super::quoted;
use super::value::{Constant, Flow, index_among, marked_axes, sides};
use crate::Shape;
use crate::container::Parsed;
use crate::graph::Border;
use crate::model::Window;
use crate::model::kind::Kind;
use crate::model::windows::Pool;
use crate::model::windows::{Padding, Pair};

impl Graph<'_> {
    pub(super) fn convolution(&mut self, node: &Node) -> Parsed<Flow> {
        let flow = node.flow(0)?;
        let weights = node.constant(1)?;
        let input = self.image_shape(&flow.dims)?;
        let groups = usize::try_from(node.int("group", 1)?)?;
        let &[channels, inputs, height, width] = &weights.dims[..] else {
            return Err(format!("its weights are {:?}, but need four axes", weights.dims).into());
        };
        let (window, _) = window(node, Some([height, width]), input)?;
        let bias = node
            .optional(2)?
            .map_or_else(|| vec![0.0; channels.min(weights.values.len())], Constant::floats);
        require!(
            inputs.checked_mul(groups) == Some(input.channels)
                && window.size == [height, width]
                && bias.len() == channels,
            "{:?} weights and {} biases don't suit a {:?} kernel over {input} in {groups} groups",
            weights.dims,
            bias.len(),
            window.size
        );
        let source = self.arranged(flow, input)?;
        let filters = Filters { weights: weights.floats(), bias };
        let tensor = self.drafts.push(
            Kind::conv(channels, window, groups),
            &[source],
            filters,
            &self.budget,
        )?;
        Ok(self.image_flow(tensor))
    }

    pub(super) fn pool(&mut self, node: &Node) -> Parsed<Flow> {
        let flow = node.flow(0)?;
        let input = self.image_shape(&flow.dims)?;
        let mut pool = Pool::default();
        if !node.operator.starts_with("Global") {
            node.ignore(&["storage_order"]);
            let (Window { size, stride, dilation, padding }, automatic) =
                window(node, None, input)?;
            let ceil = node.flag("ceil_mode")?;
            require!(!(ceil && automatic), "runtimes disagree about ceil_mode with auto_pad");
            let [kernel, stride, dilation] =
                [size, stride, dilation].map(|it| Some(Pair::Each(it)));
            let count_padding = node.flag("count_include_pad")?;
            pool = Pool {
                kernel,
                stride,
                dilation,
                padding: Padding::Sides(padding),
                ceil,
                count_padding,
            };
        }
        let kind = if node.operator.ends_with("MaxPool") {
            Kind::MaxPool(pool)
        } else {
            Kind::AveragePool(pool)
        };
        let source = self.arranged(flow, input)?;
        self.draft(kind, &[source]).map(|tensor| self.image_flow(tensor))
    }

    pub(super) fn pad(&mut self, node: &Node) -> Parsed<Flow> {
        let flow = node.flow(0)?;
        let pads = node.needed_list("pads", 1)?;
        let rank = flow.dims.len();
        let axes = node.list("axes", 3)?.unwrap_or_else(|| (0..rank as i64).collect());
        require!(
            rank == 4 && pads.len() == 2 * axes.len(),
            "it needs four axes with two pads each, but its input is {:?}",
            flow.dims
        );
        require!(pads.iter().all(|&pad| pad >= 0), "negative pads are not supported");
        marked_axes(&axes, rank)?;
        let mut amounts = [[0; 2]; 4];
        for (index, &axis) in axes.iter().enumerate() {
            amounts[index_among(axis, rank)?] =
                [index, index + axes.len()].map(|at| pads[at] as usize);
        }
        require!(amounts[0] == [0, 0], "{MIXES_IMAGES}");
        let mode = match node.text("mode", "constant")? {
            "constant" => Border::Constant,
            "reflect" => Border::Reflect,
            "edge" => Border::Edge,
            "wrap" => Border::Wrap,
            other => return Err(format!("the mode {} is not supported", quoted(other)).into()),
        };
        let given = node.optional(2)?.and_then(|it| it.floats().first().copied());
        let value = node.float("value", given.unwrap_or(0.0))?;
        if amounts == [[0; 2]; 4] {
            return Ok(flow.clone());
        }
        let mut image = flow.clone();
        if flow.order.is_some() {
            let first = self.transposed(flow, &[0, 3, 1, 2])?;
            image = if first.order.is_none() { first } else { image };
        }
        let channels_last = flow.order.is_some() && image.order.is_none();
        if channels_last {
            amounts[1..].rotate_right(1);
        }
        let [_, channels, [top, bottom], [left, right]] = amounts;
        let kind = Kind::Pad {
            padding: Padding::Sides([top, left, bottom, right]),
            channels,
            mode,
            value,
        };
        let source = self.arranged(&image, self.image_shape(&image.dims)?)?;
        let padded = self.draft(kind, &[source]).map(|tensor| self.image_flow(tensor))?;
        if channels_last { self.transposed(&padded, &[0, 2, 3, 1]) } else { Ok(padded) }
    }
}

/// A convolution's or a pool's window, and whether `auto_pad` set its padding.
fn window(node: &Node, size: Option<[usize; 2]>, input: Shape) -> Parsed<(Window, bool)> {
    fn numbers<const N: usize>(
        node: &Node,
        name: &str,
        default: Option<[usize; N]>,
    ) -> Parsed<[usize; N]> {
        let given = node.ints(name)?.map(|list| sides(&list)).transpose()?;
        let numbers = given.map_or(default, |list| list.try_into().ok());
        Ok(numbers.ok_or_else(|| format!("its {name} must be {N} numbers"))?)
    }
    let window = Window {
        size: numbers(node, "kernel_shape", size)?,
        stride: numbers(node, "strides", Some([1; 2]))?,
        dilation: numbers(node, "dilations", Some([1; 2]))?,
        padding: numbers(node, "pads", Some([0; 4]))?,
    };
    let [top, left, bottom, right] = window.with_same_padding(input).padding;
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
