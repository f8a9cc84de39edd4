"""Times transformers models in bfloat16, on fp8mm and on torchao: generating at batch 1, and a long prompt.

    python benchmarks/transformers_models.py --model llama-3-8b --layers 8 --mode eager compiled
    python benchmarks/transformers_models.py --model llama-3-8b --route bfloat16 convert --prompt 512
    OMP_NUM_THREADS=1 FP8MM_NUM_THREADS=1 python benchmarks/transformers_models.py --model smollm2 --cpu-time

The first two models have random weights, made on the GPU. SmolLM2 is downloaded, and runs on the CPU. Each
case is timed in turns on every route, and a route that fails is reported while the others go on.
"""

import argparse
import copy
import statistics
import time
import traceback
from collections.abc import Callable
from typing import Any

import torch
import transformers

import fp8mm.torch
import fp8mm.transformers

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
SHAPES: dict[str, dict[str, Any]] = {
    "llama-3-8b": {
        "model_type": "llama",
        "num_hidden_layers": 32,
        "hidden_size": 4096,
        "intermediate_size": 14336,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "vocab_size": 128256,
    },
    "qwen3-30b-a3b": {
        "model_type": "qwen3_moe",
        "num_hidden_layers": 48,
        "hidden_size": 2048,
        "head_dim": 128,
        "moe_intermediate_size": 768,
        "num_experts": 128,
        "num_experts_per_tok": 8,
        "norm_topk_prob": True,
        "num_attention_heads": 32,
        "num_key_value_heads": 4,
        "vocab_size": 151936,
    },
}
ROUTES = ("bfloat16", "fp8mm", "convert", "torchao")
# The tokens before those that are generated.
CONTEXT = 32
# The first tokens aren't timed, because each call of `generate` may record its graph anew for them.
UNTIMED = 3
# Kernels from the Hub would change the norms of some routes and not of others.
LOADING: dict[str, Any] = {"dtype": torch.bfloat16, "use_kernels": False}
Timer = Callable[[], float]


def float_model(arguments: argparse.Namespace) -> Any:
    layers = {"num_hidden_layers": arguments.layers} if arguments.layers else {}
    auto = transformers.AutoModelForCausalLM
    if arguments.model == "smollm2":
        return auto.from_pretrained(SMOLLM2, **LOADING, **layers).to(arguments.device)
    config = transformers.AutoConfig.for_model(
        **SHAPES[arguments.model] | layers, max_position_embeddings=8192
    )
    with torch.device(arguments.device):
        return auto.from_config(config, dtype=torch.bfloat16).eval()


def routed(model: Any, route: str, fast_accum: bool) -> Any:
    """The model on one route.

    "fp8mm" and "torchao" load with a quantization_config, and keep a float head.
    """
    if route == "bfloat16":
        return model
    if route == "convert":
        return fp8mm.torch.convert(copy.deepcopy(model), fast_accum=fast_accum)
    if route == "fp8mm":
        config = fp8mm.transformers.Fp8mmConfig(fast_accum=fast_accum)
    else:
        from torchao.quantization import Float8DynamicActivationFloat8WeightConfig, PerRow

        # It would otherwise change the compiler's settings for every route.
        recipe = Float8DynamicActivationFloat8WeightConfig(granularity=PerRow(), set_inductor_config=False)
        config = transformers.TorchAoConfig(recipe)
    options = {"state_dict": model.state_dict(), "device_map": {"": model.device}, **LOADING}
    return type(model).from_pretrained(None, config=model.config, quantization_config=config, **options)


def when_idle(device: torch.device, clock: Timer) -> float:
    torch.get_device_module(device).synchronize()
    return clock()


def generating(model: Any, tokens: int, compiled: bool, clock: Timer) -> Timer:
    """The time of one more token. Compiled, `generate` uses a static cache, and on a GPU, CUDA graphs."""
    prompt = torch.randint(1000, (1, CONTEXT), device=model.device)
    options: dict[str, Any] = {"do_sample": False, "pad_token_id": 0, "eos_token_id": None}
    if compiled:
        config = transformers.CompileConfig(fullgraph=True)
        config._compile_all_devices = True
        options |= {"cache_implementation": "static", "compile_config": config}
    times = []

    def note_the_time(ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        if ids.shape[1] - CONTEXT in (UNTIMED, UNTIMED + tokens):
            times.append(when_idle(ids.device, clock))
        return scores

    def timer() -> float:
        model.generate(
            prompt, max_new_tokens=UNTIMED + tokens + 1, logits_processor=[note_the_time], **options
        )
        return (times[-1] - times[-2]) / tokens

    return timer


def prefilling(model: Any, tokens: int, compiled: bool, clock: Timer) -> Timer:
    """The time of a prompt up to its last logits, as `generate` computes it."""
    prompt = torch.randint(1000, (1, tokens), device=model.device)
    forward = torch.compile(model.forward, dynamic=False) if compiled else model

    def timer() -> float:
        start = when_idle(prompt.device, clock)
        forward(prompt, use_cache=False, logits_to_keep=1)
        return when_idle(prompt.device, clock) - start

    return timer


def attempt(label: str, call: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return call(*arguments)
    except ImportError as error:
        print(f"{label}: skipped: {error}", flush=True)
    except Exception:
        print(f"{label}: failed:\n{traceback.format_exc(limit=-4)[-1500:]}", flush=True)
    return None


def race(case: str, timers: dict[str, Timer], repeats: int) -> None:
    # The first turn compiles, and the second records graphs.
    turns: dict[str, list[float]] = {route: [] for route in timers}
    for _ in range(repeats + 2):
        for route in list(turns):
            turns[route].append(attempt(f"{case}, {route}", timers[route]))
            if turns[route][-1] is None:
                del turns[route]
    medians = {route: statistics.median(each[2:]) for route, each in turns.items()}
    for route, median in medians.items():
        ratio = f"{medians['bfloat16'] / median:6.2f} times as fast" if "bfloat16" in medians else ""
        print(f"{case:28} {route:9} {median * 1e3:9.3f} ms {ratio}", flush=True)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", choices=[*SHAPES, "smollm2"], required=True)
    parser.add_argument("--layers", type=int, help="instead of the model's own number")
    parser.add_argument("--route", nargs="+", choices=ROUTES, default=["bfloat16", "fp8mm", "torchao"])
    parser.add_argument("--task", nargs="+", choices=["generate", "prefill"], default=["generate", "prefill"])
    parser.add_argument("--mode", nargs="+", choices=["eager", "compiled"], default=["eager"])
    parser.add_argument("--prompt", nargs="+", type=int, help="tokens to prefill: 4096, or 512 on the CPU")
    parser.add_argument("--tokens", type=int, default=24, help="tokens to generate")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--fast-accum", action="store_true", help="for fp8mm; torchao always has it")
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    parser.add_argument("--device", help="cuda, or cpu for smollm2")
    arguments = parser.parse_args()
    arguments.device = arguments.device or ("cpu" if arguments.model == "smollm2" else "cuda")
    prompts = arguments.prompt or [512 if arguments.device == "cpu" else 4096]
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)

    base = float_model(arguments)
    name = (
        torch.cuda.get_device_name() if base.device.type == "cuda" else f"{torch.get_num_threads()} threads"
    )
    versions = f"torch {torch.__version__}, transformers {transformers.__version__}"
    print(f"{arguments.model}, {base.config.num_hidden_layers} layers; {name}; {versions}", flush=True)
    built = {route: attempt(route, routed, base, route, arguments.fast_accum) for route in arguments.route}
    models = {route: model for route, model in built.items() if model is not None}
    cases = [("generate", generating, arguments.tokens), *(("prefill", prefilling, each) for each in prompts)]
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    for mode in arguments.mode:
        for task, timer, tokens in cases:
            if task in arguments.task:
                torch.compiler.reset()
                compiled = mode == "compiled"
                timers = {route: timer(each, tokens, compiled, clock) for route, each in models.items()}
                race(f"{mode} {task}" + f" of {tokens}" * (task == "prefill"), timers, arguments.repeats)


if __name__ == "__main__":
    main()
