//! Seeded, so that a run repeats. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` make it a fuzzer.

use gibbon::data::{Layout, NpzWriter};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::*;

fn seeded() -> ProptestConfig {
    let config = ProptestConfig { failure_persistence: None, ..ProptestConfig::default() };
    match config.rng_seed {
        RngSeed::Random => ProptestConfig { rng_seed: RngSeed::Fixed(5), ..config },
        RngSeed::Fixed(_) => config,
    }
}

/// Each image starts with a white value, which shows the scale.
fn datasets(channels: impl Strategy<Value = usize>) -> impl Strategy<Value = Dataset> {
    (channels, 1..8usize, 2..8usize, 1..6usize).prop_flat_map(|(channels, height, width, count)| {
        let shape = Shape::new(channels, height, width);
        let parts = (vec(any::<u8>(), count * shape.size()), vec(0..12u32, count));
        parts.prop_map(move |(mut pixels, labels)| {
            pixels.iter_mut().step_by(shape.size()).for_each(|value| *value = 255);
            Dataset::new(shape, Pixels::Bytes(pixels), Some(labels)).unwrap()
        })
    })
}

/// The sides and values of an array in this layout.
fn stored(data: &Dataset, layout: Layout) -> ([usize; 4], Vec<u8>) {
    let shape @ Shape { channels, height, width } = data.shape();
    let count = data.count();
    match layout {
        Layout::ChannelsFirst => {
            ([count, channels, height, width], shape.to_channels_first(bytes(data)))
        }
        Layout::ChannelsLast => ([count, height, width, channels], bytes(data).to_vec()),
    }
}

fn layouts() -> impl Strategy<Value = Layout> {
    prop_oneof![Just(Layout::ChannelsFirst), Just(Layout::ChannelsLast)]
}

/// One file of each format, with its name and what to open.
fn files(data: &Dataset) -> Vec<(&'static str, &'static str, Vec<u8>)> {
    let (sides, values) = stored(data, Layout::ChannelsLast);
    let array = npy("|u1", &sides, &values);
    let text = table(&cells(data, &values), ",");
    let header: String = (0..data.shape().size()).map(|it| format!(",p{it}")).collect();
    let idx = [0x803, sides[0], sides[1], sides[2] * sides[3]].map(|it| (it as u32).to_be_bytes());
    let file = |name, content| (name, name, content);
    vec![
        file("x.npz", npz(&[("x_test", &array), ("y_test", &npy_labels(data))])),
        file("x.npy", array),
        file("x.npy", npy("<U1", &[data.count()], bytemuck::cast_slice(data.labels().unwrap()))),
        file("x.csv.gz", gzip(text.as_bytes())),
        file("x.csv", format!("Title\nlabel{header}\n{text}").into()),
        file("x.csv", text.into()),
        file("x.png", png(picture(data, 0))),
        file("x.jpg", encode(picture(data, 0), ImageFormat::Jpeg)),
        file("x.bin", vec![3; 3073]),
        ("t10k-images-idx3-ubyte", "", [idx.as_flattened(), &values].concat()),
    ]
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn arrays_and_tables_come_back(data in datasets(1..6usize), layout in layouts(), separator in "[,;\t ]") {
        let (sides, values) = stored(&data, layout);
        let archive = npz(&[("x_test", &npy("|u1", &sides, &values)), ("y_test", &npy_labels(&data))]);
        let told = Options { layout: Some(layout), ..plain() };
        assert_same(read("x.npz", archive, &told), &data, "NPZ");
        let told = Options { shape: Some(data.shape()), label_column: Some("first".into()), ..told };
        assert_same(read("x.csv", table(&cells(&data, &values), &separator), &told), &data, "CSV");
    }

    #[test]
    fn attack_output_comes_back_untold(data in datasets(1..8usize)) {
        let scratch = Scratch::new();
        let archive = NpzWriter::default().images("images", &data).images("originals", &data);
        let archive = archive.column("labels", data.labels()?.to_vec());
        archive.column("success", vec![true; data.count()]).save(&scratch.0.path().join("x.npz"))?;
        assert_same(scratch.open("x.npz", &plain()), &data, "NPZ");
    }

    #[test]
    fn class_folders_come_back(data in datasets(prop_oneof![Just(1), Just(3)])) {
        let scratch = Scratch::new();
        let put = |(image, label)| scratch.put(&format!("{label}/{image}.png"), png(picture(&data, image)));
        let paths: Vec<_> = data.labels()?.iter().enumerate().map(put).collect();
        let found = scratch.open("", &plain())?;
        let place = |path: &PathBuf| (0..found.count()).find(|&it| found.file(it) == path.to_str());
        assert_same(found.select(paths.iter().filter_map(place)), &data, "PNG");
    }

    #[test]
    fn a_damaged_file_gives_whole_images_or_one_line(
        data in datasets(prop_oneof![Just(1), Just(3)]),
        edits in vec((any::<Index>(), 0..4u8, prop_oneof![any::<u8>(), proptest::sample::select(&b"09,;\n\"(-.e "[..])]), 1..5),
        has_model: bool,
    ) {
        let scratch = Scratch::new();
        for (name, source, mut content) in files(&data) {
            for &(place, edit, byte) in &edits {
                let place = place.index(content.len().max(1));
                match edit {
                    0 => content.insert(place, byte),
                    1 if byte < 40 => content.truncate(place),
                    _ => content.get_mut(place).into_iter().for_each(|it| *it = byte),
                }
            }
            scratch.put(name, content);
            let options = Options { model_input: has_model.then_some(data.shape()), ..plain() };
            match scratch.open(source, &options) {
                Ok(found) => prop_assert_eq!(found.images(0..found.count()).len(), found.count() * found.shape().size()),
                Err(error) => prop_assert!(!error.to_string().contains('\n'), "{error}"),
            }
        }
    }
}
