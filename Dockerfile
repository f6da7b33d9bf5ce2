# A GPU image with no PyTorch. The host gives the driver; CUDA's libraries come from pip.
FROM python:3.14-slim

ARG EXTRAS=tensorrt,export,corpus,serve
COPY . /source
RUN pip install --no-cache-dir "/source[${EXTRAS}]" && rm -rf /source \
    && useradd --create-home latechunk && install -d -o latechunk /data

USER latechunk
WORKDIR /data
ENV LATECHUNK_CACHE=/data/cache HF_HOME=/data/hub NVIDIA_DRIVER_CAPABILITIES=compute,utility
EXPOSE 8000
ENTRYPOINT ["latechunk"]
CMD ["info"]
