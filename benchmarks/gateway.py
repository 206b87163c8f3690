"""modi and the LiteLLM proxy side by side, one process each, over the same fake worker.

    python -m venv build/litellm && build/litellm/bin/pip install 'litellm[proxy]'
    python -m benchmarks.gateway --litellm build/litellm/bin/litellm --records DATA/mmlu.jsonl.gz
    python -m benchmarks.gateway --against ../other-checkout --only 'named|chosen'

Needs `wrk`. Each case runs in turn, several rounds over, and the median round is reported. The router is
the one that `--freeze-encoder` picks on the records, laid out as `router_trials` says, or else the starter's.
It is sent prompts that it did not learn from, and gets their recorded answers.
"""

import argparse
import json
import re
import statistics
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import httpx2

from benchmarks.load.processes import Server
from benchmarks.load.recorded_worker import PADDING
from benchmarks.load.servers import Servers, Trained
from benchmarks.load.wrk import KEY, Run, load
from benchmarks.router_trials import read_set
from modi.routing.recipe import Recipe
from modi.routing.training.train import fit_router

PROMPT = "What is NUMBER plus two? Answer in one sentence."
NUM_NEW_PROMPTS = 200
CHOSEN, ROUTED = "one of three chosen", "routed"
LONG = "on 2,000 tokens"
TARGETS = (
    (CHOSEN, "LiteLLM", 5),
    (ROUTED, "LiteLLM", 10),
    (f"{ROUTED} and streamed", "LiteLLM, streamed", 10),
    (f"{ROUTED}, {LONG}", f"LiteLLM, {LONG}", 8),
)
PLAIN_TOKENS, SCORED_TOKENS = "200-token answer", "200-token answer with log-probabilities"


class Case(NamedTuple):
    name: str
    server: Callable[[], Server]
    fields: dict[str, Any]
    connections: tuple[int, ...] = (1, 32)
    prompts: Sequence[str] = (PROMPT,)

    def run(self, connections: int, seconds: int) -> Run:
        bodies = [{"messages": [{"role": "user", "content": each}], **self.fields} for each in self.prompts]
        return load(self.server(), bodies, connections, seconds)

    def calls_a_request(self) -> float:
        """A cascade makes several, where LiteLLM makes one."""
        fields = {name: value for name, value in self.fields.items() if name != "model"}
        url, headers = self.server().url, {"authorization": f"Bearer {KEY}"}
        with httpx2.Client(base_url=url, headers=headers, trust_env=False) as client:
            bodies = [{"prompt": prompt, **fields} for prompt in self.prompts]
            texts = [client.post("/generate", json=body).text for body in bodies]
        # A stream's last event is the reply.
        replies = [json.loads(text.strip().rpartition("\ndata: ")[2]) for text in texts]
        return statistics.mean(len(reply["candidates"]) for reply in replies)


def train(path: Path, folder: Path) -> Trained:
    records, config = read_set(path)
    new, known = records[:NUM_NEW_PROMPTS], records[NUM_NEW_PROMPTS:]
    encoder = fit_router(known, config, folder, Recipe(freeze_encoder=True)).manifest.encoder
    print(f"The router's encoder is {encoder.name if encoder else 'none'}.\n")
    pool = config.model_dump(mode="json", exclude_unset=True) | {"router": str(folder)}
    return Trained(pool, path, [record.conversation.turns[-1].text for record in new])


def modi_cases(servers: Servers, checkout: Path | None) -> list[Case]:
    modi = partial(servers.modi, checkout=checkout)
    plain, routed = partial(modi, "instant"), partial(modi, "instant", routed=True)
    named, chosen = {"model": "large"}, {"model": "modi", "policy": "single", "budget": {"flops": 1e15}}
    prompts = servers.trained.new_prompts if servers.trained else [PROMPT]
    cases = [
        Case("a named model", plain, named),
        Case(CHOSEN, plain, chosen),
        Case("the same on a tight budget", plain, {**chosen, "budget": {"fraction": 0.8}}),
        Case("three models and a vote", plain, {**chosen, "policy": "all"}),
        Case(ROUTED, routed, {"model": "modi"}, prompts=prompts),
        Case(f"{ROUTED} and streamed", routed, {"model": "modi", "stream": True}, (32,), prompts),
        Case(f"{ROUTED}, {LONG}", routed, {"model": "modi"}, (32,), [PADDING + each for each in prompts]),
        Case(PLAIN_TOKENS, partial(modi, "long"), chosen, (32,)),
        Case(SCORED_TOKENS, partial(modi, "long with logprobs"), chosen, (32,)),
        Case("200 ms worker", partial(modi, "slow"), chosen, (256,)),
    ]
    return [case._replace(name=f"{checkout or 'modi'}, {case.name}") for case in cases]


def all_cases(servers: Servers, litellm: str | None, against: Path | None) -> list[Case]:
    cases = [Case("the worker alone", partial(servers.worker, "instant"), {"model": "any"}, (1,))]
    if litellm:
        proxy = partial(servers.litellm, litellm)
        cases.append(Case("LiteLLM", proxy, {"model": "instant"}))
        cases.append(Case(f"LiteLLM, {LONG}", proxy, {"model": "instant"}, (32,), [PADDING + PROMPT]))
        cases.append(Case("LiteLLM, streamed", proxy, {"model": "instant", "stream": True}, (32,)))
        cases.append(Case("LiteLLM, 200 ms worker", proxy, {"model": "slow"}, (256,)))
    checkouts = [None, against.resolve()] if against else [None]
    for alike in zip(*(modi_cases(servers, checkout) for checkout in checkouts), strict=True):
        cases += alike
    return cases


def report(results: dict[tuple[str, int], Run]) -> None:
    print("| Case | Connections | Requests/s | Median ms | 99th percentile ms | CPU ms a request |")
    print("|---|--:|--:|--:|--:|--:|")
    for (name, connections), (rate, median, tail, cpu, _) in results.items():
        print(f"| {name} | {connections} | {rate:,.0f} | {median:.2f} | {tail:.1f} | {cpu:.2f} |")
    print()
    for name, other, target in TARGETS:
        if (ours := results.get((f"modi, {name}", 32))) and (theirs := results.get((other, 32))):
            ratio = ours.per_second / theirs.per_second
            print(f"Throughput, {name}: {ratio:.1f} times LiteLLM's (target {target}).")
    lone = [results.get((name, 1)) for name in ("the worker alone", f"modi, {CHOSEN}", "LiteLLM")]
    if all(lone):
        floor, ours_ms, theirs_ms = (run.median_ms for run in lone)
        print(
            f"Added median latency: {(ours_ms - floor) / (theirs_ms - floor):.2f} of LiteLLM's (target 0.25)."
        )
    plain, scored = (results.get((f"modi, {name}", 32)) for name in (PLAIN_TOKENS, SCORED_TOKENS))
    if plain and scored:
        print(f"Log-probabilities add {scored.cpu_ms - plain.cpu_ms:.2f} ms of CPU to a {PLAIN_TOKENS}.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--litellm", help="the litellm program, in its own environment")
    parser.add_argument("--against", type=Path, help="another checkout of modi, run in this environment")
    parser.add_argument("--records", type=Path, help="a set of records, on which to train the router")
    parser.add_argument("--only", default="", help="a regular expression for the names of the cases to run")
    parser.add_argument("--seconds", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if args.against and not (args.against / "app/modi").is_dir():
        parser.error(f"--against: {args.against} has no app/modi")
    rounds: dict[tuple[str, int], list[Run]] = {}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        trained = args.records and train(args.records, folder)
        cases = all_cases(Servers(stack, trained), args.litellm, args.against)
        cases = [case for case in cases if re.search(args.only, case.name)]
        for case in cases:
            case.run(4, 1)
            if case.name.startswith(f"modi, {ROUTED}"):
                print(f"{case.name}: {case.calls_a_request():.1f} calls a request")
        for _ in range(args.rounds):
            for case in cases:
                for connections in case.connections:
                    seconds = args.seconds * (3 if connections > 32 else 1)
                    rounds.setdefault((case.name, connections), []).append(case.run(connections, seconds))
                    case.run(1, 1)  # lets the server finish what the run left open
    report({key: Run(*map(statistics.median, zip(*runs, strict=True))) for key, runs in rounds.items()})
    if failed := [key for key, runs in rounds.items() if any(run.num_errors for run in runs)]:
        sys.exit(f"Requests failed in: {failed}")


if __name__ == "__main__":
    main()
