"""A linear layer that multiplies in FP8."""

from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

import fp8mm
from fp8mm import InvalidArgument, Quantized, RMSNorm, Unsupported, _bindings, _encodings, _layers, _options
from fp8mm._bindings import Options
from fp8mm._blocks import Block
from fp8mm._frameworks.torch import FRAMEWORK
from fp8mm._norm import add_preparation
from fp8mm._quantized import assemble
from fp8mm._training.recipes import RECIPES, check_recipe
from fp8mm.torch import _operators, _sharded, _steps
from fp8mm.torch._frozen import Freezable, quantize_weight
from fp8mm.torch._operators import FLOATS
from fp8mm.torch._sealed import break_seal

# These are looked up once, because attribute look-ups would add to the host time of every call.
_call, _is_grad_enabled, _is_autocast_enabled = (
    _bindings.call,
    torch._C.is_grad_enabled,
    torch._C._is_any_autocast_enabled,
)
_dispatch_modes, _is_tracing, _has_transforms = (
    torch._C._len_torch_dispatch_stack,
    torch._C._is_tracing,
    torch._C._are_functorch_transforms_active,
)
_PLAIN_CLASSES = frozenset((Tensor, nn.Parameter))


class Linear(Freezable, nn.Linear):
    """Stands in for `torch.nn.Linear`, and computes `fp8mm.linear`.

    It starts with a float weight, which it quantises on every call and which gets a gradient. After `freeze`
    or `from_quantized`, `weight` is an FP8 buffer beside `weight_scale`, and gets no gradient.

    in_features, out_features: the weight's K and N, even where a gated activation halves a width.
    bias, device, dtype: as for `torch.nn.Linear`.
    recipe: how the forward product and both backward products of a float weight are scaled. "row" gives each
        row a scale. "block" gives weights 128x128 blocks, and activations and gradients 1x128 blocks.
    norm: an `fp8mm.RMSNorm` for the input. The layer keeps it as the parameter `norm_weight` and `norm_eps`.

    The other options are those of `fp8mm.linear`. They and `recipe` are attributes that may be changed.
    """

    __module__ = "fp8mm.torch"

    bias: nn.Parameter | None  # type: ignore[assignment]
    # These defaults also serve a layer that was pickled by a version without these attributes.
    block: Block = "row"
    recipe = "row"
    input_amax_limit: float | None = None
    input_power_of_two = weight_only = batch_invariant = constant_weights = False
    norm_eps: float | None = None  # None without a norm.
    activation: str | None = None
    output_activation: str | None = None
    out_dtype: torch.dtype | None = None
    max_sms: int | None = None
    kernel: str | None = None
    # The bindings' options for a frozen call. They depend on no tensor, and setting any attribute drops them.
    _ready: Options | None = None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
        *,
        recipe: str = "row",
        norm: RMSNorm | None = None,
        activation: str | None = None,
        output_activation: str | None = None,
        weight_only: bool = False,
        out_dtype: Any = None,
        fast_accum: bool = False,
        batch_invariant: bool = False,
        constant_weights: bool = False,
        max_sms: int | None = None,
        kernel: str | None = None,
    ) -> None:
        super().__init__(in_features, out_features, bias, device, dtype)
        checked = _options.product(out_dtype, fast_accum, batch_invariant, constant_weights, max_sms, kernel)
        add_preparation({}, {}, norm, activation)
        if output_activation is not None:
            _options.activation_code(output_activation, "output_activation")
        self.recipe = check_recipe(recipe)
        self.activation, self.output_activation = activation, output_activation
        self.weight_only = _options.switch(weight_only, "weight_only")
        self.out_dtype = (
            None if out_dtype is None else getattr(torch, _options.DTYPE_NAMES[checked["out_type"]])
        )
        self.fast_accum, self.batch_invariant = fast_accum, batch_invariant
        self.constant_weights, self.max_sms, self.kernel = constant_weights, max_sms, kernel
        self.register_buffer("weight_scale", None)
        self.register_buffer("input_scale", None)
        if norm is not None:
            if norm.weight is not None and not isinstance(norm.weight, Tensor):
                raise InvalidArgument(f"norm.weight is a {type(norm.weight).__name__}; pass a torch tensor")
            self.norm_eps = norm.eps
            self.register_parameter("norm_weight", _as_parameter(norm.weight))

    @classmethod
    def from_quantized(
        cls, w: Quantized, bias: Tensor | None = None, *, fast_accum: bool = False, **options: Any
    ) -> Self:
        """Makes a frozen layer that shares the memory of `w`, a `Quantized` [N, K] of torch tensors.

        `bias` is a tensor [N]. `options` are the constructor's, and `weight_only` follows `w` unless it is
        given.
        """
        if not isinstance(w, Quantized) or not isinstance(w.data, Tensor) or len(w.shape) != 2:
            raise InvalidArgument(
                f"w is {w if isinstance(w, Quantized) else type(w).__name__}; pass a Quantized [N, K] of "
                "torch tensors, such as w.to(tensor)"
            )
        if bias is not None and (not isinstance(bias, Tensor) or bias.shape != w.shape[:1]):
            found = list(bias.shape) if isinstance(bias, Tensor) else f"a {type(bias).__name__}"
            raise InvalidArgument(f"bias is {found}; pass a tensor [{w.shape[0]}], one for each row of w")
        if options.get("weight_only") is None:
            options["weight_only"] = w.weight_only
        layer = cls(w.shape[1], w.shape[0], bias=False, device="meta", fast_accum=fast_accum, **options)
        scale = w.scale.reshape(-1, 1) if w.block == "row" else w.scale
        layer._store(_operators.weight_data(w).detach(), scale)
        layer.block, layer.input_scale = w.block, w.input_scale
        layer.input_amax_limit, layer.input_power_of_two = w.input_amax_limit, w.input_power_of_two
        layer.bias = _as_parameter(bias)
        return layer

    def freeze(self, block: str | tuple[int, int] = "row") -> Self:
        """Replaces the float weight with e4m3, or e4m3fnuz on gfx942, and returns the layer.

        `block` is what one scale covers, as for `fp8mm.quantize`.
        """
        if self.weight_scale is not None:
            raise InvalidArgument(f"this layer is already frozen, with block={self.block!r}")
        if _sharded.has_dtensor(self.weight):
            raise Unsupported(
                "this layer's weight is a DTensor; freeze the layer before parallelising it, and then load "
                "the float state_dict"
            )
        dtype = _operators.DTYPES[_encodings.native_format(self.weight)]
        data, scale, self.block = quantize_weight(self.weight, block, dtype)
        self._store(data, scale)
        return self

    def reset_parameters(self) -> None:
        """Initialises a float layer as `torch.nn.Linear` does."""
        if self._buffers.get("weight_scale") is not None:
            raise InvalidArgument("this layer is frozen, so it can't be initialised; load a state_dict")
        super().reset_parameters()

    def forward(self, input: Tensor, residual: Tensor | None = None) -> Tensor:
        """Applies the layer to `input` [..., K], and adds `residual`, which has the result's shape.

        The result has the type `out_dtype`, else autocast's, else that of `input`.
        """
        # Decoding is bound by host time, so a frozen layer calls the bindings directly if its tensors are
        # plain and neither autograd nor a tracer has to see the call. The tensors are read anew each time.
        if (
            is_dynamo_compiling()
            or (options := self._ready) is None
            or type(input) is not Tensor
            or input.dtype not in FLOATS
            or _is_autocast_enabled()
            or _dispatch_modes()
            or _has_transforms()
            or _is_tracing()
            or forward_ad._current_level >= 0
        ):
            return self._forward_with_care(input, residual)
        buffers, parameters, has_grad = self._buffers, self._parameters, _is_grad_enabled()
        try:
            weight: Any = buffers["weight"]
            arrays: dict[str, Any] = {"x": input, "w.scale": buffers["weight_scale"]}
            if (bias := parameters["bias"]) is not None:
                arrays["bias"] = bias
            if (input_scale := buffers["input_scale"]) is not None and not self.weight_only:
                arrays["w.input_scale"] = input_scale
            if "norm" in options and (norm_weight := parameters["norm_weight"]) is not None:
                arrays["norm.weight"] = norm_weight
            if residual is not None:
                arrays["residual"] = residual
            for tensor in arrays.values():
                if (
                    type(tensor) not in _PLAIN_CLASSES
                    or tensor.is_neg()
                    or (has_grad and tensor.requires_grad)
                ):
                    break
            else:
                if type(weight) is Tensor and not (has_grad and weight.requires_grad):
                    arrays["w"] = weight
                    return _call(FRAMEWORK, "linear", arrays, options)[0]  # type: ignore[no-any-return]
        except (KeyError, InvalidArgument, Unsupported):
            # A tensor may be parametrized, or on the meta device. The path below raises any real error again.
            pass
        return self._forward_with_care(input, residual)

    def extra_repr(self) -> str:
        dtype = self._stored_weight().dtype
        weight = "float" if self.weight_scale is None else f"{dtype}, block={self.block!r}"
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        names = "norm_eps", "activation", "output_activation", "weight_only"
        options = "".join(f", {name}={value!r}" for name in names if (value := getattr(self, name)))
        return f"{sizes}, bias={self.bias is not None}, weight={weight}{options}"

    def __setattr__(self, name: str, value: Any) -> None:
        self.__dict__.pop("_ready", None)
        if name == "_buffers" or not (name == "training" or name.startswith("_")):
            break_seal(self)
        super().__setattr__(name, value)

    def _forward_with_care(self, input: Tensor, residual: Tensor | None) -> Tensor:
        _check_inputs(input, residual)
        input, residual = _operators.arrived(input), _operators.arrived(residual)
        weight, scale = self._stored_weight(), self.weight_scale
        dtype = self.out_dtype or _operators.result_type(input)
        norm = None if self.norm_eps is None else RMSNorm(self.norm_weight, self.norm_eps)
        tensors = input, weight, scale, self.bias, self.input_scale, residual, norm.weight if norm else None
        if input.is_meta or _sharded.has_dtensor(*tensors):
            return self._in_steps(input, residual, norm, dtype)
        if _operators.is_watched(*tensors):
            is_fused = norm or self.activation or self.output_activation or residual is not None
            if not is_fused or _operators.needs_rules(*tensors):
                return self._in_steps(input, residual, norm, dtype)
        elif self._ready is None and scale is not None:
            self.__dict__["_ready"] = self._frozen_options(norm)
        w = _operators.as_weight(
            weight,
            scale,
            self._block_sizes(),
            self.input_scale,
            self.input_amax_limit,
            self.input_power_of_two,
        )
        y: Tensor = fp8mm.linear(
            input,
            w,
            self.bias,
            norm=norm,
            activation=self.activation,
            output_activation=self.output_activation,
            residual=residual,
            weight_only=self.weight_only,
            out_dtype=dtype,
            fast_accum=self.fast_accum,
            batch_invariant=self.batch_invariant,
            constant_weights=self.constant_weights and scale is not None,
            max_sms=self.max_sms,
            kernel=self.kernel,
        )
        return y

    def _in_steps(
        self, x: Tensor, residual: Tensor | None, norm: RMSNorm | None, dtype: torch.dtype
    ) -> Tensor:
        """The product as an operator with gradients, and the steps around it in plain torch."""
        prepared = x
        if norm is not None:
            prepared = _steps.normalize(x.float(), norm.weight, norm.eps)
        elif self.activation is not None:
            prepared = _steps.activate(x.float(), self.activation)
        y = _sharded.product(
            prepared.to(x.dtype) if self.weight_only else prepared,
            self._stored_weight(),
            self.weight_scale,
            self.bias,
            dtype if self.output_activation is None and residual is None else torch.float32,
            self.fast_accum,
            self._block_sizes(),
            self.input_scale,
            self.input_amax_limit,
            self.input_power_of_two,
            self.weight_only,
            self.batch_invariant,
            self.constant_weights,
            self.max_sms,
            self.kernel,
        )
        if self.output_activation is not None:
            y = _steps.activate(y, self.output_activation)
        if residual is not None:
            if residual.shape != y.shape:
                shapes = f"residual is {list(residual.shape)}, but the result is {list(y.shape)}"
                raise InvalidArgument(f"{shapes}; pass that shape")
            y = y + residual
        return y.to(dtype)

    def _block_sizes(self) -> tuple[int, int] | None:
        is_float = self.weight_scale is None
        return _operators.block_sizes(RECIPES[check_recipe(self.recipe)].weights if is_float else self.block)

    def _frozen_options(self, norm: RMSNorm | None) -> Options:
        options = _options.product(
            self.out_dtype,
            self.fast_accum,
            self.batch_invariant,
            self.constant_weights,
            self.max_sms,
            self.kernel,
        )
        w = assemble(None, None, self.block, "e4m3")
        w.input_amax_limit, w.input_power_of_two = self.input_amax_limit, self.input_power_of_two
        _layers.one_product(
            "linear", options, None, w, None, norm, self.activation, self.output_activation, self.weight_only
        )
        # Without a format, the bindings take that of each call's weight.
        return {**options, "w_form": (0, *options["w_form"][1:])}


def _as_parameter(tensor: Tensor | None) -> nn.Parameter | None:
    if tensor is None or isinstance(tensor, nn.Parameter):
        return tensor
    return nn.Parameter(tensor, tensor.requires_grad)


def _check_inputs(input: Tensor, residual: Tensor | None) -> None:
    if not isinstance(input, Tensor):
        raise InvalidArgument(f"input is a {type(input).__name__}; pass a torch tensor")
    if residual is not None and not isinstance(residual, Tensor):
        raise InvalidArgument(f"residual is a {type(residual).__name__}; pass a torch tensor, or None")
    if input.dtype not in FLOATS:
        raise InvalidArgument(
            f"input is {input.dtype}; pass bfloat16, float16 or float32. If the model casts it to "
            "weight.dtype, leave this layer out with convert's filter"
        )
