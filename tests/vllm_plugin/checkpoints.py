"""Each kind of checkpoint that the plug-in serves: its configuration, and random matrices in its form."""

from dataclasses import dataclass

import torch

# With a fixed scale of 1 / 128, e4m3 holds no input beyond this.
INPUT_SCALE, INPUT_LIMIT = 1 / 128, 3.5


@dataclass(frozen=True)
class Kind:
    method: str
    strategy: str
    inputs: str | None = "dynamic"

    def __str__(self):
        return f"{self.method}-{self.strategy}-{self.inputs}"

    def config(self, ignored=()):
        block = [128, 128] if self.strategy == "block" else None
        if self.method == "fp8":
            fields = {
                "activation_scheme": self.inputs,
                "weight_block_size": block,
                "ignored_layers": [*ignored],
            }
            return {"quant_method": "fp8", **fields}
        fp8 = {"num_bits": 8, "type": "float", "symmetric": True}
        dynamic = {"strategy": "group", "group_size": 128} if block else {"strategy": "token"}
        inputs = {
            "dynamic": fp8 | dynamic | {"dynamic": True},
            "static": fp8 | {"strategy": "tensor"},
            None: None,
        }
        group = {
            "targets": ["Linear"],
            "weights": fp8 | {"strategy": self.strategy, "block_structure": block},
            "input_activations": inputs[self.inputs],
        }
        fields = {"format": "float-quantized", "config_groups": {"group_0": group}, "ignore": [*ignored]}
        return {"quant_method": "compressed-tensors", **fields}

    def matrix(self, n, k, size=1.0):
        """Its tensors by name, and its values: small integers times powers of two near `size`."""
        height, width = {"tensor": (n, k), "channel": (1, k), "block": (128, 128)}[self.strategy]
        codes = torch.randint(-3, 4, (n, k)).float()
        scale = size * torch.randint(-1, 2, (-(-n // height), -(-k // width))).float().exp2()
        values = codes * scale.repeat_interleave(height, 0).repeat_interleave(width, 1)[:n, :k]
        name = "weight_scale_inv" if (self.method, self.strategy) == ("fp8", "block") else "weight_scale"
        tensors = {"weight": codes.to(torch.float8_e4m3fn)}
        tensors[name] = scale.view(1) if self.strategy == "tensor" else scale
        if self.inputs == "static":
            tensors["input_scale"] = torch.tensor([INPUT_SCALE])
        return tensors, values

    def limited(self, x):
        return x.clamp(-INPUT_LIMIT, INPUT_LIMIT) if self.inputs == "static" else x


KINDS = [
    Kind("fp8", "tensor"),
    Kind("fp8", "tensor", "static"),
    Kind("fp8", "block"),
    Kind("compressed-tensors", "channel"),
    Kind("compressed-tensors", "channel", "static"),
    Kind("compressed-tensors", "channel", None),
    Kind("compressed-tensors", "tensor", "static"),
    Kind("compressed-tensors", "block"),
    Kind("compressed-tensors", "block", None),
]
