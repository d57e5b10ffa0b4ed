//! One node's inputs and attributes. An attribute that nothing reads refuses the node.

use std::cell::RefCell;

use super::proto::{self, Attribute, attribute};
use super::quoted;
use super::value::{Constant, Flow, Value};
use crate::container::Parsed;

pub struct Node<'a> {
    pub operator: &'a str,
    pub inputs: Vec<Option<Value>>,
    pub outputs: usize,
    unread: RefCell<Vec<&'a Attribute>>,
}

/// The operator and the name. A node with no name goes by its output's.
pub fn title(node: &proto::Node) -> String {
    let name = Some(&node.name).filter(|name| !name.is_empty()).or(node.output.first());
    let domain =
        if proto::is_standard(&node.domain) { String::new() } else { node.domain.clone() + "." };
    let operator = quoted(&(domain + &node.op_type));
    format!("{} node {}", operator.trim_matches('\''), quoted(name.map_or("", String::as_str)))
}

impl<'a> Node<'a> {
    pub fn new(node: &'a proto::Node, inputs: Vec<Option<Value>>) -> Self {
        Self {
            operator: &node.op_type,
            inputs,
            outputs: node.output.iter().filter(|name| !name.is_empty()).count(),
            unread: RefCell::new(node.attribute.iter().collect()),
        }
    }

    pub fn input(&self, index: usize) -> Parsed<&Value> {
        let input = self.inputs.get(index).and_then(Option::as_ref);
        Ok(input.ok_or_else(|| format!("its input {index} is missing"))?)
    }

    pub fn flow(&self, index: usize) -> Parsed<&Flow> {
        match self.input(index)? {
            Value::Flow(flow) => Ok(flow),
            Value::Constant(_) => Err(format!("its input {index} must depend on the image").into()),
        }
    }

    pub fn constant(&self, index: usize) -> Parsed<&Constant> {
        match self.input(index)? {
            Value::Constant(constant) => Ok(constant),
            Value::Flow(_) => Err(format!("its input {index} must not depend on the image").into()),
        }
    }

    pub fn optional(&self, index: usize) -> Parsed<Option<&Constant>> {
        self.input(index).is_ok().then(|| self.constant(index)).transpose()
    }

    pub fn attribute(&self, name: &str, kind: i32) -> Parsed<Option<&'a Attribute>> {
        let mut unread = self.unread.borrow_mut();
        let found = unread.iter().position(|it| it.name == name).map(|at| unread.swap_remove(at));
        require!(found.is_none_or(|it| it.kind == kind), "its attribute {name} has the wrong type");
        Ok(found)
    }

    pub fn int(&self, name: &str, default: i64) -> Parsed<i64> {
        Ok(self.attribute(name, attribute::INT)?.map_or(default, Attribute::int))
    }

    pub fn flag(&self, name: &str) -> Parsed<bool> {
        Ok(self.int(name, 0)? != 0)
    }

    pub fn float(&self, name: &str, default: f32) -> Parsed<f32> {
        Ok(self.attribute(name, attribute::FLOAT)?.map_or(default, Attribute::float))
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
        Ok(self.ints(name)?.or(self.optional(input)?.map(Constant::ints).transpose()?))
    }

    pub fn needed_list(&self, name: &str, input: usize) -> Parsed<Vec<i64>> {
        Ok(self.list(name, input)?.ok_or_else(|| format!("it has no {name}"))?)
    }

    /// Passes over attributes that make no difference to inference.
    pub fn ignore(&self, names: &[&str]) {
        self.unread.borrow_mut().retain(|it| !names.contains(&&*it.name));
    }

    pub fn finish(&self) -> Parsed<()> {
        match self.unread.borrow().first() {
            Some(it) => Err(format!("its attribute {} is not supported", quoted(&it.name)).into()),
            None => Ok(()),
        }
    }
}
