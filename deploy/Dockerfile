# From the repository's root: docker build -f deploy/Dockerfile -t armstream:0.3.0 .
# The full image has a C compiler. faust-streaming needs one on ARM, for which it has no wheel.
FROM python:3.11 AS build
WORKDIR /build/armstream
RUN python -m venv --without-pip /opt/armstream
# The dependencies come first, so that a change to the code does not install them again.
COPY pyproject.toml constraints.txt deploy/image/requirements.py ./
RUN python requirements.py pyproject.toml requirements.txt
RUN python -m pip --python /opt/armstream/bin/python install \
    --no-cache-dir -c constraints.txt -r requirements.txt
COPY README.md LICENSE ./
COPY schemas schemas
COPY producers producers
COPY worker worker
RUN python -m pip --python /opt/armstream/bin/python install --no-cache-dir --no-deps .

FROM python:3.11-slim
# The base has no bytecode, so on a read-only file system each start would compile the library anew.
RUN python -c "import compileall, sysconfig; compileall.compile_dir(sysconfig.get_path('stdlib'), quiet=2)"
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
