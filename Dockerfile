FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY proto proto
COPY shared shared
COPY services services
COPY examples examples
RUN python -m venv /opt/retinue \
    && /opt/retinue/bin/pip install --no-cache-dir --constraint constraints.txt '.[a2a,bedrock,google,mcp,nkeys,openai-agents,otel]'

FROM python:3.11-slim
COPY --from=build /opt/retinue /opt/retinue
RUN useradd --uid 10001 --create-home retinue && install --directory --owner retinue --mode 0700 /data
ENV PATH=/opt/retinue/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    RETINUE_DATA=/data \
    RETINUE_PROJECT=/project \
    RETINUE_METRICS_HOST=0.0.0.0 \
    RETINUE_METRICS_PORT=9100
USER 10001
WORKDIR /data
ENTRYPOINT ["retinue"]
CMD ["--help"]
