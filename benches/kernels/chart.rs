//! Draws the README's chart: a bar for each kernel, from the better peer's speed to ours, on a logarithmic scale. The
//! summary's statistics follow in bold.

use crate::summary::{KernelRatio, Summary};

const FILE: &str = "docs/speed.svg";
const TITLE: &str = "Understudy's speed over the better of PoCL and Intel's OpenCL runtime";

// Distances, in pixels.
const WIDTH: f64 = 720.0;
const MARGIN: f64 = 20.0;
const PLOT_LEFT: f64 = 240.0;
const PLOT_RIGHT: f64 = WIDTH - 60.0;
const PLOT_TOP: f64 = 72.0;
const ROW_HEIGHT: f64 = 21.0;
/// Between the kernels and the summary.
const GAP: f64 = ROW_HEIGHT / 2.0;

const GREY: &str = "#59636e";
const LIGHT_GREY: &str = "#e1e4e8";
const FASTER: &str = "#2b6cb0";
const SLOWER: &str = "#dd6b20";

struct Chart {
    /// The axis runs from two to the first of these powers to two to the second.
    lowest_power: i32,
    highest_power: i32,
    elements: Vec<String>,
}

impl Chart {
    fn x(&self, ratio: f64) -> f64 {
        let powers = f64::from(self.highest_power - self.lowest_power);
        PLOT_LEFT + (PLOT_RIGHT - PLOT_LEFT) * (ratio.log2() - f64::from(self.lowest_power)) / powers
    }

    fn text(&mut self, x: f64, y: f64, style: &str, words: &str) {
        self.elements.push(format!(r#"<text x="{x:.0}" y="{y:.0}" {style}>{words}</text>"#));
    }

    fn heading(&mut self, height: f64, processor: &str) {
        let size = format!(r#"viewBox="0 0 {WIDTH} {height}" width="{WIDTH}""#);
        let font = r##"font-family="sans-serif" font-size="13" fill="#1f2328""##;
        self.elements.extend([
            format!(r#"<svg xmlns="http://www.w3.org/2000/svg" {size} role="img" {font}>"#),
            format!("<title>{TITLE}</title>"),
            // Its own background, so that it can be read on a dark page too.
            format!(r##"<rect width="{WIDTH}" height="{height}" rx="6" fill="#fff"/>"##),
        ]);
        self.text(MARGIN, 30.0, r#"font-size="16" font-weight="bold""#, TITLE);
        self.text(MARGIN, 50.0, &format!(r#"fill="{GREY}""#), &format!("One core of {processor}. Above 1x is faster."));
    }

    fn grid_lines(&mut self, bottom: f64) {
        for power in self.lowest_power..=self.highest_power {
            let ratio = 2f64.powi(power);
            let x = self.x(ratio);
            let colour = if power == 0 { GREY } else { LIGHT_GREY };
            self.elements.push(format!(r#"<path d="M{x:.0} {}V{bottom}" stroke="{colour}"/>"#, PLOT_TOP - 4.0));
            self.text(x, bottom + 18.0, &format!(r#"text-anchor="middle" fill="{GREY}""#), &format!("{ratio}x"));
        }
    }

    fn bar(&mut self, y: f64, name: &str, ratio: f64, style: &str) {
        let start = self.x(ratio.min(1.0));
        let end = self.x(ratio.max(1.0));
        let width = end - start;
        let colour = if ratio >= 1.0 { FASTER } else { SLOWER };
        self.elements.push(format!(r#"<rect x="{start:.1}" y="{y}" width="{width:.1}" height="15" fill="{colour}"/>"#));
        self.text(MARGIN, y + 12.0, style, name);
        self.text(end + 6.0, y + 12.0, style, &format!("{ratio:.2}x"));
    }
}

pub fn draw(mut ratios: Vec<KernelRatio>, processor: &str) {
    ratios.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    let (_, best) = ratios[0];
    let (_, worst) = ratios[ratios.len() - 1];
    let statistics = Summary::of(&ratios).values();
    let mut chart = Chart {
        lowest_power: (worst.log2().floor() as i32).min(-1),
        highest_power: (best.log2().ceil() as i32).max(1),
        elements: Vec::new(),
    };

    let bottom = PLOT_TOP + ROW_HEIGHT * (ratios.len() + statistics.len()) as f64 + GAP;
    chart.heading(bottom + 34.0, processor);
    chart.grid_lines(bottom);
    let mut y = PLOT_TOP;
    for (name, ratio) in ratios {
        chart.bar(y, name, ratio, "");
        y += ROW_HEIGHT;
    }
    y += GAP;
    for (title, value) in Summary::titles().iter().zip(statistics) {
        chart.bar(y, title, value, r#"font-weight="bold""#);
        y += ROW_HEIGHT;
    }

    let svg = chart.elements.join("\n") + "\n</svg>\n";
    std::fs::write(understudy_testkit::repository().join(FILE), svg).expect("docs is writable");
    eprintln!("Drew {FILE}");
}
