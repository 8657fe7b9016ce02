"""Writes an ONNX graph as a formula, and holds hotgraph's plan for it against ONNX Runtime."""

import numpy as np
import onnxruntime

from support import load_checked, make_model, node, relative_error


class Symbol:
    def __init__(self, formula, name):
        self.formula, self.name = formula, name

    def __getattr__(self, op):
        """`x.Softmax(axis=1)` applies that operator. Operands that are not symbols become initializers."""
        if not op[0].isupper():
            raise AttributeError(op)
        return lambda *operands, **attributes: self.formula.apply(op, self, *operands, **attributes)

    def __add__(self, other):
        return self.Add(other)

    def __sub__(self, other):
        return self.Sub(other)

    def __mul__(self, other):
        return self.Mul(other)

    def __truediv__(self, other):
        return self.Div(other)

    def __matmul__(self, other):
        return self.MatMul(other)

    def __radd__(self, other):
        return self.formula.apply("Add", other, self)

    def __rmul__(self, other):
        return self.formula.apply("Mul", other, self)


def mean(x, *axes):
    return x.ReduceMean(list(axes or [-1]))


class Formula:
    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)
        self.nodes, self.feeds, self.constants = [], {}, {}

    def random(self, *shape):
        return self.rng.standard_normal(shape).astype(np.float32)

    def feed(self, value):
        name = f"input{len(self.feeds)}"
        self.feeds[name] = value
        return Symbol(self, name)

    def input(self, *shape):
        return self.feed(self.random(*shape))

    def constant(self, value):
        """A Python number is a float32, and a list holds int64."""
        name = f"constant{len(self.constants)}"
        dtype = np.int64 if isinstance(value, list) else getattr(value, "dtype", np.float32)
        self.constants[name] = np.asarray(value, dtype)
        return Symbol(self, name)

    def weight(self, *shape):
        return self.constant(self.random(*shape) / 4)

    def apply(self, op, *operands, **attributes):
        names = [(x if isinstance(x, Symbol) else self.constant(x)).name for x in operands]
        name = f"{op.lower()}{len(self.nodes)}"
        self.nodes.append(node(op, names, [name], name=name, **attributes))
        return Symbol(self, name)

    def model(self, *results):
        return make_model(self.nodes, self.feeds, [result.name for result in results], self.constants)

    def check(self, runtime, *results, limit=2e-5, **options):
        """Runs the graph directly and replayed, compares each result, and gives the plan."""
        model = self.model(*results)
        plain = onnxruntime.SessionOptions()
        plain.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        plain.intra_op_num_threads, plain.log_severity_level = 1, 3
        wanted = onnxruntime.InferenceSession(model.SerializeToString(), plain).run(None, self.feeds)
        with load_checked(model, runtime, **options) as session:
            for _ in range(2):
                got = session.run(self.feeds)
                for result, want in zip(results, wanted, strict=True):
                    assert got[result.name].dtype == want.dtype
                    assert relative_error(got[result.name], want) < limit, result.name
            return session.explain()

    def ops(self, runtime, *results, **options):
        return [step.op for step in self.check(runtime, *results, **options).steps]
