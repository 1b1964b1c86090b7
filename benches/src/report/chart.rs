//! Charts as SVG. They have no background, and their colours can be read on white and on black.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use plotters::coord::Shift;
use plotters::coord::ranged1d::ValueFormatter;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::grade::{Bound, Check, Verdict};
use super::text::number;

const WIDTH: u32 = 800;
const TITLE_HEIGHT: u32 = 56;
const PANEL_HEIGHT: u32 = 220;
const BAR_HEIGHT: u32 = 24;
const GREY: RGBColor = RGBColor(0x7d, 0x85, 0x90);
/// Of a panel's lines, in their order.
const COLOURS: [RGBColor; 3] =
    [RGBColor(0x2f, 0x81, 0xf7), RGBColor(0xe5, 0x53, 0x4b), RGBColor(0xbf, 0x87, 0x00)];

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

pub struct Panel {
    pub caption: String,
    /// Every panel has the same ones.
    pub lines: Vec<Line>,
    /// From when it is shaded.
    pub onset_s: Option<f64>,
}

pub struct Line {
    pub name: String,
    /// Seconds, and the value then.
    pub points: Vec<(f64, f64)>,
}

/// Figures over time. With `is_logarithmic` the panels share their scale.
pub fn draw_lines(file: &Path, title: &str, panels: &[Panel], is_logarithmic: bool) -> Result<()> {
    let drawn = lines(file, title, panels, is_logarithmic);
    drawn.with_context(|| format!("cannot draw {}", file.display()))
}

/// A bar for each ratio that has a bound, on a scale on which better is always to the right.
pub fn draw_gains(file: &Path, title: &str, verdict: &Verdict) -> Result<()> {
    gains(file, title, &verdict.checks).with_context(|| format!("cannot draw {}", file.display()))
}

fn font(size: u32) -> TextStyle<'static> {
    ("sans-serif", size).into_font().color(&GREY)
}

/// The head, which has the title, and the rest.
fn page<'a>(file: &'a Path, title: &str, height: u32) -> Result<(Area<'a>, Area<'a>)> {
    let page = SVGBackend::new(file, (WIDTH, TITLE_HEIGHT + height)).into_drawing_area();
    page.draw_text(title, &font(19), (10, 6))?;
    Ok(page.split_vertically(TITLE_HEIGHT))
}

fn lines(file: &Path, title: &str, panels: &[Panel], is_logarithmic: bool) -> Result<()> {
    let values =
        |panel: &Panel| Vec::from_iter(panel.lines.iter().flat_map(|l| &l.points).map(|p| p.1));
    let all = Vec::from_iter(panels.iter().flat_map(values));
    ensure!(!all.is_empty(), "nothing to plot: no figure was followed over time");
    let decade = |value: f64| 10_f64.powf(value.log10().floor());
    let lowest = decade(all.iter().copied().fold(f64::MAX, f64::min));
    let highest = decade(all.iter().copied().fold(f64::MIN, f64::max)) * 10.0;

    let columns = if panels.len() == 4 { 2 } else { panels.len().min(3) };
    let rows = panels.len().div_ceil(columns);
    let (head, body) = page(file, title, rows as u32 * PANEL_HEIGHT)?;
    let legend = panels[0].lines.iter().zip(COLOURS).filter(|(line, _)| !line.points.is_empty());
    for (x, (line, colour)) in (10..).step_by(130).zip(legend) {
        head.draw(&PathElement::new([(x, 40), (x + 28, 40)], colour.stroke_width(2)))?;
        head.draw_text(&line.name, &font(15), (x + 34, 34))?;
    }
    for (area, panel) in body.split_evenly((rows, columns)).iter().zip(panels) {
        if is_logarithmic {
            plot(area, panel, LogCoord::from((lowest..highest).log_scale()))?;
        } else {
            let most = values(panel).into_iter().fold(1.0, f64::max);
            plot(area, panel, RangedCoordf64::from(0.0..most * 1.05))?;
        }
    }
    Ok(body.present()?)
}

fn plot<Y>(area: &Area<'_>, panel: &Panel, scale: Y) -> Result<()>
where
    Y: Ranged<ValueType = f64> + ValueFormatter<f64>,
{
    let Range { start: bottom, end: top } = scale.range();
    let end_s = panel.lines.iter().flat_map(|line| &line.points).map(|p| p.0).fold(1.0, f64::max);
    let mut chart = ChartBuilder::on(area)
        .caption(&panel.caption, font(15))
        .margin(8)
        .x_label_area_size(24)
        .y_label_area_size(48)
        .build_cartesian_2d(0.0..end_s, scale)?;
    chart
        .configure_mesh()
        .disable_x_mesh()
        .light_line_style(TRANSPARENT)
        .bold_line_style(GREY.mix(0.35))
        .axis_style(GREY)
        .label_style(font(14))
        .x_labels(5)
        .y_labels(8)
        .x_label_formatter(&|seconds| format!("{} s", number(*seconds)))
        .y_label_formatter(&|value| number(*value))
        .draw()?;
    let shade =
        |onset_s| Rectangle::new([(onset_s, bottom), (end_s, top)], GREY.mix(0.14).filled());
    chart.draw_series(panel.onset_s.map(shade))?;
    for (line, colour) in panel.lines.iter().zip(COLOURS).rev() {
        chart.draw_series(LineSeries::new(line.points.clone(), colour.stroke_width(2)))?;
    }
    Ok(())
}

/// The powers of two by which a check's ratio and its bound are better than even.
fn doublings(check: &Check) -> Option<[f64; 2]> {
    match check.bound? {
        Bound::AtLeast(least) => Some([check.ratio?.log2(), least.log2()]),
        Bound::AtMost(most) => Some([-check.ratio?.log2(), -most.log2()]),
        Bound::WhollyBelow => None,
    }
}

fn gains(file: &Path, title: &str, checks: &[Check]) -> Result<()> {
    let bars = Vec::from_iter(checks.iter().filter_map(|check| Some((check, doublings(check)?))));
    let powers = || bars.iter().flat_map(|&(_, powers)| powers);
    let low = powers().fold(-1.0, f64::min).floor();
    let high = powers().fold(1.0, f64::max).ceil();
    let (head, body) = page(file, title, (bars.len() as u32 + 1) * BAR_HEIGHT)?;
    head.draw_text("A tick is the target, and a red bar falls short of it.", &font(15), (10, 34))?;
    let mut chart = ChartBuilder::on(&body)
        .margin_left(240)
        .margin_right(60)
        .x_label_area_size(BAR_HEIGHT)
        .build_cartesian_2d(low..high, bars.len().max(1) as f64..0.0)?;
    chart
        .configure_mesh()
        .disable_y_mesh()
        .light_line_style(TRANSPARENT)
        .bold_line_style(GREY.mix(0.35))
        .axis_style(GREY)
        .label_style(font(14))
        .x_labels((high - low) as usize + 1)
        .x_label_formatter(&|power| format!("{}x", power.exp2()))
        .draw()?;
    let plot = chart.plotting_area();
    let label = |text: String, at: (f64, f64), side: HPos, shift: i32| {
        let (x, y) = plot.map_coordinate(&at);
        let style = font(15).pos(Pos::new(side, VPos::Center));
        head.draw_text(&text, &style, (x + shift, y))
    };
    for (row, &(check, [gain, target])) in bars.iter().enumerate() {
        let y = row as f64 + 0.5;
        let colour = COLOURS[usize::from(gain < target)];
        plot.draw(&Rectangle::new([(0.0, y - 0.25), (gain, y + 0.25)], colour.filled()))?;
        plot.draw(&PathElement::new([(target, y - 0.4), (target, y + 0.4)], GREY.stroke_width(3)))?;
        label(check.what.clone(), (low, y), HPos::Right, -10)?;
        label(format!("{}x", number(gain.exp2())), (gain.max(target).max(0.0), y), HPos::Left, 8)?;
    }
    Ok(body.present()?)
}

#[cfg(test)]
mod tests {
    use super::super::figure::{Figure, Measured};
    use super::*;

    /// Set `TAILRACE_TEST_CHARTS` to a directory to look at them.
    fn svg(name: &str, draw: impl FnOnce(&Path) -> Result<()>) -> Result<String> {
        let dir = tempfile::tempdir()?;
        let kept = std::env::var_os("TAILRACE_TEST_CHARTS");
        let file = kept.map_or(dir.path().to_owned(), Into::into).join(name);
        draw(&file)?;
        Ok(std::fs::read_to_string(file)?)
    }

    #[test]
    fn lines_name_each_panel_and_line_and_need_a_point() {
        let line = |(name, peak): (&str, f64)| {
            let point = |step| (f64::from(step) / 5.0, if step < 20 { 0.7 } else { peak });
            Line { name: name.to_owned(), points: (0..40).map(point).collect() }
        };
        let panel = |number| Panel {
            caption: format!("Variant {number}"),
            lines: [("ours", 1.2), ("theirs", 4000.0), ("throttled", 70.0)].map(line).into(),
            onset_s: Some(4.0),
        };
        let chart = |name, count, is_logarithmic| {
            let panels = Vec::from_iter((0..count).map(panel));
            svg(name, |file| draw_lines(file, "Produce p99 in ms", &panels, is_logarithmic))
        };
        for svg in [chart("log.svg", 4, true).unwrap(), chart("linear.svg", 3, false).unwrap()] {
            assert!(["Variant 2", "throttled", "1000"].iter().all(|text| svg.contains(text)));
        }
        assert!(chart("empty.svg", 0, true).is_err());
    }

    #[test]
    fn gain_is_the_inverse_of_a_ratio_that_is_to_be_low() {
        let check = |(what, ratio, bound)| {
            let sides = [ratio, 1.0].map(|value| Measured::of(Figure::new("", ""), [value]));
            Check::ratio(what, sides, bound)
        };
        let rows = [
            ("Hot fetch, beside the bare loop", 0.77, Bound::AtLeast(0.85)),
            ("Produce", 2.19, Bound::AtLeast(2.0)),
            ("RSS", 0.104, Bound::AtMost(0.15)),
        ];
        let verdict = &Verdict::new("", rows.map(check));
        let svg = svg("gains.svg", |file| draw_gains(file, "How much better", verdict)).unwrap();
        assert!(["0.770x", "2.19x", "9.62x", "RSS"].iter().all(|text| svg.contains(text)));
    }
}
