"""A frozen BERT on ONNX Runtime, for a CPU.

A pass is one call that leaves Python's lock free, where torch takes the lock back after each of some hundred
operations and so queues behind a busy event loop. The graph is written directly from the weights: that needs
no export step, and lets texts lie end to end, so that only attention sees padding.
"""

import os
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from onnx import TensorProto, helper, numpy_helper

# ONNX Runtime reports its use to its maker unless this is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime  # type: ignore[import-untyped]

_FUSED = "com.microsoft"  # the domain of ONNX Runtime's own operators
# With their ranks. `slots` has the token at each place of the padded batch, and `places` each token's place.
INPUTS = {"ids": 1, "positions": 1, "lengths": 1, "slots": 2, "places": 1}
# Weights get 7 bits, since AVX2 adds two products in 16 bits and would saturate with 8.
_MAX_WEIGHT, _MAX_STATE = 63, 127


def bert_graph(model: Any, eight_bit: bool) -> bytes:
    """The model as a serialized ONNX graph."""
    nodes, constants, width = list[Any](), list[Any](), model.config.hidden_size
    step, zero = torch.tensor(1 / _MAX_STATE), torch.tensor(128, dtype=torch.uint8)

    def constant(value: torch.Tensor) -> str:
        name = f"constant{len(constants)}"
        constants.append(numpy_helper.from_array(value.detach().numpy(), name))
        return name

    def node(kind: str, *inputs: str | torch.Tensor, **attributes: Any) -> str:
        """Add an operator on earlier results and on weights, and return the name of its result."""
        names = [each if isinstance(each, str) else constant(each) for each in inputs]
        result = f"result{len(nodes)}"
        nodes.append(helper.make_node(kind, names, [result], **attributes))
        return result

    @cache  # the query, key and value read the same states
    def quantized(states: str) -> tuple[str, str]:
        """Each token is rounded on a scale of its own. ONNX Runtime's one scale depends on the batch."""
        peaks = node("ReduceMax", node("Abs", states), torch.tensor([1]))
        return peaks, node("QuantizeLinear", node("Div", states, peaks), step, zero)

    def linear(states: str, layer: torch.nn.Linear) -> str:
        if not eight_bit:
            return node("Gemm", states, layer.weight, layer.bias, transB=1)
        peaks, rounded = quantized(states)
        scales = layer.weight.abs().amax(1).clamp(min=1e-12) / _MAX_WEIGHT
        weights = (layer.weight / scales[:, None]).round().to(torch.int8).T.contiguous()
        product = node("MatMulIntegerToFloat", rounded, weights, step, scales, zero, domain=_FUSED)
        return node("Add", node("Mul", product, peaks), layer.bias)

    def add_and_norm(one: str, other: str, norm: torch.nn.LayerNorm) -> str:
        return node(
            "SkipLayerNormalization", one, other, norm.weight, norm.bias, domain=_FUSED, epsilon=norm.eps
        )

    tables, num_heads = model.embeddings, model.config.num_attention_heads
    words = node("Gather", tables.word_embeddings.weight, "ids")
    positions = tables.position_embeddings.weight + tables.token_type_embeddings.weight[0]
    states = add_and_norm(words, node("Gather", positions, "positions"), tables.LayerNorm)
    for layer in model.encoder.layer:
        heads, output = layer.attention.self, layer.attention.output
        padded = [
            node("Gather", linear(states, each), "slots") for each in (heads.query, heads.key, heads.value)
        ]
        mixed = node("MultiHeadAttention", *padded, "", "lengths", domain=_FUSED, num_heads=num_heads)
        attended = node("Gather", node("Reshape", mixed, torch.tensor([-1, width])), "places")
        states = add_and_norm(linear(attended, output.dense), states, output.LayerNorm)
        widened = node("Gelu", linear(states, layer.intermediate.dense), domain=_FUSED)
        states = add_and_norm(linear(widened, layer.output.dense), states, layer.output.LayerNorm)

    describe = helper.make_tensor_value_info
    inputs = [describe(name, TensorProto.INT32, [None] * rank) for name, rank in INPUTS.items()]
    graph = helper.make_graph(
        nodes, "bert", inputs, [describe(states, TensorProto.FLOAT, [None, width])], constants
    )
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid(_FUSED, 1)]
    return bytes(helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString())


class OnnxBert:
    def __init__(self, model: Any, eight_bit: bool = False) -> None:
        options = onnxruntime.SessionOptions()
        # A core is left to the event loop, and threads that spin between passes would take it back.
        options.intra_op_num_threads = max(1, torch.get_num_threads() - 1)
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(bert_graph(model, eight_bit), options)

    @staticmethod
    def suits(model: Any) -> bool:
        config = model.config
        is_plain_bert = config.model_type == "bert" and config.hidden_act == "gelu" and not config.is_decoder
        return bool(is_plain_bert and model.device.type == "cpu")

    def __call__(self, batch: Sequence[Sequence[int] | np.ndarray]) -> list[np.ndarray]:
        """The last layer's states for each tokenized text, by token and channel."""
        lengths = np.array([len(tokens) for tokens in batch])
        is_text = np.arange(lengths.max()) < lengths[:, None]
        slots = is_text.cumsum().reshape(is_text.shape) - 1
        values = np.concatenate(batch), is_text.nonzero()[1], lengths, slots, np.flatnonzero(is_text)
        inputs = {name: value.astype(np.int32) for name, value in zip(INPUTS, values, strict=True)}
        return np.split(self._session.run(None, inputs)[0], slots[1:, 0])
