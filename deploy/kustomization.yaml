# kubectl apply -k deploy. See docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: modi

images:  # where you pushed them. Give each build a new tag: that is what rolls the pods
  - {name: modi, newName: registry.example.com/modi, newTag: 0.2.0}  # Dockerfile
  - {name: modi-gpu, newName: registry.example.com/modi-gpu, newTag: 0.2.0}  # Dockerfile.gpu

resources:
  - kubernetes/storage.yaml
  - kubernetes/postgres.yaml
  - kubernetes/api.yaml
  - kubernetes/fuser.yaml
  - kubernetes/train.yaml
  - kubernetes/learn.yaml
  - kubernetes/network.yaml
  - kubernetes/vllm/gemma
  - kubernetes/vllm/granite
  - kubernetes/vllm/qwen

configMapGenerator:  # their names hold a hash, so a change rolls the API, and a bad one stops at the first pod
  - {name: pool, files: [pool.yaml]}
  - name: settings
    literals:
      - DATABASE_URL=postgresql://modi@postgres/modi
      - FUSER_URL=http://fuser:8000
      # Keys are read from files, which follow the Secret; variables would stay as they were at the start.
      - MODI_SECRETS_DIR=/run/secrets/modi
      # The image holds the router's encoder.
      - HF_HUB_OFFLINE=1
      # torch would take a thread for each core of the node.
      - OMP_NUM_THREADS=2

patches:
  - {path: kubernetes/hardening.yaml, target: {kind: Deployment|StatefulSet}}
