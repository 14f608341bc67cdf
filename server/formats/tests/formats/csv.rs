use glam::{Quat, vec3};
use motiondeck_formats::{JointOrder, ReadOptions};
use motiondeck_shared::error::Error;
use motiondeck_shared::motion::Motion;
use motiondeck_shared::query::QuatOrder;
use proptest::array::uniform7;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::support::*;

const CSV: &str = "0.10,0.20,0.90,0.00,0.00,0.60,0.80,0.25,-0.50,0.75\n\
                   0.30,0.40,0.95,0.00,0.00,0.80,0.60,1.25,-1.50,1.75\n";

fn motion() -> Motion {
    Motion {
        fps: 30.0,
        root_pos: vec![vec3(0.1, 0.2, 0.9), vec3(0.3, 0.4, 0.95)],
        root_rot: vec![Quat::from_xyzw(0.0, 0.0, 0.6, 0.8), Quat::from_xyzw(0.0, 0.0, 0.8, 0.6)],
        dof_pos: vec![0.25, -0.5, 0.75, 1.25, -1.5, 1.75],
        ..Motion::default()
    }
}

#[test]
fn the_default_orders_are_stated_as_assumptions() {
    let file = read(CSV).unwrap();
    assert_eq!((file.keys[0].as_str(), &file.clips[0].motion), ("", &motion()));
    assert!(
        file.notes[0].contains("--source-quat") && file.notes[1].contains("--source-joint-order")
    );
}

#[test]
fn given_orders_are_applied_without_a_note() {
    let options = ReadOptions {
        // Its siblings are in the order of their names, so Isaac's order is in no doubt.
        robots: &[other_robot(r#"name="arm""#, r#"name="shoulder""#)],
        fps: Some(30.0),
        quat: Some(QuatOrder::Wxyz),
        joint_order: Some(JointOrder::Isaac),
        ..Default::default()
    };
    let csv = "0.1,0.2,0.9,0.8,0,0,0.6,0.25,0.75,-0.5\n0.3,0.4,0.95,0.6,0,0,0.8,1.25,1.75,-1.5\n";
    let file = read_with(csv, options).unwrap();
    assert_eq!((&file.clips[0].motion, file.notes), (&motion(), vec![]));
}

#[test]
fn a_header_settles_both_orders() {
    let csv = "x,y,z,qw,qx,qy,qz,arm,hip,knee\n\
               0.1,0.2,0.9,0.8,0,0,0.6,0.75,0.25,-0.5\n0.3,0.4,0.95,0.6,0,0,0.8,1.75,1.25,-1.5\n";
    let file = read(csv).unwrap();
    assert_eq!((&file.clips[0].motion, file.notes), (&motion(), vec![]));
    assert_refused(read(csv.replace("knee", "elbow")), "but not `knee`");
}

#[test]
fn a_header_may_be_a_comment_with_a_separator_of_its_own() {
    let rows = "0.1,0.2,0.9,0.8,0,0,0.6,0.75,0.25,-0.5\n0.3,0.4,0.95,0.6,0,0,0.8,1.75,1.25,-1.5\n";
    for rows in [rows.to_owned(), rows.replace(',', " ")] {
        let file = read(format!("# x y z qw qx qy qz arm hip knee\n{rows}")).unwrap();
        assert_eq!((&file.clips[0].motion, file.notes), (&motion(), vec![]));
    }
    let file = read(format!("x,y,z,qw,qx,qy,qz,arm,hip\n{rows}")).unwrap();
    assert!(file.notes[0].contains("ignored a heading"), "{:?}", file.notes);
}

#[test]
fn a_first_row_of_missing_values_is_no_header() {
    let why = read(format!("{}\n{CSV}", ["NA"; 10].join(","))).unwrap_err().to_string();
    assert!(why.contains("line 1, column 1"), "{why}");
}

#[test]
fn files_read_alike_however_they_were_saved() {
    let decimal_commas = |separator| CSV.replace(',', separator).replace('.', ",");
    let (first, second) = CSV.split_once('\n').unwrap();
    let texts = [
        CSV.replace('\n', "\r\n"),
        CSV.replace('\n', "\r"),
        CSV.trim_end().into(),
        CSV.replace(',', ", "),
        CSV.replace("0.20", "'0.20'"),
        CSV.replace(',', "   "),
        CSV.replace(',', "\t"),
        CSV.replace('\n', ",,\n\n"),
        CSV.replace('-', "\u{2212}"),
        decimal_commas(" "),
        format!("\u{feff}sep=;\n{}", decimal_commas(";")),
        decimal_commas("\" \"")
            .replace(' ', ",")
            .lines()
            .map(|row| format!("\"{row}\"\n"))
            .collect(),
        format!("Take 3, 30 fps\n\n# by a script\n{CSV}# end"),
        format!("0,1,2,3,4,5,6,7,8,9\n{CSV}"),
        format!(",0,1,2,3,4,5,6,7,8,9\n0,{first}\n1,{second}"),
        format!("1,2,3,4,5,6,7,8,9,10\n{CSV}"),
        format!("frame,1,2,3,4,5,6,7,8,9,10\n1,{first}\n2,{second}"),
        format!("2024\n{CSV}"),
        CSV.lines().map(|row| format!("\"{row}\"\n")).collect(),
    ];
    let mut files: Vec<Vec<u8>> = texts.map(String::into_bytes).into();
    files.push(format!("\u{feff}{CSV}").encode_utf16().flat_map(u16::to_be_bytes).collect());
    files.push(format!("\u{feff}{CSV}").encode_utf16().flat_map(u16::to_le_bytes).collect());
    files.push([b"# caf\xe9\n", CSV.as_bytes()].concat());
    for bytes in files {
        let read = read(&bytes).map(|file| file.clips[0].motion.clone()).map_err(|e| e.to_string());
        assert_eq!(read, Ok(motion()), "{:?}", String::from_utf8_lossy(&bytes));
    }
}

#[test]
fn a_root_that_moves_a_metre_a_frame_is_no_frame_number() {
    let file = read("0,0,1,0,0,0,1,0,0,0\n1,0,1,0,0,0,1,0,0,0\n").unwrap();
    assert_eq!(file.clips[0].motion.root_pos, [vec3(0.0, 0.0, 1.0), vec3(1.0, 0.0, 1.0)]);
}

#[test]
fn a_cut_anywhere_in_the_last_row_is_refused() {
    for end in CSV.find('\n').unwrap() + 2..CSV.len() - 1 {
        assert_refused(read(&CSV[..end]), "line 2");
    }
    assert_refused(read(&CSV[..70]), "truncated");
    assert_refused(read(&CSV[..CSV.len() - 2]), "stops inside its last number, `1.7`");
}

#[test]
fn what_may_be_lost_data_is_noted() {
    let noted = |csv: &str, words| read(csv).unwrap().notes.iter().any(|note| note.contains(words));
    assert!(noted(CSV.replace("0.75", "0.7").trim_end(), "may be truncated"));
    assert!(!noted(CSV.trim_end(), "may be truncated"));
    assert!(noted(&CSV.replacen('\n', "\n,,,,,,,,,\n", 1), "lost frame"));
    assert!(!noted(&format!("{CSV},,,,,,,,,\n"), "lost frame"));
}

#[test]
fn a_bad_cell_is_named_by_line_and_column() {
    for (from, to, words) in [
        ("1.25", "nan", "line 2, column 8 is NaN"),
        ("0.10", "NaN", "line 1, column 1 is NaN"),
        ("0.10", "oops", "line 1, column 1 is `oops`"),
        ("0.30", "#N/A", "line 2, column 1 is `#N/A`"),
        ("0.95", "1e99", "line 2, column 3 is `1e99`, not a finite number"),
        ("0.95", "", "line 2, column 3 is empty"),
    ] {
        assert_refused(read(CSV.replace(from, to)), words);
    }
    assert_refused(read(format!("```csv\n{CSV}```\n")), "line 4, column 1 is `````");
    let indented: String = CSV.lines().map(|row| format!(",{row}\n")).collect();
    assert_refused(
        read(indented),
        "column 1 is empty; repair the value, or remove that row or column",
    );
}

#[test]
fn the_robot_and_rate_must_be_given_and_fit() {
    let tiny = model(ROBOT).unwrap();
    let twin = other_robot("0 3 4", "0 0 1");
    let larger = other_robot(r#"<joint name="arm""#, r#"<joint/><joint name="arm""#);
    let read = |robots: &[&_], fps| {
        let robots: Vec<_> = robots.iter().copied().cloned().collect();
        read_with(CSV, ReadOptions { robots: &robots, fps, ..Default::default() })
    };
    assert_refused(read(&[&tiny], None), "pass it with --fps");
    assert_refused(read(&[], Some(30.0)), "pass the MJCF or URDF model with --robot");
    assert_refused(read(&[], None), "--robot and the rate with --fps");
    assert_refused(read(&[&larger], Some(30.0)), "and 3 dofs, but robot `other` has 4");
    assert_refused(read(&[&tiny, &twin], Some(30.0)), "fits robots `tiny` and `other` equally");
    assert_eq!(read(&[&larger, &tiny, &tiny], Some(30.0)).unwrap().clips[0].robot, Some(1));
}

#[test]
fn index_and_time_columns_are_no_part_of_the_pose() {
    let (first, second) = CSV.trim_end().split_once('\n').unwrap();
    let names = "x,y,z,qx,qy,qz,qw,hip,knee,arm";
    for (text, notes) in [
        (format!("frame,{names}\n7,{first}\n8,{second}\n"), 0),
        (format!(",Unnamed: 0,Time (s),{names}\n0,0,0,{first}\n1,1,0.0333,{second}\n"), 0),
        (format!("{names}\n\"1\",{first}\n\"2\",{second}\n"), 0),
        (format!("1700000000.00,{first}\n1700000000.03,{second}\n"), 3),
        (format!("0,0.5,{first}\n1,0.6,{second}\n"), 3),
    ] {
        let file = read(&text).unwrap();
        assert_eq!((&file.clips[0].motion, file.notes.len()), (&motion(), notes), "{text}");
    }
}

#[test]
fn times_give_the_rate_even_if_another_is_passed() {
    let row = CSV.lines().next().unwrap();
    let timed = |name: &str, times: &[&str], fps| {
        let rows: String = times.iter().map(|time| format!("{row},{time}\n")).collect();
        let text = format!("x,y,z,qx,qy,qz,qw,hip,knee,arm,{name}\n{rows}");
        read_with(text, ReadOptions { robots: &[model(ROBOT).unwrap()], fps, ..Default::default() })
    };
    for (file, fps, words) in [
        (timed("time", &["0", "0.033", "0.067"], Some(60.0)), 30.0, "stores, 30; --fps 60"),
        (timed("t", &["0", "0.02", "0.04"], Some(30.0)), 50.0, "stores, 50; --fps 30"),
        (timed("frame", &["0", "1", "2", "4"], Some(30.0)), 30.0, "do not rise evenly"),
    ] {
        let file = file.unwrap();
        assert_eq!(file.clips[0].motion.fps, fps);
        assert!(file.notes[0].contains(words), "{:?}", file.notes);
    }
    let file = timed("time_ms", &["0", "80", "160"], None).unwrap();
    assert_eq!((file.clips[0].motion.fps, file.notes), (12.5, vec![]));
    assert_refused(timed("time", &["0", "20", "40"], None), "pass it with --fps");
}

#[test]
fn joints_match_by_name_however_it_is_decorated() {
    let with = |joints: &str| format!("x,y,z,qx,qy,qz,qw,{joints}\n{CSV}");
    let file = read(with("dof_pos/Knee,HIP_joint,arm (rad)")).unwrap();
    assert_eq!((file.clips[0].motion.dofs(0), file.notes.len()), (&[-0.5, 0.25, 0.75][..], 0));
    assert!(read(with("joint_0,joint_1,joint_2")).unwrap().notes[0].contains("MJCF's order"));

    let foreign = with("thigh,calf,foot");
    assert_refused(read(&foreign), "or pass --source-joint-order");
    let robots = &[model(ROBOT).unwrap()];
    let fps = Some(30.0);
    let options =
        ReadOptions { robots, fps, joint_order: Some(JointOrder::Mjcf), ..Default::default() };
    assert_eq!(read_with(foreign, options).unwrap().clips[0].motion, motion());

    let robots = &[other_robot("knee", "elbow"), model(ROBOT).unwrap()];
    let file = read_with(with("hip,knee,arm"), ReadOptions { robots, ..options }).unwrap();
    assert_eq!(file.clips[0].robot, Some(1));
}

#[test]
fn named_columns_may_come_in_any_order_above_their_units() {
    let names = "root_pos_x,root_pos_y,root_pos_z,Quat X,Quat Y,Quat Z,Quat W,hip,knee,arm";
    let text = format!("{names}\nm,m,m,-,-,-,-,rad,rad,rad\n{CSV}");
    let reversed = text.lines().map(|line| line.rsplit(',').collect::<Vec<_>>().join(",") + "\n");
    let file = read(reversed.collect::<String>()).unwrap();
    assert_eq!((&file.clips[0].motion, file.notes), (&motion(), vec![]));
}

#[test]
fn a_ball_takes_three_columns_and_a_slide_one() {
    let xml = ROBOT.replace(r#"name="hip""#, r#"name="hip" type="ball""#);
    let robots = &[model(xml.replace(r#"name="knee""#, r#"name="knee" type="slide""#)).unwrap()];
    let fps = Some(30.0);
    let joint_order = Some(JointOrder::Isaac);
    let options = ReadOptions { robots, fps, joint_order, ..Default::default() };
    let file = read_with("0,0,1,0,0,0,1,0.5,0.1,0.2,0.3,0.4\n", options).unwrap();
    assert_eq!(file.clips[0].motion.dof_pos, [0.1, 0.2, 0.3, 0.4, 0.5]);
}

#[test]
fn degrees_are_noticed_where_joints_have_limits() {
    let robots = &[other_robot(r#"name="hip""#, r#"name="hip" range="-90 90""#)];
    let options = ReadOptions { robots, fps: Some(30.0), ..Default::default() };
    let noted =
        |csv| read_with(csv, options).unwrap().notes.iter().any(|it| it.contains("degrees"));
    assert!(noted(CSV.replace("1.25", "45.00")) && !noted(CSV.into()));
}

#[test]
fn prose_and_settings_are_stray_and_damage_is_not() {
    let folder = tempfile::tempdir().unwrap();
    let options =
        ReadOptions { robots: &[model(ROBOT).unwrap()], fps: Some(30.0), ..Default::default() };
    let read = |name: &str, text: &str| {
        std::fs::write(folder.path().join(name), text).unwrap();
        read_file(&folder.path().join(name), &options)
    };
    let numbers = "0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0";
    for (name, text) in [
        ("notes.txt", format!("Good takes:\n{numbers}\nThe rest slide.\n")),
        ("config.yaml", format!("gains: [{numbers}]\nlimits:\n- 1\n- 2\n")),
        ("config.json", format!("{{\"gains\": [\n{numbers}\n]}}")),
        ("train.txt", "000123\n000124\n".into()),
        ("robot", ROBOT.into()),
    ] {
        assert!(matches!(read(name, &text).unwrap_err(), Error::NoMotion(_)), "{name}");
    }
    for (name, text) in [
        ("walk.CSV", "x,y,z,qx,qy,qz,qw,hip,knee,arm\n"),
        ("walk.pkl", "<html>Not found</html>"),
        ("walk.txt", &CSV[..12]),
        ("walk.txt", &CSV[..70]),
        ("walk.txt", "{\"Frames\": [[0.1,"),
        ("walk.txt", "HIERA"),
    ] {
        assert!(!matches!(read(name, text).unwrap_err(), Error::NoMotion(_)), "{name}: {text}");
    }
    for name in ["walk.md", "walk.npz", "notes.txt"] {
        assert_eq!(read(name, &format!("A walk\n{CSV}")).unwrap().clips[0].motion, motion());
    }
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn any_mix_of_dialects_gives_the_numbers_that_were_written(
        // No two are so far apart that a hinge would be unwrapped.
        frames in vec(uniform7(-2f32..2.0), 1..6),
        separator in select(&[",", ", ", ";", "\t", " ", "|"][..]),
        ending in select(&["\n", "\r\n", "\r", "\n\n"][..]),
        (commas, quoted, header, index, title) in any::<(bool, bool, bool, bool, bool)>(),
    ) {
        let mut expected = Motion { fps: 30.0, ..Motion::default() };
        let mut rows = Vec::new();
        if header {
            rows.push("x y z qx qy qz qw hip knee arm".split(' ').map(String::from).collect());
        }
        for [x, y, z, turn, dofs @ ..] in frames {
            let rot = Quat::from_axis_angle(vec3(0.6, 0.0, 0.8), turn);
            let values = [&[x, y, z][..], &rot.to_array(), &dofs].concat();
            let mark = if commas && (quoted || !separator.contains(',')) { "," } else { "." };
            rows.push(values.iter().map(|it| format!("{it:?}").replace('.', mark)).collect::<Vec<_>>());
            expected.root_pos.push(vec3(x, y, z));
            expected.root_rot.push(rot);
            expected.dof_pos.extend(dofs);
        }
        let mut text = if title { format!("Take 3{ending}") } else { String::new() };
        for (number, mut row) in rows.into_iter().enumerate() {
            if index {
                row.insert(0, if header && number == 0 { "frame".into() } else { number.to_string() });
            }
            let cells = row.iter().map(|cell| if quoted { format!("\"{cell}\"") } else { cell.clone() });
            text += &(cells.collect::<Vec<_>>().join(separator) + ending);
        }
        let read = read(&text).map(|mut file| file.clips.remove(0).motion);
        prop_assert_eq!(read.map_err(|error| error.to_string()), Ok(expected), "{}", text);
    }
}

#[test]
fn other_files_are_named_for_what_they_are() {
    for (bytes, words) in [
        (&b""[..], "the file is empty"),
        (b" \n\n", "the file is empty"),
        (b"version https://git-lfs.github.com/spec/v1\nsize 1\n", "Git LFS pointer"),
        (b"\x00\x00\x00\x01", "unknown binary format"),
        (b"1\0,\x002\0", "if it is text, save it as UTF-8"),
        (b"x,y,z\n1,2,3\n", "no row of 7 or more numbers"),
        (b"```json\n{}\n```\n", "remove the lines of backquotes"),
        (b"<!DOCTYPE html><html>Not found</html>", "a web page"),
        (ROBOT.as_bytes(), "a robot model goes after --robot"),
    ] {
        assert_refused(read(bytes), words);
    }
}
