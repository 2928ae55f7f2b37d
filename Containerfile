# UNBUILT, and so untested.
#
# It holds no database server. Give it DATABASE_URL, BROKER_PUBLIC_URL and both keys, as in
# docs/deployment.md. Its command can be any of the broker's, such as `jobs` or `migrate`.
FROM docker.io/library/python:3.14-slim AS build
COPY requirements.txt /source/
RUN python -m venv /opt/broker && /opt/broker/bin/pip install -r /source/requirements.txt
COPY pyproject.toml README.md /source/
COPY broker /source/broker
COPY outcomes /source/outcomes
COPY reconciliation /source/reconciliation
COPY templates /source/templates
RUN /opt/broker/bin/pip install --no-deps /source

FROM docker.io/library/python:3.14-slim
# pg_dump, for `backup`.
RUN apt-get update \
    && apt-get install -y --no-install-recommends postgresql-client \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 10001 broker
COPY --from=build /opt/broker /opt/broker
ENV PATH=/opt/broker/bin:$PATH
USER 10001
WORKDIR /home/broker
EXPOSE 8000
ENTRYPOINT ["outcome-broker"]
CMD ["serve", "--host", "0.0.0.0"]
