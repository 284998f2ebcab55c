# DALI, torch and CuPy bring their CUDA libraries as wheels, so the base image needs only the driver hooks.
FROM nvidia/cuda:13.0.2-base-ubuntu24.04

SHELL ["/bin/bash", "-o", "pipefail", "-c"]
# Ubuntu's archive drops superseded versions, so a pin would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates python3 python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH

# This build is for CUDA 13.0, and has kernels from Turing (sm_75) to Blackwell (sm_100 and sm_120). CuPy compiles with
# the NVRTC that torch brings, so it must be built for the same CUDA.
RUN pip install --no-cache-dir torch==2.14.1 torchvision==0.29.1

WORKDIR /opt/daliload
COPY pyproject.toml README.md ./
COPY conf conf
COPY daliload daliload
# The one unpinned name is this folder.
# hadolint ignore=DL3013
RUN pip install --no-cache-dir ".[gpu-cuda13,bench]" torch==2.14.1 nvidia-dali-cuda120==2.4.0 cupy-cuda13x==14.3.0 \
    && rm -r conf daliload \
    && useradd --create-home --uid 10001 daliload \
    && install -d -m 1777 /results
COPY benchmarks benchmarks

USER 10001
# "video" mounts the library through which DALI finds the hardware JPEG decoder. The caches are in /tmp so that
# `docker run --user` works with any id; torch would look that id's name up unless USER and its cache folder are set.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility,video \
    RESULTS=/results \
    USER=daliload \
    TORCHINDUCTOR_CACHE_DIR=/tmp/cache/torchinductor \
    HF_HOME=/tmp/cache/huggingface \
    XDG_CACHE_HOME=/tmp/cache \
    NUMBA_CACHE_DIR=/tmp/cache/numba \
    CUPY_CACHE_DIR=/tmp/cache/cupy \
    MPLCONFIGDIR=/tmp/cache/matplotlib
# The self-test compiles every kernel, so that no container has to. A host with another kind of CPU compiles its own.
# Its verdict does not count here: a build may see the host's driver, and has no GPU.
RUN (python -m daliload selftest || true) && chmod -R a+rwX /tmp/cache
VOLUME /results
ENTRYPOINT ["/bin/bash", "/opt/daliload/benchmarks/entrypoint.sh"]
