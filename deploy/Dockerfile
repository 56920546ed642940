# From the checkout's root:
#   docker build --file deploy/Dockerfile --tag edgebroker:0.1.0 .
#   docker build --file deploy/Dockerfile --tag edgebroker-trainer:0.1.0 --build-arg EXTRA=train .
FROM python:3.11-slim AS build
ARG EXTRA=kubernetes
RUN python -m venv /opt/edgebroker
WORKDIR /source
COPY . .
RUN /opt/edgebroker/bin/pip install --no-cache-dir --constraint constraints.txt ".[$EXTRA]"

FROM python:3.11-slim
RUN useradd --uid 10001 --home-dir /var/lib/edgebroker --no-create-home edgebroker \
    && install -d -o edgebroker -g edgebroker /var/lib/edgebroker
COPY --from=build /opt/edgebroker /opt/edgebroker
ENV PATH=/opt/edgebroker/bin:$PATH
ENV HOME=/var/lib/edgebroker
USER 10001:10001
EXPOSE 7443 7444
ENTRYPOINT ["edgebroker"]
CMD ["--help"]
