# Moves the workers to GPUs: docker compose -f compose.yaml -f compose.gpu.yaml up
services:
  gpuworker:
    image: stoker-gpuworker-cuda
    build:
      target: gpuworker-cuda
      args:
        CUDA: ${STOKER_CUDA:-12}
    environment:
      STOKER_DEVICE: ${STOKER_DEVICE:-cuda}
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: all, capabilities: [gpu] }
