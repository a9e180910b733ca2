//! Draws a benchmark's results as an SVG bar chart.

use gpushuffle_cli_common::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

use super::report::Report;

const PANEL: (u32, u32) = (800, 320);
const BAR: RGBColor = RGBColor(110, 160, 210);

struct Bar {
    label: String,
    /// The low end of its error bar, its height and the high end, in bytes per second.
    rates: [f64; 3],
}

pub fn svg(report: &Report) -> Result<String> {
    let runs = (1..).zip(&report.runs);
    let runs = runs.map(|(n, run)| Bar { label: format!("{n}"), rates: [run.bytes_per_second; 3] });
    let pairs = report.pairs().filter_map(|(from, sent)| {
        Some(Bar { label: format!("{from} to {}", sent.to), rates: sent.bytes_per_second? })
    });
    let mut panels = vec![
        (format!("{}: throughput of each run", report.benchmark), Vec::from_iter(runs)),
        ("Bandwidth between ranks: 25, 50 and 75%".to_owned(), pairs.collect()),
    ];
    panels.retain(|(_, bars)| !bars.is_empty());

    let mut text = String::new();
    let size = (PANEL.0, PANEL.1 * panels.len() as u32);
    {
        let page = SVGBackend::with_string(&mut text, size).into_drawing_area();
        page.fill(&WHITE)?;
        for (area, (title, bars)) in page.split_evenly((panels.len(), 1)).iter().zip(&panels) {
            draw(area, title, bars)?;
        }
        page.present()?;
    }
    Ok(text)
}

fn draw(area: &DrawingArea<SVGBackend<'_>, Shift>, title: &str, bars: &[Bar]) -> Result<()> {
    let most = bars.iter().map(|bar| bar.rates[2]).fold(1.0, f64::max);
    let (unit, scale) = if most < 1e9 { ("MB/s", 1e6) } else { ("GB/s", 1e9) };
    let mut chart = ChartBuilder::on(area)
        .caption(title, ("sans-serif", 20))
        .margin(12)
        .x_label_area_size(28)
        .y_label_area_size(60)
        .build_cartesian_2d(-0.5..bars.len() as f64 - 0.5, 0.0..1.1 * most / scale)?;
    let label = |x: &f64| {
        let bar = bars.get(x.round() as usize).filter(|_| (x - x.round()).abs() < 1e-6);
        bar.map_or(String::new(), |bar| bar.label.clone())
    };
    let mut mesh = chart.configure_mesh();
    mesh.disable_x_mesh().y_max_light_lines(0).y_desc(unit);
    mesh.x_labels(bars.len().clamp(2, 15) + 1).x_label_formatter(&label).draw()?;
    for (index, bar) in bars.iter().enumerate() {
        let (x, [low, height, high]) = (index as f64, bar.rates.map(|rate| rate / scale));
        chart.draw_series([Rectangle::new([(x - 0.35, 0.0), (x + 0.35, height)], BAR.filled())])?;
        chart.draw_series((low < high).then(|| PathElement::new([(x, low), (x, high)], BLACK)))?;
    }
    Ok(())
}
