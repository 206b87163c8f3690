# MixInstruct's eleven models, by the names that its files use. Their answers are replayed, so none is loaded.
# `params` leaves out the embeddings. A token passes through one half of Flan-T5, so it has the mean of its halves.
models:
  - {name: vicuna-13b-1.1, params: 12.69e+9, layers: 40, hidden_size: 5120}
  - {name: oasst-sft-4-pythia-12b-epoch-3.5, params: 11.33e+9, layers: 36, hidden_size: 5120}
  - {name: chatglm-6b, params: 5.64e+9, layers: 28, hidden_size: 4096}
  - {name: llama-7b-hf-baize-lora-bf16, params: 6.48e+9, layers: 32, hidden_size: 4096}
  - {name: alpaca-native, params: 6.48e+9, layers: 32, hidden_size: 4096}
  - {name: moss-moon-003-sft, params: 15.40e+9, layers: 34, hidden_size: 6144}
  - {name: mpt-7b-instruct, params: 6.44e+9, layers: 32, hidden_size: 4096}
  - {name: dolly-v2-12b, params: 11.33e+9, layers: 36, hidden_size: 5120}
  - {name: koala-7B-HF, params: 6.48e+9, layers: 32, hidden_size: 4096}
  - {name: stablelm-tuned-alpha-7b, params: 7.25e+9, layers: 16, hidden_size: 6144}
  - {name: flan-t5-xxl, params: 5.44e+9, layers: 24, hidden_size: 4096}
