# From the repository's root: docker build -f deploy/Dockerfile -t armstream:0.3.0 .
# The full image has a C compiler. faust-streaming needs one on ARM, for which it has no wheel.
FROM python:3.11 AS build
WORKDIR /build/armstream
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY schemas schemas
COPY producers producers
COPY worker worker
RUN python -m venv --without-pip /opt/armstream
RUN python -m pip --python /opt/armstream/bin/python install \
    --no-cache-dir -c constraints.txt '.[msk]'

FROM python:3.11-slim
COPY --from=build /opt/armstream /opt/armstream
# The matrices are small, so a thread for each of the node's cores only wastes the CPU quota.
ENV PATH=/opt/armstream/bin:$PATH \
    ARMSTREAM_HTTP_HOST=0.0.0.0 \
    OMP_NUM_THREADS=1
# A number, because Kubernetes cannot tell from a name that the user is not root.
USER 65532:65532
EXPOSE 8080 9464
ENTRYPOINT ["armstream"]
CMD ["worker"]
