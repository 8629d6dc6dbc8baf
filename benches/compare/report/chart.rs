//! The drain rates as a bar chart.

use super::number;
use crate::{results::Results, support::Kind};

const WIDTH: u32 = 720;
const LABELS: f64 = 170.0;
const LONGEST_BAR: f64 = 470.0;
const ROW: u32 = 22;

/// Each broker has a scale of its own, because RabbitMQ's bars would vanish beside the others'.
pub fn drain_rates(results: &Results) -> String {
    let (mut shapes, mut y) = (String::new(), 0);
    for broker in Kind::ALL.map(Kind::title) {
        let series = results.series.iter().filter(|series| series.key[..2] == ["drain", broker]);
        let mut bars: Vec<_> = series.filter_map(|series| Some((&series.key[2], series.median("rate")?))).collect();
        bars.sort_by(|a, b| b.1.total_cmp(&a.1));
        let Some(&(_, fastest)) = bars.first() else { continue };
        y += ROW + 10;
        shapes += &format!("<text x='12' y='{y}' font-weight='bold'>{broker}: events per second</text>\n");
        for (name, rate) in bars {
            y += ROW;
            let colour = if name.starts_with("outboxd") { "#0b6bcb" } else { "#9aa4af" };
            let length = (rate / fastest * LONGEST_BAR).round();
            shapes += &format!(
                "<text x='{}' y='{y}' text-anchor='end'>{name}</text>\
                 <rect x='{LABELS}' y='{}' width='{length}' height='16' fill='{colour}'/>\
                 <text x='{}' y='{y}'>{}</text>\n",
                LABELS - 8.0,
                y - 13,
                LABELS + length + 6.0,
                number(rate)
            );
        }
    }
    let height = y + ROW;
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{height}' viewBox='0 0 {WIDTH} {height}' \
         font-family='sans-serif' font-size='13' fill='#1f2328'>\n\
         <rect width='100%' height='100%' fill='white'/>\n{shapes}</svg>\n"
    )
}
