//! A short way to write the usual epilogues.

use super::Epilogue;
use crate::gpu::Buffer;
use crate::graph::{Expr, Number};

/// Where a kernel stores its result. Every kernel that takes an [`Epilogue`] takes this too.
#[derive(Clone, Debug)]
pub struct Output {
    /// The values after the rule.
    pub values: Buffer,
    /// What is fused into the store.
    pub rule: Rule,
}

/// The operations that an [`Output`] fuses, in the order of the fields.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rule {
    /// See [`Epilogue::pool`].
    pub pool: bool,
    /// ReLU.
    pub relu: bool,
}

impl Output {
    /// Stores the values as they are.
    pub fn plain(values: &Buffer) -> Self {
        Self { values: values.clone(), rule: Rule::default() }
    }
}

impl From<&Output> for Epilogue {
    fn from(Output { values, rule }: &Output) -> Self {
        let mut epilogue = Self { pool: rule.pool, ..Self::default() };
        let result =
            if rule.relu { epilogue.apply(&Expr::relu(), &[Self::RESULT]) } else { Self::RESULT };
        epilogue.store(result, values, Number::F32);
        epilogue
    }
}
