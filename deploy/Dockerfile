# Build from the top of the checkout:
#   docker build -f deploy/Dockerfile --target gpuworker-cuda -t stoker-gpuworker-cuda .
# Targets: nats, producer, preprocessor, gpuworker, gpuworker-cuda.

FROM golang:1.26-bookworm AS modules
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download

FROM modules AS programs
COPY . .
ARG VERSION=dev
RUN --mount=type=cache,target=/root/.cache/go-build \
    go build -ldflags "-s -w -X github.com/stoker/stoker/internal/fleet/cli.version=$VERSION" \
    -o /out/ ./cmd/producer ./cmd/preprocessor ./cmd/gpuworker

# Only the code that names the libraries, so that other changes do not fetch them again.
FROM modules AS fetcher
RUN apt-get update && apt-get install -y --no-install-recommends python3-pip
COPY internal/compute/engine/libs internal/compute/engine/libs
COPY internal/model/seal internal/model/seal
COPY deploy/libraries deploy/libraries

FROM fetcher AS cpu-libraries
RUN go run ./deploy/libraries /out/lib

FROM fetcher AS cuda-libraries
# 12 runs on driver 525 or later, 13 on 580 or later.
ARG CUDA=12
RUN go run ./deploy/libraries -cuda "$CUDA" /out/lib

# A new volume takes its owner from the image, and the official one has no folder for the store.
FROM nats:2.15-alpine AS nats
RUN install -d -o 65532 -g 65532 /store
USER 65532:65532

FROM debian:bookworm-slim AS base
# curl is for the health check, zlib for cuDNN, and libgomp for oneDNN.
# A new volume takes the mode of /cache, which suits whichever user is chosen.
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl libgomp1 zlib1g \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 65532 --no-create-home stoker \
    && install -d -m 1777 /cache
ENV PATH=/opt/stoker:$PATH XDG_CACHE_HOME=/cache STOKER_METRICS=:9090
USER 65532:65532
EXPOSE 9090
HEALTHCHECK --interval=5s --timeout=3s --start-period=10m CMD ["curl", "-fsS", "http://127.0.0.1:9090/readyz"]

FROM base AS producer
COPY --from=programs /out/producer /opt/stoker/producer
ENTRYPOINT ["/opt/stoker/producer"]

FROM base AS preprocessor
COPY --from=programs /out/preprocessor /opt/stoker/preprocessor
ENTRYPOINT ["/opt/stoker/preprocessor"]

FROM base AS gpuworker-cuda
COPY --from=cuda-libraries /out/lib /opt/stoker/lib
COPY --from=programs /out/gpuworker /opt/stoker/gpuworker
# The host supplies the driver. GKE mounts it in this folder.
ENV STOKER_DEVICE=cuda NVIDIA_DRIVER_CAPABILITIES=compute,utility LD_LIBRARY_PATH=/usr/local/nvidia/lib64
ENTRYPOINT ["/opt/stoker/gpuworker"]

FROM base AS gpuworker
COPY --from=cpu-libraries /out/lib /opt/stoker/lib
COPY --from=programs /out/gpuworker /opt/stoker/gpuworker
ENV STOKER_DEVICE=cpu
ENTRYPOINT ["/opt/stoker/gpuworker"]
