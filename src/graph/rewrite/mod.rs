//! Functions from graph to graph. Those in [`Rewrite`] change the speed and the memory, not the result.

mod bits;
mod cut;
mod fix;
mod fold;
mod fuse;
mod merge;
mod pools;
mod statistics;
mod widen;

pub(crate) use bits::{in_whole_bytes, keep_bits};
pub(crate) use cut::{up_to_features, without_dropout, without_tail};
pub(crate) use fix::fix_parameters;
pub(crate) use fold::{fold_padding, fold_scales};
pub(crate) use fuse::fuse;
pub(crate) use merge::merge_maps;
pub(crate) use pools::{pool_before_relu, split_large_pools};
pub(crate) use statistics::with_batch_statistics;
pub(crate) use widen::{Widening, widen};

use super::{Graph, Value};

/// A rewrite that can be left out. They run in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rewrite {
    /// Zero padding before a convolution becomes the convolution's own.
    FoldPadding,
    /// Norms' parameters and embeddings become constants, and a constant scale beside a product, such
    /// as a batch norm's, goes into its weights. The network can then no longer be trained.
    FoldScales,
    /// A max-pool moves ahead of the ReLU before it, which then has fewer elements.
    PoolBeforeRelu,
    /// A pool with a very large window becomes one along each axis.
    SplitLargePools,
    /// Odd channel counts between products grow to a multiple of four.
    Widen,
    /// Maps in a row on one value become one, as those of a GELU do. The backward pass then keeps
    /// only that value.
    MergeMaps,
    /// Where the backward pass only tests a value's sign, one bit is kept in its place.
    KeepBits,
    /// Maps and 2×2 pools run in the epilogue of the kernel that makes their input, and moves run
    /// in the loads of the kernels that read them.
    Fuse,
}

impl Rewrite {
    /// Every rewrite.
    pub const ALL: [Self; 8] = {
        use Rewrite::*;
        [FoldPadding, FoldScales, PoolBeforeRelu, SplitLargePools, Widen, MergeMaps, KeepBits, Fuse]
    };
}

impl Graph {
    /// Each value that only one node needs, with that node.
    fn links(&self) -> Vec<[Value; 2]> {
        let link = |((value, _), readers): ((Value, _), Vec<Value>)| match readers[..] {
            [reader] if self.port_of(value).is_none() => Some([value, reader]),
            _ => None,
        };
        self.nodes().zip(self.readers()).filter_map(link).collect()
    }

    /// Offers `change` each link, until it takes none. It returns whether it took one.
    fn rewrite_links(mut self, mut change: impl FnMut(&mut Self, Value, Value) -> bool) -> Self {
        loop {
            // A change outdates the links that share a node with it. They come again in the next round.
            let mut changed = vec![false; self.nodes.len()];
            for [value, reader] in self.links() {
                if !changed[value.0] && !changed[reader.0] && change(&mut self, value, reader) {
                    changed[value.0] = true;
                    changed[reader.0] = true;
                }
            }
            if !changed.contains(&true) {
                return self;
            }
            self = self.pruned();
        }
    }
}
