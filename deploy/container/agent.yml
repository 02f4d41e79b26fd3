# Turns compose.yml into the agent of a cluster. Run it on every node, beside stack.yml:
#
#   docker compose --project-name trimtab --file compose.yml --file agent.yml up --detach
services:
  trimtab:
    command: agent
    environment:
      # Where the health check and `docker compose exec` find the agent.
      TRIMTAB_ADDR: 127.0.0.1:7381
