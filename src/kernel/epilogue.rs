//! What a kernel does with each result on its way to memory. It is a short program, so that an
//! activation, a residual sum or a gradient's mask costs no dispatch of its own.

use super::{Batch, Clocks, Kernels, wgsl, width_for};
use crate::error::ensure;
use crate::gpu::{Buffer, Dispatch, Record, Setting, Span};
use crate::graph::{Expr, Number, Strided};
use crate::{Result, Shape};

/// One of an epilogue's values, for the element at hand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Register(usize);

/// Steps that run on each element of a kernel's result.
#[derive(Clone, Debug, Default)]
pub struct Epilogue {
    /// Whether a 2×2 max-pool with stride 2 comes first. Only a convolution with even output sides
    /// can fuse one.
    pub pool: bool,
    /// Decides what dropout drops. Without it, dropout is off.
    pub clocks: Option<Clocks>,
    /// What the dispatch's label says of it.
    pub notes: Vec<String>,
    pub(super) steps: Vec<Step>,
}

#[derive(Clone, Debug)]
pub(super) enum Step {
    /// The inputs of the expression are registers.
    Apply(Expr),
    Access(Buffer, Access),
}

#[derive(Clone, Debug)]
pub(super) enum Access {
    Load(Number),
    LoadRepeating,
    /// Each model has this many values, which repeat.
    Broadcast(usize),
    Pick(Strided),
    Place(Strided),
    Store(Register, Number),
    Accumulate(Register),
    Unpool {
        gradient: Register,
        argmax: Register,
        pooled: Shape,
    },
    /// Stores a pooled gradient as it is, with its argmax in its two lowest bits.
    Tag {
        gradient: Register,
        argmax: Register,
    },
}

impl Epilogue {
    /// What the kernel computed, after any pool.
    pub const RESULT: Register = Register(0);
    /// For a max-pool, the tap that held the result.
    pub const ARGMAX: Register = Register(1);

    /// Stores the result as it is.
    pub fn storing(buffer: &Buffer) -> Self {
        let mut epilogue = Self::default();
        epilogue.store(Self::RESULT, buffer, Number::F32);
        epilogue
    }

    /// Adds the result to what `buffer` holds.
    pub fn adding_to(buffer: &Buffer) -> Self {
        Self {
            steps: vec![Step::Access(buffer.clone(), Access::Accumulate(Self::RESULT))],
            ..Self::default()
        }
    }

    /// The element at the same place in a buffer that is laid out like the result.
    pub fn load(&mut self, buffer: &Buffer, number: Number) -> Register {
        self.access(buffer, Access::Load(number))
    }

    /// The element of a constant that repeats along each image, such as one for each channel.
    pub fn load_repeating(&mut self, buffer: &Buffer) -> Register {
        self.access(buffer, Access::LoadRepeating)
    }

    /// The element of [`Op::Broadcast`](crate::graph::Op::Broadcast) on `size` values of each model.
    pub(crate) fn broadcast(&mut self, buffer: &Buffer, size: usize) -> Register {
        self.access(buffer, Access::Broadcast(size))
    }

    /// The element of [`Op::Pick`](crate::graph::Op::Pick) on a buffer of floats.
    pub(crate) fn pick(&mut self, buffer: &Buffer, strided: &Strided) -> Register {
        self.access(buffer, Access::Pick(strided.clone()))
    }

    /// The element of [`Op::Place`](crate::graph::Op::Place) on a buffer of floats.
    pub(crate) fn place(&mut self, buffer: &Buffer, strided: &Strided) -> Register {
        self.access(buffer, Access::Place(strided.clone()))
    }

    /// An expression, with a register for each of its inputs.
    pub fn apply(&mut self, expr: &Expr, inputs: &[Register]) -> Register {
        self.push(Step::Apply(expr.with_inputs(&|input| Expr::Input(inputs[input].0))))
    }

    /// Stores a register. Any number of them can be.
    pub fn store(&mut self, register: Register, buffer: &Buffer, number: Number) {
        self.access(buffer, Access::Store(register, number));
    }

    /// The backward pass of a 2×2 max-pool, whose output is `pooled`. It stores `gradient` at the
    /// argmax of each window, and zeros at the other three places.
    pub fn unpool(&mut self, gradient: Register, argmax: Register, pooled: Shape, buffer: &Buffer) {
        self.access(buffer, Access::Unpool { gradient, argmax, pooled });
    }

    pub(super) fn access(&mut self, buffer: &Buffer, access: Access) -> Register {
        self.push(Step::Access(buffer.clone(), access))
    }

    fn push(&mut self, step: Step) -> Register {
        self.steps.push(step);
        // The first two registers are the kernel's.
        Register(self.steps.len() + 1)
    }

    /// How many neighbouring elements it can take together, from a kernel with runs of this length.
    pub(super) fn width(&self, run: usize) -> usize {
        let own = self.steps.iter().filter_map(|step| match step {
            Step::Access(buffer, Access::LoadRepeating) => Some(buffer.size()),
            Step::Access(_, Access::Broadcast(size)) => Some(*size),
            Step::Access(_, Access::Unpool { pooled, .. }) => Some(pooled.channels),
            _ => None,
        });
        width_for(&Vec::from_iter(own.chain([run])))
    }

    /// Binds `common/epilogue.wgsl`, for `size` elements of each image after any pool, which come
    /// `width` at a time.
    pub(super) fn bind(
        &self,
        kernels: &Kernels,
        mut dispatch: Dispatch,
        batch: Batch,
        size: usize,
        width: usize,
    ) -> Result<Dispatch> {
        let kernels = kernels.for_reading(batch.planned() * size);
        let mut records = Vec::new();
        let mut drops = false;
        for (step, register) in self.steps.iter().zip(2..) {
            let name = format!("buffer{register}");
            let mut record = match step {
                Step::Apply(expr) => {
                    drops |= expr.is_dropout() && self.clocks.is_some();
                    let text = wgsl::expression(expr, self.clocks.is_some())?;
                    vec![("kind", "apply".into()), ("text", Setting::Text(text))]
                }
                Step::Access(buffer, access) => {
                    let span = access.span(buffer, batch, size)?;
                    dispatch = match access.floats_loaded(width) {
                        Some(run) => kernels.bind_readable(dispatch, &name, buffer, run, span),
                        None if matches!(access, Access::Load(_)) => {
                            dispatch.reads(&name, buffer, span)
                        }
                        None => dispatch.writes(&name, buffer, span),
                    };
                    [access.record(buffer), vec![("buffer", Setting::Text(name))]].concat()
                }
            };
            record.push(("register", register.into()));
            records.push(record);
        }
        if let Some(clocks) = self.clocks.as_ref().filter(|_| drops) {
            dispatch = clocks.bind_random(dispatch, batch);
        }
        let dispatch =
            self.notes.iter().fold(dispatch, |dispatch, note| dispatch.noting(format!("+ {note}")));
        Ok(dispatch.count("result_size", size).flag("drops", drops).list("epilogue", records))
    }

    pub(super) fn refuse_pool(&self) -> Result<()> {
        ensure!(!self.pool, Mismatch, "only a convolution can fuse a pool");
        Ok(())
    }
}

impl Access {
    pub fn stores_floats(&self) -> bool {
        use Access::{Accumulate, Store, Tag, Unpool};
        matches!(self, Store(_, Number::F32) | Accumulate(_) | Unpool { .. } | Tag { .. })
    }

    /// If it loads floats, how many at a time, in an epilogue of this width.
    fn floats_loaded(&self, width: usize) -> Option<usize> {
        match self {
            Self::Load(Number::F32) | Self::LoadRepeating | Self::Broadcast(_) => Some(width),
            Self::Pick(it) | Self::Place(it) => Some(if it.moves_groups_of(4) { width } else { 1 }),
            _ => None,
        }
    }

    fn span(&self, buffer: &Buffer, batch: Batch, size: usize) -> Result<Span> {
        Ok(match *self {
            Self::Load(number) | Self::Store(_, number) => batch.span(checked(number)?.words(size)),
            Self::LoadRepeating => buffer.size().into(),
            Self::Broadcast(own) => (batch.models() * own).into(),
            Self::Pick(ref it) => batch.span_of(it),
            Self::Place(ref it) => batch.span(it.size()),
            Self::Accumulate(_) | Self::Tag { .. } => batch.span(size),
            Self::Unpool { pooled, .. } => {
                ensure!(
                    pooled.size() == size,
                    Mismatch,
                    "{size} gradients don't fit a pool's {pooled} output"
                );
                batch.span(4 * size)
            }
        })
    }

    fn record(&self, buffer: &Buffer) -> Record {
        let moved = |strided: &Strided, size: usize, inside: String, index: String| {
            vec![
                ("kind", "move".into()),
                ("size", size.into()),
                ("inside", Setting::Text(inside)),
                ("index", Setting::Text(index)),
                ("together", Setting::Flag(strided.moves_groups_of(4))),
            ]
        };
        let (kind, numbers) = match *self {
            Self::Pick(ref it) => {
                return moved(it, it.source, "true".into(), wgsl::place_in_source(it, "element"));
            }
            Self::Place(ref it) => {
                let (inside, index) = wgsl::place_in_result(it, "element");
                return moved(it, it.size(), inside, index);
            }
            Self::Load(number) => ("load", vec![("bits", bits(number))]),
            Self::LoadRepeating => ("load repeating", vec![("period", buffer.size())]),
            Self::Broadcast(size) => ("broadcast", vec![("period", size)]),
            Self::Store(from, number) => {
                ("store", vec![("source", from.0), ("bits", bits(number))])
            }
            Self::Accumulate(from) => ("accumulate", vec![("source", from.0)]),
            Self::Unpool { gradient, argmax, pooled } => (
                "unpool",
                vec![
                    ("source", gradient.0),
                    ("argmax", argmax.0),
                    ("channels", pooled.channels),
                    ("columns", pooled.width),
                ],
            ),
            Self::Tag { gradient, argmax } => {
                ("tag", vec![("source", gradient.0), ("argmax", argmax.0)])
            }
        };
        numbers
            .into_iter()
            .map(|(name, number)| (name, number.into()))
            .chain([("kind", kind.into())])
            .collect()
    }
}

/// For `common/bits.wgsl`, where floats have none.
pub(super) fn bits(number: Number) -> usize {
    if let Number::Bits(bits) = number { bits } else { 0 }
}

pub(super) fn checked(number: Number) -> Result<Number> {
    let packs = matches!(number, Number::F32 | Number::Bits(1 | 2 | 4 | 8 | 32));
    ensure!(packs, Mismatch, "whole numbers have 1, 2, 4, 8 or 32 bits, not {}", bits(number));
    Ok(number)
}
