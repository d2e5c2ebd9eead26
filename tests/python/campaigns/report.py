"""A campaign's figures and bounds, printed as they come."""


class Report:
    def __init__(self) -> None:
        self.met = 0
        self.missed = 0

    def section(self, title: str) -> None:
        print(f"\n{title}", flush=True)

    def figure(self, name: str, value: float, unit: str = "", remark: str = "") -> None:
        number = f"{value:,}" if isinstance(value, int) else f"{value:,.2f}"
        print(f"  {name:46}{number:>10} {unit:10}{remark}".rstrip(), flush=True)

    def at_most(self, name: str, value: float, bound: float, unit: str = "") -> None:
        self.figure(name, value, unit, f"at most {bound:,g}: {self._judge(bound - value)}")

    def at_least(self, name: str, value: float, bound: float, unit: str = "") -> None:
        self.figure(name, value, unit, f"at least {bound:,g}: {self._judge(value - bound)}")

    def none(self, name: str, faults: list[str]) -> None:
        self.at_most(name, len(faults), 0)
        for fault in faults[:10]:
            print(f"    {fault}")

    def _judge(self, margin: float) -> str:
        if margin >= 0:
            self.met += 1
            return "met"
        self.missed += 1
        return "MISSED"
