FROM python:3.11-slim AS build
WORKDIR /src
COPY requirements.lock ./
RUN pip wheel --require-hashes --no-deps --requirement requirements.lock --wheel-dir wheels
COPY pyproject.toml README.md LICENSE ./
COPY services services
# With no index, pip takes from the locked wheels only those that tokenherd needs to run.
RUN python -m venv --without-pip /opt/tokenherd \
    && pip --python /opt/tokenherd/bin/python install --no-index --find-links wheels .

FROM python:3.11-slim
COPY --from=build /opt/tokenherd /opt/tokenherd
ENV PATH=/opt/tokenherd/bin:$PATH PYTHONUNBUFFERED=1
USER 65532:65532
ENTRYPOINT ["tokenherd"]
CMD ["--help"]
