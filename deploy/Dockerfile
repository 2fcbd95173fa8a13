# The proxy, with no PyTorch. From the repository's root: docker build --file deploy/Dockerfile .
FROM python:3.11-slim

# The proxy's folder is a git repository, so that you can review and undo edits to a task's settings.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends git \
    && rm -r /var/lib/apt/lists

COPY pyproject.toml constraints.txt README.md LICENSE dvc.yaml /src/
COPY stages /src/stages
COPY pipeline /src/pipeline
RUN pip install --no-cache-dir --constraint /src/constraints.txt "/src[proxy,postgres]" && rm -r /src

# The encoder is downloaded once, into the home folder's cache, which is on the volume too.
RUN useradd --uid 1000 --create-home --home-dir /data sortgate && install --directory --owner sortgate /data/llm
USER sortgate
VOLUME /data
WORKDIR /data/llm
ENV OMP_NUM_THREADS=1 HF_HUB_DISABLE_TELEMETRY=1

EXPOSE 8000
HEALTHCHECK CMD ["python", "-c", "import urllib.request as u; u.build_opener(u.ProxyHandler({})).open('http://127.0.0.1:8000/ready')"]
ENTRYPOINT ["sortgate", "proxy", ".", "--host", "0.0.0.0"]
