"""Matrix products."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from hotgraph._tensor import GpuTensor
from hotgraph._trace import emit, op
from hotgraph.ops._arguments import expanded, one_of, tensor, tensor_list, unfit
from hotgraph.ops._promotion import converted, floats, of_type, result_type, type_of

Precision: TypeAlias = Literal["fp8"] | None


def _product(a: GpuTensor, b: GpuTensor, precision: Precision) -> GpuTensor:
    one_of("precision", precision, None, "fp8")
    if precision is None:
        return emit("matmul", a, b, False)
    # 8-bit floats are made from 16-bit ones, of which bfloat16 has the range of float32.
    dtype = type_of(floats("input", a))
    narrow = "bfloat16" if dtype == "float32" else dtype
    return converted(emit("matmul", converted(a, narrow), converted(b, narrow), True), dtype)


@op
def linear(
    input: GpuTensor, weight: GpuTensor, bias: GpuTensor | None = None, *, precision: Precision = None
) -> GpuTensor:
    """input @ weight.T + bias. The weight may be quantized. "fp8" permits scaled 8-bit floats for this product."""
    if tensor("weight", weight, 1, 2).shape[-1] != tensor("input", input, 1).shape[-1]:
        raise unfit("weight", f"{input.shape[-1]} columns for an input of shape {list(input.shape)}", weight)
    if weight.quantization and precision is None:
        y = emit("quantized_linear", floats("input", input), weight)
    else:
        weight = converted(weight, type_of(input)) if weight.quantization else weight
        y = _product(input, of_type("weight", weight, type_of(input)).transpose(0, -1), precision)
    if bias is None:
        return y
    expanded("bias", tensor("bias", bias), y.shape)
    return y + converted(bias, type_of(y))


@op
def matmul(input: GpuTensor, other: GpuTensor, *, precision: Precision = None) -> GpuTensor:
    """input @ other, for any ranks. "fp8" permits scaled 8-bit floats for this product."""
    if tensor("other", other, 1).quantization:
        other = converted(other, type_of(floats("input", input)))
    return _product(tensor("input", input, 1), of_type("other", other, type_of(input)), precision)


@op
def bmm(input: GpuTensor, mat2: GpuTensor) -> GpuTensor:
    """The products of two batches of matrices."""
    if tensor("mat2", mat2, 3, 3).shape[0] != tensor("input", input, 3, 3).shape[0]:
        raise unfit("mat2", f"a batch of {input.shape[0]}", mat2)
    return matmul(input, mat2)


@op
def outer(input: GpuTensor, vec2: GpuTensor) -> GpuTensor:
    """The product of each element of one vector with each of another."""
    return tensor("input", input, 1, 1)[:, None] * tensor("vec2", vec2, 1, 1)


@op
def einsum(equation: str, *operands: GpuTensor | Sequence[GpuTensor]) -> GpuTensor:
    """Sums products as an equation such as "bij,bjk->bik" says. Operands are multiplied from left to right."""
    if not isinstance(equation, str):
        raise unfit("equation", "a string", equation)
    listed = len(operands) == 1 and not isinstance(operands[0], GpuTensor)
    factors = tensor_list("operands", operands[0] if listed else operands)
    dtype = result_type(*factors)
    return emit("einsum", equation, [converted(factor, dtype) for factor in factors])
