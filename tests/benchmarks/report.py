"""What a job finds, as lines of the report."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Race:
    title: str
    ours: float
    peer: float
    our_memory: float
    peer_memory: float
    last_release: float | None = None
    must: float = 0
    """How many times as fast as the peer."""
    aim: float = 0
    most_memory: float = float("inf")

    @property
    def holds(self):
        return self.peer / self.ours >= self.must and self.our_memory <= self.most_memory and self.keeps_pace

    @property
    def keeps_pace(self):
        return self.last_release is None or self.ours <= 1.1 * self.last_release

    def __str__(self):
        ratio = self.peer / self.ours
        line = (
            f"{self.title}: {ratio:.2f}x as fast\n"
            f"  ours {self.ours:.3f} s in {self.our_memory:.0f} MiB, "
            f"the peer {self.peer:.3f} s in {self.peer_memory:.0f} MiB"
        )
        for name, target in (("must reach", self.must), ("aim", self.aim)):
            if target:
                line += f"; {name} {target:.2g}x: {verdict(ratio >= target)}"
        if self.last_release:
            line += f"; {self.ours / self.last_release:.2f} of the last release's time: {verdict(self.keeps_pace)}"
        return line + (f"; {self.most_memory} MiB: MISSED" if self.our_memory > self.most_memory else "")


@dataclass(frozen=True)
class Remark:
    text: str
    holds: bool | None = None
    """None if there is no target."""

    def __str__(self):
        return f"  {self.text}" + ("" if self.holds is None else f": {verdict(self.holds)}")


def verdict(holds):
    return "met" if holds else "MISSED"
