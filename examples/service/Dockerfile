# From the root of a clone: docker build -f examples/service/Dockerfile -t answers .
FROM python:3.11-slim

COPY pyproject.toml README.md LICENSE /source/
COPY llama_index_hybrid_rerank /source/llama_index_hybrid_rerank
RUN pip install --no-cache-dir "/source[local,openai,fast]" fastapi "uvicorn[standard]"

RUN useradd --create-home service
USER service
WORKDIR /home/service
COPY examples/service/app.py .
RUN python -c "import app; app.fetch_models()"

ENV HF_HUB_OFFLINE=1 HF_HUB_DISABLE_TELEMETRY=1 OMP_WAIT_POLICY=passive
CMD ["uvicorn", "--factory", "app:from_environment", "--host", "0.0.0.0", "--timeout-graceful-shutdown", "20"]
