//! Every variant of every shader, those for other adapters included.

use std::collections::BTreeSet;

use super::workloads::{Subject, Task, Workload};
use super::{cases, ceiling};
use crate::check::Rig;
use crate::data::{Dataset, Split};
use crate::gpu::{Gpu, ShaderSource};
use crate::kernel::{
    Aim, Batch, Clock, Clocks, Kernels, Purpose, Searches, Technique, Terms, Trials,
};
use crate::model::Norm;
use crate::{Observer, Progress, Result, Shape};

/// Whether it is software, the lanes of a subgroup and the side of its matrices: a GPU, and lavapipe.
const ADAPTERS: [(bool, u32, usize); 2] = [(false, 32, 16), (true, 8, 8)];

/// The shaders of the case table under every schedule, of each search in each of its forms, and of a
/// whole network's steps. It needs no adapter, and runs nothing.
pub fn shader_variants(observer: Observer) -> Result<Vec<ShaderSource>> {
    let subject = Subject::new("small", &Dataset::sample(Split::Test)?)?;
    let mut shaders = BTreeSet::new();
    for (software, lanes, side) in ADAPTERS {
        let gpu = Gpu::stand_in(software, lanes, side)?;
        for kernels in Kernels::every_schedule(&gpu) {
            let (task, cases) = (kernels.schedule().to_string(), cases::all(&kernels));
            for (done, case) in cases.iter().enumerate() {
                observer(Progress::Working { task: &task, done, total: cases.len() });
                _ = case.prepare(&kernels, &mut Rig::unfilled(&gpu, case.batch))?;
            }
            for task in [Task::Mixed, Task::Inference, Task::Pgd] {
                _ = Workload { task, batch_size: 50 }.plan(&kernels, &subject)?;
            }
        }
        plan_searches(&Kernels::new(&gpu))?;
        _ = ceiling::multiply_adds(&Kernels::new(&gpu), 1)?;
        gpu.ledger()?;
        shaders.extend(gpu.compiled_shaders());
    }
    Ok(shaders.into_iter().collect())
}

/// The case table has only the forms that have an exact answer.
fn plan_searches(kernels: &Kernels) -> Result<()> {
    let (gpu, batch, shape) = (kernels.gpu(), Batch::of(1), Shape::new(3, 4, 4));
    let image = || gpu.zeros(shape.size());
    let lbfgs = |aim, models| -> Result<_> {
        Ok(Technique::Lbfgs {
            aim,
            lambda: 1.0,
            losses: (0..models).map(|_| gpu.zeros(1)).collect::<Result<_>>()?,
        })
    };
    let techniques = [
        Technique::Apgd,
        Technique::Square(
            Clocks::new(gpu, &[Clock::default()])?.at_places(gpu, &[0])?.random(Purpose::Start),
        ),
        Technique::DeepFool,
        Technique::CarliniWagner { rate: 0.1, round_steps: 1 },
        Technique::Jsma,
        lbfgs(Aim::Lambda, 1)?,
        lbfgs(Aim::Distance(1.0), 1)?,
        lbfgs(Aim::Confidence, 2)?,
    ];
    let (originals, images, gradient) = (&image()?, &image()?, &image()?);
    for technique in techniques {
        for (norm, clip) in
            [(Norm::Linf, true), (Norm::Linf, false), (Norm::L2, true), (Norm::L2, false)]
        {
            let region = (!clip).then(image).transpose()?;
            let terms = Terms {
                shape,
                norm,
                radius: Some(1.0),
                clip,
                region,
                turns: 1,
                enough: 0.0,
                persists: false,
            };
            let searches = Searches::new(gpu, batch, technique.clone(), terms)?;
            _ = kernels.advance(
                batch,
                &searches,
                Trials { originals, images, gradient, phase: (0, 1) },
            )?;
        }
    }
    Ok(())
}
