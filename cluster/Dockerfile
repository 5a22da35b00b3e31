# From the top of the checkout:  docker build -f cluster/Dockerfile -t wfo-dist .
FROM python:3.12-slim

# KubeRay's health probes call wget.
RUN apt-get update \
    && apt-get install -y --no-install-recommends wget \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md /src/
COPY wfo_dist /src/wfo_dist
# ray[default] adds the job server that a RayJob submits to.
RUN pip install --no-cache-dir "/src[models]" "ray[default]" && rm -rf /src

RUN useradd --create-home --uid 1000 wfo
USER 1000
WORKDIR /home/wfo
ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled

CMD ["wfo", "--help"]
