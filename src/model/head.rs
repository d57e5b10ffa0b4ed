//! A new last layer, for data with other classes.

use std::collections::{BTreeSet, HashMap};

use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use rand_distr::{Distribution, StandardNormal};

use super::import::Import;
use super::{Architecture, Model};
use crate::graph::{Graph, Op, Parameter, Port, Role};
use crate::{Error, Result};

/// Small first weights give every class about the same score, whatever the features' size.
const DEVIATION: f32 = 0.01;

impl Model {
    /// This model with an untrained last layer for `classes` classes.
    pub fn with_new_last_layer(&self, classes: usize, seed: u64) -> Result<Self> {
        let last = last_parameters(self.architecture.graph());
        let mut normal = StandardNormal.sample_iter(ChaCha8Rng::seed_from_u64(seed));
        let mut parameters = Vec::new();
        for (own, mut values) in self.named_parameters() {
            let mut parameter = own.clone();
            // An imported matrix may be stored transposed, with its outputs last.
            let has_outputs_first = own.role == Role::Weight && own.order.is_whole();
            let is_outputs = |&side: &usize| side == self.outputs();
            let mut sides = own.dims.iter();
            let axis = if has_outputs_first {
                sides.position(is_outputs)
            } else {
                sides.rposition(is_outputs)
            };
            if let Some(axis) = axis.filter(|_| last.contains(&*own.name)) {
                parameter.dims[axis] = classes;
                let fresh = |draw: f32| match own.role {
                    Role::Weight => DEVIATION * draw,
                    Role::Bias | Role::Mean => 0.0,
                    Role::Scale | Role::Variance => 1.0,
                };
                values = normal.by_ref().take(parameter.size()).map(fresh).collect();
            }
            parameters.push((parameter, values));
        }
        let model = match self.architecture.has_imported_graph() {
            true => self.imported_with(parameters, classes),
            false => self.described_with(parameters, classes),
        };
        model.map_err(|cause| {
            Error::Mismatch(format!(
                "the model's last layer can't be replaced by one for {classes} classes, since \
                 {cause}: give it one before it is exported"
            ))
        })
    }

    fn imported_with(
        &self,
        parameters: Vec<(Parameter, Vec<f32>)>,
        classes: usize,
    ) -> Result<Self, String> {
        let source = self.source().ok_or("that needs the ONNX file that it came from")?;
        let parameters = parameters.iter().map(|(parameter, values)| (parameter, values.clone()));
        let mut model = source.with_classes(parameters, classes).map_err(|it| it.to_string())?;
        for (new, old) in model.import.iter_mut().zip(&self.import) {
            new.normalization.clone_from(&old.normalization);
            new.budget = self.budget();
        }
        model.with_front(self.architecture.description().clone()).map_err(|it| it.to_string())
    }

    fn described_with(
        &self,
        parameters: Vec<(Parameter, Vec<f32>)>,
        classes: usize,
    ) -> Result<Self, String> {
        let description = self.architecture.description().clone().for_any_classes();
        let mut by_name: HashMap<_, _> =
            parameters.into_iter().map(|(it, own)| (it.name, own)).collect();
        let model =
            Architecture::new(&description, self.architecture.input(), classes).and_then(|it| {
                Self::from_named(it, |parameter| {
                    let values =
                        by_name.remove(&parameter.name).filter(|it| it.len() == parameter.size());
                    values.ok_or_else(|| {
                        Error::Mismatch(format!("{} would change too", parameter.name))
                    })
                })
            });
        let import = self.import.clone().map(|it| Import { tail: Default::default(), ..it });
        Ok(Self { import, training: self.training.clone(), ..model.map_err(|it| it.to_string())? })
    }
}

/// The names of the parameters that no product follows, and of the last products' own.
fn last_parameters(graph: &Graph) -> BTreeSet<&str> {
    let is_product = |value| matches!(graph[value].op, Op::Convolve(_));
    let after = graph.needed_for(graph.outputs()[&Port::Logits], is_product);
    let inputs = after.iter().flat_map(|&it| &graph[it].inputs).chain(graph.outputs().values());
    let own_blocks = inputs.filter(|&&it| is_product(it)).map(|&it| graph[it].inputs[1]);
    let block = |value| match graph[value].op {
        Op::Input(Port::Block(index), _) => &graph.blocks()[index].parameters[..],
        _ => &[],
    };
    after.iter().copied().chain(own_blocks).flat_map(block).map(|it| &*it.name).collect()
}
