# The proxy with PostgreSQL. docs/deploy.md says how to run it.
name: sortgate

services:
  proxy:
    build: {context: .., dockerfile: deploy/Dockerfile}
    command:
      - --upstream=${UPSTREAM:?Set it to your client's base URL, such as https://api.openai.com/v1}
      - --log=postgresql://sortgate@db/sortgate
    environment:
      PGPASSWORD: ${PGPASSWORD:?Choose a password for the database}
      SORTGATE_TOKEN: # If it is set, /metrics needs it.
    ports: ["127.0.0.1:${PORTS:-8000}:8000"] # Keys come unencrypted, so only on loopback.
    volumes: ["workspace:/data"]
    depends_on: {db: {condition: service_healthy}}
    init: true
    restart: unless-stopped

  db:
    image: postgres:17
    environment:
      POSTGRES_USER: sortgate
      POSTGRES_PASSWORD: ${PGPASSWORD}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=sortgate]
      interval: 5s
    restart: unless-stopped

volumes:
  workspace:
  database:
