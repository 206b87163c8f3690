import pytest
import torch
import transformers

from modi.providers.counting import ChatEncoder
from modi.providers.local.batch import Batch
from modi.providers.local.model import ChatModel
from tests.support.messages import user_message

SHAPE = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 2}
CALLS = [("Hi", 9), ("Tell me more. " * 40, 3), ("What is the capital of France?", 70), ("Why?", 4)]


@pytest.fixture(scope="module")
def tokenizer():
    return ChatEncoder("HuggingFaceTB/SmolLM2-135M-Instruct").tokenizer


@pytest.mark.parametrize(
    ("model_type", "extra"),
    [
        ("llama", {}),
        ("gpt2", {}),
        ("mistral", {"sliding_window": 8}),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}),
    ],
)
def test_a_batch_writes_what_transformers_writes_for_each_call_alone(tmp_path, tokenizer, model_type, extra):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        model_type, **SHAPE, **extra, vocab_size=len(tokenizer), intermediate_size=40, initializer_range=0.5
    )
    for part in (transformers.AutoModelForCausalLM.from_config(config), tokenizer):
        part.save_pretrained(tmp_path)
    model = ChatModel(str(tmp_path))
    network = model._network.float()  # so that rounding cannot tip a choice
    list(model.preparation())

    batch, calls = Batch(model), [model.begin(user_message(text), length, {}) for text, length in CALLS]
    for step in range(100):
        if wanted := [call for call in calls[: 1 + step // 3] if not call.finish_reason]:
            batch.step(batch.admit(wanted))

    for call, (_, length) in zip(calls, CALLS, strict=True):
        prompt = torch.tensor([call.tokens[: call.num_prompt_tokens]], device=model.device)
        alone = network.generate(prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=length)
        assert call.tokens == alone[0].tolist()
