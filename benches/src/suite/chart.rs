//! The suite's charts, as SVG. They have no background, and can be read on white and on black.

use super::Suite;
use super::grade::{Bound, Grade};
use super::soak::Reading;
use crate::report::number;

const WIDTH: f64 = 800.0;
const GREY: &str = "#7d8590";
const BLUE: &str = "#2f81f7";
const ORANGE: &str = "#d9822b";

/// Each with its file's name.
pub fn charts(suite: &Suite) -> Vec<(&'static str, String)> {
    let targets = (!suite.targets.is_empty()).then(|| ("targets.svg", targets(&suite.targets)));
    let soak = (suite.soak.len() > 1).then(|| ("soak.svg", soak(&suite.soak)));
    targets.into_iter().chain(soak).collect()
}

fn document(title: &str, height: f64, parts: &[String]) -> String {
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" role="img" font-family="sans-serif" font-size="12" fill="{GREY}">
<title>{title}</title>
<text x="10" y="18" font-size="15">{title}</text>
{}
</svg>
"#,
        parts.join("\n")
    )
}

fn text(x: f64, y: f64, anchor: &str, content: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{content}</text>"#)
}

fn stroke(path: &str, colour: &str, width: f64) -> String {
    format!(r#"<path d="{path}" fill="none" stroke="{colour}" stroke-width="{width}"/>"#)
}

/// A bar for each row, on a logarithmic scale on which better is always to the right.
fn targets(grades: &[Grade]) -> String {
    const ROW: f64 = 24.0;
    let (left, right, top) = (230.0, WIDTH - 60.0, 56.0);
    let gains = |grade: &Grade| match grade.bound {
        Some(Bound::AtMost(most)) => (1.0 / grade.ratio, 1.0 / most),
        Some(Bound::AtLeast(least)) => (grade.ratio, least),
        None => (grade.ratio, 1.0),
    };
    let powers =
        || grades.iter().map(gains).flat_map(|(gain, target)| [gain.log2(), target.log2()]);
    let (low, high) = (powers().fold(-1.0, f64::min).floor(), powers().fold(1.0, f64::max).ceil());
    let x = |gain: f64| left + (gain.log2() - low) / (high - low) * (right - left);
    let bottom = top + ROW * grades.len() as f64;

    let mut parts = vec![text(
        10.0,
        38.0,
        "start",
        "A tick is the target, and an orange bar falls short of it.",
    )];
    for gain in (low as i32..=high as i32).map(|power| 2_f64.powi(power)) {
        let width = if gain == 1.0 { 1.0 } else { 0.25 };
        parts.push(stroke(&format!("M{:.1} {top}V{bottom}", x(gain)), GREY, width));
        parts.push(text(x(gain), bottom + 16.0, "middle", &format!("{gain}x")));
    }
    for (row, grade) in grades.iter().enumerate() {
        let (y, (gain, target)) = (top + ROW * (row as f64 + 0.5), gains(grade));
        let is_short = grade.bound.is_some_and(|bound| !bound.admits(grade.ratio));
        let colour = if is_short { ORANGE } else { BLUE };
        parts.push(text(left - 10.0, y + 4.0, "end", &grade.name));
        parts.push(stroke(&format!("M{:.1} {y}H{:.1}", x(1.0), x(gain)), colour, 12.0));
        parts.push(stroke(&format!("M{:.1} {}v20", x(target), y - 10.0), GREY, 2.5));
        let label_x = x(gain.max(target).max(1.0)) + 8.0;
        parts.push(text(label_x, y + 4.0, "start", &format!("{}x", number(gain))));
    }
    document(
        "How many times better Tailrace is than Kafka, or than the bare loop",
        bottom + 26.0,
        &parts,
    )
}

fn soak(readings: &[Reading]) -> String {
    type Panel = (&'static str, fn(&Reading) -> f64);
    const PANELS: [Panel; 3] = [
        ("RSS, MB", |it| it.rss_mb),
        ("Open descriptors", |it| it.descriptors as f64),
        ("Stored, MB", |it| it.stored_mb),
    ];
    let (top, bottom, width) = (56.0, 176.0, WIDTH / 3.0 - 60.0);
    let end_s = readings.last().map_or(1.0, |it| it.at_s);
    let mut parts = Vec::new();
    for (panel, (name, value)) in PANELS.into_iter().enumerate() {
        let left = 46.0 + panel as f64 * WIDTH / 3.0;
        let most = readings.iter().map(value).fold(1.0, f64::max);
        let point = |it: &Reading| {
            let y = bottom - value(it) / most * (bottom - top);
            format!("{:.1} {y:.1}", left + it.at_s / end_s * width)
        };
        let line = readings.iter().map(point).collect::<Vec<_>>().join("L");
        parts.extend([
            text(left, top - 12.0, "start", name),
            stroke(&format!("M{left:.1} {top}V{bottom}h{width:.1}"), GREY, 0.5),
            stroke(&format!("M{line}"), BLUE, 1.5),
            text(left - 6.0, top + 4.0, "end", &format!("{most:.0}")),
            text(left - 6.0, bottom + 4.0, "end", "0"),
            text(left + width, bottom + 16.0, "end", &format!("{} min", number(end_s / 60.0))),
        ]);
    }
    document("Tailrace with segments rolling and retention deleting", bottom + 26.0, &parts)
}
