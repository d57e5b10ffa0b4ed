use gibbon::data::Layout;

use super::*;
use crate::support::{Outcome, assert_refused, digits, random_data};

type Cells = Vec<Vec<String>>;

fn with_header(rows: &Cells, label: &str, pixel: fn(usize) -> String) -> Cells {
    let header = [label.to_owned()].into_iter().chain((0..rows[0].len() - 1).map(pixel)).collect();
    [&[header], &rows[..]].concat()
}

fn each_row(rows: &Cells, change: impl Fn(usize, &mut Vec<String>)) -> Cells {
    let mut rows = rows.clone();
    rows.iter_mut().enumerate().for_each(|(index, row)| change(index, row));
    rows
}

fn each_pixel(rows: &Cells, spell: impl Fn(f32) -> String) -> Cells {
    each_row(rows, |_, row| row[1..].iter_mut().for_each(|it| *it = spell(it.parse().unwrap())))
}

fn label_column(column: &str) -> Options {
    Options { label_column: Some(column.into()), ..plain() }
}

#[test]
fn a_table_reads_alike_however_it_was_saved() -> Outcome {
    let data = digits(6)?;
    let rows = cells(&data, bytes(&data));
    let named = with_header(&rows, "label", |it| format!("pixel{it}"));
    let commas = |rows: &Cells| table(rows, ",");
    let clean = commas(&rows);
    let headed = commas(&named);
    let indexed = each_row(&named, |index, row| {
        row.insert(0, index.checked_sub(1).map_or(String::new(), |it| it.to_string()));
    });
    let mut by_name: Vec<_> = (0..785).collect();
    by_name.sort_by_key(|&column| &named[0][column]);
    let sorted =
        each_row(&named, |_, row| *row = by_name.iter().map(|&it| row[it].clone()).collect());
    let counted = [&[(0..785).map(|it| it.to_string()).collect()], &rows[..]].concat();
    let units = [&named[..1], &[vec!["grey".to_owned(); 785]], &rows].concat();
    for (case, text) in [
        ("clean", clean.clone()),
        ("no last line end", clean.trim_end().into()),
        ("CRLF and a BOM", format!("\u{feff}{}", clean.replace('\n', "\r\n"))),
        ("CR", headed.replace('\n', "\r")),
        ("empty rows", format!("\n{}", clean.replace('\n', "\n\n,,,\n"))),
        ("a title", format!("Digits, as of May\n\n{clean}")),
        ("a padded title", format!("Digits{}\n{headed}", ",".repeat(784))),
        ("a separator line", format!("sep=;\n{}", table(&named, ";"))),
        ("comments", format!("# {headed}# the end\n")),
        ("tabs", table(&rows, "\t")),
        ("aligned", table(&each_pixel(&rows, |it| format!("{it:4}")), " ")),
        ("padded", table(&named, ", ")),
        ("trailing commas", headed.replace('\n', ",\n")),
        ("quoted", commas(&each_pixel(&rows, |it| format!("\"{it}\"")))),
        ("fractions", commas(&each_pixel(&rows, |it| format!("{:e}", it / 255.0)))),
        ("floats to 255", commas(&each_pixel(&rows, |it| format!("{it:.1}")))),
        (
            "decimal commas",
            table(&each_pixel(&rows, |it| (it / 255.0).to_string().replace('.', ",")), ";"),
        ),
        ("label last", commas(&each_row(&rows, |_, row| row.rotate_left(1)))),
        ("label inside", commas(&each_row(&named, |_, row| row[..300].rotate_left(1)))),
        (
            "an unusual name",
            commas(&with_header(&rows, "Ziffer", |it| format!("{}x{}", it / 28, it % 28))),
        ),
        ("numbered pixels", commas(&with_header(&rows, "Class", |it| it.to_string()))),
        ("numbered columns", commas(&counted)),
        ("an index", commas(&indexed)),
        ("columns sorted as text", commas(&sorted)),
        ("units", commas(&units)),
        ("joined files", commas(&[&named[..3], &named[..1], &named[3..]].concat())),
    ] {
        assert_same(read("digits.csv", text, &plain()), &data, case);
    }
    assert_same(read("digits.CSV.gz", gzip(clean.as_bytes()), &plain()), &data, "gzipped");
    Ok(())
}

#[test]
fn a_table_needs_no_labels() -> Outcome {
    let data = digits(30)?;
    let unlabelled = Dataset::new(data.shape(), data.pixels()?.into_owned(), None)?;
    let rows = cells(&data, bytes(&data));
    let bare = table(&each_row(&rows, |_, row| _ = row.remove(0)), ",");
    assert_same(read("x.csv", bare, &plain()), &unlabelled, "bare");
    let identified = table(&with_header(&rows, "id", |it| format!("p{it}")), ",");
    assert_same(read("x.csv", identified, &plain()), &unlabelled, "with identifiers");
    Ok(())
}

#[test]
fn the_order_of_colours_is_seen_in_pictures_and_asked_for_in_noise() -> Outcome {
    let shape = Shape::new(3, 28, 28);
    for (data, is_evident) in [(colour_digits(4), true), (random_data(shape, 40, 4)?, false)] {
        for (layout, pixels) in [
            (Layout::ChannelsLast, bytes(&data).to_vec()),
            (Layout::ChannelsFirst, shape.to_channels_first(bytes(&data))),
        ] {
            let text = table(&cells(&data, &pixels), ",");
            match is_evident {
                true => assert_same(read("x.csv", &text, &plain()), &data, "evident"),
                false => {
                    assert_refused(read("x.csv", &text, &for_model(shape)), "`Options::layout`")
                }
            }
            let told = Options { layout: Some(layout), ..plain() };
            assert_same(read("x.csv", text, &told), &data, "told");
        }
    }
    Ok(())
}

#[test]
fn an_ambiguous_table_names_the_flag_that_settles_it() -> Outcome {
    let oblong = random_data(Shape::new(1, 5, 8), 30, 3)?;
    let text = table(&cells(&oblong, bytes(&oblong)), ",");
    assert_refused(read("x.csv", &text, &plain()), "`Options::shape`");
    let shaped = Options { shape: Some("5x8".parse()?), ..plain() };
    assert_same(read("x.csv", &text, &shaped), &oblong, "given a shape");
    assert_same(read("x.csv", &text, &for_model(oblong.shape())), &oblong, "given a model");

    let zeros = "0,0,0,0,255,0,0,0,0,0\n";
    assert_refused(read("x.csv", zeros, &plain()), "`Options::label_column` = first or last");
    assert_eq!(bytes(&read("x.csv", zeros, &label_column("last"))?)[4], 255);
    assert_refused(read("x.csv", "0,0,0,0,255,0,0,0,0,7\n", &plain()), "either end");
    assert_refused(read("x.csv", "1,0,200,9\n", &plain()), "with or without a label");
    assert_refused(read("x.csv", zeros, &label_column("11")), "there is no column '11'");

    let two = "kind,group,p1,p2,p3,p4,p5,p6,p7,p8,p9\n1,2,0,0,0,0,90,0,0,0,0\n";
    assert_refused(read("x.csv", two, &plain()), "`Options::label_column` = NAME");
    assert_eq!(read("x.csv", two, &label_column("group"))?.labels()?, [2]);
    let numbered: String = (0..30).map(|row| format!("{row},0,0,200,0,0,0,0,0,0\n")).collect();
    assert_refused(read("x.csv", numbered, &plain()), "may only number them");

    let many = digits(30)?;
    let short = table(&each_row(&cells(&many, bytes(&many)), |_, row| _ = row.pop()), ",");
    assert_refused(read("x.csv", short, &plain()), "column 1 looks like labels");

    let dim = "label,a,b,c,d\n1,0,16,8,4\n";
    assert_refused(read("x.csv", dim, &plain()), "`Options::pixel_range`");
    let ranged = Options { pixel_range: Some("0,16".parse()?), ..plain() };
    assert_eq!(read("x.csv", dim, &ranged)?.images(0..1), [0.0, 1.0, 0.5, 0.25]);
    Ok(())
}

#[test]
fn the_label_is_found_in_rows_that_are_sorted_by_class() -> Outcome {
    let text = "0,0,200,0,0,0,0,0,0,0\n".repeat(1500) + &"0,0,200,0,0,0,0,0,0,1\n".repeat(1500);
    assert_eq!(read("x.csv", text, &plain())?.labels()?[1499..1501], [0, 1]);
    Ok(())
}

#[test]
fn a_wrong_table_names_its_line() {
    for end in ["\n", "\r\n", "\r"] {
        for (row, cause) in [
            ("1,0,99,0", "line 4: it has 4 cells, but the table has 5 columns"),
            ("1,0,99,0,0,7", "line 4: it has 6 cells"),
            ("1,0,n/a,0,0", "line 4: column 3 holds 'n/a'"),
            ("1,0,NaN,0,0", "line 4: column 3 holds 'NaN'"),
            ("1,0,,0,0", "line 4: column 3 is empty"),
            (",0,9,0,0", "line 4: image 1 has an empty label"),
            ("Total,0,99,0,0", "line 4: 'Total' starts a summary"),
            ("?,0,9,0,0", "image 1 has the label ?, which is not a class number"),
            ("1.5,0,9,0,0", "image 1 has the label 1.5"),
            ("1,0,999,0,0", "from 0 to 999"),
        ] {
            let text = ["y,a,b,c,d", ",,", "0,0,200,0,0", row].join(end);
            assert_refused(read("x.csv", text, &plain()), cause);
        }
    }
    for (text, cause) in [
        ("", "no rows"),
        ("y,a,b,c,d\n", "no rows"),
        ("1\0,\0", "save it as CSV in UTF-8"),
        ("y,a,b,c,d\ncat,0,200,0,0\nCat,0,200,0,0\n", "only in case"),
    ] {
        assert_refused(read("x.csv", text, &plain()), cause);
    }
}

#[test]
fn text_labels_sort_or_follow_a_list() -> Outcome {
    let scratch = Scratch::new();
    scratch.put("x.csv", "dog,0,200,0,0\ncat,0,200,0,9\ndog,0,200,0,0\n");
    assert_eq!(scratch.open("x.csv", &plain())?.labels()?, [1, 0, 1]);
    let listed = |names| Options { classes: Some(scratch.put("classes", names)), ..plain() };
    let data = scratch.open("x.csv", &listed("\u{feff}dog\r\nfox\r\ncat\r\n"))?;
    assert_eq!((data.labels()?, data.classes()?), (&[0, 2, 0][..], 3));
    assert_refused(scratch.open("x.csv", &listed("dog\nfox\n")), "image 1 has the label cat");
    assert_refused(scratch.open("x.csv", &listed("dog\ncat\ndog\n")), "listed twice");
    scratch.put("x.csv", "y,a,b,c,d\n2,0,200,0,0\n1,0,200,0,9\n");
    assert_eq!(scratch.open("x.csv", &listed("1\n2\n"))?.labels()?, [1, 0]);
    assert_eq!(scratch.open("x.csv", &listed("a\nb\nc\n"))?.labels()?, [2, 1]);
    Ok(())
}

#[test]
fn an_endless_line_is_refused() {
    let bomb = gzip(&b"0,".repeat(1 << 19)).repeat(1000);
    assert_refused(read("x.csv.gz", bomb, &plain()), "longer than the limit");
}
