# From the repository's root: docker build --file deploy/Dockerfile --tag clusterd:0.2.0 .
# MindCluster's Deployment starts the server through /bin/bash, so the base must have it.
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
COPY pyproject.toml constraints.txt README.md /src/
COPY clusterd /src/clusterd
COPY migrations /src/migrations
RUN python -m venv /opt/clusterd \
    && /opt/clusterd/bin/pip install --no-cache-dir --constraint /src/constraints.txt '/src[nvidia]'

FROM ${BASE}
# ipmitool is for the agent. The user and the home folder are those of MindCluster's image.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ipmitool \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 9000 hwMindX \
    && useradd --uid 9000 --gid 9000 --create-home --shell /usr/sbin/nologin hwMindX
COPY --from=build /opt/clusterd /opt/clusterd
# Ascend's library and tools look for their files at the host's paths.
RUN ln -s /opt/clusterd/bin/clusterd /usr/local/bin/clusterd \
    && ln -s /host/usr/local/Ascend /usr/local/Ascend \
    && ln -s /host/etc/ascend_install.info /host/etc/hccn.conf /etc/
# MindCluster's pod has a read-only /tmp, and SQLite sorts large results in temporary files.
ENV SQLITE_TMPDIR=/dev/shm
USER 9000:9000
EXPOSE 8899 8080
ENTRYPOINT ["/usr/local/bin/clusterd"]
