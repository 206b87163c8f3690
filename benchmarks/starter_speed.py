"""The starter models on a CPU, with 8-bit weights and as published: python -m benchmarks.starter_speed"""

import time

import torch
from transformers import DynamicCache

from modi.pool_file import load_config
from modi.providers.local.model import ChatModel
from modi.runtime.checkpoints import loading

TEXT = (
    "Vaccines show the immune system a harmless piece of a germ, such as a protein from its surface. White "
    "blood cells learn to recognise it and make antibodies. If the real germ arrives later, memory cells "
    "respond within hours rather than days, and the illness is prevented or much milder."
)


def measure(model: ChatModel) -> tuple[float, float, torch.Tensor]:
    """Seconds to read a prompt, tokens a second after it, and the log-probabilities along a fixed answer."""
    prompt, cache = (
        model.encoder.encode([{"role": "user", "content": "Explain how vaccines work."}], {}),
        DynamicCache(),
    )
    model.run([prompt[:2]], DynamicCache())
    started = time.perf_counter()
    model.run([prompt], cache)
    read = time.perf_counter()
    answer = model.encoder.tokenizer.encode(TEXT)
    logits = torch.cat([model.run([[token]], cache) for token in answer])
    return read - started, len(answer) / (time.perf_counter() - read), logits.float().log_softmax(-1)


def main() -> None:
    print(f"{torch.get_num_threads()} threads; each pair is bfloat16, then 8-bit")
    print(
        f"{'model':14}{'tokens/s':>14}{'35-token prompt, s':>20}{'converting, s':>15}{'KL, nats a token':>18}"
    )
    for config in load_config().models:
        with loading(config.model_id):
            model = ChatModel(config.model_id)
        before = measure(model)
        started = time.perf_counter()
        list(model.preparation())
        converting = time.perf_counter() - started
        after = measure(model)
        divergence = torch.nn.functional.kl_div(after[2], before[2], log_target=True, reduction="batchmean")
        speeds = f"{before[1]:8.1f}{after[1]:6.1f}{before[0]:14.2f}{after[0]:6.2f}"
        print(f"{config.name:14}{speeds}{converting:15.1f}{divergence:18.3f}", flush=True)


if __name__ == "__main__":
    main()
