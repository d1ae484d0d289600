# It takes REDIS_PASSWORD and STREAMREC_API_KEY from deploy/.env; see docs/guides/deployment.md.
name: streamrec

services:
  redis:
    image: redis:8
    command:
      - redis-server
      - --appendonly
      - "yes"
      - --appendfsync
      - always
      - --maxmemory-policy
      - noeviction
      - --requirepass
      - ${REDIS_PASSWORD:?set it in deploy/.env, to letters and digits}
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:-}
    volumes:
      - redis:/data
    # No ports: only containers that join this network reach it.
    networks: [log]
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s
      start_period: 5m
    restart: unless-stopped

  worker:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args:
        PLUGINS: ${PLUGINS:-}
    environment:
      STREAMREC_REDIS_URL: redis://:${REDIS_PASSWORD:-}@redis:6379
      STREAMREC_API_KEY: ${STREAMREC_API_KEY:?set it in deploy/.env}
      STREAMREC_READ_KEY: ${STREAMREC_READ_KEY:-}
    ports:
      - 127.0.0.1:8377:8377
    networks: [default, log]
    depends_on:
      redis:
        condition: service_healthy
    init: true
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # The last snapshot may take 25 s.
    stop_grace_period: 30s
    restart: unless-stopped

networks:
  log:
    internal: true

volumes:
  redis:
