//! Address translation for disks and network cards, whose lock all cores contend for.

use crate::finding::{Check, Finding};
use crate::tree::Tree;

/// PCI's base classes of storage and of network controllers.
const CLASSES: [&str; 2] = ["0x01", "0x02"];

pub fn check(tree: &Tree) -> Finding {
    let (check, mut groups) = (Check("iommu"), tree.children("sys/kernel/iommu_groups"));
    groups.retain(|group| group.children("devices").iter().any(carries_data));
    let modes: Vec<_> = groups.iter().filter_map(|group| group.text("type")).collect();
    // `DMA` flushes at each unmapping, and `DMA-FQ` in batches. Both allocate addresses.
    let translated = modes.iter().filter(|mode| mode.starts_with("DMA")).count();
    match (groups.len(), modes.len(), translated) {
        (0, ..) => check.ok("no disk or network card is behind an IOMMU"),
        (_, 0, _) => check.unknown("the kernel does not show the IOMMU's mode"),
        (.., 0) => check.ok("the IOMMU passes disks and network cards through"),
        (all, _, translated) => check.warn(
            format!(
                "the IOMMU translates for {translated} of {all} groups of disks and network \
                 cards, which can slow large reads tenfold"
            ),
            "Put iommu.passthrough=1 on the kernel's command line, and reboot. Devices can then \
             reach all memory",
        ),
    }
}

fn carries_data(device: &Tree) -> bool {
    device.text("class").is_some_and(|class| CLASSES.iter().any(|base| class.starts_with(base)))
}
