//! Every kernel variant against the reference.

use gibbon::Shape;
use gibbon::bench::cases;
use gibbon::gpu::{Gpu, HlslCompiler};
use gibbon::kernel::{Batch, Kernels, Noise, Output, Precision, Rule, Schedule};
use gibbon::model::{Convolution, Window};

use crate::support::{Outcome, assert_refused, kernels};

/// Runs the case table on a device of its own.
fn check_cases(choose: fn(&Kernels) -> bool) -> Outcome {
    let gpu = Gpu::new()?;
    let kernels = Kernels::every_schedule(&gpu)
        .into_iter()
        .find(choose)
        .ok_or("the adapter lacks this schedule")?;
    let checks = cases::all(&kernels)
        .iter()
        .map(|case| case.check(&kernels))
        .collect::<Result<Vec<_>, _>>()?;
    let failed: Vec<_> = checks.iter().filter(|check| !check.passed).collect();
    assert!(failed.is_empty(), "{failed:#?}");
    assert!(gpu.compiled_shaders().len() > checks.len() / 2);
    Ok(())
}

/// On a software adapter this is the subgroup schedule.
#[test]
fn the_adapters_own_schedule_matches_the_reference() -> Outcome {
    check_cases(|_| true)
}

/// On a GPU, which has no use for it, this is the portable schedule again.
#[test]
fn the_schedule_for_no_subgroups_matches_the_reference() -> Outcome {
    check_cases(|it| !matches!(it.schedule(), Schedule::Subgroup { shuffles: true, .. }))
}

#[test]
fn the_portable_schedule_matches_the_reference() -> Outcome {
    check_cases(|kernels| kernels.schedule() == Schedule::Portable)
}

#[test]
#[ignore = "needs f16 matrix units: scripts/test-f16 runs it"]
fn f16_matches_the_reference() -> Outcome {
    check_cases(|kernels| kernels.precision() == Precision::F16)
}

#[test]
fn the_schedule_suits_the_adapter() {
    let kernels = kernels();
    let expected = match (kernels.gpu().adapter().software, kernels.gpu().subgroup_size()) {
        (false, _) => "portable",
        _ if kernels.gpu().adapter().hlsl_compiler == Some(HlslCompiler::Fxc) => "portable",
        (true, Some(_)) => "subgroup",
        (true, None) => "unshared",
    };
    assert_eq!(kernels.schedule().to_string(), expected);
}

#[test]
fn slices_give_the_results_worked_by_hand() -> Outcome {
    let kernels = kernels();
    let run = kernels.on_slices();
    let a = [1.0, 2.0, 3.0, 4.0];
    let b = [5.0, 6.0, 7.0, 8.0];
    assert_eq!(run.matmul(&a, &b, 2)?, [19.0, 22.0, 43.0, 50.0]);
    let gradients = run.matmul_backward(&a, &b, 2, &[1.0, 0.0, 0.0, 1.0])?;
    assert_eq!(gradients, (vec![5.0, 7.0, 6.0, 8.0], vec![1.0, 3.0, 2.0, 4.0]));

    let (values, routes) = run.activate(&[-1.0, 0.0, 2.0], true, 0.0, 0)?;
    assert_eq!(values, [0.0, 0.0, 2.0]);
    assert_eq!(run.activate_backward(&[5.0; 3], &routes, 0.0)?, [0.0, 0.0, 5.0]);
    let (kept, routes) = run.activate(&[1.0; 1000], false, 0.5, 7)?;
    assert!((900.0..1100.0).contains(&kept.iter().sum::<f32>()));
    assert_eq!(run.activate_backward(&[1.0; 1000], &routes, 0.5)?, kept);

    let (loss, gradient) = run.cross_entropy(&[0.0; 4], &[0, 1])?;
    assert!((loss - 2f32.ln()).abs() < 1e-6);
    assert_eq!(gradient, [-0.25, 0.25, 0.25, -0.25]);

    let mut parameters = [1.0, 1.0];
    let mut means = [0.0; 2];
    let mut variances = [0.0; 2];
    run.adam([&mut parameters, &mut means, &mut variances], &[3.0, -0.5], 0.25, 0)?;
    assert!((parameters[0] - 0.75).abs() < 1e-6 && (parameters[1] - 1.25).abs() < 1e-6);

    let image = [0.5, 0.5, 0.5, 0.875];
    assert_eq!(
        run.ascend(&image, &image, &[-3.0, 0.0, 1e-30, 1.0], 0.5, 0.25, true)?,
        [0.25, 0.5, 0.75, 1.0]
    );
    let noisy = run.add_noise(&[0.5; 64], Noise::Signs, 0.25, true, 0)?;
    assert!(
        noisy.contains(&0.25)
            && noisy.contains(&0.75)
            && noisy.iter().all(|value| (value - 0.5).abs() == 0.25)
    );
    Ok(())
}

#[test]
fn wrong_sizes_are_refused_before_anything_runs() -> Outcome {
    let kernels = kernels();
    let dense = Convolution::dense(4, 2);
    let [input, parameters, values] = [8, 10, 4].map(|size| kernels.gpu().zeros(size));
    let input = input?;
    let parameters = parameters?;
    let output = Output::plain(&values?);
    let convolve =
        |geometry, batch, output| kernels.convolve(&geometry, batch, &input, &parameters, output);
    assert_refused(
        convolve(dense, Batch::of(3), &output),
        "needs 12 values, but its buffer holds 8",
    );
    assert_refused(convolve(dense, Batch::of(2).range(1, 2), &output), "don't fit a capacity of 2");
    let aliased = Output::plain(&input);
    let pooled = Output { rule: Rule { pool: true, ..Rule::default() }, ..output.clone() };
    assert_refused(convolve(dense, Batch::of(2), &aliased), "must be different buffers");
    assert_refused(convolve(dense, Batch::of(2), &pooled), "a fused pool needs even sides");
    let oversized = Convolution::new(Shape::new(1, 2, 2), 1, Window::square(3));
    assert_refused(
        convolve(oversized, Batch::of(1), &output),
        "a 3×3 window doesn't fit a 1×2×2 input",
    );
    assert_refused(convolve(Convolution { groups: 0, ..dense }, Batch::of(1), &output), "0 groups");
    assert_refused(
        kernels.on_slices().matmul(&[1.0; 3], &[1.0; 4], 2),
        "3 values don't make rows of 2",
    );
    assert_refused(kernels.on_slices().cross_entropy(&[0.0; 2], &[2]), "outside the 2 classes");
    assert_refused(kernels.gpu().zeros(usize::MAX), "use a smaller batch");
    Ok(())
}
