"""The keys and values of a sequence that grows."""

from typing import Any

import numpy as np

from hotgraph._arguments import integer
from hotgraph._errors import InputError
from hotgraph._tensor import GpuTensor
from hotgraph._text import tensor_type
from hotgraph._trace import emit, name_steps, op, tracing
from hotgraph.ops._arguments import shaped, unfit
from hotgraph.ops._arithmetic import where
from hotgraph.ops._attention import attention, visible
from hotgraph.ops._creation import Device, positions, zeros
from hotgraph.ops._indexing import index_select
from hotgraph.ops._promotion import FLOATS, converted, floats, type_named, type_of

_SHORTEST_SPAN = 64


@op
def _slots(position: GpuTensor, count: int, capacity: int) -> tuple[GpuTensor, GpuTensor]:
    """Where the next tokens go, and the position after them. Tokens that do not fit go to the spare slot."""
    # Looking the slots up makes the device report one that is beyond the capacity, under this name.
    name_steps("KVCache.append (is the cache full?)")
    wanted = emit("gather", positions(capacity), position + positions(count), 0, False)
    fits = position + count <= capacity
    return where(fits, wanted, capacity), where(fits, position + count, position)


@op
def attend(
    query: GpuTensor,
    keys: GpuTensor,
    values: GpuTensor,
    position: GpuTensor,
    key_mask: GpuTensor | None,
    scale: float | None,
    window: int | None,
) -> GpuTensor:
    count = floats("query", query, 4, 4).shape[2]
    distance = (position - count + positions(count))[:, None] - positions(keys.shape[2])
    seen = visible(distance, True, window)
    if key_mask is not None:
        seen = converted(key_mask, "bool")[:, None, None] & seen
    y = attention(converted(query, type_of(keys)), keys, values, seen, scale=scale)
    return converted(y, type_of(query))


class KVCache:
    """The keys and values of one attention layer, for a batch of sequences that grow in step.

    The position lives on the device, so a compiled step that closes over a cache serves every position.

    Args:
        batch: How many sequences, or beams, there are.
        heads: The heads of the keys and the values. Queries may have a multiple of them.
        capacity: The most tokens that it holds.
        head_dim: The size of a key.
        value_dim: The size of a value, by default `head_dim`.
        dtype: How they are stored, by default as float32. Other floats are converted.
    """

    def __init__(
        self,
        batch: int,
        heads: int,
        capacity: int,
        head_dim: int,
        *,
        value_dim: int | None = None,
        dtype: Any = None,
        device: Device = None,
    ) -> None:
        if tracing():
            raise InputError("KVCache: make the cache outside the compiled function, which then closes over it")
        stored = type_named(dtype, "float32")
        if stored not in FLOATS:
            raise unfit("KVCache: dtype", "a float type", dtype)
        self._capacity = integer("KVCache: capacity", capacity, 1)
        slots = integer("KVCache: batch", batch, 1), integer("KVCache: heads", heads, 1), capacity + 1
        self._keys = zeros(*slots, integer("KVCache: head_dim", head_dim, 1), dtype=stored, device=device)
        value_dim = head_dim if value_dim is None else integer("KVCache: value_dim", value_dim, 1)
        self._values = zeros(*slots, value_dim, dtype=stored, device=device)
        self._position = zeros((), dtype="int64", device=device)
        # The host's copy of the position. Once a compiled function can move it, there is none.
        self._length: int | None = 0

    @property
    def capacity(self) -> int:
        return self._capacity

    @property
    def length(self) -> int:
        """How many tokens it holds. A compiled function must use `position`."""
        if tracing():
            raise InputError("KVCache: the length is not known while tracing; use `position` and `attend`")
        return int(self._position.numpy()) if self._length is None else self._length

    @property
    def position(self) -> GpuTensor:
        """The length as an int64 tensor of rank 0, for the positions of the next tokens."""
        return self._position.clone()

    @property
    def keys(self) -> GpuTensor:
        """A view of [batch, heads, length, head_dim]."""
        return self._keys[:, :, : self.length]

    @property
    def values(self) -> GpuTensor:
        """A view of [batch, heads, length, value_dim]."""
        return self._values[:, :, : self.length]

    def append(self, key: GpuTensor, value: GpuTensor) -> None:
        """Adds the tokens of `key` [batch, heads, tokens, head_dim] and `value`.

        If they do not fit, the cache stays as it is, and InputError is raised: at once, or for a compiled function
        at the next wait.
        """
        count = floats("KVCache.append: key", key, 4, 4).shape[2]
        for name, new, stored in (("key", key, self._keys), ("value", value, self._values)):
            floats(name, shaped(f"KVCache.append: {name}", new, (*stored.shape[:2], count, stored.shape[3])))
        held = 0 if tracing() else self.length
        if held + count > self._capacity:
            raise InputError(
                f"KVCache.append: the cache is full: {held} + {count} tokens pass its capacity of {self._capacity}"
            )
        slots, position = _slots(self._position, count, self._capacity)
        key, value = key.to(self._keys.dtype), value.to(self._values.dtype)
        self._keys[:, :, slots] = key
        self._values[:, :, slots] = value
        self._position.copy_from(position)
        self._moved_to(held + count)

    def attend(
        self,
        query: GpuTensor,
        *,
        key_mask: GpuTensor | None = None,
        scale: float | None = None,
        window: int | None = None,
    ) -> GpuTensor:
        """Causal attention of the last tokens appended, [batch, query heads, tokens, head_dim], over the cache.

        `key_mask` [batch, capacity] is false for tokens to hide, such as padding. The rest is as in `attention`.
        """
        span = self._span()
        if key_mask is not None:
            key_mask = shaped("KVCache.attend: key_mask", key_mask, (self._keys.shape[0], self._capacity))[:, :span]
        return attend(
            query, self._keys[:, :, :span], self._values[:, :, :span], self._position, key_mask, scale, window
        )

    def reorder(self, beams: Any) -> None:
        """Makes sequence i a copy of what sequence beams[i] was. `beams` is a tensor, an array or a list."""
        beams = np.asarray(beams) if isinstance(beams, list | tuple) else beams
        if getattr(beams, "shape", None) != self._keys.shape[:1]:
            raise unfit("KVCache.reorder: beams", f"a tensor of {self._keys.shape[0]} indices", beams)
        for stored in (self._keys, self._values):
            used = stored[:, :, : self._span()]
            used.copy_from(index_select(used, 0, beams))

    def reset(self) -> None:
        """Empties it."""
        # A hidden NaN that stayed behind would still spoil a weighted sum.
        for state in (self._keys, self._values, self._position):
            state[...] = 0
        self._moved_to(0)

    def _span(self) -> int:
        """Slots that cover the tokens. Spans that double keep the work near the length, with few plans."""
        if tracing() or self._length is None:
            return self._capacity
        return min(self._capacity, max(_SHORTEST_SPAN, 1 << self._length.bit_length()))

    def _moved_to(self, length: int) -> None:
        self._length = None if tracing() or self._length is None else length

    def __repr__(self) -> str:
        batch, heads, _, size = self._keys.shape
        stored = tensor_type(self._keys.dtype, (batch, heads, self._capacity, size))
        return f"<hotgraph.ops.KVCache {stored} on {self._keys.device}>"
