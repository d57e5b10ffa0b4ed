//! A forward graph in the form that files hold, which is checked as it is read.

use serde::{Deserialize, Serialize};

use super::{Block, Expr, Graph, Op, Port, Value};
use crate::error::ensure;
use crate::{Error, Result};

/// The nodes from a network's images to its logits, which the last of them gives.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Fragment(Vec<Entry>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Entry {
    Images,
    Block(Block),
    Node { layer: String, op: Op, inputs: Vec<usize> },
}

impl Graph {
    /// What `logits` needs of it, and the indices of the blocks in that.
    pub(crate) fn into_fragment(mut self, logits: Value) -> (Fragment, Vec<usize>) {
        self.outputs = [(Port::Logits, logits)].into();
        let Self { nodes, blocks, .. } = self.pruned();
        let mut kept = Vec::new();
        let entries = nodes.into_iter().map(|node| match node.op {
            Op::Input(Port::Block(index), _) => {
                kept.push(index);
                Entry::Block(blocks[index].clone())
            }
            Op::Input(..) => Entry::Images,
            op => {
                let inputs = node.inputs.iter().map(|input| input.0).collect();
                Entry::Node { layer: node.layer, op, inputs }
            }
        });
        (Fragment(entries.collect()), kept)
    }

    /// Adds a fragment that reads `images`, and returns its logits.
    pub(crate) fn append(&mut self, fragment: &Fragment, images: Value) -> Result<Value> {
        let mut values: Vec<Value> = Vec::new();
        for entry in &fragment.0 {
            values.push(match entry {
                Entry::Images => images,
                Entry::Block(block) => block.check().map(|()| self.block(block.clone()))?,
                Entry::Node { layer, op, inputs } => {
                    let are_earlier = inputs.iter().all(|&input| input < values.len());
                    ensure!(are_earlier, Mismatch, "{layer} reads a value before it is made");
                    let inputs: Vec<_> = inputs.iter().map(|&input| values[input]).collect();
                    self.try_push(layer, op.clone(), &inputs)?
                }
            });
        }
        let last = values.pop().ok_or_else(|| Error::Mismatch("the graph is empty".into()))?;
        // The logits need a buffer of their own, even where they are the images themselves.
        Ok(if self[last].is_computed() {
            last
        } else {
            self.push("logits", Op::Map(Expr::X), &[last])
        })
    }
}
