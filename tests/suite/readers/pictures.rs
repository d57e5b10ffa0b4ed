use gibbon::data::{Background, Resize, has_splits};
use image::codecs::jpeg::JpegEncoder;
use image::{ImageEncoder, Luma, Rgb, Rgba, RgbaImage};

use super::*;
use crate::support::{Outcome, assert_refused, digits};

fn grey(level: u8) -> Vec<u8> {
    png(GrayImage::from_pixel(2, 2, Luma([level])))
}

fn folder_of(files: &[&str]) -> Scratch {
    let scratch = Scratch::new();
    files.iter().zip(0..).for_each(|(name, level)| _ = scratch.put(name, grey(level)));
    scratch
}

/// The place in [`folder_of`]'s list of each image's file.
fn places(data: &Dataset) -> Vec<u8> {
    bytes(data).iter().step_by(data.shape().size()).copied().collect()
}

/// An 8-bit PNG file of a kind that the encoder doesn't write.
fn palette_png(width: u32, height: u32, rows: &[u8]) -> Vec<u8> {
    let chunk = |kind: &[u8], content: &[u8]| {
        let body = [kind, content].concat();
        let mut sum = flate2::Crc::new();
        sum.update(&body);
        [&(content.len() as u32).to_be_bytes(), &body[..], &sum.sum().to_be_bytes()].concat()
    };
    let mut packed = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::default());
    packed.write_all(rows).unwrap();
    let header = [&width.to_be_bytes()[..], &height.to_be_bytes(), &[8, 3, 0, 0, 0]].concat();
    [
        b"\x89PNG\r\n\x1a\n".to_vec(),
        chunk(b"IHDR", &header),
        chunk(b"PLTE", &[255, 0, 0, 0, 0, 255]),
        chunk(b"IDAT", &packed.finish().unwrap()),
        chunk(b"IEND", &[]),
    ]
    .concat()
}

#[test]
fn a_picture_reads_alike_however_it_is_encoded() -> Outcome {
    let data = digits(1)?;
    let digit = picture(&data, 0);
    let expected = Dataset::new(data.shape(), data.pixels()?.into_owned(), None)?;
    for (case, file) in [
        ("grey", png(digit.clone())),
        ("grey and alpha", png(digit.to_luma_alpha8())),
        ("16 bits", png(digit.to_luma16())),
        ("colour", png(digit.to_rgb8())),
        ("16-bit colour and alpha", png(digit.to_rgba16())),
    ] {
        assert_same(read("x.PNG", &file, &for_model(data.shape())), &expected, case);
        assert_same(read("misnamed.jpg", &file, &for_model(data.shape())), &expected, case);
    }
    let palette = palette_png(2, 1, &[0, 1, 0]);
    assert_eq!(bytes(&read("x.png", &palette, &plain())?), [0, 0, 255, 255, 0, 0]);
    let converted = read("x.png", palette, &Options { channels: Some(1), ..plain() })?;
    assert_eq!(bytes(&converted), [29, 76]);
    assert_eq!(converted.notes(), ["colour converted to grey"]);
    Ok(())
}

#[test]
fn a_photograph_is_turned_upright() -> Outcome {
    let lying = GrayImage::from_fn(16, 8, |x, _| Luma([if x < 8 { 255 } else { 0 }]));
    let mut file = Vec::new();
    let mut encoder = JpegEncoder::new_with_quality(&mut file, 100);
    // One entry: the orientation is 6, a quarter turn clockwise.
    encoder.set_exif_metadata(
        b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0".to_vec(),
    )?;
    lying.write_with_encoder(encoder)?;
    let data = read("x.JPEG", file, &plain())?;
    assert_eq!(data.shape(), Shape::new(1, 16, 8));
    assert!(
        bytes(&data)[..64].iter().all(|&it| it > 250)
            && bytes(&data)[64..].iter().all(|&it| it < 5)
    );
    Ok(())
}

#[test]
fn transparency_needs_a_background() -> Outcome {
    let file = png(RgbaImage::from_pixel(1, 2, Rgba([255, 0, 0, 51])));
    assert_refused(read("x.png", &file, &plain()), "`Options::background`");
    let on = |background| Options { background: Some(background), ..plain() };
    assert_eq!(bytes(&read("x.png", &file, &on(Background::Black))?)[..3], [51, 0, 0]);
    assert_eq!(bytes(&read("x.png", &file, &on(Background::White))?)[..3], [255, 204, 204]);
    assert_eq!(
        bytes(&read("x.png", &file, &for_model(Shape::new(4, 2, 1)))?)[..4],
        [255, 0, 0, 51]
    );
    Ok(())
}

#[test]
fn mixed_pictures_are_brought_to_one_shape() -> Outcome {
    let scratch = folder_of(&["a.png"]);
    scratch.put("b.png", png(RgbImage::from_pixel(2, 2, Rgb([1, 2, 3]))));
    scratch.put("c.png", grey(7));
    assert_eq!(
        bytes(&scratch.open("", &plain())?),
        [[0; 3], [1, 2, 3], [7; 3]].map(|it| it.repeat(4)).concat()
    );
    scratch.put("d.png", png(GrayImage::from_pixel(9, 5, Luma([90]))));
    let model = for_model(Shape::new(1, 2, 2));
    assert_refused(scratch.open("", &plain()), "`Options::resize` = HxW");
    assert_refused(scratch.open("", &model), "`Options::resize` stretches them");
    let data = scratch.open("", &Options { resize: Some(Resize::ToModel), ..model })?;
    assert_eq!(places(&data), [0, 2, 7, 90]);
    assert_eq!(data.notes(), ["colour converted to grey", "resized to 2×2"]);
    let bare = Options { resize: Some(Resize::ToModel), ..plain() };
    assert_refused(scratch.open("", &bare), "`Options::resize` = 32x32");
    Ok(())
}

#[test]
fn class_folders_are_read_in_turns() -> Outcome {
    let scratch = folder_of(&[
        "dog/1.png",
        "dog/2.PNG",
        "dog/more/3.png",
        "cat/1.png",
        "cat/._1.png",
        ".git/1.png",
    ]);
    scratch.put("cat/notes.txt", "");
    scratch.put("cat/2.gif", "");
    let data = scratch.open("", &plain())?;
    assert_eq!((places(&data), data.labels()?), (vec![3, 0, 1, 2], &[0, 1, 1, 1][..]));
    assert_eq!(data.class_names().unwrap(), ["cat", "dog"]);
    assert_eq!(data.notes(), ["1 in other formats left out"]);
    assert!(data.select([2, 0])?.first(1)?.file(0).unwrap().ends_with("2.PNG"));

    scratch.put("dog/9.png", "damaged");
    assert_refused(scratch.open("", &plain()), "9.png: not a readable PNG, JPEG");
    let first = scratch.open("", &Options { limit: Some(1), ..plain() })?;
    assert_eq!((first.count(), first.classes()?), (1, 2));
    Ok(())
}

#[test]
fn a_numeric_folder_is_that_class() -> Outcome {
    let data = folder_of(&["10/a.png", "2/a.png", "007/a.png"]).open("", &plain())?;
    assert_eq!((data.labels()?, data.class_names()), (&[7, 10, 2][..], None));
    data.check_labels(20)?;
    let mixed = folder_of(&["1/a.png", "other/a.png"]).open("", &plain())?;
    assert_eq!(mixed.labels()?, [1, 2]);
    Ok(())
}

#[test]
fn a_missing_class_never_shifts_the_numbers() -> Outcome {
    let scratch = folder_of(&[
        "set/train/ant/a.png",
        "set/train/bee/a.png",
        "set/train/cat/a.png",
        "set/Test/cat/a.png",
        "alone/cat/a.png",
    ]);
    assert!(has_splits(scratch.0.path().join("set")));
    assert_eq!(scratch.open_split("set", Split::Train, &plain())?.labels()?, [0, 1, 2]);
    assert_eq!(scratch.open("set", &plain())?.labels()?, [2]);
    assert_eq!(scratch.open("set/Test", &plain())?.labels()?, [2]);
    assert_refused(scratch.open("alone", &plain())?.check_labels(3), "`Options::classes` = FILE");
    let listed = Options { classes: Some(scratch.put("classes", "ant\nbee\ncat\n")), ..plain() };
    assert_eq!(scratch.open("alone", &listed)?.labels()?, [2]);
    scratch.put("set/Test/bat/a.png", grey(0));
    assert_refused(scratch.open("set", &plain()), "the training folder has no class 'bat'");
    Ok(())
}

#[test]
fn a_class_may_be_called_train() -> Outcome {
    let data = folder_of(&["bus/a.png", "train/a.png"]).open("", &plain())?;
    assert_eq!(data.class_names().unwrap(), ["bus", "train"]);
    Ok(())
}

#[test]
fn a_flat_folder_has_labels_only_from_a_file() -> Outcome {
    let scratch = folder_of(&["8.png", "9.png"]);
    assert_refused(scratch.open("", &plain())?.labels(), "`Options::labels`");
    let labelled = Options { labels: Some(scratch.put("labels", "4\n1\n")), ..plain() };
    assert_eq!(scratch.open("", &labelled)?.labels()?, [4, 1]);
    scratch.put("10.png", grey(0));
    assert_refused(scratch.open("", &labelled), "3 images but 2 labels");
    scratch.put("labels", "4\n1\n7\n");
    assert_refused(scratch.open("", &labelled), "pad the numbers");
    scratch.put("small/8.png", grey(0));
    assert_refused(scratch.open("", &plain()), "3 pictures lie here and 1 in subfolders");
    Ok(())
}

#[cfg(unix)]
#[test]
fn a_looping_link_is_followed_once() -> Outcome {
    let scratch = folder_of(&["a/1.png", "b/1.png"]);
    std::os::unix::fs::symlink(".", scratch.0.path().join("a/again"))?;
    assert_eq!(scratch.open("", &plain())?.count(), 2);
    Ok(())
}

#[test]
fn huge_and_cut_pictures_are_refused() -> Outcome {
    assert_refused(read("x.png", palette_png(30_000, 30_000, &[]), &plain()), "outside the limits");
    let huge = Options { resize: Some("99999".parse()?), ..plain() };
    assert_refused(read("x.png", grey(0), &huge), "outside the limits");
    let file = png(picture(&digits(1)?, 0));
    assert_refused(read("x.png", &file[..file.len() / 2], &plain()), "not a readable PNG");
    let file = encode(picture(&digits(1)?, 0), ImageFormat::Jpeg);
    assert_refused(read("x.jpg", &file[..file.len() - 40], &plain()), "truncated");
    Ok(())
}
