//! Progress bars. They draw on standard error, only if it is a terminal, and leave no trace.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub fn bytes(verb: &'static str, total: Option<u64>) -> ProgressBar {
    let template = match total {
        Some(_) => "{msg} {wide_bar} {bytes}/{total_bytes}, {bytes_per_sec}, {eta} left",
        None => "{msg} {bytes}, {bytes_per_sec}",
    };
    bar(verb, total, template)
}

pub fn objects(verb: &'static str, total: Option<u64>) -> ProgressBar {
    let template = match total {
        Some(_) => "{msg} {wide_bar} {human_pos}/{human_len} objects, {eta} left",
        None => "{msg} {human_pos} objects",
    };
    bar(verb, total, template)
}

/// Its length is to be set.
pub fn groups(verb: &'static str) -> ProgressBar {
    bar(verb, None, "{msg} {wide_bar} {human_pos}/{human_len} groups, {eta} left")
}

/// Its position is in thousandths.
pub fn share(verb: &'static str) -> ProgressBar {
    bar(verb, Some(1000), "{msg} {wide_bar} {percent}%, {eta} left")
}

/// Its message is to be set.
pub fn stage() -> ProgressBar {
    let bar = bar("", None, "{spinner} {elapsed_precise} {msg}");
    bar.enable_steady_tick(std::time::Duration::from_millis(500));
    bar
}

fn bar(verb: &'static str, total: Option<u64>, template: &str) -> ProgressBar {
    total
        .map_or_else(ProgressBar::no_length, ProgressBar::new)
        .with_style(ProgressStyle::with_template(template).expect("the template is valid"))
        .with_message(verb)
        .with_finish(ProgressFinish::AndClear)
}
