//! Random inputs, poisoned outputs, and the comparison with the reference.
//!
//! Images outside the batch, and a tail after every buffer, are guards that hold NaN. Reading one
//! spoils the result, and writing one is seen.

use std::time::Instant;

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::Result;
use crate::gpu::{Buffer, Gpu};
use crate::graph::Number;
use crate::kernel::{Batch, Clock, Clocks};
use crate::reference::{relative_error, widen};

const POISON: u32 = 0x7fc0_dead;
const TAIL: usize = 64;

/// Labels and other whole numbers that have a word each.
pub const WHOLE: Number = Number::Bits(32);

/// A buffer, and what its covered rows held at first.
#[derive(Clone)]
pub struct Tensor {
    pub buffer: Buffer,
    number: Number,
    layout: Batch,
    size: usize,
    rows: Vec<Vec<f64>>,
}

/// One model's one image, counted within the batch.
#[derive(Clone, Copy)]
pub struct At {
    pub model: usize,
    pub image: usize,
}

impl Tensor {
    /// An image's row. A tensor with one row for each model gives that row.
    pub fn at(&self, At { model, image }: At) -> &[f64] {
        let images = self.layout.images();
        &self.rows[model * images + image.min(images - 1)]
    }

    /// All of a model's rows, one after another.
    pub fn of_model(&self, model: usize) -> Vec<f64> {
        self.rows[model * self.layout.images()..][..self.layout.images()].concat()
    }

    /// Each row, with the word that it starts at.
    fn places(&self) -> impl Iterator<Item = (At, usize)> + use<> {
        let layout = self.layout;
        let words = self.number.words(self.size);
        places(layout)
            .map(move |at| (at, (at.model * layout.capacity() + layout.first() + at.image) * words))
    }
}

fn places(batch: Batch) -> impl Iterator<Item = At> {
    (0..batch.models())
        .flat_map(move |model| (0..batch.images()).map(move |image| At { model, image }))
}

/// The buffers of one case, and what they should hold after it.
pub struct Rig {
    pub gpu: Gpu,
    pub batch: Batch,
    random: ChaCha8Rng,
    /// Whether values are multiples of 1/32, whose sums are exact. Ties then fall alike on both sides.
    pub coarse: bool,
    /// Whether it only plans, and so needs no values.
    is_unfilled: bool,
    expectations: Vec<(Tensor, Vec<f64>)>,
    /// The time that the reference took.
    pub reference_seconds: f64,
}

impl Rig {
    pub fn new(gpu: &Gpu, batch: Batch) -> Self {
        let random = ChaCha8Rng::seed_from_u64(1);
        Self {
            gpu: gpu.clone(),
            batch,
            random,
            coarse: false,
            is_unfilled: false,
            expectations: Vec::new(),
            reference_seconds: 0.0,
        }
    }

    /// A rig for a plan that won't be run.
    pub fn unfilled(gpu: &Gpu, batch: Batch) -> Self {
        Self { is_unfilled: true, ..Self::new(gpu, batch) }
    }

    /// One row for each model, such as its parameters.
    pub fn per_model(&self) -> Batch {
        Batch::new(self.batch.models(), 1)
    }

    /// Values from `low` to `high`.
    pub fn floats(&mut self, layout: Batch, size: usize, [low, high]: [f32; 2]) -> Result<Tensor> {
        let coarse = self.coarse;
        self.filled(Number::F32, layout, size, |random, _| {
            let value = random.random_range(low..high);
            f64::from(if coarse { (value * 32.0).round() / 32.0 } else { value })
        })
    }

    /// Values from −1 to 1 for each image.
    pub fn images(&mut self, size: usize) -> Result<Tensor> {
        self.floats(self.batch, size, [-1.0, 1.0])
    }

    /// Whole numbers below `bound` for each image.
    pub fn wholes(&mut self, size: usize, bound: usize) -> Result<Tensor> {
        self.filled(WHOLE, self.batch, size, |random, _| random.random_range(0..bound) as f64)
    }

    /// For each image, the values that `value` gives for its elements.
    pub fn computed(&mut self, size: usize, value: impl Fn(At, usize) -> f64) -> Result<Tensor> {
        let mut element = (0..size).cycle();
        self.filled(Number::F32, self.batch, size, |_, at| {
            value(at, element.next().unwrap_or_default())
        })
    }

    /// Nothing but poison.
    pub fn blank(&mut self, number: Number, layout: Batch, size: usize) -> Result<Tensor> {
        let words = layout.values(number.words(size)) + TAIL;
        let buffer = if self.is_unfilled {
            self.gpu.zeros(words)
        } else {
            self.gpu.upload(&vec![POISON; words])
        }?;
        Ok(Tensor { buffer, number, layout, size, rows: Vec::new() })
    }

    pub fn filled(
        &mut self,
        number: Number,
        layout: Batch,
        size: usize,
        mut value: impl FnMut(&mut ChaCha8Rng, At) -> f64,
    ) -> Result<Tensor> {
        let mut tensor = self.blank(number, layout, size)?;
        for (at, start) in tensor.places().filter(|_| !self.is_unfilled) {
            let row: Vec<_> =
                (0..size).map(|_| f64::from(value(&mut self.random, at) as f32)).collect();
            self.gpu.write(&tensor.buffer, start, &packed(number, &row))?;
            tensor.rows.push(row);
        }
        Ok(tensor)
    }

    /// A different clock for each model.
    pub fn clocks(&mut self) -> Result<(Clocks, Vec<Clock>)> {
        let clock = |model: usize| Clock {
            seed: self.random.random(),
            step: [0, 40, 3000][model % 3],
            position: 2,
        };
        let clocks: Vec<_> = (0..self.batch.models()).map(clock).collect();
        Ok((Clocks::new(&self.gpu, &clocks)?, clocks))
    }

    /// Records what each covered row of `tensor` should hold.
    pub fn expect(&mut self, tensor: &Tensor, row: impl FnMut(At) -> Vec<f64>) {
        if self.is_unfilled {
            return;
        }
        let expected = self
            .timing_the_reference(|_| tensor.places().map(|(at, _)| at).flat_map(row).collect());
        self.expectations.push((tensor.clone(), expected));
    }

    /// Counts the time that `work` takes as the reference's.
    pub fn timing_the_reference<T>(&mut self, work: impl FnOnce(&Self) -> T) -> T {
        let start = Instant::now();
        let result = work(self);
        self.reference_seconds += start.elapsed().as_secs_f64();
        result
    }

    /// Each model's each image, or none in a rig that only plans.
    pub fn places(&self) -> impl Iterator<Item = At> {
        places(self.batch).filter(|_| !self.is_unfilled)
    }

    /// Records what all of a buffer without guards should hold.
    pub fn expect_whole(&mut self, buffer: &Buffer, number: Number, values: Vec<f64>) {
        let tensor = Tensor {
            buffer: buffer.clone(),
            number,
            layout: Batch::of(1),
            size: values.len(),
            rows: Vec::new(),
        };
        self.expectations.push((tensor, values));
    }

    /// The worst relative error. A touched guard or a wrong whole number makes it infinite.
    pub fn error(&self) -> Result<f64> {
        let mut worst: f64 = 0.0;
        for (tensor, expected) in &self.expectations {
            let mut words = self.gpu.read::<u32>(&tensor.buffer)?;
            let mut found = Vec::new();
            for (_, start) in tensor.places() {
                let row = words[start..][..tensor.number.words(tensor.size)].iter_mut();
                found.extend(row.map(|word| std::mem::replace(word, POISON)));
            }
            let error = match tensor.number {
                _ if words.iter().any(|&word| word != POISON) => f64::INFINITY,
                Number::F32 => relative_error(&widen(bytemuck::cast_slice(&found)), expected),
                number
                    if expected
                        .chunks(tensor.size)
                        .flat_map(|row| packed(number, row))
                        .eq(found) =>
                {
                    0.0
                }
                _ => f64::INFINITY,
            };
            worst = worst.max(error);
        }
        Ok(worst)
    }
}

/// A row's words. The bits after its last element keep their poison.
fn packed(number: Number, values: &[f64]) -> Vec<u32> {
    let Number::Bits(bits) = number else {
        return values.iter().map(|&it| (it as f32).to_bits()).collect();
    };
    let word = |fields: &[f64]| {
        let poison = POISON.unbounded_shr((fields.len() * bits) as u32);
        fields.iter().rfold(poison, |word, &field| word.unbounded_shl(bits as u32) | field as u32)
    };
    values.chunks(32 / bits).map(word).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unwritten_value_or_a_touched_guard_fails() -> Result<()> {
        let mut rig = Rig::new(&Gpu::new()?, Batch::of(3).range(1, 1));
        let output = rig.blank(Number::F32, rig.batch, 2)?;
        rig.expect(&output, |_| vec![1.0, 2.0]);
        rig.gpu.write(&output.buffer, 2, &[1.0f32])?;
        assert_eq!(rig.error()?, f64::INFINITY);
        rig.gpu.write(&output.buffer, 3, &[2.0f32])?;
        assert_eq!(rig.error()?, 0.0);
        rig.gpu.write(&output.buffer, 4, &[0.0f32])?;
        assert_eq!(rig.error()?, f64::INFINITY);
        Ok(())
    }
}
