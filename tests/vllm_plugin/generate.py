"""Runs vLLM's engine: `python -m vllm_plugin.generate REQUEST RESULT`, with two JSON files."""

import json
import sys
from pathlib import Path

from vllm import LLM, SamplingParams


def main():
    request = json.loads(Path(sys.argv[1]).read_text())
    llm = LLM(
        dtype="bfloat16",
        max_model_len=128,
        max_num_batched_tokens=128,
        max_num_seqs=4,
        kv_cache_memory_bytes=64 << 20,
        skip_tokenizer_init=True,
        compilation_config={"custom_ops": ["none"]},
        worker_extension_cls="vllm_plugin.worker.Inspector",
        **request["options"],
    )
    prompts = [{"prompt_token_ids": prompt} for prompt in request["prompts"]]
    sampling = SamplingParams(temperature=0, max_tokens=request["tokens"], ignore_eos=True, detokenize=False)
    tokens = [list(result.outputs[0].token_ids) for result in llm.generate(prompts, sampling)]
    Path(sys.argv[2]).write_text(json.dumps({"tokens": tokens, "methods": llm.collective_rpc("methods")}))


if __name__ == "__main__":
    main()
