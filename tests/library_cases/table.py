import zlib
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Case:
    expression: str
    reference: str  # For PyTorch, with the functions of formulas.py in reach.
    operands: dict
    halves: bool  # Also run with float16 and bfloat16.
    traces: bool  # False where the result's shape depends on values.

    def arrays(self):
        rng = np.random.default_rng(zlib.crc32(self.expression.encode()))
        made = {name: np.asarray(operand.make(rng)) for name, operand in self.operands.items()}
        return {name: value.astype(np.float32) if value.dtype == np.float64 else value for name, value in made.items()}


CASES = {}


def cases(*entries, halves=False, traces=True, **operands):
    """Each entry is an expression over the operands, or a pair of that and what PyTorch evaluates in its place."""
    for entry in entries:
        expression, reference = (entry, entry) if isinstance(entry, str) else entry
        names = {name for text in (expression, reference) for name in compile(text, "case", "eval").co_names}
        used = {name: operand for name, operand in operands.items() if name in names}
        title = expression
        while title in CASES:
            title += "'"
        CASES[title] = Case(expression, reference, used, halves, traces)
