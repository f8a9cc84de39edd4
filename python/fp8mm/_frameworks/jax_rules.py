"""Which dimensions of each operation's arrays can be split over devices.

The names are m0, m1, ... for the input's leading dimensions, k and n as in a product, h for the hidden values
and g for experts. A 2:4 weight stays whole.
"""

from collections.abc import Sequence

from fp8mm._bindings import ACTIVATIONS, Array, Arrays, Options, input_of
from fp8mm._frameworks.jax_sharding import Names, Rule

_PLAIN = (0, 0, 0, 0)
_SCALES = {"a": "a_scale", "b": "b_scale"}
_BIASES = {"up": "up_bias", "down": "down_bias"}


def rule_for(operation: str, arrays: Arrays, options: Options, results: Sequence[Array]) -> Rule | None:
    """How the operation may be sharded, or None if it can't be.

    `arrays` holds only those that are present, and the bindings have checked them.
    """
    form = options.get("x_form", _PLAIN)
    if operation == "sparsify" or len(form) > len(_PLAIN) or options.get("per_tensor"):
        return None
    call, x = _Call(arrays), input_of(arrays)
    rows: Names = tuple(f"m{axis}" for axis in range(x.ndim - 1))
    _, is_gated = ACTIVATIONS[options.get("activation", 0)]
    if is_gated or "norm" in options or operation in ("feed_forward", "moe"):
        call.whole.append("k")
    name = next(iter(arrays))
    call.matrix(name, (*rows, "k"), form, "scale" if operation == "quantize" else None)
    if operation in ("quantize", "dequantize"):
        names = (*rows, "k")
        return call.rule(
            [names, *(call.scale(each.shape, results[0].shape, names, form) for each in results[1:])]
        )

    for each in "expert_ids", "expert_weights":
        call.names[each] = (*rows, None)
    result = call.names["residual"] = (*rows, "n")
    if operation in ("feed_forward", "moe"):
        stack = ("g",) if operation == "moe" else ()
        call.weight("up", (*stack, "h", None), options["w_form"])
        call.weight("down", (*stack, None, "h"), options["down_form"])
        call.whole += ["n", "h"] if is_gated else ["n"]
        rule = call.rule([result], ("g", "h"), "down_bias")
        return rule._replace(indices=(list(arrays).index("expert_ids"), "g")) if stack else rule

    name = "b" if operation == "gemm" else "w"
    stack_names: Names = rows[:1] if arrays[name].ndim == 3 else ()
    if operation == "grouped_linear":
        # group_sizes counts rows of the whole input, so the rows can't be split.
        call.whole.append(rows[-1])
        stack_names = call.names["group_sizes"] = rows[:1]
    call.weight(name, (*stack_names, "n", "k"), options.get("w_form", _PLAIN))
    if activation := options.get("output_activation", 0):
        call.whole += ["k", "n"] if ACTIVATIONS[activation][1] else ["k"]
    return call.rule([result], ("k",), "bias")


class _Call:
    def __init__(self, arrays: Arrays) -> None:
        self.arrays = arrays
        self.names: dict[str, Names] = {}
        self.whole: list[str | None] = []

    def rule(self, results: list[Names], summed: tuple[str, ...] = (), bias: str = "") -> Rule:
        operands = [self.names.get(name, (None,) * array.ndim) for name, array in self.arrays.items()]
        addends = tuple(index for index, name in enumerate(self.arrays) if name in (bias, "residual"))
        return Rule(operands, results, summed, addends).without(*self.whole)

    def weight(self, name: str, names: Names, form: tuple[int, ...]) -> None:
        if len(form) > len(_PLAIN):
            self.whole += names
            return
        self.matrix(name, names, form)
        if (bias := _BIASES.get(name, "bias")) in self.arrays:
            # One bias may serve a whole batch, or be a row [1, N].
            shape, wanted = self.arrays[bias].shape, self._shape(name, form)[:-1]
            found = [
                each if size == ours else None
                for size, ours, each in zip(shape[::-1], wanted[::-1], names[-2::-1], strict=False)
            ]
            self.names[bias] = (None,) * (len(shape) - len(found)) + tuple(found[::-1])
            if shape[-1] != wanted[-1]:
                self.whole += names[:-1]

    def matrix(self, name: str, names: Names, form: tuple[int, ...], scale: str | None = None) -> None:
        self.names[name] = (*names[:-2], *names[-2:][::-1]) if form[3] else names
        if (scale := scale or _SCALES.get(name, f"{name}.scale")) in self.arrays:
            self.names[scale] = self.scale(self.arrays[scale].shape, self._shape(name, form), names, form)

    def scale(
        self, scales: tuple[int, ...], shape: tuple[int, ...], names: Names, form: tuple[int, ...]
    ) -> Names:
        """The names of a matrix's scales. A dimension whose last block is partial stays whole."""
        if not form[1] and len(scales) == 2 == len(shape) and scales[1] > 1:
            return None, names[0]  # gemm's b_scale may be [1, N].
        steps = (1,) * len(shape) + ((form[1], form[2]) if form[1] else (1, 1))
        result: list[str | None] = [None] * len(scales)
        for axis, (count, size, step) in enumerate(zip(scales, shape, steps[-len(shape) :], strict=False)):
            if count > 1:
                result[axis] = names[axis]
                if count * step != size:
                    self.whole.append(names[axis])
        return tuple(result)

    def _shape(self, name: str, form: tuple[int, ...]) -> tuple[int, ...]:
        shape = tuple(self.arrays[name].shape)
        return (*shape[:-2], *shape[-2:][::-1]) if form[3] else shape
