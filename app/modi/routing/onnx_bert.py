"""A frozen BERT on ONNX Runtime, for a CPU.

A pass is one call that leaves Python's lock free, where torch takes the lock back after each of some hundred
operations and so queues behind a busy event loop. The graph is written directly from the weights: that needs
no export step, and lets texts lie end to end, so that only attention sees padding.
"""

import os
from collections.abc import Sequence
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


class BertGraph:
    def __init__(self, model: Any) -> None:
        self._config, self._nodes, self._constants = model.config, list[Any](), list[Any]()
        tables = model.embeddings
        positions = tables.position_embeddings.weight + tables.token_type_embeddings.weight[0]
        states = self._add_and_norm(
            self._node("Gather", tables.word_embeddings.weight, "ids"),
            self._node("Gather", positions, "positions"),
            tables.LayerNorm,
        )
        for layer in model.encoder.layer:
            attended = self._linear(self._attend(states, layer.attention.self), layer.attention.output.dense)
            states = self._add_and_norm(attended, states, layer.attention.output.LayerNorm)
            widened = self._node("Gelu", self._linear(states, layer.intermediate.dense), domain=_FUSED)
            narrowed = self._linear(widened, layer.output.dense)
            states = self._add_and_norm(narrowed, states, layer.output.LayerNorm)
        self._output = states

    def serialized(self) -> bytes:
        describe = helper.make_tensor_value_info
        inputs = [describe(name, TensorProto.INT32, [None] * rank) for name, rank in INPUTS.items()]
        output = describe(self._output, TensorProto.FLOAT, [None, self._config.hidden_size])
        graph = helper.make_graph(self._nodes, "bert", inputs, [output], self._constants)
        opsets = [helper.make_opsetid("", 18), helper.make_opsetid(_FUSED, 1)]
        return bytes(helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString())

    def _attend(self, states: str, attention: Any) -> str:
        projections = (
            self._linear(states, each) for each in (attention.query, attention.key, attention.value)
        )
        padded = [self._node("Gather", each, "slots") for each in projections]
        num_heads = self._config.num_attention_heads
        mixed = self._node("MultiHeadAttention", *padded, "", "lengths", domain=_FUSED, num_heads=num_heads)
        rows = self._node("Reshape", mixed, torch.tensor([-1, self._config.hidden_size]))
        return self._node("Gather", rows, "places")

    def _linear(self, states: str, layer: torch.nn.Linear) -> str:
        return self._node("Gemm", states, layer.weight, layer.bias, transB=1)

    def _add_and_norm(self, one: str, other: str, norm: torch.nn.LayerNorm) -> str:
        return self._node(
            "SkipLayerNormalization", one, other, norm.weight, norm.bias, domain=_FUSED, epsilon=norm.eps
        )

    def _node(self, kind: str, *inputs: str | torch.Tensor, **attributes: Any) -> str:
        """Add an operator on earlier results and on weights, and return the name of its result."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        result = f"result{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, names, [result], **attributes))
        return result

    def _constant(self, value: torch.Tensor) -> str:
        name = f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(value.detach().numpy(), name))
        return name


class EightBitBertGraph(BertGraph):
    """Each token is rounded on a scale of its own, so that its vector does not depend on its batch.

    ONNX Runtime's own dynamic quantization has one scale for the whole batch.
    """

    def __init__(self, model: Any) -> None:
        self._rounded: dict[str, tuple[str, str]] = {}  # the query, key and value read the same states
        super().__init__(model)

    def _linear(self, states: str, layer: torch.nn.Linear) -> str:
        step, zero = torch.tensor(1 / _MAX_STATE), torch.tensor(128, dtype=torch.uint8)
        if states not in self._rounded:
            peaks = self._node("ReduceMax", self._node("Abs", states), torch.tensor([1]))
            rounded = self._node("QuantizeLinear", self._node("Div", states, peaks), step, zero)
            self._rounded[states] = peaks, rounded
        peaks, rounded = self._rounded[states]
        scales = layer.weight.abs().amax(1).clamp(min=1e-12) / _MAX_WEIGHT
        weights = (layer.weight / scales[:, None]).round().to(torch.int8).T.contiguous()
        product = self._node("MatMulIntegerToFloat", rounded, weights, step, scales, zero, domain=_FUSED)
        return self._node("Add", self._node("Mul", product, peaks), layer.bias)


class OnnxBert:
    def __init__(self, model: Any, eight_bit: bool = False) -> None:
        options = onnxruntime.SessionOptions()
        # A core is left to the event loop, and threads that spin between passes would take it back.
        options.intra_op_num_threads = max(1, torch.get_num_threads() - 1)
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        graph = EightBitBertGraph(model) if eight_bit else BertGraph(model)
        self._session = onnxruntime.InferenceSession(graph.serialized(), options)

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
