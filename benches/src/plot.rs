//! The distribution of call times, with a panel for each server.

use anyhow::Result;
use plotters::prelude::*;

use crate::samples::Samples;

/// They stay apart for readers who confuse red and green.
const COLOURS: [RGBColor; 4] =
    [RGBColor(0, 114, 178), RGBColor(230, 159, 0), RGBColor(86, 180, 233), RGBColor(60, 60, 60)];

pub struct Panel {
    pub title: &'static str,
    pub lines: Vec<(&'static str, Samples)>,
}

pub fn draw(path: &str, panels: &[Panel]) -> Result<()> {
    let page = SVGBackend::new(path, (840, 220 * panels.len() as u32)).into_drawing_area();
    page.fill(&WHITE)?;
    for (area, panel) in page.split_evenly((panels.len(), 1)).iter().zip(panels) {
        let mut chart = ChartBuilder::on(area);
        chart.caption(panel.title, ("sans-serif", 18)).margin(10).x_label_area_size(40).y_label_area_size(50);
        let mut chart = chart.build_cartesian_2d((1.0..3000.0).log_scale(), 0..100)?;
        let mut mesh = chart.configure_mesh();
        mesh.x_desc("milliseconds").y_desc("% of calls").y_labels(5).max_light_lines(0).label_style(("sans-serif", 14));
        mesh.x_label_formatter(&|time| format!("{time:.0}")).draw()?;
        for ((name, samples), colour) in panel.lines.iter().zip(COLOURS) {
            let points = (1..=100).map(|percent| (samples.quantile(f64::from(percent) / 100.0), percent));
            let (line, key) = (colour.stroke_width(2), |(x, y)| [(x, y), (x + 18, y)]);
            chart
                .draw_series(LineSeries::new(points, line))?
                .label(*name)
                .legend(move |at| PathElement::new(key(at), line));
        }
        chart
            .configure_series_labels()
            .position(SeriesLabelPosition::MiddleMiddle)
            .label_font(("sans-serif", 14))
            .draw()?;
    }
    Ok(page.present()?)
}
