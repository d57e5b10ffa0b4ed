use gibbon::data::{Layout, has_splits};

use super::*;
use crate::support::{Outcome, assert_refused, digits, random_data};

fn floats(sides: &[usize], values: impl IntoIterator<Item = f32>) -> Vec<u8> {
    npy("<f4", sides, &values.into_iter().flat_map(f32::to_le_bytes).collect::<Vec<_>>())
}

#[test]
fn an_archive_gives_the_split_that_is_asked_for() -> Outcome {
    let scratch = Scratch::new();
    let all = digits(5)?;
    let train = all.select(0..3)?;
    let test = all.select(3..5)?;
    let [x_train, x_test] = [&train, &test].map(|it| npy("|u1", &[it.count(), 28, 28], bytes(it)));
    let arrays = [&x_train[..], &npy_labels(&train), &x_test, &npy_labels(&test)];
    let save = |names: &[&str]| {
        scratch.put("x.npz", npz(&names.iter().copied().zip(arrays).collect::<Vec<_>>()))
    };
    for names in [
        ["x_train", "y_train", "x_test", "y_test"],
        ["X_train", "Y_train", "X_test", "Y_test"],
        ["train_images", "train_labels", "test_images", "test_labels"],
    ] {
        assert!(has_splits(save(&names)));
        assert_same(scratch.open_split("x.npz", Split::Train, &plain()), &train, names[0]);
        assert_same(scratch.open("x.npz", &plain()), &test, names[2]);
    }
    assert!(!has_splits(save(&["x", "y"])));
    assert_same(scratch.open("x.npz", &plain()), &train, "no splits");
    save(&["x_train", "y_train"]);
    assert_refused(scratch.open("x.npz", &plain()), "no test images: give the other `data::Split`");
    save(&["arr_0", "arr_1", "arr_2", "arr_3"]);
    assert_refused(scratch.open("x.npz", &plain()), "`Options::arrays`");
    let named = Options { arrays: Some("arr_2,arr_3".into()), ..plain() };
    assert_same(scratch.open("x.npz", &named), &test, "named");
    Ok(())
}

#[test]
fn an_array_reads_alike_in_every_shape_and_type() -> Outcome {
    let scratch = Scratch::new();
    let data = digits(4)?;
    let fractions = data.images(0..4);
    let halves: Vec<_> =
        fractions.iter().flat_map(|&it| half::f16::from_f32(it).to_le_bytes()).collect();
    let lines = data.labels()?.iter().map(|label| format!("{label}\r\n")).collect::<String>();
    for labels in [scratch.put("y.npy", npy_labels(&data)), scratch.put("y.txt", lines)] {
        let options = Options { labels: Some(labels), ..plain() };
        for (case, array) in [
            ("rows", npy("|u1", &[4, 784], bytes(&data))),
            ("first", floats(&[4, 1, 28, 28], fractions.clone())),
            ("last", floats(&[4, 28, 28, 1], fractions.clone())),
            ("to 255", floats(&[4, 28, 28], fractions.iter().map(|it| it * 254.99))),
            ("halves", npy("<f2", &[4, 28, 28], &halves)),
        ] {
            assert_same(read("x.npy", array, &options), &data, case);
        }
        assert_refused(
            read("x.npy", npy("|u1", &[2, 2, 2], &[99; 8]), &options),
            "2 images but 4 labels",
        );
    }
    Ok(())
}

#[test]
fn normalised_pixels_need_their_range() -> Outcome {
    let fractions = digits(2)?.images(0..2);
    for (black, white) in [(-1.0, 1.0), (-0.5, 0.5), (-0.42, 2.82), (0.0, 65535.0)] {
        let array = floats(&[2, 28, 28], fractions.iter().map(|it| black + it * (white - black)));
        assert_refused(read("x.npy", &array, &plain()), "`Options::pixel_range`");
        let options = Options { pixel_range: Some(format!("{black},{white}").parse()?), ..plain() };
        let expected =
            Dataset::new(Shape::new(1, 28, 28), Pixels::Floats(fractions.clone()), None)?;
        assert_same(read("x.npy", array, &options), &expected, "ranged");
    }
    let binary = read("x.npy", npy("|u1", &[1, 2, 2], &[0, 1, 1, 0]), &plain())?;
    assert_eq!(binary.images(0..1), [0.0, 1.0, 1.0, 0.0]);
    Ok(())
}

#[test]
fn ambiguous_axes_are_settled_by_the_model_or_a_flag() -> Outcome {
    let values = vec![200; 2 * 5 * 6 * 7];
    let shape_of = |sides: &[usize], options: &Options| {
        let values = &values[..sides.iter().product()];
        read("x.npy", npy("|u1", sides, values), options).map(|data| (data.count(), data.shape()))
    };
    assert_refused(shape_of(&[2, 5, 6, 7], &plain()), "`Options::layout`");
    assert_refused(shape_of(&[2, 3, 6, 3], &plain()), "`Options::layout`");
    let last = Options { layout: Some(Layout::ChannelsLast), ..plain() };
    let shape = Shape::new(7, 5, 6);
    assert_eq!(shape_of(&[2, 5, 6, 7], &last)?, (2, shape));
    assert_eq!(shape_of(&[2, 5, 6, 7], &for_model(shape))?, (2, shape));
    for (sides, shape) in [
        (&[3, 6, 7][..], Shape::new(3, 6, 7)),
        (&[6, 7, 3], Shape::new(3, 6, 7)),
        (&[9, 9], Shape::new(1, 9, 9)),
    ] {
        assert_refused(shape_of(sides, &plain()), "`Options::shape`");
        assert_eq!(shape_of(sides, &for_model(shape))?, (1, shape));
    }
    assert_eq!(shape_of(&[3, 6, 7], &for_model(Shape::new(1, 6, 7)))?.0, 3);
    Ok(())
}

#[test]
fn a_flat_model_takes_any_image_of_its_size() -> Outcome {
    let grey = digits(2)?;
    let colour = colour_digits(2);
    let flat = |data: &Dataset| for_model(Shape::flat(data.shape().size()));
    let archive = |data: &Dataset, sides: &[usize]| {
        npz(&[("x", &npy("|u1", sides, bytes(data))), ("y", &npy_labels(data))])
    };
    assert_same(read("x.npz", archive(&grey, &[2, 28, 28]), &flat(&grey)), &grey, "grey");
    assert_refused(grey.check_shape(Shape::flat(100)), "the model takes 100 values");
    assert_eq!(
        bytes(&read("x.npz", archive(&colour, &[2, 2352]), &flat(&colour))?),
        bytes(&colour)
    );
    let images = archive(&colour, &[2, 28, 28, 3]);
    assert_refused(read("x.npz", &images, &flat(&colour)), "`Options::flatten`");
    let planes =
        read("x.npz", images, &Options { flatten: Some(Layout::ChannelsFirst), ..flat(&colour) })?;
    assert_eq!(bytes(&planes), colour.shape().to_channels_first(bytes(&colour)));
    Ok(())
}

#[test]
fn arrays_are_resized_one_channel_at_a_time() -> Outcome {
    let array = npy("|u1", &[1, 4, 4, 2], &[40, 200].repeat(16));
    let options =
        Options { resize: Some("2x3".parse()?), layout: Some(Layout::ChannelsLast), ..plain() };
    let data = read("x.npy", &array, &options)?;
    assert_eq!((data.shape(), bytes(&data)), (Shape::new(2, 2, 3), &[40, 200].repeat(6)[..]));
    assert_refused(
        read("x.npy", array, &Options { channels: Some(3), ..options }),
        "can't be converted",
    );
    Ok(())
}

#[test]
fn cifar_batches_are_read_by_split() -> Outcome {
    let scratch = Scratch::new();
    let data = random_data(Shape::new(3, 32, 32), 6, 10)?;
    let planes = data.shape().to_channels_first(bytes(&data));
    let record = |image: usize| [&[image as u8], &planes[image * 3072..][..3072]].concat();
    for batch in 1..=5 {
        scratch.put(&format!("cifar-10-batches-bin/data_batch_{batch}.bin"), record(batch - 1));
    }
    assert_refused(scratch.open("", &plain()), "test_batch.bin: this batch is missing");
    scratch.put("cifar-10-batches-bin/test_batch.bin", record(5));
    scratch.put("cifar-10-batches-bin/batches.meta.txt", "a\nb\nc\nd\ne\nf\ng\nh\ni\nj\n\n");
    assert_same(scratch.open_split("", Split::Train, &plain()), &data.select(0..5)?, "train");
    assert_same(scratch.open("", &plain()), &data.select([5])?, "test");
    assert_eq!(scratch.open("", &plain())?.class_names().map(<[_]>::len), Some(10));
    assert_same(read("one.bin", record(2), &plain()), &data.select([2])?, "one file");
    assert_refused(read("x.bin", &record(2)[1..], &plain()), "not a whole CIFAR-10 batch");
    assert_refused(read("x.bin", [10; 3073], &plain()), "has the label 10");
    Ok(())
}

#[test]
fn lying_headers_are_refused_before_anything_is_allocated() {
    for (array, cause) in [
        (npy("|u1", &[1 << 20, 28, 28], &[0; 9]), "promises 822083584 bytes, and 9 follow"),
        (npy("|u1", &[1 << 30, 28, 28], &[]), "more than the limit"),
        (npy("|u1", &[1 << 40, 1 << 40, 0], &[]), "impossible size"),
        (npy("|S999999999999", &[1], &[]), "promises"),
        (npy("<U0", &[1 << 30], &[]), "not numbers or text"),
        (npy("|O", &[1], &[]), "Python objects"),
        (npy_with_header(&"(".repeat(9000), &[]), "header is damaged"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff".to_vec(), "header claims"),
    ] {
        assert_refused(read("x.npy", &array, &plain()), cause);
        assert_refused(read("x.npz", npz(&[("images", &array)]), &plain()), cause);
    }
}

#[test]
fn compression_bombs_are_refused() {
    let zeros = npy("|u1", &[100_000, 28, 28], &vec![0; 78_400_000]);
    assert_refused(read("x.npz", npz(&[("images", &zeros)]), &plain()), "300 times its size");
    let scratch = Scratch::new();
    let header = [0x803u32, 5_000_000, 28, 28].map(u32::to_be_bytes);
    let bomb = [gzip(header.as_flattened()), gzip(&[0; 1 << 20]).repeat(4000)].concat();
    scratch.put("t10k-images-idx3-ubyte.gz", bomb);
    assert_refused(scratch.open("", &plain()), "300 times its size");
}
