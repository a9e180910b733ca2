//! Compares each command's `--help` with a release's `-h`, in everything but the descriptions.

use std::collections::BTreeSet;

use crate::RELEASES;
use crate::support::Scratch;

/// The first column and the description of each line under a heading.
fn entries(help: &str) -> Vec<(&str, String)> {
    let mut entries: Vec<(&str, String)> = Vec::new();
    for line in
        help.lines().filter(|line| line.starts_with("  ") && !line.starts_with("  gpushuffle "))
    {
        if line.starts_with("        ") {
            // `--help` may list the values one on each line.
            let value = line.trim().strip_prefix("- ").and_then(|rest| rest.split(':').next());
            entries.last_mut().unwrap().1 +=
                &value.map_or(line.into(), |value| format!("[possible values: {value}]"));
        } else {
            let (usage, description) = line.trim().split_once("  ").unwrap_or((line.trim(), ""));
            entries.push((usage, description.into()));
        }
    }
    entries
}

/// What a command accepts, as sentences that must stay true.
fn promises(help: &str) -> BTreeSet<String> {
    let (mut promises, mut position) = (BTreeSet::new(), 0);
    for (usage, description) in entries(help) {
        let (short, usage) = usage.split_once(", ").unwrap_or(("", usage));
        let (name, value) = if usage.starts_with(['<', '[']) {
            position += 1;
            (format!("argument {position}"), usage.replace(['<', '>', '[', ']'], ""))
        } else {
            let (name, value) = usage.split_once(' ').unwrap_or((usage, "no value"));
            (name.into(), value.replace(['<', '>'], ""))
        };
        promises.extend(value.split('|').map(|value| format!("{name} takes {value}")));
        if !short.is_empty() {
            promises.insert(format!("{name} has the short form {short}"));
        }
        for note in description.split('[').filter_map(|note| note.split_once(']')) {
            let (label, values) = match note.0.split_once(": ") {
                // A default of several words is a description, and may be reworded.
                Some(("default", value)) if !value.contains(' ') => ("default", value),
                Some(("possible values", values)) => ("value", values),
                Some(("alias" | "aliases", names)) => ("alias", names),
                Some(("env", setting)) => ("variable", setting.split('=').next().unwrap()),
                _ => continue,
            };
            promises.extend(values.split(", ").map(|own| format!("{name} has the {label} {own}")));
        }
    }
    promises
}

/// The flags and arguments that a command cannot do without. A group counts as its first flag.
fn required(help: &str) -> BTreeSet<&str> {
    let usage = help.lines().find(|line| line.starts_with("Usage:")).unwrap();
    let flags = usage.split(' ').filter(|word| word.trim_start_matches('<').starts_with('-'));
    let arguments = entries(help).into_iter().map(|entry| entry.0);
    flags.chain(arguments.filter(|usage| usage.starts_with('<'))).collect()
}

#[test]
fn released_commands_and_flags_are_kept() {
    let (scratch, mut faults) = (Scratch::new(), Vec::new());
    for release in RELEASES {
        for page in release.help.split("$ gpushuffle").skip(1) {
            let (command, released) = page.split_once('\n').unwrap();
            let current = scratch.succeeds(&format!("{command} --help"));
            let case = format!("gpushuffle{command}, since {}", release.version);
            for lost in promises(released).difference(&promises(&current)) {
                faults.push(format!("{case}: it is no longer true that {lost}"));
            }
            for added in required(&current).difference(&required(released)) {
                faults.push(format!("{case}: {added} has become required"));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn released_aliases_that_the_help_omits_are_kept() {
    let scratch = Scratch::new();
    scratch.succeeds("bench suite --parts 8 -h");
    scratch.succeeds("bench ranks --parts 8 -h");
}
