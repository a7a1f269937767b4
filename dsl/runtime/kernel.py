"""A kernel as a Python callable."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Literal, overload

import torch
from torch import is_grad_enabled
from torch._C import _get_deterministic_algorithms, _is_tracing, _len_torch_dispatch_stack
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from dslc.backends import BACKENDS
from dslc.backends.standalone.names import python_names
from dslc.check import Definition
from dslc.derive import Derived
from dslc.errors import ArgumentError, CompileError
from dslc.plan.cost.cards import DEFAULT_ARCH
from dslc.plan.schedule import UNPINNED, Schedule, ScheduleError
from dslc.plan.target import Tuning
from dslc.runtime.arguments import Arguments, Convention, spread
from dslc.runtime.autograd import Maker, has_derivative, is_transformed, wants_derivatives
from dslc.runtime.call import check_call
from dslc.runtime.custom_op import CustomOp, needs_dispatcher
from dslc.runtime.emit import default_backend, emit
from dslc.runtime.pinning import ScheduleSource, schedules_for, settle_backend
from dslc.runtime.prepared import NUMBER_TYPES, Prepared
from dslc.runtime.results import outputs_type
from dslc.runtime.runner import Runner
from dslc.runtime.sharded import Sharding, has_dtensors
from dslc.runtime.training import Training
from dslc.runtime.variants import Choice, Variants

Defines = Mapping[str, object] | None

_MOST_PREPARED = 2048  # a kernel; then it starts afresh
_ALIGNMENT_BITS = 31  # of an address, as many as any plan relies on
_MOST_OFFSET = 2**40  # bytes into a storage; real addresses are nearly always higher, which saves asking

# The tensor types that hold their own data. Subclasses join as they are met.
_plain_types: set[type] = {torch.Tensor, torch.nn.Parameter}


class Kernel:
    """Call it with tensors. `dslc.load` and `dslc.compile` make one.

    `fuse=False` takes the general path, with a launch for each statement, and `tuning` nudges a plan; both
    serve tests.
    """

    def __init__(
        self,
        definition: Definition | Derived,
        *,
        backend: str = "auto",
        fast_math: bool = False,
        reproducible: bool = False,
        tune: bool = False,
        fuse: bool = True,
        tuning: Tuning | None = None,
        schedule: ScheduleSource | Schedule | None = None,
    ) -> None:
        if backend not in ("auto", "reference", *BACKENDS):
            raise ArgumentError(f"backend: expected one of auto, {', '.join(BACKENDS)}, reference, got {backend!r}")
        signature = definition.signature
        if schedule is not None and not isinstance(schedule, Schedule):
            [schedule] = schedules_for(schedule, [signature.name])
        backend, pinned = settle_backend(backend, schedule or UNPINNED)
        if tune and pinned != UNPINNED:
            raise ScheduleError("schedule: with tune=True it may pin only the backend, since tuning chooses the rest")
        self.definition = definition
        self.name = signature.name
        self.backend = backend
        self._options: dict[str, Any] = {"fast_math": fast_math, "tune": tune, "fuse": fuse, "tuning": tuning}
        # The options name the operator, and exported programs hold that name.
        if reproducible:
            self._options["reproducible"] = True
        if pinned != UNPINNED:
            self._options["schedule"] = pinned
        self._choice = Choice(backend, pinned, tuning)
        self._convention = Convention(signature)
        self._variants = Variants(definition, fast_math=fast_math, reproducible=reproducible, fuse=fuse)
        self._runner = Runner(self._variants, self._choice, tune)
        self._prepared: dict[object, Prepared] = {}
        self._result = outputs_type(tuple(python_names(output.name for output in signature.outputs).values()))
        like_this = partial(
            Kernel, backend=backend, fast_math=fast_math, reproducible=reproducible, tune=tune, fuse=fuse
        )
        maker = Maker(definition.source, like_this)
        self._training, self._sharding = Training(self._variants, maker), Sharding(self._variants, maker)
        identity = repr((definition.source, backend, self._options))
        self._op = CustomOp(self, self._composed, self._convention, identity)
        self.__name__ = self.name
        self.__doc__ = signature.doc or signature.text
        self.__signature__ = self._convention.python_signature()

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        if is_dynamo_compiling() or _len_torch_dispatch_stack() or _is_tracing():
            return self._dispatch(args, keywords)
        if forward_ad._current_level >= 0:  # any tensor may carry a tangent, which only the full checks see
            return self._first_call(args, keywords, None, [])
        # This is the fast path. It describes the arguments just enough to find the call that was prepared for them.
        given = spread(args, keywords) if keywords else args
        key: list[object] = [tuple(keywords), _get_deterministic_algorithms()]
        slots = []
        try:
            for value in given:
                kind = type(value)
                if kind in _plain_types:
                    slots.append(address := value.data_ptr())
                    key += (
                        value.shape,
                        value.stride(),
                        value.dtype,
                        value.get_device(),
                        address & _ALIGNMENT_BITS,
                        address < _MOST_OFFSET and address == value.storage_offset() * value.itemsize,  # no memory
                        value.is_neg(),
                        value.requires_grad and is_grad_enabled(),
                    )
                else:
                    slots.append(value)
                    key.append(kind if kind in NUMBER_TYPES else (kind, len(value) if kind in (tuple, list) else value))
            prepared = self._prepared.get(form := tuple(key))
        except (RuntimeError, TypeError):
            prepared, form = None, None  # something has no address, no strides or no hash
        if prepared is not None and prepared.pinned:
            prepared = self._prepared.get(_with_pinned(form, prepared, slots))
        if prepared is None:
            return self._first_call(args, keywords, form, slots)
        return prepared.run(given, slots)

    def _first_call(self, args: Sequence[Any], keywords: Mapping[str, Any], form: object, slots: list[Any]) -> Any:
        with _errors_naming(self.name):
            arguments = self._convention.sort(args, keywords)
            trains = wants_derivatives(arguments.tensors) and not self._is_batched_out(arguments)
            if trains or has_dtensors(arguments.tensors.values()):
                return self._bundle(self._composed(arguments))
            if any(map(needs_dispatcher, arguments.tensors.values())):
                return self._bundle(self._op.call(arguments))
            call = check_call(self._variants, arguments)
        new_types = set(map(type, arguments.tensors.values())) - _plain_types
        _plain_types.update(new_types)
        gpu = self._runner.gpu_for(call)
        if gpu is None or form is None or new_types or not arguments.tensors or call.needing_copies():
            return self._bundle(self._runner.run(call))
        prepared = Prepared(self._runner.loaded(gpu, call), call, self._bundle)
        if len(self._prepared) >= _MOST_PREPARED:
            self._prepared.clear()
        if self._runner.may_remember(gpu):
            self._prepared[form] = self._prepared[_with_pinned(form, prepared, slots)] = prepared
        return prepared.run(call.arguments.given, slots)

    def _composed(self, arguments: Arguments) -> Sequence[torch.Tensor]:
        """A call that is made of other kernels' calls."""
        return (self._sharding if has_dtensors(arguments.tensors.values()) else self._training).call(arguments)

    def _dispatch(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        """The way of a call that PyTorch traces or watches."""
        arguments = self._convention.sort(args, keywords)
        tensors = arguments.tensors.values()
        if not is_dynamo_compiling() and (is_transformed(tensors) or has_dtensors(tensors)):
            return self._first_call(args, keywords, None, [])
        return self._bundle(self._op.call(arguments))

    def _is_batched_out(self, arguments: Arguments) -> bool:
        """Without derivatives, `vmap` takes `out=` too, through the operator."""
        has_out = any(output.name in arguments.tensors for output in self.definition.signature.outputs)
        return has_out and not any(map(has_derivative, arguments.tensors.values()))

    @property
    def op(self) -> torch._ops.OpOverload:
        """The kernel as a `torch.library` operator. It takes the parameters, then sizes and compile-time values."""
        return self._op.overload

    def _bundle(self, outputs: Sequence[torch.Tensor]) -> Any:
        return outputs[0] if len(outputs) == 1 else self._result(*outputs) if outputs else None

    @overload
    def emit(
        self, form: Literal["cubin"], *, arch: str = ..., defines: Defines = ..., launch: int | None = ...
    ) -> bytes: ...

    @overload
    def emit(self, form: str = ..., *, arch: str = ..., defines: Defines = ..., launch: int | None = ...) -> Any: ...

    def emit(
        self, form: str = "source", *, arch: str = DEFAULT_ARCH, defines: Defines = None, launch: int | None = None
    ) -> str | bytes:
        """The kernel as `dslc --emit` has it: source, kernel, grad, ir, plan, schedule, cuda, ptx or cubin."""
        if self.backend == "reference":
            raise ArgumentError(f"the reference generates no code: load {self.name} with one of {', '.join(BACKENDS)}")
        backend = default_backend(form) if self.backend == "auto" else self.backend
        return emit(self._variants, form, replace(self._choice, backend=backend), arch, defines or {}, launch)

    def __repr__(self) -> str:
        flags = "".join(f", {name}=True" for name in ("fast_math", "reproducible", "tune") if self._options.get(name))
        flags += ", with a schedule" * ("schedule" in self._options)
        return f"<dslc {self.definition.signature.text}, backend={self.backend!r}{flags}>"

    def __getstate__(self) -> tuple[Definition | Derived, dict[str, Any]]:
        return self.definition, {"backend": self.backend, **self._options}

    def __setstate__(self, state: tuple[Definition, dict[str, Any]]) -> None:
        Kernel.__init__(self, state[0], **state[1])


@contextmanager
def _errors_naming(kernel: str) -> Iterator[None]:
    try:
        yield
    except CompileError:
        raise
    except ArgumentError as error:
        raise ArgumentError(f"{kernel}: {error}") from None


def _with_pinned(form: object, prepared: Prepared, slots: Sequence[Any]) -> object:
    return form, prepared.pinned, *[slots[position] for position in prepared.pinned]
