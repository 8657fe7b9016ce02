"""What `GraphSession.explain` gives."""

from dataclasses import dataclass

from hotgraph import _core
from hotgraph._text import byte_size, table


@dataclass(frozen=True)
class Step:
    """One kernel launch."""

    op: str
    """With its attributes, as in "MatMul +bias gelu"."""
    kernel: str
    device: str
    result: str
    """Its type and shape, as in "float16[1, 128, 384]"."""
    sources: tuple[str, ...]
    """The model's nodes that were fused into this step."""


@dataclass(frozen=True)
class Segment:
    """A run of steps that needs no value on the host."""

    steps: tuple[Step, ...]
    arena_bytes: int
    peak_live_bytes: int
    """The most that is live at any one step, which no arena can beat."""

    def __str__(self) -> str:
        header = ("#", "op", "result", "kernel", "device", "sources")
        rows = [(i, s.op, s.result, s.kernel, s.device, ", ".join(s.sources)) for i, s in enumerate(self.steps)]
        memory = f"arena {byte_size(self.arena_bytes)}, peak of live tensors {byte_size(self.peak_live_bytes)}"
        return f"{table([header, *rows])}\n{len(rows)} step{'' if len(rows) == 1 else 's'}, {memory}"


@dataclass(frozen=True, repr=False)
class Explanation:
    """A model's plan, which prints as a table. It has one segment unless a shape or a branch depends on a value."""

    segments: tuple[Segment, ...]

    @property
    def steps(self) -> tuple[Step, ...]:
        """The steps of all segments."""
        return tuple(step for segment in self.segments for step in segment.steps)

    @property
    def arena_bytes(self) -> int:
        """Segments share one arena, so this is the largest of theirs."""
        return max((segment.arena_bytes for segment in self.segments), default=0)

    @property
    def peak_live_bytes(self) -> int:
        return max((segment.peak_live_bytes for segment in self.segments), default=0)

    def __repr__(self) -> str:
        if len(self.segments) == 1:
            return str(self.segments[0])
        return "\n\n".join(f"segment {index}\n{segment}" for index, segment in enumerate(self.segments))


def explanation(plans: list[_core.PlanInfo]) -> Explanation:
    def segment(plan: _core.PlanInfo) -> Segment:
        steps = tuple(Step(s.op, s.kernel, s.device, s.result, tuple(s.sources)) for s in plan.steps)
        return Segment(steps, plan.arena_bytes, plan.peak_live_bytes)

    return Explanation(tuple(map(segment, plans)))
