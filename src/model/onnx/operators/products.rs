//! Matrix products and attention.

use super::Operator;
use super::elementwise::check_mask;
use crate::container::Parsed;
use crate::graph::{Expr, Function, Reduction};
use crate::model::onnx::builder::Builder;
use crate::model::onnx::node::Node;
use crate::model::onnx::proto::element;
use crate::model::onnx::shapes::aligned;
use crate::model::onnx::tensor::Tensor;

pub fn find(name: &str) -> Option<Operator> {
    Some(match name {
        "MatMul" => |b, n| multiply(b, n.input(0)?, &second_operand(b, n)?),
        "Gemm" => gemm,
        "Einsum" => einsum,
        "Attention" => attention,
        _ => return None,
    })
}

fn second_operand(builder: &Builder, node: &Node) -> Parsed<Tensor> {
    let b = node.input(1)?;
    let are_weights = !node.input(0)?.is_constant() && b.is_constant() && b.rank() == 2;
    if are_weights { node.parameter(builder, 1) } else { Ok(b.clone()) }
}

/// NumPy's `matmul`. A constant matrix on the right is a dense layer's weights.
fn multiply(builder: &mut Builder, a: &Tensor, b: &Tensor) -> Parsed<Tensor> {
    if let (false, true, [_, _]) = (a.is_constant(), b.is_constant(), &b.dims[..]) {
        let weights = builder.transposed(b, &[1, 0])?;
        return builder.dense(a, &weights, None);
    }
    // A vector is one row on the left and one column on the right, and leaves no axis.
    let left = if a.rank() == 1 { a.reshaped(&[1, a.size()])? } else { a.clone() };
    let right = if b.rank() == 1 { b.reshaped(&[b.size(), 1])? } else { b.clone() };
    let product = builder.matmul(&left, &right)?;
    let mut dims = product.dims.clone();
    let sides = dims.split_off(dims.len() - 2);
    dims.extend(sides.into_iter().zip([a, b]).filter(|(_, it)| it.rank() > 1).map(|it| it.0));
    Ok(product.reshaped(&dims)?.of_type(a.element))
}

fn gemm(builder: &mut Builder, node: &Node) -> Parsed<Tensor> {
    let second = second_operand(builder, node)?;
    let [a, b] = [(node.input(0)?, "transA"), (&second, "transB")].map(|(matrix, flag)| {
        require!(matrix.rank() == 2, "it needs matrices, but has {:?}", matrix.dims);
        builder.transposed(matrix, if node.flag(flag)? { &[1, 0] } else { &[0, 1] })
    });
    let [a, b] = [a?, b?];
    let [alpha, beta] = [node.float("alpha", 1.0)?, node.float("beta", 1.0)?];
    let units = b.dims[1];
    match node.input(2).ok() {
        Some(c)
            if [alpha, beta] == [1.0; 2]
                && b.is_constant()
                && c.is_constant()
                && aligned(&c.dims, 2) == [1, units] =>
        {
            let weights = builder.transposed(&b, &[1, 0])?;
            let bias = node.bias(builder, 2)?;
            builder.dense(&a, &weights, bias.as_ref())
        }
        None if alpha == 1.0 => multiply(builder, &a, &b),
        c => {
            let product = multiply(builder, &a, &b)?;
            let expr = Expr::X * alpha + Expr::Input(1) * beta;
            builder.map(&expr, &[&product, c.unwrap_or(&Tensor::scalar(0.0))])
        }
    }
}

/// Two operands whose axes each appear in the other or in the result. That is a matrix product
/// between transposes.
fn einsum(builder: &mut Builder, node: &Node) -> Parsed<Tensor> {
    let unsupported =
        "only a product of two tensors, with no ellipsis and no diagonal, is supported";
    let equation = node.text("equation", "")?.replace(' ', "");
    let (operands, result) = equation.split_once("->").ok_or(unsupported)?;
    let (left, right) = operands.split_once(',').ok_or(unsupported)?;
    let shared = |own: &str, with: [bool; 3]| -> String {
        own.chars()
            .filter(|&it| [left, right, result].map(|term| term.contains(it)) == with)
            .collect()
    };
    let batch = shared(left, [true; 3]);
    let rows = shared(left, [true, false, true]);
    let depth = shared(left, [true, true, false]);
    let columns = shared(right, [false, true, true]);
    let order = |from: &str, to: &str| -> Parsed<Vec<usize>> {
        let axes: Vec<_> = to.chars().filter_map(|letter| from.find(letter)).collect();
        let is_permutation =
            (0..from.len()).all(|axis| axes.contains(&axis)) && to.len() == from.len();
        require!(is_permutation, "{unsupported}");
        Ok(axes)
    };

    let mut matrices = Vec::new();
    let mut dims = Vec::new();
    for (index, letters, [down, across]) in
        [(0, left, [&rows, &depth]), (1, right, [&depth, &columns])]
    {
        let x = node.input(index)?;
        require!(x.rank() == letters.len(), "{unsupported}");
        let x = builder.transposed(x, &order(letters, &format!("{batch}{down}{across}"))?)?;
        let (outer, inner) = x.dims.split_at(batch.len());
        let sides = [&inner[..down.len()], &inner[down.len()..]];
        dims.extend_from_slice(sides[index]);
        matrices.push(x.reshaped(&[outer, &sides.map(|it| it.iter().product())].concat())?);
    }
    let product = multiply(builder, &matrices[0], &matrices[1])?;
    let product = product.reshaped(&[&product.dims[..batch.len()], &dims].concat())?;
    builder.transposed(&product, &order(&format!("{batch}{rows}{columns}"), result)?)
}

fn attention(builder: &mut Builder, node: &Node) -> Parsed<Tensor> {
    node.ignore(&["softmax_precision", "qk_matmul_output_mode"]);
    let is_plain = !node.flag("is_causal")?
        && node.float("softcap", 0.0)? == 0.0
        && node.inputs.iter().skip(4).all(Option::is_none);
    require!(is_plain, "causal masks, soft caps and caches are not supported");
    let heads = [node.int("q_num_heads", 1)?, node.int("kv_num_heads", 1)?];
    let [queries, keys, values] = [0, 1, 2].map(|index| -> Parsed<Tensor> {
        let x = node.input(index)?;
        let heads = usize::try_from(heads[index.min(1)])?.max(1);
        match x.dims[..] {
            [batch, tokens, width] => builder
                .transposed(&x.reshaped(&[batch, tokens, heads, width / heads])?, &[0, 2, 1, 3]),
            [_, _, _, _] => Ok(x.clone()),
            _ => Err(format!("it needs three or four axes, but has {:?}", x.dims).into()),
        }
    });
    let queries = queries?;
    let keys = builder.transposed(&keys?, &[0, 1, 3, 2])?;
    let scale = node.float("scale", (queries.dims[3] as f32).sqrt().recip())?;
    let products = builder.matmul(&queries, &keys)?;
    let scaled = Expr::X * scale;
    let scores = match node.input(3) {
        Ok(mask) if mask.element == element::BOOL => {
            check_mask(builder, mask, 0.0)?;
            let masked = Function::IfPositive.of([Expr::Input(1), scaled, f32::MIN.into()]);
            builder.map(&masked, &[&products, mask])?
        }
        Ok(mask) => {
            check_mask(builder, mask, f64::NEG_INFINITY)?;
            builder.map(&(scaled + Expr::Input(1)), &[&products, mask])?
        }
        Err(_) => builder.map(&scaled, &[&products])?,
    };
    require!(scores.dims == products.dims, "its mask doesn't suit {:?} scores", products.dims);
    let weights = builder.reduce(Reduction::Softmax, &scores, &[false, false, false, true])?;
    let mixed = builder.matmul(&weights, &values?)?;
    if node.input(0)?.rank() == 4 {
        return Ok(mixed);
    }
    let dims = [mixed.dims[0], mixed.dims[2], mixed.dims[1] * mixed.dims[3]];
    builder.transposed(&mixed, &[0, 2, 1, 3])?.reshaped(&dims)
}
