"""Converts tiny models of transformers' architectures, and reopens them there.

From tests/, `python -m checkpoints.sweep [MODEL_TYPE]...` prints the outcome for each, by default for all.
"""

import contextlib
import copy
import io
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import fp8mm
from fp8mm.cli import main
from support import tiny_models

# Rounding a weight to e4m3 costs under 4%, and the logits collect that from two layers and their activations.
WEIGHT_BOUND, LOGIT_BOUND = 0.04, 0.15


def convert(*arguments):
    """The exit status, and the notes or the error."""
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
        status = main(["convert", *map(str, arguments)])
    return status, [line for line in printed.getvalue().splitlines() if line.startswith(("Note:", "fp8mm:"))]


def fault_on_reopening(model, folder, *, encoder_first=False):
    """None if transformers gives the same model from `folder`, within rounding."""
    try:
        with warnings.catch_warnings(action="ignore"):
            reopened, report = tiny_models.reopen(model, folder)
            # `generate` runs the encoder before the whole model has ever been called.
            if encoder_first and model.config.is_encoder_decoder:
                reopened.get_encoder()(input_ids=tiny_models.inputs(model)["input_ids"])
            logits = tiny_models.logits(reopened)
    except Exception as error:
        return f"{type(error).__name__}: {str(error)[:300]}"
    for kind in ("missing_keys", "unexpected_keys", "mismatched_keys"):
        if report[kind]:
            return f"{kind}: {sorted(report[kind])[:4]}"
    # The logits of a random model hardly depend on some of its layers.
    state = reopened.state_dict()
    for name, weight in model.state_dict().items():
        if name in state and weight.is_floating_point():
            lost = (state[name].float() - weight.float()).nan_to_num(1e9).norm() / weight.float().norm()
            if lost > WEIGHT_BOUND:
                return f"{name} is {lost:.0%} off"
    error = tiny_models.difference(logits, tiny_models.logits(model))
    if error < LOGIT_BOUND or error < 2 * sensitivity(model):
        return None
    return f"the logits are {error:.0%} off"


def sensitivity(model):
    """How far noise of e4m3's size in the matrices moves the logits. A few random models are chaotic."""
    noisy, generator = copy.deepcopy(model), tiny_models.torch.Generator().manual_seed(0)
    for weight in noisy.parameters():
        if weight.ndim > 1:
            weight.mul_(weight.clone().normal_(1, 0.0375, generator=generator))
    return tiny_models.difference(tiny_models.logits(noisy), tiny_models.logits(model))


def outcome(model, folder, *flags, stacked=False):
    """ "opens", "flagged" or "refused" with the message, or "wrong" with what is."""
    model.save_pretrained(folder / "float", save_original_format=not stacked)
    status, messages = convert(folder / "float", folder / "fp8", *flags)
    if status:
        return "refused", messages[0]
    try:
        dict(fp8mm.load(folder / "fp8"))
    except fp8mm.Error as error:
        return "wrong", str(error)
    fault = fault_on_reopening(model, folder / "fp8", encoder_first=True)
    warned = [message for message in messages if "transformers can't" in message or "won't" in message]
    if fault is None:
        return "opens", " ".join(messages)
    return ("flagged", warned[0]) if warned else ("wrong", fault)


def outcomes(model_type):
    """The head's state, the outcome and its message, for a tied and an untied head where it can have both."""
    seen = set()
    for tied in (True, False):
        try:
            model = tiny_models.build(model_type, tied=tied)
        except tiny_models.Unbuildable as error:
            yield "-", "unbuildable", str(error)
            continue
        head = getattr(model.get_output_embeddings(), "weight", None)
        uses = sum(each is head for _, each in model.named_parameters(remove_duplicate=False))
        if (state := "tied" if uses > 1 else "untied") not in seen:
            seen.add(state)
            with tempfile.TemporaryDirectory() as folder:
                yield state, *outcome(model, Path(folder))


def sweep(model_types):
    counts, built = Counter(), set()
    for model_type in model_types:
        for state, result, message in outcomes(model_type):
            print(model_type, state, result, " ".join(message.split()), sep="\t", flush=True)
            counts[result] += 1
            built |= {model_type} if result != "unbuildable" else set()
    print(f"{len(built)} architectures: {dict(counts)}")
    return counts["wrong"]


if __name__ == "__main__":
    sys.exit(bool(sweep(sys.argv[1:] or tiny_models.architectures())))
