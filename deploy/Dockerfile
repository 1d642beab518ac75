# From the repository's root: docker build --file deploy/Dockerfile --tag tallyhook .
FROM python:3.13-slim-trixie AS build
WORKDIR /src
COPY . .
RUN python -m venv /opt/tallyhook \
    && /opt/tallyhook/bin/pip install --no-cache-dir --constraint requirements.txt . \
    && /opt/tallyhook/bin/tallyhook --help

FROM python:3.13-slim-trixie
RUN useradd --uid 10001 --no-create-home --home-dir /tmp --shell /usr/sbin/nologin tallyhook
COPY --from=build /opt/tallyhook /opt/tallyhook
# /tmp is the only folder that a container needs to write to.
ENV PATH=/opt/tallyhook/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    TALLYHOOK_HEARTBEAT_FILE=/tmp/heartbeat
USER 10001:10001
WORKDIR /tmp
ENTRYPOINT ["tallyhook"]
CMD ["--help"]
