"""Plain questions put to the starter pool at its default budget: python -m benchmarks.starter_questions

None of the questions is among the prompts that its router was trained on.
"""

import argparse
import asyncio
import statistics
import time

from modi.ensemble import Ensemble
from modi.pool import open_pool
from modi.pool_file import load_config
from modi.request import GenerateRequest
from modi.starter.key_facts import score

QUESTIONS = {
    "What is the capital of France?": "Paris",
    "Who wrote Romeo and Juliet?": "Shakespeare",
    "What is 12 times 11?": "132",
    "What is the largest planet?": "Jupiter",
    "How many continents are there?": "7|seven",
    "Why is the sky blue?": "scatter*",
    "Translate 'good night' into French.": "bonne nuit",
    "What does RAM stand for?": "random access memory|random-access memory",
    "Name three vegetables.": "carrot*|broccoli|potato*|spinach|tomato*",
    "What is gravity?": "force|attract*",
    "Write a Python function that squares a number.": "def; return",
    "Who was Nelson Mandela?": "South Africa*",
}


async def measure(title: str, unloaded: list[str], show_answers: bool) -> None:
    async with open_pool(load_config(), load_in_background=True, unloaded=unloaded) as pool:
        while any(m.provider.health == "loading" for m in pool.members.values() if m.name not in unloaded):  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        print(f"\n{title}")
        seconds, num_whole, num_right = [], 0, 0
        for question, facts in QUESTIONS.items():
            started = time.perf_counter()
            reply = await Ensemble(pool).generate(GenerateRequest(prompt=question))
            seconds.append(time.perf_counter() - started)
            num_whole += reply.finish_reason == "stop"
            num_right += score(reply.text, facts, question) > 0
            calls = ", ".join(f"{each.model} {each.completion_tokens}" for each in reply.candidates)
            print(f"  {question:48}{seconds[-1]:5.1f} s  {reply.finish_reason:7}{calls}", flush=True)
            if show_answers:
                print(f"    {reply.model}: {reply.text!r}")
        print(
            f"  {num_whole} of {len(QUESTIONS)} whole, {num_right} hold the key fact; "
            f"median {statistics.median(seconds):.1f} s, longest {max(seconds):.1f} s"
        )


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--answers", action="store_true", help="print each answer")
    show_answers = parser.parse_args().answers
    await measure(
        "Before the 1.7B has loaded", [m.name for m in load_config().models if m.background], show_answers
    )
    await measure("With all three models", [], show_answers)


if __name__ == "__main__":
    asyncio.run(main())
