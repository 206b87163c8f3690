# Leaves GEN-FUSER out of docker-compose.yml: it is not downloaded, and the API returns one of the models' answers.
# In .env: COMPOSE_FILE=docker-compose.yml:deploy/compose.no-fuser.yml
services:
  fuser: {profiles: ["off"]}
  vllm-gemma: {depends_on: !reset {}}
  api: {environment: {FUSER_URL: ""}}
  train: {environment: {FUSER_URL: ""}}
