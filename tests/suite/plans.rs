//! Plans as data. They are made with no device, so a lost fusion or a grown peak fails without any timing.

use gibbon::Shape;
use gibbon::bench::workloads::{Subject, Task, Workload};
use gibbon::data::{Dataset, Split};
use gibbon::gpu::{Gpu, Plan, StandIn};
use gibbon::graph::Wanted;
use gibbon::kernel::{Kernels, Precision};
use gibbon::model::{Architecture, Description, Method, Model, Training};
use gibbon::network::{Gradients, Mode, Network, Pass};
use gibbon::train::Trainer;

use crate::support::{Outcome, assert_refused, random_data, tiny_problem};

const MEBIBYTE: usize = 1 << 20;

fn kernels_for(kind: StandIn) -> Kernels {
    Kernels::new(&Gpu::stand_in(kind))
}

fn step(kernels: &Kernels, architecture: &Architecture, method: Method) -> Outcome<Plan> {
    let data = random_data(architecture.input(), 50, 4)?;
    let network = Network::trainable(kernels, &Model::initial(architecture, 0))?;
    let trainer = Trainer::new(&network, &data, &[Training { method, ..Training::default() }])?;
    Ok(trainer.step(trainer.batch_size())?)
}

#[test]
fn the_papers_steps() -> Outcome {
    let paper = Architecture::new(&Description::open("paper")?, Shape::new(1, 28, 28), 10)?;
    let schedules = Kernels::every_schedule(&Gpu::stand_in(StandIn::Software));
    for kernels in schedules.iter().filter(|it| it.precision() == Precision::F32) {
        for method in [Method::Standard, Method::Mixed] {
            insta::assert_snapshot!(
                format!("{}-{}", kernels.schedule(), method.name()),
                step(kernels, &paper, method)?
            );
        }
    }
    Ok(())
}

#[test]
fn a_residual_networks_step() -> Outcome {
    let plan = step(&kernels_for(StandIn::Gpu), &tiny_problem(1)?.0, Method::Noise)?;
    insta::assert_snapshot!("residual", plan);
    assert_refused(plan.run(), "a stand-in can plan work, but not run it");
    Ok(())
}

/// ResNet-50 at 224, with its batch norms as they are at inference.
fn resnet50() -> Outcome<Model> {
    let conv = |from: &str, name: &str, channels: usize, kernel: usize, stride: usize| {
        let padding = kernel / 2;
        format!(
            "{{ type = 'conv', {from} channels = {channels}, kernel = {kernel}, stride = {stride}, padding = {padding} }},
             {{ type = 'scale', {name} scale = [0.5], shift = [0.1] }},"
        )
    };
    let relu = "{ type = 'relu' },";
    let pool = "{ type = 'max-pool', name = 'block0', kernel = 3, stride = 2, padding = 1 },";
    let mut layers = vec![conv("", "", 64, 7, 2), relu.into(), pool.into()];
    let mut block = 0;
    for (width, blocks) in [(64, 3), (128, 4), (256, 6), (512, 3)] {
        for place in 0..blocks {
            let stride = if place == 0 && width > 64 { 2 } else { 1 };
            let from = format!("from = 'block{block}',");
            let shortcut = format!("{}{block}", if place == 0 { "shortcut" } else { "block" });
            layers.extend(
                (place == 0)
                    .then(|| conv(&from, &format!("name = '{shortcut}',"), 4 * width, 1, stride)),
            );
            block += 1;
            layers.extend([
                conv(&from, "", width, 1, 1),
                relu.into(),
                conv("", "", width, 3, stride),
                relu.into(),
            ]);
            layers.push(conv("", "", 4 * width, 1, 1));
            layers.push(format!("{{ type = 'add', with = '{shortcut}' }}, {{ type = 'relu', name = 'block{block}' }},"));
        }
    }
    let text =
        format!("layers = [{} {{ type = 'average-pool' }}, {{ type = 'dense' }}]", layers.concat());
    let architecture =
        Architecture::new(&Description::parse(&text)?, Shape::new(3, 224, 224), 1000)?;
    let zeros = architecture.graph().blocks().iter().map(|block| vec![0.0; block.size()]).collect();
    Ok(Model::new(architecture, zeros)?)
}

#[test]
fn an_attack_on_resnet50_keeps_little_for_each_image() -> Outcome {
    let model = resnet50()?;
    for kind in [StandIn::Software, StandIn::Gpu] {
        let network = Network::new(&kernels_for(kind), &model)?;
        let budget = match kind {
            StandIn::Software => network.peak_bytes(1, Wanted::IMAGES)?,
            StandIn::Gpu => 1024 * MEBIBYTE,
        };
        let added = |images| {
            Ok::<_, gibbon::Error>(
                network.peak_bytes(images, Wanted::IMAGES)?
                    - network.peak_bytes(1, Wanted::IMAGES)?,
            )
        };
        assert!(added(17)? / 16 <= 40 * MEBIBYTE, "{} bytes", added(17)? / 16);

        let chosen = network.batch_size(5000, None, Wanted::IMAGES)?;
        assert!(added(chosen)? <= budget && added(2 * chosen)? > budget, "{chosen} images");
    }

    let pass =
        Pass::new(&Network::new(&kernels_for(StandIn::Software), &model)?, 4, Wanted::IMAGES)?;
    let backward =
        pass.backward(pass.batch(), Mode::Search, Gradients { images: true, parameters: None })?;
    insta::assert_snapshot!(
        "resnet50-attack",
        pass.forward(pass.batch(), Mode::Search)?.then(backward)
    );
    Ok(())
}

#[test]
fn forty_steps_of_an_attack_need_the_memory_of_one() -> Outcome {
    let kernels = kernels_for(StandIn::Gpu);
    let subject = Subject::new("small", &Dataset::sample(Split::Test)?)?;
    let one_step = Network::new(&kernels, &subject.model)?.peak_bytes(100, Wanted::IMAGES)?;
    let forty =
        Workload { task: Task::Pgd, batch_size: 100 }.plan(&kernels, &subject)?.peak_bytes()?;
    // The attack also reads the originals, and has a few numbers for each image.
    assert!(forty <= one_step + 100 * 4 * (784 + 4), "{forty} against {one_step}");
    Ok(())
}

#[test]
fn only_a_software_adapter_limits_the_classes() -> Outcome {
    let wide = Architecture::new(
        &Description::parse("layers = [{ type = 'dense' }]")?,
        Shape::flat(4),
        100_000,
    )?;
    assert!(step(&kernels_for(StandIn::Gpu), &wide, Method::Trades)?.dispatch_count() > 0);
    assert_refused(
        step(&kernels_for(StandIn::Software), &wide, Method::Standard),
        "a software adapter takes up to 21666 classes",
    );
    Ok(())
}
