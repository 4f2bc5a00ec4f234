# Build from the repository's root: docker build -f docker/Dockerfile -t jitserve .

FROM python:3.11-slim-bookworm AS build

# Such as --build-arg EXTRAS="[postgres,s3,tracing]".
ARG EXTRAS=
COPY pyproject.toml README.md /src/
COPY engine /src/engine
COPY service /src/service
COPY api /src/api
# Pip and NumPy's tests are left out. Bytecode is kept, since the server cannot write any.
RUN python -m venv --without-pip /opt/jitserve \
    && python -m pip --python /opt/jitserve/bin/python install --no-cache-dir "/src$EXTRAS" \
    && find /opt/jitserve -type d -path "*/numpy/*" -name tests -prune -exec rm -r {} +


FROM python:3.11-slim-bookworm

RUN install -d -o 10001 -g 10001 /data /shared
COPY --from=build /opt/jitserve /opt/jitserve

ENV PATH=/opt/jitserve/bin:$PATH \
    JITSERVE_HOST=0.0.0.0 \
    JITSERVE_PORT=8000 \
    JITSERVE_DATA_DIR=/data

# A number, so that Kubernetes can verify that it is not root.
USER 10001:10001
VOLUME /data
EXPOSE 8000

# http.client ignores proxy variables, which would send urllib's request elsewhere.
HEALTHCHECK --interval=15s --timeout=5s --start-period=120s CMD ["python", "-c", "\
import http.client, os, sys; \
server = http.client.HTTPConnection('127.0.0.1', int(os.environ['JITSERVE_PORT'])); \
server.request('GET', '/readyz'); \
sys.exit(server.getresponse().status != 200)"]

ENTRYPOINT ["jitserve"]
CMD ["serve"]
