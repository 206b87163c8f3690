# Workers ask for no key and keep no budget, so only the API, the training jobs and Prometheus may reach them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: workers}
spec:
  podSelector: {matchLabels: {app.kubernetes.io/component: worker}}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8000}]
      from:
        - podSelector:
            matchExpressions: [{key: app.kubernetes.io/name, operator: In, values: [api, train, learn]}]
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: postgres}
spec:
  podSelector: {matchLabels: {app.kubernetes.io/name: postgres}}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 5432}]
      from:
        - podSelector:
            matchExpressions: [{key: app.kubernetes.io/name, operator: In, values: [api, learn]}]
---
# The metrics port needs no key and shows every team's spending, so only Prometheus may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: api}
spec:
  podSelector: {matchLabels: {app.kubernetes.io/name: api}}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8000}]
    - ports: [{port: 9464}]
      from: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
