"""Results as tables in Markdown, and their place in the manual."""

import re

from contest.loads import Job
from contest.turns import Figures


class Table:
    def __init__(self, *headings: str) -> None:
        self.rows = [list(headings), ["---"] * len(headings)]
        self.caption = ""
        self.missed = 0

    def row(self, *cells: object) -> None:
        self.rows.append([str(cell) for cell in cells])

    def judge(self, text: str, is_met: bool) -> str:
        self.missed += not is_met
        return text if is_met else f"{text} **short**"

    def __str__(self) -> str:
        lines = "".join(f"| {' | '.join(row)} |\n" for row in self.rows)
        return lines + (f"\n{self.caption}\n" if self.caption else "")


class Duel(Table):
    """Shoal against one peer."""

    def __init__(self, peer: str) -> None:
        super().__init__("Load", "Shoal", peer, "Ratio", "Aim", f"99.9%: Shoal, {peer}")
        self._judges_latency = peer == "Ceph"

    def add(self, name: str, job: Job, ours: Figures, theirs: Figures, aim: float) -> None:
        ratio = ours.per_s / theirs.per_s
        tails = f"{ours.p999_s * 1e3:,.1f}, {theirs.p999_s * 1e3:,.1f} ms"
        self.row(
            name,
            job.rate(ours),
            job.rate(theirs),
            self.judge(f"{ratio:.2f}", ratio >= aim),
            f"{aim:g}",
            self.judge(tails, ours.p999_s <= theirs.p999_s or not self._judges_latency),
        )


def publish(page: str, name: str, text: str) -> str:
    """Replaces what stands between `<!-- NAME -->` and the next `<!-- end -->`."""
    place = re.compile(rf"(<!-- {name} -->\n).*?(<!-- end -->)", re.DOTALL)
    page, count = place.subn(lambda found: f"{found[1]}\n{text}\n{found[2]}", page)
    if count != 1:
        raise ValueError(f"the page has {count} places for `{name}`")
    return page
