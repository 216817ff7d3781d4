# Germline's one image. Build it from the repository's root:
#
#   docker build -f operator/Dockerfile -t REGISTRY/germline:0.1.0 .

ARG BUILD_IMAGE=docker.io/library/rust:1.95-trixie
# Debian 13 is the first with CRIU 4.1.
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
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates criu \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /out/ /usr/local/bin/
USER 65531:65531
ENTRYPOINT ["/usr/local/bin/germline"]
