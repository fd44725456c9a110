//! Samples, their medians, and the table and chart of ratios.

use std::collections::BTreeMap;
use std::fmt::Write;

use crate::contender::DOCFOLD;

#[derive(Clone, Copy)]
pub enum Better {
    Higher,
    Lower,
}

struct Row {
    measure: String,
    ours: f64,
    peer: String,
    theirs: f64,
    better: Better,
}

impl Row {
    fn ratio(&self) -> f64 {
        self.ours / self.theirs
    }

    /// The ratio, turned so that more is better.
    fn advantage(&self) -> f64 {
        match self.better {
            Better::Higher => self.ratio(),
            Better::Lower => 1.0 / self.ratio(),
        }
    }
}

#[derive(Default)]
pub struct Report {
    samples: BTreeMap<(String, &'static str), Vec<f64>>,
    rows: Vec<Row>,
}

impl Report {
    pub fn sample(&mut self, measure: &str, contender: &'static str, value: f64) {
        eprintln!("{measure}, {contender}: {}", rounded(value));
        self.samples.entry((measure.to_owned(), contender)).or_default().push(value);
    }

    pub fn median(&self, measure: &str, contender: &'static str) -> f64 {
        let mut samples = self.samples[&(measure.to_owned(), contender)].clone();
        samples.sort_by(f64::total_cmp);
        samples[samples.len() / 2]
    }

    /// Adds a row for the medians of docfold and `peer`, if that was measured.
    pub fn compare(&mut self, measure: &str, peer: &'static str, better: Better) {
        if self.samples.contains_key(&(measure.to_owned(), peer)) {
            self.row(measure, peer, self.median(measure, peer), better);
        }
    }

    pub fn row(&mut self, measure: &str, peer: &str, theirs: f64, better: Better) {
        let ours = self.median(measure, DOCFOLD);
        self.rows.push(Row { measure: measure.to_owned(), ours, peer: peer.to_owned(), theirs, better });
    }

    pub fn table(&self) -> String {
        let mut table =
            "| Measure | docfold | Against | Theirs | Ratio |\n|---|--:|---|--:|--:|\n".to_owned();
        for row @ Row { measure, peer, .. } in &self.rows {
            let (ours, theirs) = (rounded(row.ours), rounded(row.theirs));
            writeln!(table, "| {measure} | {ours} | {peer} | {theirs} | {:.2} |", row.ratio()).unwrap();
        }
        table
    }

    /// A bar for each row, on a logarithmic scale from parity.
    pub fn chart(&self) -> String {
        let height = 50 + 22 * self.rows.len();
        let mut svg = format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 930 {height}\" font-family=\"sans-serif\" font-size=\"12\">\n\
             <rect width=\"930\" height=\"{height}\" fill=\"white\"/><path d=\"M620 30V{height}\" stroke=\"gray\"/>\n\
             <text x=\"620\" y=\"20\" text-anchor=\"middle\">docfold is worse ← equal → docfold is better</text>\n"
        );
        for (row, y) in self.rows.iter().zip((36..).step_by(22)) {
            let advantage = row.advantage();
            let colour = if advantage >= 1.0 { "#0a7d55" } else { "#c2701c" };
            let end = 620.0 + 55.0 * advantage.log2().clamp(-2.5, 4.5);
            let baseline = y + 12;
            writeln!(
                svg,
                "<text x=\"10\" y=\"{baseline}\">{}, against {}</text><path d=\"M620 {y}H{end:.0}v15H620\" fill=\"{colour}\"/>\
                 <text x=\"920\" y=\"{baseline}\" text-anchor=\"end\">{advantage:.2}×</text>",
                row.measure, row.peer
            )
            .unwrap();
        }
        svg + "</svg>\n"
    }
}

fn rounded(value: f64) -> String {
    format!("{value:.*}", if value < 10.0 { 2 } else { usize::from(value < 100.0) })
}
