//! Resizing and cropping as timm, torchvision and Hugging Face do, and the files that ask for it.

use gibbon::data::{Background, Interpolation, Preprocessing, Resize};
use image::{Luma, Rgb, Rgba, RgbaImage};

use super::*;
use crate::support::{Outcome, assert_refused, fixture};

fn config(name: &str) -> Outcome<Preprocessing> {
    Ok(Preprocessing::load(fixture(&format!("photos/{name}.json")))?)
}

fn with_config(name: &str) -> Outcome<Options> {
    Ok(Options { preprocessing: Some(config(name)?), ..plain() })
}

fn open(name: &str, options: &Options) -> gibbon::Result<Dataset> {
    Dataset::open_with(fixture("photos").join(name), Split::Test, options, &mut |_| {})
}

fn described(options: &Options) -> Outcome<String> {
    Ok(open("pictures", options)?.transform().ok_or("no transform")?.to_string())
}

/// The resizer's weights have fewer bits than Pillow's, which now and then tips a rounding.
#[track_caller]
fn assert_like_pillow(found: &Dataset, expected: &Dataset, case: &str) {
    assert_eq!((found.shape(), found.count()), (expected.shape(), expected.count()), "{case}");
    let gaps: Vec<_> =
        bytes(found).iter().zip(bytes(expected)).map(|(a, &b)| a.abs_diff(b)).collect();
    assert!(gaps.iter().all(|&gap| gap <= 1), "{case}: other pixels");
    assert!(
        50 * gaps.iter().filter(|&&gap| gap > 0).count() < gaps.len(),
        "{case}: other roundings"
    );
}

#[test]
fn a_file_gives_its_own_librarys_pixels() -> Outcome {
    for name in ["timm", "timm-squash", "timm-oblong", "convnext", "bit", "deit", "vit"] {
        let expected = open(&format!("{name}.npy"), &plain())?;
        assert_like_pillow(&open("pictures", &with_config(name)?)?, &expected, name);
        assert_eq!(config(name)?.shape(), Some(expected.shape()), "{name}");
    }
    Ok(())
}

#[test]
fn a_crop_is_timms_on_pictures_and_on_arrays() -> Outcome {
    let model = for_model(Shape::new(3, 16, 16));
    let options = Options { crop: Some(0.875), ..model };
    let expected = open("timm.npy", &plain())?;
    assert_like_pillow(&open("pictures", &options)?, &expected, "pictures");

    let stored = open("pictures/0.png", &plain())?;
    let Shape { height, width, .. } = stored.shape();
    let array = npy("|u1", &[1, height, width, 3], bytes(&stored));
    let cropped = read("x.npy", array, &options)?;
    assert_eq!(bytes(&cropped), bytes(&open("pictures/0.png", &options)?));

    // Floats are neither rounded nor clipped between the axes, so they agree only on the whole.
    let floats = npy("<f4", &[1, height, width, 3], bytemuck::cast_slice(&stored.images(0..1)));
    let deep = png(picture(&stored, 0).to_rgb16());
    let floats = read("x.npy", floats, &options)?;
    assert_same(read("x.png", deep, &options), &floats, "16 bits");
    let pairs = floats.images(0..1).into_iter().zip(cropped.images(0..1));
    assert!(pairs.map(|(a, b)| (a - b).abs()).sum::<f32>() < 768.0 / 255.0);
    Ok(())
}

#[test]
fn single_settings_beat_the_file() -> Outcome {
    let file = with_config("timm")?;
    let bilinear = Some(Interpolation::Bilinear);
    let resize = Some(Resize::To { height: 8, width: 8 });
    for (options, expected) in [
        (file.clone(), "short side resized to 18 (bicubic), centre 16×16"),
        (
            Options { crop: Some(0.5), ..file.clone() },
            "short side resized to 32 (bicubic), centre 16×16",
        ),
        (
            Options { interpolation: bilinear, ..file.clone() },
            "short side resized to 18 (bilinear), centre 16×16",
        ),
        (Options { resize, ..file.clone() }, "stretched to 8×8 (bicubic)"),
        (
            Options { resize, crop: Some(0.8), ..file },
            "short side resized to 10 (bicubic), centre 8×8",
        ),
    ] {
        assert_eq!(described(&options)?, expected);
    }
    Ok(())
}

#[test]
fn a_file_must_name_the_models_size() -> Outcome {
    let file = with_config("timm")?;
    let for_side = |side| Options { model_input: Some(Shape::new(3, side, side)), ..file.clone() };
    assert_eq!(described(&for_side(20))?, "short side resized to 20 (bicubic), centre 20×20");
    assert_refused(open("pictures", &for_side(24)), "of 16×16, but the model takes 24×24");
    let insisting = Options { resize: Some(Resize::ToModel), crop: Some(0.75), ..for_side(24) };
    assert_eq!(described(&insisting)?, "short side resized to 32 (bicubic), centre 24×24");
    Ok(())
}

#[test]
fn a_rescale_goes_into_the_mean_and_the_deviation() -> Outcome {
    let normalization = |keys: &str| -> Outcome<_> {
        let text = format!(r#"{{"size": 8, "image_mean": 0.5, "image_std": [0.25], {keys}}}"#);
        let Preprocessing { mean, std, .. } = Preprocessing::from_json(&text)?;
        Ok([mean, std].concat())
    };
    assert_eq!(normalization(r#""rescale_factor": 0.00392156862745098"#)?, [0.5, 0.25]);
    assert_eq!(normalization(r#""rescale_factor": 0.00784313725490196"#)?, [0.25, 0.125]);
    assert_eq!(normalization(r#""do_normalize": false"#)?, [0.0, 1.0]);
    assert_eq!(normalization(r#""do_normalize": false, "do_rescale": false"#)?, [0.0, 1.0 / 255.0]);
    assert_eq!(config("timm")?.std, [0.229, 0.224, 0.225]);
    Ok(())
}

#[test]
fn what_a_file_cannot_give_is_refused_by_name() {
    let timm = r#""input_size": [3, 8, 8], "mean": [0.5], "std": [0.5]"#;
    let vit = r#""size": 8, "image_mean": 0.5, "image_std": 0.5"#;
    for (keys, cause) in [
        (format!(r#"{timm}, "crop_mode": "border""#), r#"'crop_mode' is "border""#),
        (format!(r#"{timm}, "interpolation": "lanczos""#), r#"'interpolation' is "lanczos""#),
        (format!(r#"{timm}, "crop_pct": 1.15"#), "'crop_pct' is 1.15"),
        (format!(r#"{timm}, "crop_pct": "all""#), "'crop_pct' can't be read"),
        (format!(r#"{timm}, "std": [0]"#), "std [0.0]"),
        (format!(r#"{timm}, "input_size": [3, 0, 8]"#), "outside the limits"),
        (format!(r#"{vit}, "resample": 0"#), "'resample' is 0"),
        (format!(r#"{vit}, "image_processor_type": "LevitImageProcessor""#), "LevitImageProcessor"),
        (format!(r#"{vit}, "crop_size": 6"#), "'image_processor_type' is missing"),
        (format!(r#"{vit}, "size": {{"shortest_edge": 8}}"#), "'size' is"),
        (format!(r#"{vit}, "size": {{"longest_edge": 8}}"#), "'size' can't be read"),
        (
            format!(r#"{vit}, "feature_extractor_type": "DeiTFeatureExtractor", "crop_size": 9"#),
            "larger",
        ),
        (r#""size": 8"#.into(), "'image_mean' is missing"),
        (r#""architectures": []"#.into(), "give its preprocessor_config.json"),
        ("size = 8".into(), "not JSON"),
    ] {
        assert_refused(Preprocessing::from_json(&format!("{{{keys}}}")), cause);
    }
}

#[test]
fn settings_that_cannot_work_are_refused() {
    let model = for_model(Shape::new(3, 16, 16));
    assert_refused(open("pictures", &model), "`Options::crop` resizes and crops them");
    for share in [0.0, 87.5, f64::NAN] {
        assert_refused(
            open("pictures", &Options { crop: Some(share), ..model.clone() }),
            "at most 1",
        );
    }
    assert_refused(open("pictures", &Options { crop: Some(0.9), ..plain() }), "no model gives");
    let interpolation = Some(Interpolation::Bicubic);
    assert_refused(open("pictures", &Options { interpolation, ..model }), "needs `Options::crop`");
}

#[test]
fn a_thin_or_transparent_picture_is_cropped_too() -> Outcome {
    let options = Options { crop: Some(0.875), ..for_model(Shape::new(3, 224, 224)) };
    let thin = png(GrayImage::from_pixel(1, 30_000, Luma([77])));
    assert_eq!(bytes(&read("x.png", thin, &options)?), [77; 3 * 224 * 224]);
    let striped = png(RgbaImage::from_fn(600, 500, |x, _| Rgba([255 * (x % 2) as u8; 4])));
    let on_white = Options { background: Some(Background::White), ..options };
    assert_eq!(bytes(&read("x.png", striped, &on_white)?), [255; 3 * 224 * 224]);
    Ok(())
}

#[test]
fn a_models_own_transform_is_only_for_other_sizes() -> Outcome {
    let cropped = open("pictures", &with_config("timm")?)?;
    let options = Options { model_transform: cropped.transform(), ..for_model(cropped.shape()) };
    assert_eq!(bytes(&open("pictures", &options)?), bytes(&cropped));
    let ready = read("x.png", png(picture(&cropped, 0)), &options)?;
    assert_eq!((ready.images(0..1), ready.transform()), (cropped.images(0..1), None));
    Ok(())
}

#[test]
fn webp_bmp_and_tiff_read_like_png() -> Outcome {
    let expected = open("pictures/0.png", &plain())?;
    for format in [ImageFormat::WebP, ImageFormat::Bmp, ImageFormat::Tiff] {
        let file = encode(picture(&expected, 0), format);
        for ending in format.extensions_str() {
            assert_same(read(&format!("x.{ending}"), &file, &plain()), &expected, ending);
        }
        assert_refused(read("x.png", &file[..file.len() / 2], &plain()), "not a readable");
    }
    let bright = image::Rgb32FImage::from_pixel(2, 2, Rgb([0.5, 200.0, 0.0]));
    assert_refused(read("x.tif", encode(bright, ImageFormat::Tiff), &plain()), "it holds 200");
    Ok(())
}

#[test]
fn many_pictures_keep_their_order_and_the_first_bad_one_is_named() -> Outcome {
    let scratch = Scratch::new();
    for level in 0..=255 {
        scratch.put(&format!("{level:03}.png"), png(GrayImage::from_pixel(1, 1, Luma([level]))));
    }
    assert_eq!(bytes(&scratch.open("", &plain())?), Vec::from_iter(0..=255));
    for level in 60..=255 {
        scratch.put(&format!("{level:03}.png"), "damaged");
    }
    scratch.put("059.png", png(GrayImage::new(2, 2)));
    assert_refused(scratch.open("", &plain()), "059.png: it is 1×2×2");
    Ok(())
}
