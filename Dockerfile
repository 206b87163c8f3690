# The small image, for API replicas: torch's CPU build, and the router's encoder, so that a start downloads nothing.
ARG BASE=python:3.11-slim-trixie
FROM $BASE AS build
# uv knows where PyTorch keeps its CPU builds. For a mirror, give uv's own flag, such as --find-links=URL.
ARG TORCH_SOURCE=--torch-backend=cpu
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PATH=/opt/venv/bin:$PATH
WORKDIR /source
COPY constraints.txt ./
RUN python -m venv /opt/venv \
 && pip install --target /opt/uv uv \
 && /opt/uv/bin/uv pip install --python /opt/venv --no-cache --no-deps --compile-bytecode \
      $TORCH_SOURCE --constraint constraints.txt torch
COPY pyproject.toml README.md LICENSE ./
COPY app app
COPY workers workers
RUN pip install --constraint constraints.txt . \
 && python -c "import torch; assert not torch.version.cuda, 'this is the large build of torch'"
# Give the encoder that your router was trained on, if it is frozen and not the default.
ARG ENCODER=sentence-transformers/all-MiniLM-L6-v2
RUN HF_HUB_CACHE=/models HF_HUB_DISABLE_SHARED_BLOBS=1 \
    python -c "import sys; from modi.routing.transformer import Transformer; Transformer(sys.argv[1])" "$ENCODER"

FROM $BASE
RUN useradd --uid 10001 --user-group --create-home modi \
 && install --directory --owner modi --group modi /data /models
COPY --from=build /opt/venv /opt/venv
COPY --from=build --chown=modi:modi /models /models
COPY --chmod=755 deploy/serve.sh deploy/train.sh /usr/local/bin/

ENV PATH=/opt/venv/bin:$PATH PYTHONUNBUFFERED=1
ENV MODI_POOL=/etc/modi/pool.yaml MODI_DATA=/data
ENV HF_HUB_CACHE=/models HF_HUB_DISABLE_SHARED_BLOBS=1 DISABLE_SAFETENSORS_CONVERSION=1

USER 10001:10001
WORKDIR /data
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=5s --start-period=5m \
  CMD ["python", "-c", "from urllib.request import *; build_opener(ProxyHandler({})).open('http://127.0.0.1:8000/health', timeout=4)"]
CMD ["serve.sh", "--host", "0.0.0.0", "--port", "8000"]
