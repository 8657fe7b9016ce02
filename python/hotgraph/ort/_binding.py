"""Inputs and outputs that are named before a run, and may stay on their device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from hotgraph._types import Array
from hotgraph.ort._errors import Fail, InvalidArgument, InvalidType, InvalidUse, InvalidValue, translated
from hotgraph.ort._values import OrtDevice, OrtValue, to_host

if TYPE_CHECKING:
    from hotgraph.ort._options import RunOptions
    from hotgraph.ort._session import InferenceSession


def _checked(ortvalue: OrtValue) -> OrtValue:
    if not isinstance(ortvalue, OrtValue):
        raise InvalidType(f"ortvalue: expected an OrtValue, given {type(ortvalue).__name__}")
    return ortvalue


class IOBinding:
    """Made by `InferenceSession.io_binding`. Each run reads the bound memory as it is then."""

    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._inputs: dict[str, OrtValue] = {}
        self._outputs: dict[str, OrtValue | OrtDevice] = {}
        """The buffer that each is written to, or the device on which each run allocates it."""
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self.bind_ortvalue_input(name, OrtValue.ortvalue_from_numpy(arr_on_cpu))

    @translated()
    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        """The caller keeps the memory alive."""
        device = OrtDevice(device_type, device_id)
        self.bind_ortvalue_input(name, OrtValue._at_address(buffer_ptr, shape, element_type, device))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        names = [info.name for info in self._session._graph.inputs]
        if name not in names:
            raise InvalidUse(f"unknown input {name!r}: expected one of {names}")
        self._inputs[name] = _checked(ortvalue)

    @translated()
    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """With no `buffer_ptr`, each run allocates the output on that device."""
        device = OrtDevice(device_type, device_id)
        if buffer_ptr is None:
            self._outputs[name] = device
        elif element_type is None or shape is None:
            raise InvalidValue(f"output {name!r}: a buffer_ptr needs an element_type and a shape")
        else:
            self._outputs[name] = OrtValue._at_address(buffer_ptr, shape, element_type, device)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = _checked(ortvalue)

    @translated()
    def synchronize_inputs(self) -> None:
        self._session._graph.runtime.synchronize()

    def synchronize_outputs(self) -> None:
        self.synchronize_inputs()

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were bound."""
        return [
            target if isinstance(target, OrtValue) else self._results.get(name, OrtValue(None))
            for name, target in self._outputs.items()
        ]

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [to_host(value._value) for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results.clear()

    def _run(self, run_options: RunOptions | None) -> None:
        if not self._outputs:
            raise InvalidUse("no output is bound")
        try:
            results = self._session._compute(list(self._outputs), self._inputs, run_options)
        except (InvalidArgument, Fail) as error:
            raise InvalidUse(*error.args) from None
        for (name, target), result in zip(self._outputs.items(), results, strict=True):
            if isinstance(target, OrtDevice):
                self._results[name] = OrtValue._of_result(result, target._runtime())
                continue
            value = OrtValue._of_result(result)
            expected, given = (f"{side.data_type()} of shape {side.shape()}" for side in (value, target))
            if expected != given:
                raise InvalidUse(f"output {name!r}: expected a buffer for a {expected}, given a {given}")
            target.update_inplace(value)
        self.synchronize_outputs()
