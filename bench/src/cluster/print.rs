//! Formats a benchmark's results as text or Markdown tables.

use std::time::Duration;

use gpushuffle::memory::internal::HumanBytes;
use indicatif::HumanCount;
use serde_json::Value;

use super::report::Report;

/// The first row is the heading.
type Table = Vec<Vec<String>>;

pub fn tables(report: &Report, as_markdown: bool) -> String {
    let tables = [settings(report), runs(report), memory(report), bandwidths(report)];
    let shown =
        tables.iter().filter(|table| table.len() > 1).map(|rows| lay_out(rows, as_markdown));
    let title = format!("{}{} benchmark", if as_markdown { "### " } else { "" }, report.benchmark);
    Vec::from_iter([title].into_iter().chain(shown)).join("\n\n")
}

fn settings(report: &Report) -> Table {
    let mut table = heading(["Setting", "Value"]);
    for (name, value) in report.settings.as_object().into_iter().flatten() {
        let text = match (value, value.as_u64()) {
            (_, Some(size)) if name.ends_with("_bytes") => bytes(size as i64),
            (_, Some(count)) => HumanCount(count).to_string(),
            (Value::String(text), _) => text.clone(),
            (Value::Null, _) => "none".to_owned(),
            _ => value.to_string(),
        };
        table.push(vec![name.trim_end_matches("_bytes").replace('_', " "), text]);
    }
    let mut devices = Vec::from_iter(report.ranks.iter().map(|rank| &*rank.device));
    devices.sort();
    devices.dedup();
    table.push(vec!["devices".into(), devices.join(", ")]);
    table.push(vec!["data processed".into(), bytes(report.data_processed_bytes as i64)]);
    table.push(vec!["result rows".into(), HumanCount(report.result_rows as u64).to_string()]);
    table
}

fn runs(report: &Report) -> Table {
    let row = |name: String, seconds: f64| {
        let time = format!("{:.2?}", Duration::from_secs_f64(seconds));
        vec![name, time, rate(report.data_processed_bytes as f64 / seconds)]
    };
    let mut table = heading(["Run", "Wall clock", "Throughput"]);
    table.extend((1..).zip(&report.runs).map(|(n, run)| row(format!("{n}"), run.seconds)));
    let seconds: f64 = report.runs.iter().map(|run| run.seconds).sum();
    table.push(row("mean".into(), seconds / report.runs.len() as f64));
    table
}

fn memory(report: &Report) -> Table {
    let mut table = heading(["Rank", "Memory", "Current", "Peak", "Total"]);
    for rank in &report.ranks {
        for usage in
            rank.memory.iter().filter(|usage| usage.tier == "device" || usage.total_bytes > 0)
        {
            let figures = [usage.current_bytes, usage.peak_bytes, usage.total_bytes].map(bytes);
            table.push(
                [rank.rank.to_string(), usage.tier.clone()].into_iter().chain(figures).collect(),
            );
        }
    }
    table
}

fn bandwidths(report: &Report) -> Table {
    let mut table = heading(["From", "To", "25%", "50%", "75%", "Bytes"]);
    for (from, sent) in report.pairs() {
        let rates =
            [0, 1, 2].map(|at| sent.bytes_per_second.map_or("-".into(), |all| rate(all[at])));
        let pair = [from, sent.to].map(|rank| rank.to_string());
        table.push(pair.into_iter().chain(rates).chain([bytes(sent.bytes as i64)]).collect());
    }
    table
}

fn heading<const N: usize>(names: [&str; N]) -> Table {
    vec![names.map(String::from).to_vec()]
}

fn bytes(count: i64) -> String {
    format!("{}{}", if count < 0 { "-" } else { "" }, HumanBytes(count.unsigned_abs() as usize))
}

fn rate(bytes_per_second: f64) -> String {
    match bytes_per_second < 1e9 {
        true => format!("{:.2} MB/s", bytes_per_second / 1e6),
        false => format!("{:.2} GB/s", bytes_per_second / 1e9),
    }
}

fn lay_out(table: &Table, as_markdown: bool) -> String {
    let width = |at: usize| table.iter().map(|row| row[at].chars().count()).fold(3, usize::max);
    let widths = Vec::from_iter((0..table[0].len()).map(width));
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}"));
        let cells = Vec::from_iter(cells).join(" | ");
        if as_markdown { format!("| {cells} |") } else { cells.trim_end().to_owned() }
    };
    let rule = widths.iter().map(|&width| "-".repeat(width)).collect();
    Vec::from_iter([&table[0], &rule].into_iter().chain(&table[1..]).map(line)).join("\n")
}
