"""Our batching beside transformers' continuous batching: python -m benchmarks.local_batching

Every contender writes the same number of greedy tokens for the same prompts. transformers runs both on our
8-bit layers, which compares the batching alone, and in float32, its fastest type on most CPUs.
"""

import argparse
import csv
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from transformers import AutoModelForCausalLM, ContinuousBatchingConfig, GenerationConfig

from modi.pool_file import STARTER_POOL
from modi.providers.local.batch import Batch
from modi.providers.local.generation import Generation
from modi.providers.local.int8 import Int8Linear
from modi.providers.local.model import ChatModel
from modi.runtime.checkpoints import loading

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

Contender = Callable[[list[list[int]]], int]  # answers the prompts, and returns how many tokens it wrote


def ours(model: ChatModel, max_tokens: int) -> Contender:
    def run(prompts: list[list[int]]) -> int:
        tokenizer, batch = model.encoder.tokenizer.backend_tokenizer, Batch(model)
        calls = [Generation(list(prompt), max_tokens, {}, (), tokenizer) for prompt in prompts]
        while wanted := [each for each in calls if not each.finish_reason]:
            batch.step(batch.admit(wanted))
        return sum(each.num_new_tokens for each in calls)

    return run


@contextmanager
def theirs(eight_bit: bool, max_tokens: int) -> Iterator[Contender]:
    """The manager is started once, as a server would start it."""
    with loading(MODEL):
        network: Any = AutoModelForCausalLM.from_pretrained(
            MODEL, dtype=torch.bfloat16 if eight_bit else torch.float32
        )
    for name, layer in list(network.named_modules()):
        if eight_bit and Int8Linear.suits(layer):
            network.set_submodule(name, Int8Linear(layer))
    with network.continuous_batching_context_manager(
        generation_config=GenerationConfig(max_new_tokens=max_tokens, do_sample=False, eos_token_id=-1),
        # Small pages let prompts share the template's system message, as ours do.
        continuous_batching_config=ContinuousBatchingConfig(
            page_size=8, num_blocks=1024, max_batch_tokens=512
        ),
    ) as manager:

        def run(prompts: list[list[int]]) -> int:
            manager.add_requests(prompts, max_new_tokens=max_tokens)
            return sum(len(manager.get_result(timeout=300).generated_tokens) for _ in prompts)

        yield run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=32, help="of each answer")
    parser.add_argument("--calls", type=int, nargs="+", default=[1, 4, 16], help="at once")
    parser.add_argument("--rounds", type=int, default=3, help="the best one is reported")
    args = parser.parse_args()
    with loading(MODEL):
        model = ChatModel(MODEL)
    list(model.preparation())
    with (STARTER_POOL.parent / "prompts.csv").open(encoding="utf-8") as file:
        unused = [
            model.encoder.encode([{"role": "user", "content": row["prompt"]}], {})
            for row in csv.DictReader(file)
        ]
    with ExitStack() as stack:
        contenders = {
            "modi": ours(model, args.tokens),
            "transformers, 8-bit": stack.enter_context(theirs(True, args.tokens)),
            "transformers, float32": stack.enter_context(theirs(False, args.tokens)),
        }
        print(f"Tokens a second of CPU time, on {torch.get_num_threads()} threads\n")
        print(f"| Calls at once | {' | '.join(contenders)} |\n|--:|--:|--:|--:|")
        for num_calls in args.calls:
            best = dict.fromkeys(contenders, 0.0)
            for _ in range(args.rounds):
                prompts = [unused.pop() for _ in range(num_calls)]
                for name, run in contenders.items():
                    started = time.process_time()
                    best[name] = max(best[name], run(prompts) / (time.process_time() - started))
            print(f"| {num_calls} | {' | '.join(f'{rate:.1f}' for rate in best.values())} |", flush=True)


if __name__ == "__main__":
    main()
