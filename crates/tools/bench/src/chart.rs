//! Charts in SVG, styled by the page that holds them.

use std::fmt::Write;

const WIDTH: f64 = 520.0;
const HEIGHT: f64 = 240.0;
const LEFT: f64 = 84.0;
const TOP: f64 = 12.0;
const RIGHT: f64 = WIDTH - 24.0;
const BOTTOM: f64 = HEIGHT - 40.0;
/// As many as the style sheet has.
const COLOURS: usize = 6;
const LABELS_MAX: usize = 10;

/// Makes any text safe between tags, and in a quoted attribute.
pub(crate) fn escape(text: &str) -> String {
    let entities = [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("\"", "&quot;"), ("'", "&#39;")];
    entities.iter().fold(text.into(), |text: String, (raw, entity)| text.replace(raw, entity))
}

#[derive(Clone, Copy)]
pub(crate) enum Scale {
    /// From zero.
    Linear,
    Logarithmic,
}

/// Lines over evenly spaced labels.
pub(crate) struct Lines<'a> {
    pub title: &'a str,
    pub axis: &'a str,
    pub labels: Vec<String>,
    /// Each a name, and perhaps a value for each label.
    pub series: Vec<(String, Vec<Option<f64>>)>,
    pub scale: Scale,
    pub format: fn(f64) -> String,
}

impl Lines<'_> {
    pub fn draw(&self) -> String {
        let values = || self.series.iter().flat_map(|(_, values)| values.iter().flatten().copied());
        let ticks = ticks(self.scale, values());
        let warp = |value: f64| match self.scale {
            Scale::Linear => value,
            Scale::Logarithmic => value.max(ticks[0]).log10(),
        };
        let (low, high) = (warp(ticks[0]), warp(ticks[ticks.len() - 1]));
        let y = |value| BOTTOM - (warp(value) - low) / (high - low) * (BOTTOM - TOP);
        let x = |at: usize| LEFT + (at as f64 + 0.5) / self.labels.len() as f64 * (RIGHT - LEFT);

        let mut svg = String::new();
        for tick in &ticks {
            let (y, text) = (y(*tick), (self.format)(*tick));
            let _ = write!(svg, r#"<path class="grid" d="M{LEFT} {y:.1}H{RIGHT}"/>"#);
            svg += &label(LEFT - 8.0, y + 4.0, "end", &text);
        }
        for (at, text) in
            self.labels.iter().enumerate().step_by(self.labels.len().div_ceil(LABELS_MAX).max(1))
        {
            svg += &label(x(at), BOTTOM + 16.0, "middle", text);
        }
        svg += &label(LEFT.midpoint(RIGHT), HEIGHT - 6.0, "middle", self.axis);
        let mut legend = String::new();
        for (number, (name, values)) in self.series.iter().enumerate() {
            let (colour, name) = (number % COLOURS, escape(name));
            let points: Vec<_> =
                values.iter().enumerate().filter_map(|(at, it)| Some((x(at), (*it)?))).collect();
            let path: String =
                points.iter().map(|(x, value)| format!("{x:.1},{:.1} ", y(*value))).collect();
            let _ = write!(svg, r#"<polyline class="c{colour}" points="{path}"/>"#);
            for (x, value) in points.iter().filter(|_| points.len() <= 2 * LABELS_MAX) {
                let (y, text) = (y(*value), (self.format)(*value));
                let _ = write!(
                    svg,
                    r#"<circle class="c{colour}" cx="{x:.1}" cy="{y:.1}" r="3"><title>{name}: {text}</title></circle>"#
                );
            }
            let _ = write!(legend, r#"<span><i class="c{colour}"></i>{name}</span>"#);
        }
        figure(self.title, HEIGHT, &svg, &legend)
    }
}

/// A bar for each name.
pub(crate) fn bars(title: &str, rows: &[(String, f64)], format: fn(f64) -> String) -> String {
    const NAMES: f64 = 170.0;
    const ROW: f64 = 22.0;
    let most = rows.iter().map(|(_, value)| *value).fold(f64::MIN_POSITIVE, f64::max);
    let mut svg = String::new();
    for (at, (name, value)) in rows.iter().enumerate() {
        let (y, width) = (at as f64 * ROW + 4.0, value.max(0.0) / most * (WIDTH - NAMES - 90.0));
        let _ = write!(
            svg,
            r#"<rect class="c0" x="{NAMES}" y="{y}" width="{width:.1}" height="14" rx="2"/>"#
        );
        svg += &label(NAMES - 8.0, y + 11.0, "end", name);
        svg += &label(NAMES + width + 6.0, y + 11.0, "start", &format(*value));
    }
    figure(title, rows.len() as f64 * ROW + 4.0, &svg, "")
}

fn label(x: f64, y: f64, anchor: &str, text: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{}</text>"#, escape(text))
}

fn figure(title: &str, height: f64, svg: &str, legend: &str) -> String {
    let title = escape(title);
    format!(
        "<figure><figcaption>{title}</figcaption>\
         <svg viewBox=\"0 0 {WIDTH} {height}\" role=\"img\" aria-label=\"{title}\">{svg}</svg>\
         <div class=\"legend\">{legend}</div></figure>\n"
    )
}

/// At least two round numbers, which enclose the values.
fn ticks(scale: Scale, values: impl Iterator<Item = f64>) -> Vec<f64> {
    let positive = values.filter(|value| *value > 0.0).map(|value| value.clamp(1e-9, 1e15));
    let range = positive.map(|it| (it, it)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
    let (least, most) = range.unwrap_or((1.0, 1.0));
    match scale {
        Scale::Linear => {
            let power = 10f64.powf((most / 5.0).log10().floor());
            let steps = [1.0, 2.0, 5.0].map(|factor| factor * power);
            let step = steps.into_iter().find(|step| most / step <= 5.0).unwrap_or(10.0 * power);
            (0..=(most / step).ceil() as u32).map(|at| f64::from(at) * step).collect()
        }
        Scale::Logarithmic => {
            let first = least.log10().floor() as i32;
            (first..=(most.log10().ceil() as i32).max(first + 1)).map(|it| 10f64.powi(it)).collect()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_round_and_enclose_the_values() {
        let of = |scale, values: &[f64]| ticks(scale, values.iter().copied());
        assert_eq!(of(Scale::Linear, &[120.0, 33_000.0]), [0.0, 1e4, 2e4, 3e4, 4e4]);
        assert_eq!(of(Scale::Logarithmic, &[0.0, 3.0, 250.0]), [1.0, 10.0, 100.0, 1000.0]);
        assert_eq!(of(Scale::Logarithmic, &[]), [1.0, 10.0]);
        assert_eq!(of(Scale::Linear, &[0.0]).last(), Some(&1.0));
    }
}
