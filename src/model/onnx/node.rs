//! One node's inputs and attributes. An attribute that nothing reads refuses the node.

use std::cell::{Cell, RefCell};

use super::proto::{self, Attribute, attribute};
use super::tensor::Tensor;
use super::{printable, quoted};
use crate::container::Parsed;

pub struct Node<'a> {
    pub written: &'a proto::Node,
    pub operator: &'a str,
    pub opset: i64,
    pub inputs: Vec<Option<Tensor>>,
    /// The place of the output that is wanted, until the operator asks for it.
    unasked_output: Cell<usize>,
    output: usize,
    unread: RefCell<Vec<&'a Attribute>>,
}

/// A node with no name goes by its output's.
pub fn name_of(node: &proto::Node) -> &str {
    Some(&node.name)
        .filter(|name| !name.is_empty())
        .or(node.output.first())
        .map_or("", String::as_str)
}

/// With its domain, unless that is ONNX's own.
pub fn operator_of(node: &proto::Node) -> String {
    let domain =
        if proto::is_standard(&node.domain) { String::new() } else { node.domain.clone() + "." };
    printable(&(domain + &node.op_type))
}

impl<'a> Node<'a> {
    pub fn new(
        node: &'a proto::Node,
        output: usize,
        inputs: Vec<Option<Tensor>>,
        opset: i64,
    ) -> Self {
        Self {
            written: node,
            operator: &node.op_type,
            opset,
            inputs,
            unasked_output: Cell::new(output),
            output,
            unread: RefCell::new(node.attribute.iter().collect()),
        }
    }

    /// The place of the output that is wanted. An operator that doesn't ask gives only its first.
    pub fn output(&self) -> usize {
        self.unasked_output.set(0);
        self.output
    }

    pub fn input(&self, index: usize) -> Parsed<&Tensor> {
        let input = self.inputs.get(index).and_then(Option::as_ref);
        Ok(input.ok_or_else(|| format!("its input {index} is missing"))?)
    }

    pub fn constant(&self, index: usize) -> Parsed<&Tensor> {
        let input = self.input(index)?;
        require!(input.is_constant(), "its input {index} must not depend on the image");
        Ok(input)
    }

    pub fn optional(&self, index: usize) -> Parsed<Option<&Tensor>> {
        self.input(index).is_ok().then(|| self.constant(index)).transpose()
    }

    pub fn number(&self, index: usize) -> Parsed<f64> {
        Ok(self
            .constant(index)?
            .number()
            .ok_or_else(|| format!("its input {index} is not one number"))?)
    }

    pub fn attribute(&self, name: &str, kind: i32) -> Parsed<Option<&'a Attribute>> {
        let mut unread = self.unread.borrow_mut();
        let found = unread.iter().position(|it| it.name == name).map(|at| unread.swap_remove(at));
        require!(found.is_none_or(|it| it.kind == kind), "its attribute {name} has the wrong type");
        Ok(found)
    }

    pub fn optional_int(&self, name: &str) -> Parsed<Option<i64>> {
        Ok(self.attribute(name, attribute::INT)?.map(Attribute::int))
    }

    pub fn int(&self, name: &str, default: i64) -> Parsed<i64> {
        Ok(self.optional_int(name)?.unwrap_or(default))
    }

    pub fn flag(&self, name: &str) -> Parsed<bool> {
        Ok(self.int(name, 0)? != 0)
    }

    pub fn optional_float(&self, name: &str) -> Parsed<Option<f32>> {
        Ok(self.attribute(name, attribute::FLOAT)?.map(Attribute::float))
    }

    pub fn float(&self, name: &str, default: f32) -> Parsed<f32> {
        Ok(self.optional_float(name)?.unwrap_or(default))
    }

    pub fn floats(&self, name: &str) -> Parsed<Option<Vec<f64>>> {
        let widened = |it: &Attribute| it.floats.iter().map(|&value| value.into()).collect();
        Ok(self.attribute(name, attribute::FLOATS)?.map(widened))
    }

    pub fn text(&self, name: &str, default: &'a str) -> Parsed<&'a str> {
        Ok(self
            .attribute(name, attribute::STRING)?
            .map_or(Ok(default), |it| str::from_utf8(&it.text))?)
    }

    pub fn ints(&self, name: &str) -> Parsed<Option<Vec<i64>>> {
        Ok(self.attribute(name, attribute::INTS)?.map(|it| it.ints.clone()))
    }

    /// A list that early opsets give as an attribute, and later ones as an input.
    pub fn list(&self, name: &str, input: usize) -> Parsed<Option<Vec<i64>>> {
        Ok(self.ints(name)?.or(self.optional(input)?.map(Tensor::ints).transpose()?))
    }

    pub fn needed_list(&self, name: &str, input: usize) -> Parsed<Vec<i64>> {
        Ok(self.list(name, input)?.ok_or_else(|| format!("it has no {name}"))?)
    }

    /// Passes over attributes that make no difference to inference.
    pub fn ignore(&self, names: &[&str]) {
        self.unread.borrow_mut().retain(|it| !names.contains(&&*it.name));
    }

    pub fn finish(&self) -> Parsed<()> {
        require!(self.unasked_output.get() == 0, "only its first output is supported");
        match self.unread.borrow().first() {
            Some(it) => Err(format!("its attribute {} is not supported", quoted(&it.name)).into()),
            None => Ok(()),
        }
    }
}
