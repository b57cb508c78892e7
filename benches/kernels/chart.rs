//! Draws the README's chart: a bar for each kernel, from the better peer's speed to ours, on a logarithmic scale.

use crate::contest::{Times, geometric_mean, kernels, processor};

const FILE: &str = "docs/speed.svg";
const WIDTH: f64 = 720.0;
const LEFT: f64 = 190.0;
const RIGHT: f64 = WIDTH - 60.0;
const TOP: f64 = 72.0;
const ROW: f64 = 21.0;

pub fn draw(results: &[Times]) {
    let mut bars: Vec<(&str, f64)> = kernels(results).map(|times| (times.case.name, times.one_core.lead())).collect();
    bars.sort_by(|a, b| b.1.total_cmp(&a.1));
    let (low, high) = (bars[bars.len() - 1].1.log2().floor().min(-1.0), bars[0].1.log2().ceil().max(1.0));
    bars.push(("Geometric mean", geometric_mean(bars.iter().map(|bar| bar.1))));
    let x = |ratio: f64| LEFT + (RIGHT - LEFT) * (ratio.log2() - low) / (high - low);
    let bottom = TOP + ROW * (bars.len() as f64 + 0.5);
    let text =
        |x: f64, y: f64, style: &str, words: &str| format!(r#"<text x="{x:.0}" y="{y:.0}" {style}>{words}</text>"#);

    let height = bottom + 34.0;
    let title = "Understudy's speed over the better of PoCL and Intel's OpenCL runtime";
    let mut lines = vec![
        format!(
            r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" role="img" font-family="sans-serif" font-size="13" fill="#1f2328">"##
        ),
        format!("<title>{title}</title>"),
        // Its own background, so that it can be read on a dark page too.
        format!(r##"<rect width="{WIDTH}" height="{height}" rx="6" fill="#fff"/>"##),
        text(20.0, 30.0, r#"font-size="16" font-weight="bold""#, title),
        text(20.0, 50.0, r##"fill="#59636e""##, &format!("One core of {}. Above 1x is faster.", processor())),
    ];
    for ratio in (low as i32..=high as i32).map(|power| 2f64.powi(power)) {
        let colour = if ratio == 1.0 { "#59636e" } else { "#e1e4e8" };
        lines.push(format!(r#"<path d="M{:.0} {}V{bottom}" stroke="{colour}"/>"#, x(ratio), TOP - 4.0));
        lines.push(text(x(ratio), bottom + 18.0, r##"text-anchor="middle" fill="#59636e""##, &format!("{ratio}x")));
    }
    for (index, &(name, ratio)) in bars.iter().enumerate() {
        let is_mean = index + 1 == bars.len();
        let y = TOP + ROW * (index as f64 + if is_mean { 0.5 } else { 0.0 });
        let (start, end) = (x(ratio.min(1.0)), x(ratio.max(1.0)));
        let colour = if ratio >= 1.0 { "#2b6cb0" } else { "#dd6b20" };
        let weight = if is_mean { r#"font-weight="bold""# } else { "" };
        lines.push(format!(r#"<rect x="{start:.1}" y="{y}" width="{:.1}" height="15" fill="{colour}"/>"#, end - start));
        lines.push(text(20.0, y + 12.0, weight, name));
        lines.push(text(end + 6.0, y + 12.0, weight, &format!("{ratio:.2}x")));
    }
    std::fs::write(understudy_testkit::repository().join(FILE), lines.join("\n") + "\n</svg>\n")
        .expect("docs is writable");
    eprintln!("Drew {FILE}");
}
