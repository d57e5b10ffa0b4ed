//! Tests that no silent fault of a driver reaches the result of a training or of an audit.

use std::collections::BTreeSet;

use super::train;
use crate::attack::Attack;
use crate::data::{Dataset, Split};
use crate::evaluate::{Grades, Grading, evaluate};
use crate::gpu::{Fault, Gpu};
use crate::kernel::Kernels;
use crate::model::{Architecture, Description, Method, Model, Training};
use crate::network::Network;
use crate::{Error, Result};

/// Trains a small model, and grades it.
fn train_and_grade(kernels: &Kernels) -> Result<(Model, Grades)> {
    let data = Dataset::sample(Split::Train)?.first(24)?;
    let architecture = Architecture::new(&Description::open("mlp")?, data.shape(), 10)?;
    let training = Training {
        method: Method::Mixed,
        epochs: 3,
        learning_rate: 0.01,
        ramp: Some(0.5),
        ..Training::default()
    };
    let model = train(kernels, &architecture, &data, &training, &mut |_| {})?.model;
    let grading =
        Grading { attacks: vec![Attack::Pgd], steps: Some(5), epsilon: 0.15, ..Grading::default() };
    let grades = evaluate(&Network::new(kernels, &model)?, &data, &grading, &mut |_| {})?;
    Ok((model, grades))
}

/// Makes the fault strike `work` at each of its chances in turn, and returns each run's message.
fn strike_everywhere<T>(fault: Fault, work: impl Fn(&Kernels) -> Result<T>) -> Result<Vec<String>> {
    let sound = Gpu::with_fault(fault, 0..0)?;
    work(&Kernels::new(&sound))?;
    let run =
        |chance: usize| match work(&Kernels::new(&Gpu::with_fault(fault, chance..chance + 1)?)) {
            Err(Error::Device(message)) => Ok(message),
            other => panic!("{fault:?} at chance {chance} gave {:?}", other.map(|_| "a result")),
        };
    (0..sound.fault_chances()).map(run).collect()
}

#[test]
fn any_dropped_submission_or_upload_is_an_error() -> Result<()> {
    for fault in [Fault::LostCommands, Fault::LostUploads] {
        let messages = strike_everywhere(fault, |it| train_and_grade(&it.without_self_check()))?;
        assert!(messages.len() > 10);
        assert!(messages.iter().all(|message| message.contains("dropped work")), "{messages:?}");
    }
    Ok(())
}

#[test]
fn any_miscompiled_shader_is_an_error_that_names_the_adapter() -> Result<()> {
    let name = Gpu::new()?.adapter().name.clone();
    let messages = strike_everywhere(Fault::Miscompiled, train_and_grade)?;
    assert!(messages.len() > 10);
    assert!(messages.iter().all(|message| message.contains(&name)), "{messages:?}");
    Ok(())
}

#[test]
fn a_miscompiled_search_stops_every_attack_that_uses_it() -> Result<()> {
    let (model, _) = train_and_grade(&Kernels::new(&Gpu::new()?))?;
    let data = Dataset::sample(Split::Train)?.first(4)?;
    for (attack, kernel) in [
        (Attack::Apgd, "`apgd`"),
        (Attack::ApgdT, "`apgd`"),
        (Attack::Square, "`square`"),
        (Attack::Lbfgs, "`l-bfgs`"),
        (Attack::Deepfool, "`deepfool`"),
        (Attack::Cw, "`carlini-wagner`"),
        (Attack::Jsma, "`jsma`"),
    ] {
        let grading =
            Grading { attacks: vec![attack], steps: Some(2), epsilon: 0.01, ..Grading::default() };
        let messages = strike_everywhere(Fault::Miscompiled, |kernels| {
            evaluate(&Network::new(kernels, &model)?, &data, &grading, &mut |_| {})
        })?;
        assert!(messages.iter().any(|it| it.contains(kernel)), "{attack:?}: {messages:?}");
    }
    Ok(())
}

#[test]
fn the_self_check_runs_the_very_shaders_of_the_work_and_changes_no_result() -> Result<()> {
    let [checked, unchecked] =
        [Kernels::new(&Gpu::new()?), Kernels::new(&Gpu::new()?).without_self_check()];
    assert!(train_and_grade(&checked)? == train_and_grade(&unchecked)?);
    let shaders = |kernels: &Kernels| {
        BTreeSet::from_iter(kernels.gpu().compiled_shaders().iter().map(|it| it.name()))
    };
    assert_eq!(shaders(&checked), shaders(&unchecked));
    Ok(())
}

#[test]
fn a_passed_check_is_cached_for_its_model_only() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let data = Dataset::sample(Split::Test)?.first(4)?;
    let architecture = Architecture::new(&Description::open("mlp")?, data.shape(), 10)?;
    let submissions = |seed| {
        let gpu = Gpu::with_fault(Fault::LostCommands, 0..0)?.with_check_cache(folder.path());
        let network = Network::new(&Kernels::new(&gpu), &Model::initial(&architecture, seed))?;
        crate::evaluate::predict(&network, &data, None, &mut |_| {})?;
        gpu.save_check_cache().map(|()| gpu.fault_chances())
    };
    let [first, again, other] = [submissions(0)?, submissions(0)?, submissions(1)?];
    assert!(again < first && other == first, "{first}, {again}, {other}");
    Ok(())
}
