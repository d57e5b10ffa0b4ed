//! What an audit adds to the grades.

use gibbon::Shape;
use gibbon::attack::Attack;
use gibbon::data::{Dataset, Pixels};
use gibbon::evaluate::{Grade, Grading, Sign, audit, evaluate, evaluate_transfer};
use gibbon::model::{Architecture, Description, Model};
use gibbon::network::Network;

use crate::support::{Outcome, digit_model, digits, kernels};

#[test]
fn intervals_are_wilsons() {
    let grade = |right: usize, all: usize| Grade::of((0..all).map(|image| image < right).collect());
    for (found, expected) in [(grade(81, 263), [0.2553, 0.3662]), (grade(0, 20), [0.0, 0.1611])] {
        assert!(found.interval().iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-4));
    }
}

#[test]
fn its_parts_agree_with_the_grades() -> Outcome {
    let network = Network::new(&kernels(), digit_model())?;
    let data = digits(150)?;
    let grading = Grading { epsilon: 0.04, zeta: 0.04, ..Grading::for_audit() };
    let audit = audit(None, &network, &data, &grading, &mut |_| {})?;
    let worst = audit.grades.worst();
    let curve = &audit.curve.accuracy;
    let diagonal: usize = audit
        .confusion
        .iter()
        .filter(|((label, answer), _)| label == answer)
        .map(|(_, count)| count)
        .sum();
    let by_class: f64 = audit.classes.iter().map(|it| it.worst * it.images as f64).sum();
    assert_eq!(
        (diagonal, by_class.round() as usize, audit.confusion.values().sum()),
        (worst.count(), worst.count(), 150)
    );
    assert!(curve.is_sorted_by(|a, b| a > b) && curve[0] == audit.grades.clean().accuracy());
    assert!((curve[4] - worst.accuracy()).abs() < 0.03, "{curve:?}");
    assert_eq!(audit.signs, []);
    Ok(())
}

#[test]
fn a_model_that_rounds_its_input_is_caught_masking_its_gradients() -> Outcome {
    // Each pair of units makes a step at 0.5, and the class is the majority of the steps.
    const SIZE: usize = 9;
    let layers = format!(
        "layers = [{{ type = 'dense', units = {} }}, {{ type = 'relu' }}, {{ type = 'dense' }}]",
        2 * SIZE
    );
    let architecture = Architecture::new(&Description::parse(&layers)?, Shape::new(1, 3, 3), 2)?;
    let steps = (0..SIZE)
        .flat_map(|input| (0..2 * SIZE).map(move |unit| 65536.0 * f32::from(unit / 2 == input)));
    let first = steps.chain([-32768.0, -32769.0].repeat(SIZE)).collect();
    let second = [[0.0, 1.0, 0.0, -1.0].repeat(SIZE), vec![4.5, 0.0]].concat();
    let network = Network::new(&kernels(), &Model::new(architecture, vec![first, second])?)?;
    let pixels =
        (0..40).flat_map(|image| [if image % 2 == 0 { 0.41 } else { 0.59 }; SIZE]).collect();
    let data = Dataset::new(Shape::new(1, 3, 3), Pixels::Floats(pixels), Some([0, 1].repeat(20)))?;

    let audit = audit(
        None,
        &network,
        &data,
        &Grading { epsilon: 0.1, zeta: 0.0, ..Grading::for_audit() },
        &mut |_| {},
    )?;
    assert_eq!(
        (audit.grades.accuracy("apgd"), audit.grades.accuracy("worst")),
        (Some(1.0), Some(0.0))
    );
    assert_eq!(
        audit.signs,
        [
            Sign::SquareBeatsGradients { images: 40, of: 40 },
            Sign::ZeroGradients { images: 40, of: 40 }
        ]
    );
    let auto = Grading { attacks: vec![Attack::Auto], epsilon: 0.1, ..Grading::default() };
    assert_eq!(evaluate(&network, &data, &auto, &mut |_| {})?.accuracy("auto"), Some(0.0));
    Ok(())
}

#[test]
fn a_transfer_attack_sees_only_its_source() -> Outcome {
    let network = Network::new(&kernels(), digit_model())?;
    let data = digits(100)?;
    let transfer_model =
        Network::new(&kernels(), &Model::initial(digit_model().architecture(), 9))?;
    let grading = Grading { epsilon: 0.1, ..Grading::default() };
    let [own, other] = [&network, &transfer_model]
        .map(|it| evaluate_transfer(Some(it), &network, &data, &grading, &mut |_| {}));
    let own = own?;
    let other = other?;
    assert_eq!(own.clean(), other.clean());
    assert!(own.accuracy("pgd") < Some(0.1) && other.accuracy("pgd") > Some(0.7));
    Ok(())
}
