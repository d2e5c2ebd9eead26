//! The process's limits on open files and on memory.

use std::path::Path;

use crate::finding::{Check, Finding};
use crate::tree::Tree;

const LIMITS: &str = "proc/self/limits";
/// Each client holds a connection to each lane, and each tree has many files.
const FILES_MIN: u64 = 65_536;
/// For a monitor, gateways and buffers, beside the OSDs' budgets.
const NODE_MEMORY_BYTES: u64 = 1 << 30;

pub fn files(tree: &Tree) -> Finding {
    let check = Check("file_limit");
    let Some(limit) = tree.field(LIMITS, "Max open files") else {
        return check.unknown("the limit on open files cannot be read");
    };
    match limit.parse::<u64>() {
        Ok(..FILES_MIN) => check.warn(
            format!("only {limit} files and connections may be open, of {FILES_MIN} advised"),
            "Set LimitNOFILE=1048576 in the node's systemd unit, or raise the hard limit `nofile` \
             in /etc/security/limits.conf",
        ),
        _ => check.ok(format!("{limit} files and connections may be open")),
    }
}

pub fn memory(tree: &Tree, osd_memory_bytes: u64) -> Finding {
    let check = Check("memory");
    let number = |path, label| tree.field(path, label)?.parse::<u64>().ok();
    let installed = number("proc/meminfo", "MemTotal:").map(|kib| kib.saturating_mul(1024));
    let bounds = [
        (installed, "the host has", "Add memory, or lower memory_bytes in the node's disk records"),
        (
            group_limit(tree),
            "the control group allows",
            "Raise MemoryMax and MemoryHigh in the node's systemd unit, or the container's limit",
        ),
        (
            number(LIMITS, "Max address space"),
            "the address space is limited to",
            "Set LimitAS=infinity in the node's systemd unit, or run `ulimit -v unlimited`",
        ),
        (
            number(LIMITS, "Max data size"),
            "the data segment is limited to",
            "Set LimitDATA=infinity in the node's systemd unit, or run `ulimit -d unlimited`",
        ),
    ];
    let known = bounds.into_iter().filter_map(|(bytes, by, remedy)| Some((bytes?, by, remedy)));
    let Some((bytes, by, remedy)) = known.min() else {
        return check.unknown("the size of memory cannot be read");
    };
    let needed = osd_memory_bytes.saturating_add(NODE_MEMORY_BYTES);
    let summary = format!("{by} {} MiB, and the node needs {} MiB", bytes >> 20, needed >> 20);
    if bytes < needed { check.warn(summary, remedy) } else { check.ok(summary) }
}

/// The least limit of the process's control group and those above it, in either version.
fn group_limit(tree: &Tree) -> Option<u64> {
    let mut limits = Vec::new();
    for line in tree.text("proc/self/cgroup")?.lines() {
        let (mount, files, group): (_, &[&str], _) = match *line.splitn(3, ':').collect::<Vec<_>>()
        {
            [_, "", group] => ("sys/fs/cgroup", &["memory.max", "memory.high"], group),
            [_, "memory", group] => ("sys/fs/cgroup/memory", &["memory.limit_in_bytes"], group),
            _ => continue,
        };
        for group in Path::new(group).ancestors().filter_map(Path::to_str) {
            let group = tree.join(mount).join(group);
            limits.extend(files.iter().filter_map(|file| group.number::<u64>(file)));
        }
    }
    limits.into_iter().min()
}
