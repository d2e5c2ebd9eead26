//! Volatile write caches, which each durable write must flush.

use std::collections::BTreeSet;

use crate::finding::{Check, Finding, list};
use crate::tree::Tree;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Cache {
    Durable,
    Volatile,
    /// The disk has one, and the kernel has been told that it has none.
    NeverFlushed,
}

pub fn check(tree: &Tree, chosen: Option<&BTreeSet<String>>) -> Vec<Finding> {
    let (check, mut disks) = (Check("write_cache"), tree.children("sys/block"));
    disks.retain(|disk| chosen.map_or_else(|| disk.has("device"), |it| it.contains(&disk.name())));
    let with = |wanted| {
        let found = disks.iter().filter(|disk| cache(disk) == Some(wanted));
        Some(list(found.map(Tree::name))).filter(|names| !names.is_empty())
    };
    let mut findings = Vec::new();
    findings.extend(with(Cache::NeverFlushed).map(|names| {
        check.error(
            format!("a volatile write cache is never flushed, so a power cut loses data: {names}"),
            "Run `echo write back > /sys/block/DISK/queue/write_cache`, and remove the rule that \
             sets it to write through",
        )
    }));
    findings.extend(with(Cache::Volatile).map(|names| {
        check.warn(
            format!(
                "each write waits for the flush of a volatile cache, safely but slowly: {names}"
            ),
            "Use flash with power-loss protection, at least for the OSDs' metadata. On SATA and \
             SAS, compare `shoal bench` after `echo write through > \
             /sys/block/DISK/device/scsi_disk/*/cache_type`",
        )
    }));
    if findings.is_empty() {
        findings.push(match with(Cache::Durable) {
            Some(names) => check.ok(format!("no volatile write cache: {names}")),
            None => check.unknown("there is no disk to look at"),
        });
    }
    findings
}

fn cache(disk: &Tree) -> Option<Cache> {
    // A type that goes on, as `write back, no read (daft)` does, is one too.
    let is_on =
        |unit: &Tree| unit.text("cache_type").is_some_and(|it| it.starts_with("write back"));
    Some(match &*disk.text("queue/write_cache")? {
        "write back" => Cache::Volatile,
        _ if disk.children("device/scsi_disk").iter().any(is_on) => Cache::NeverFlushed,
        _ => Cache::Durable,
    })
}
