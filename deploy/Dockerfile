# From the repository's root: docker build -f deploy/Dockerfile -t streamrec .

FROM python:3.11-slim-bookworm AS base
# numba keys its cache by the CPU, so building and running must name the same one.
ARG CPU=generic
ENV NUMBA_CPU_NAME=${CPU} \
    NUMBA_CPU_FEATURES=""

FROM base AS build
# Such as "factors metrics", or "all".
ARG PLUGINS=""
# "cluster" adds Dask. install.sh reads it.
ARG EXTRAS=""
COPY . /src
# hadolint ignore=SC2086
RUN /src/deploy/install.sh ${PLUGINS}

FROM base
RUN useradd --uid 10001 --user-group --no-create-home --no-log-init streamrec \
    && install -d -o streamrec -g streamrec /var/lib/streamrec
COPY --from=build /opt/streamrec /opt/streamrec
ENV PATH=/opt/streamrec/bin:${PATH} \
    NUMBA_CACHE_DIR=/tmp/kernels \
    STREAMREC_DATA_DIR=/var/lib/streamrec \
    STREAMREC_HOST=0.0.0.0 \
    STREAMREC_PORT=8377
# Every command reads a streamrec.toml that is mounted here.
WORKDIR /etc/streamrec
# The embedded log, which is used only without STREAMREC_REDIS_URL.
VOLUME /var/lib/streamrec
USER 10001:10001
EXPOSE 8377
HEALTHCHECK --interval=10s --timeout=5s --start-period=5m \
    CMD ["python", "-c", "import http.client, os, sys; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['STREAMREC_PORT'])); c.request('GET', '/readyz'); sys.exit(c.getresponse().status != 200)"]
ENTRYPOINT ["/opt/streamrec/bin/streamrec-start"]
CMD ["worker"]
