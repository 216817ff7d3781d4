# Germline's one image. Build it from the repository's root:
#
#   docker build -f operator/Dockerfile -t REGISTRY/germline:0.1.0 .

ARG BUILD_IMAGE=docker.io/library/rust:1.95-trixie
ARG BASE_IMAGE=docker.io/library/debian:trixie-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY . .
# Or dev, for the tests.
ARG PROFILE=release
RUN cargo build --profile "$PROFILE" --locked -p germline -p germline-cloner -p germline-pause \
    && mkdir /out \
    && cd "target/$(echo "$PROFILE" | sed s/^dev$/debug/)" \
    && cp germline germline-cloner germline-pause /out

FROM ${BASE_IMAGE}
# Debian 13 has CRIU 4.1, which cannot checkpoint a TCP socket on Linux 6.16 or later. So CRIU, and only the libraries that
# it needs newer, come from Debian 14.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && apt-get indextargets --format 'deb $(REPO_URI) forky main' 'Release: trixie' | head -n 1 >/etc/apt/sources.list.d/criu.list \
    && apt-get update \
    && apt-get install --yes --no-install-recommends --target-release forky criu \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /out/ /usr/local/bin/
USER 65531:65531
ENTRYPOINT ["/usr/local/bin/germline"]
