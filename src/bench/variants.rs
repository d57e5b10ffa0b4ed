//! Every variant of every shader, those for other adapters included.

use std::collections::BTreeSet;

use super::workloads::{Subject, Task, Workload};
use super::{cases, ceiling};
use crate::check::Rig;
use crate::data::{Dataset, Split};
use crate::gpu::{Gpu, Plan, ShaderSource, StandIn};
use crate::kernel::{
    Aim, Batch, Clock, Clocks, Kernels, Purpose, Searches, Technique, Terms, Trials,
};
use crate::model::Norm;
use crate::{Observer, Progress, Result, Shape};

/// The shaders of the case table under every schedule, of each search in each of its forms, and of a
/// whole network's steps. It needs no adapter, and runs nothing.
pub fn shader_variants(observer: Observer) -> Result<Vec<ShaderSource>> {
    let subject = Subject::new("small", &Dataset::sample(Split::Test)?)?;
    let mut shaders = BTreeSet::new();
    for kind in [StandIn::Gpu, StandIn::Software] {
        let gpu = Gpu::stand_in(kind);
        let mut plans = Vec::new();
        for kernels in Kernels::every_schedule(&gpu) {
            let task = kernels.schedule().to_string();
            let cases = cases::all(&kernels);
            for (done, case) in cases.iter().enumerate() {
                observer(Progress::Working { task: &task, done, total: cases.len() });
                plans.push(case.prepare(&kernels, &mut Rig::unfilled(&gpu, case.batch))?);
            }
            for task in [Task::Mixed, Task::Inference, Task::Pgd] {
                plans.push(Workload { task, batch_size: 50 }.plan(&kernels, &subject)?);
            }
        }
        for searches in every_search(&gpu, Shape::new(3, 4, 4))? {
            plans.push(plan_turn(&gpu, &searches)?);
        }
        plans.push(ceiling::multiply_adds(&Kernels::new(&gpu), 1)?);
        plans.push(gpu.count_submission(&gpu.zeros(2)?)?);
        shaders.extend(plans.into_iter().fold(Plan::new(&gpu), Plan::then).shaders()?);
    }
    Ok(shaders.into_iter().collect())
}

/// Each search in each of its forms, for one image. The case table has only some of them.
fn every_search(gpu: &Gpu, shape: Shape) -> Result<Vec<Searches>> {
    let clocks = Clocks::new(gpu, &[Clock::default()])?;
    let mut techniques = vec![
        Technique::Apgd,
        Technique::Square(clocks.random(Purpose::Start)),
        Technique::Square(clocks.at_places(gpu, &[0])?.random(Purpose::Start)),
        Technique::DeepFool,
        Technique::CarliniWagner { rate: 0.1, round_steps: 1 },
        Technique::Jsma,
    ];
    for aim in [Aim::Lambda, Aim::Confidence, Aim::Distance(1.0)] {
        for losses in [vec![gpu.zeros(1)?], vec![gpu.zeros(1)?, gpu.zeros(1)?]] {
            techniques.push(Technique::Lbfgs { aim, lambda: 1.0, losses });
        }
    }
    let mut searches = Vec::new();
    for norm in [Norm::Linf, Norm::L2] {
        for (clip, confined) in [(true, false), (true, true), (false, false), (false, true)] {
            let terms = Terms {
                shape,
                norm,
                radius: Some(1.0),
                clip,
                region: confined.then(|| gpu.zeros(shape.size())).transpose()?,
                turns: 1,
                enough: 0.0,
                persists: false,
            };
            for technique in &techniques {
                searches.push(Searches::new(gpu, Batch::of(1), technique.clone(), terms.clone())?);
            }
        }
    }
    Ok(searches)
}

/// Plans a search's shader as an attack does.
fn plan_turn(gpu: &Gpu, searches: &Searches) -> Result<Plan> {
    let image = || gpu.zeros(searches.terms.shape.size());
    let trials =
        Trials { originals: &image()?, images: &image()?, gradient: &image()?, phase: (0, 1) };
    Kernels::new(gpu).advance(Batch::of(1), searches, trials)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check::{self, Trial};
    use crate::kernel::Step;

    fn steps(shape: Shape) -> Result<Vec<Step>> {
        Ok(every_search(&Gpu::stand_in(StandIn::Gpu), shape)?.iter().map(Searches::step).collect())
    }

    #[test]
    fn every_form_of_every_search_is_tried_through_its_own_shader() -> Result<()> {
        let gpu = Gpu::stand_in(StandIn::Gpu);
        for shape in [Shape::new(3, 4, 6), Shape::new(1, 7, 5)] {
            for searches in every_search(&gpu, shape)? {
                let used = plan_turn(&gpu, &searches)?.shaders()?;
                let step = searches.step();
                let trial = Trial::Step(step)
                    .prepare(&Kernels::new(&gpu), &mut Rig::unfilled(&gpu, Batch::of(2)))?;
                assert!(used.len() == 1 && used == trial.shaders()?, "{step:?}");
            }
        }
        Ok(())
    }

    /// Each form meets one shape, and each technique meets them all.
    #[test]
    fn no_form_of_a_search_raises_a_false_alarm() -> Result<()> {
        let kernels = Kernels::new(&Gpu::new()?);
        let shapes =
            [[1, 1, 1], [1, 1, 37], [1, 2, 3], [3, 7, 5], [1, 28, 28], [3, 32, 32], [3, 224, 224]];
        for (index, [channels, height, width]) in shapes.into_iter().enumerate() {
            let steps = steps(Shape::new(channels, height, width))?;
            for step in steps.into_iter().skip(index).step_by(shapes.len()) {
                let checked = check::step(&kernels, step);
                assert!(checked.is_ok(), "{step:?}: {checked:?}");
            }
        }
        Ok(())
    }
}
